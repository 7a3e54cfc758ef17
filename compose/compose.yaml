# A small fleet and its services, to try on one machine:
#   API_TOKEN=choose-one docker compose -f compose/compose.yaml up --build
# Ports are published on loopback only. The services' passwords are for this trial alone.
name: centrifuge

x-centrifuge: &centrifuge
  image: centrifuge
  pull_policy: never
  restart: unless-stopped
  # Longer than an attempt's timeout, so that a stop repeats nothing.
  stop_grace_period: 60s
  ulimits:
    nofile: 65536
  volumes:
    - ./fleet:/etc/centrifuge:ro
  environment: &environment
    API_TOKEN: ${API_TOKEN:?set API_TOKEN, which protects the API, the dashboard and the Directors}
    DB_PASSWORD: &db-password centrifuge-mysql-password
    AWS_ACCESS_KEY_ID: &s3-user centrifuge
    AWS_SECRET_ACCESS_KEY: &s3-password centrifuge-minio-password
    AWS_REGION: us-east-1
  healthcheck:
    test: [CMD, curl, -fsS, "http://127.0.0.1:7070/readyz"]
    interval: 5s
    start_period: 60s
  depends_on:
    kafka: {condition: service_healthy}
    mysql: {condition: service_healthy}
    consul: {condition: service_healthy}
    minio: {condition: service_healthy}

services:
  manager:
    <<: *centrifuge
    build: {context: .., dockerfile: compose/Dockerfile}
    command: [manager, --config, /etc/centrifuge/centrifuge.toml]
    ports: ["127.0.0.1:7070:7070"]

  ingest:
    <<: *centrifuge
    command: [ingest, --config, /etc/centrifuge/centrifuge.toml]
    ports: ["127.0.0.1:7080:7070"]

  director-1:
    <<: *centrifuge
    command: [director, --config, /etc/centrifuge/centrifuge.toml]
    environment:
      <<: *environment
      CENTRIFUGE__DIRECTOR__ADVERTISE: director-1:7071

  director-2:
    <<: *centrifuge
    command: [director, --config, /etc/centrifuge/centrifuge.toml]
    environment:
      <<: *environment
      CENTRIFUGE__DIRECTOR__ADVERTISE: director-2:7071

  kafka:
    image: apache/kafka:4.1.1
    ports: ["127.0.0.1:9094:9094"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LISTENERS: INSIDE://:9092,CONTROLLER://:9093,OUTSIDE://:9094
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:9092,OUTSIDE://127.0.0.1:9094
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT,OUTSIDE:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "localhost:9092", --list]
      interval: 15s
      timeout: 15s
      start_period: 60s

  mysql:
    image: mysql:8.4
    command: [--skip-log-bin, --innodb-buffer-pool-size=1G, --innodb-redo-log-capacity=1G]
    volumes:
      - mysql:/var/lib/mysql
      - ./grants.sql:/docker-entrypoint-initdb.d/grants.sql:ro
    environment:
      MYSQL_RANDOM_ROOT_PASSWORD: "yes"
      MYSQL_USER: centrifuge
      MYSQL_PASSWORD: *db-password
    healthcheck:
      test: [CMD, mysqladmin, --host=127.0.0.1, ping]
      interval: 5s
      start_period: 120s

  consul:
    image: hashicorp/consul:1.20
    command: [agent, -server, -bootstrap-expect=1, -client=0.0.0.0, -node=consul]
    volumes: ["consul:/consul/data"]
    environment:
      # Otherwise it refuses to start on a volume that was not used for a week.
      CONSUL_LOCAL_CONFIG: '{"server_rejoin_age_max": "876000h"}'
    healthcheck:
      test: [CMD, consul, operator, raft, list-peers]
      interval: 5s
      start_period: 30s

  minio:
    image: quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z
    # A folder that exists before the start is a bucket.
    entrypoint: [sh, -c, "mkdir -p /data/centrifuge && exec minio server /data"]
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["minio:/data"]
    environment:
      MINIO_ROOT_USER: *s3-user
      MINIO_ROOT_PASSWORD: *s3-password
    healthcheck:
      test: [CMD, mc, ready, local]
      interval: 5s
      start_period: 30s

  jaeger:
    image: jaegertracing/jaeger:2.12.0
    ports: ["127.0.0.1:16686:16686"]

volumes:
  kafka:
  mysql:
  consul:
  minio:
