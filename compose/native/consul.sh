# shellcheck shell=bash
# Consul from conda-forge: one server, whose sessions and keys survive a restart.

consul_port=$((first_port + 5))
consul_gossip_port=$((first_port + 7))
consul=$tools/consul/bin/consul
# With a fixed id, a server that comes back without its data is still the same node to its agent.
consul_server=(-server -bootstrap-expect=1 -node=stack -node-id=00000000-0000-4000-8000-000000000001
  -server-port=$((first_port + 6)) -serf-lan-port="$consul_gossip_port")

consul_install() { from_conda consul consul; }

consul_launch() { detach "$consul" agent -config-file="$native/consul.hcl" -data-dir=data "$@"; }

consul_start() {
  local join=()
  # A server that has lost its data has also forgotten its agent.
  ! pid_of consul_agent >/dev/null || join=(-retry-join="127.0.0.1:$consul_agent_gossip_port")
  consul_launch "${consul_server[@]}" -http-port="$consul_port" "${join[@]}"
}

# Sessions need a leader, and this node registered as healthy.
consul_ready() { [[ $(fetch "$consul_port/v1/health/node/stack?consistent") == *'"passing"'* ]]; }

consul_env() { exported CONSUL_URL "http://127.0.0.1:$consul_port"; }

# A client agent of that server, as each machine of a fleet has one.
consul_agent_port=$((first_port + 16))
consul_agent_gossip_port=$((first_port + 17))

consul_agent_install() { consul_install; }

consul_agent_start() {
  consul_launch -node=agent -http-port="$consul_agent_port" -serf-lan-port="$consul_agent_gossip_port" \
    -retry-join="127.0.0.1:$consul_gossip_port" -retry-interval=250ms
}

consul_agent_ready() { [[ $(fetch "$consul_agent_port/v1/health/node/agent?consistent") == *'"passing"'* ]]; }

consul_agent_env() { exported CONSUL_AGENT_URL "http://127.0.0.1:$consul_agent_port"; }

# In place of that server, and on its ports: one that speaks only TLS, and asks for a client certificate and a token.
consul_secure_port=$consul_port
consul_secure_token=00000000-0000-4000-8000-00000000000a

consul_secure_install() { consul_install; }

consul_secure_start() {
  if [[ ! -e consul-agent-ca.pem ]]; then
    "$consul" tls ca create
    "$consul" tls cert create -server
    "$consul" tls cert create -cli
  fi >/dev/null
  render consul-secure.hcl >secure.hcl
  consul_launch "${consul_server[@]}" -config-file=secure.hcl
}

consul_secure_ready() {
  local folder=$state/consul_secure
  [[ $(curl --silent --fail --noproxy '*' --max-time 10 --header "X-Consul-Token: $consul_secure_token" \
    --cacert "$folder/consul-agent-ca.pem" \
    --cert "$folder/dc1-cli-consul-0.pem" --key "$folder/dc1-cli-consul-0-key.pem" \
    "https://127.0.0.1:$consul_secure_port/v1/health/node/stack?consistent") == *'"passing"'* ]]
}

consul_secure_env() {
  local folder=$state/consul_secure
  exported CONSUL_SECURE_URL "https://127.0.0.1:$consul_secure_port" \
    CONSUL_SECURE_TOKEN "$consul_secure_token" \
    CONSUL_SECURE_CA_FILE "$folder/consul-agent-ca.pem" \
    CONSUL_SECURE_CLIENT_CERT "$folder/dc1-cli-consul-0.pem" \
    CONSUL_SECURE_CLIENT_KEY "$folder/dc1-cli-consul-0-key.pem"
}
