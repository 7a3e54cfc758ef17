# From the root of the checkout: docker build -f compose/Dockerfile -t centrifuge .
FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends cmake
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked --bin centrifuge && cp target/release/centrifuge /centrifuge

FROM debian:bookworm-slim
# Deliveries need the roots of trust; curl is for health checks.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/centrifuge centrifuge
COPY --from=build /centrifuge /usr/local/bin/centrifuge
USER 10001
WORKDIR /var/lib/centrifuge
EXPOSE 7070 7071
ENTRYPOINT ["centrifuge"]
CMD ["run"]
