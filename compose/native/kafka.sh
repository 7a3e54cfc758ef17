# shellcheck shell=bash
# shellcheck disable=SC2034 # Some of these variables are read only by the config template.
# Apache Kafka from Maven Central: one node, with a plain, a TLS, a SASL-over-TLS and an OAuth listener.

kafka_port=$first_port
kafka_controller_port=$((first_port + 1))
kafka_tls_port=$((first_port + 2))
kafka_sasl_port=$((first_port + 3))
kafka_oauth_port=$((first_port + 19))
# Kafka takes only an absolute URL, and does not decode it, so the folder's real path might not fit in one.
kafka_jwks_url=file:/proc/self/cwd/jwks.json
kafka_home=$tools/kafka-4.1.1
kafka_user=centrifuge
kafka_password=centrifuge-kafka-password

# The quick compiler and the simplest collector start sooner and leave the cores to what is under test.
kafka_java=(java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Xms256m -Xmx1g
  -cp "$kafka_home/libs/*" -Dorg.slf4j.simpleLogger.defaultLogLevel=warn)

kafka_install() {
  need_java
  need_signing_key
  install_once "${kafka_home##*/}" "a minute" kafka_build
}

kafka_build() {
  need mvn maven
  need openssl openssl
  mkdir -p "$1"
  cd "$1" || exit
  cp "$native/pom.xml" .
  MAVEN_OPTS="-XX:TieredStopAtLevel=1 ${MAVEN_OPTS:-}" flock "$tools/maven.lock" \
    mvn -q -B dependency:copy-dependencies -DoutputDirectory=libs
  kafka_make_certificates
  render kafka.properties >server.properties
  "${kafka_java[@]}" kafka.tools.StorageTool format -t Y2VudHJpZnVnZS1zdGFjaw -c server.properties \
    --add-scram "SCRAM-SHA-256=[name=$kafka_user,password=$kafka_password]" \
    --add-scram "SCRAM-SHA-512=[name=$kafka_user,password=$kafka_password]"
}

kafka_make_certificates() {
  local new=(openssl req -x509 -days 3650 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256)
  "${new[@]}" -subj "/CN=Centrifuge test CA" -keyout ca.key -out ca.pem
  "${new[@]}" -subj /CN=localhost -keyout broker.key -out broker.crt -CA ca.pem -CAkey ca.key \
    -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost,IP:127.0.0.1
  cat broker.key broker.crt >broker.pem
  rm ca.key broker.key broker.crt
}

kafka_start() {
  render kafka.properties >server.properties
  kafka_launch
}

# kafka_launch [JAVA_OPTION...]
kafka_launch() {
  seed_data "$kafka_home/data"
  cp "$signing_key/jwks.json" .
  detach "${kafka_java[@]}" "$@" -Dorg.apache.kafka.sasl.oauthbearer.allowed.urls="$kafka_jwks_url" \
    -Dorg.slf4j.simpleLogger.showDateTime=true \
    -Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info kafka.Kafka server.properties
}

kafka_ready() { grep -q 'Kafka Server started' "$state/kafka/log"; }

kafka_env() {
  exported KAFKA_BROKERS "127.0.0.1:$kafka_port" \
    KAFKA_TLS_BROKERS "127.0.0.1:$kafka_tls_port" \
    KAFKA_SASL_BROKERS "127.0.0.1:$kafka_sasl_port" \
    KAFKA_OAUTH_BROKERS "127.0.0.1:$kafka_oauth_port" \
    KAFKA_CA_FILE "$kafka_home/ca.pem" \
    KAFKA_SASL_USERNAME "$kafka_user" \
    KAFKA_SASL_PASSWORD "$kafka_password"
}

kafka_tool() {
  local class
  case ${1:-} in
    console-producer) class=org.apache.kafka.tools.ConsoleProducer ;;
    console-consumer) class=org.apache.kafka.tools.consumer.ConsoleConsumer ;;
    topics) class=org.apache.kafka.tools.TopicCommand ;;
    consumer-groups) class=org.apache.kafka.tools.consumer.group.ConsumerGroupCommand ;;
    acls) class=org.apache.kafka.tools.AclCommand ;;
    configs) class=kafka.admin.ConfigCommand ;;
    get-offsets) class=org.apache.kafka.tools.GetOffsetShell ;;
    *) wrong_call "there is no Kafka tool '${1:-}'" ;;
  esac
  shift
  [[ " $* " == *" --bootstrap-server"[\ =]* ]] || set -- --bootstrap-server "127.0.0.1:$kafka_port" "$@"
  kafka_install
  exec "${kafka_java[@]}" "$class" "$@"
}

# In place of that broker, and on its ports: one with ACLs, a policy for new topics, and a stand-in for MSK.
kafka_strict_port=$kafka_port

kafka_strict_install() {
  kafka_install
  has javac || use_conda_java
  install_once kafka-plugins "five seconds" kafka_strict_build
}

kafka_strict_build() {
  javac --release 17 -proc:none -Xlint:all,-path -Werror -cp "$kafka_home/libs/*" -d "$1" "$native"/*.java
}

kafka_strict_start() {
  { render kafka.properties && render kafka-strict.properties; } >server.properties
  kafka_launch -cp "$kafka_home/libs/*:$tools/kafka-plugins"
}

kafka_strict_ready() { grep -q 'Kafka Server started' "$state/kafka_strict/log"; }

kafka_strict_env() { :; }
