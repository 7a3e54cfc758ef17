ca_file               = "consul-agent-ca.pem"
cert_file             = "dc1-server-consul-0.pem"
key_file              = "dc1-server-consul-0-key.pem"
verify_incoming_https = true

ports {
  http  = -1
  https = @consul_secure_port@
}

primary_datacenter = "dc1"

acl {
  enabled        = true
  default_policy = "deny"

  tokens {
    master = "@consul_secure_token@"
    agent  = "@consul_secure_token@"
  }
}
