# shellcheck shell=bash
# shellcheck disable=SC2034 # Some of these variables are read only by the config template.
# Jaeger 2, built from its Go module, because conda-forge's is too old to take OTLP.

jaeger_port=$((first_port + 9))
jaeger_grpc_port=$((first_port + 10))
otlp_http_port=$((first_port + 11))
otlp_grpc_port=$((first_port + 12))
jaeger_home=$tools/jaeger-1.75.0
jaeger_page=$tools/jaeger-page

jaeger_install() {
  install_once "${jaeger_page##*/}" "half a minute" jaeger_save_page
  install_once "${jaeger_home##*/}" "four minutes" jaeger_build
}

jaeger_build() {
  local package=github.com/jaegertracing/jaeger/cmd/jaeger
  need go go-nocgo
  mkdir -p "$1"
  cd "$1" || exit
  export GOCACHE=$1/objects GOWORK=off CGO_ENABLED=0
  go mod init stack
  go get -tool "$package@v${jaeger_home##*-}"
  # Optimising, debug information and the compiler's own garbage collection are most of the build's time.
  GOGC=400 go build -gcflags='all=-N -l -dwarf=false' -ldflags='-s -w' -o jaeger "$package"
  rm -rf "$GOCACHE"
}

# The Go module has only a placeholder for the web page. conda-forge's older server has a real one
# built in, which works with the new server, so it is run once to hand over its files.
jaeger_save_page() {
  local port=$((first_port + 13)) file
  conda_create "$1/server" jaeger-query
  cd "$1" || exit
  SPAN_STORAGE_TYPE=memory server/bin/jaeger-query --query.http-server.host-port="127.0.0.1:$port" \
    --query.grpc-server.host-port="127.0.0.1:$((port + 1))" --admin.http.host-port="127.0.0.1:$((port + 2))" &
  # shellcheck disable=SC2064 # The server's id is known now, not when the trap runs.
  trap "kill $!" EXIT
  until fetch "$port/" >index.html; do
    kill -0 $!
    sleep 0.25
  done
  grep -o '\./static/[^"]*' index.html | while read -r file; do
    mkdir -p "$(dirname "$file")"
    fetch "$port/${file#./}" >"$file"
  done
  rm -rf server
}

jaeger_start() {
  render jaeger.yaml >config.yaml
  # Jaeger would otherwise trace its own queries.
  OTEL_TRACES_SAMPLER=always_off detach "$jaeger_home/jaeger" --config config.yaml
}

jaeger_ready() { grep -q 'Everything is ready' "$state/jaeger/log"; }

jaeger_env() {
  exported OTEL_EXPORTER_OTLP_ENDPOINT "http://127.0.0.1:$otlp_http_port" \
    JAEGER_URL "http://127.0.0.1:$jaeger_port"
}
