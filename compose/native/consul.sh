# shellcheck shell=bash
# Consul from conda-forge: one server, whose sessions and keys survive a restart.

consul_port=$((first_port + 5))

consul_install() { from_conda consul consul; }

consul_start() {
  detach "$tools/consul/bin/consul" agent -config-file="$native/consul.hcl" -data-dir=data \
    -http-port="$consul_port" -server-port=$((first_port + 6)) -serf-lan-port=$((first_port + 7))
}

# Sessions need a leader, and this node registered as healthy.
consul_ready() { [[ $(fetch "$consul_port/v1/health/node/stack?consistent") == *'"passing"'* ]]; }

consul_env() { exported CONSUL_URL "http://127.0.0.1:$consul_port"; }
