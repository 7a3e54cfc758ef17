bind_addr            = "127.0.0.1"
client_addr          = "127.0.0.1"
disable_update_check = true
log_level            = "warn"

ports {
  serf_wan = -1
  dns      = -1
  grpc     = -1
}

# Elects itself within two seconds of a start.
performance {
  raft_multiplier = 1
}

# Every client has the same address here.
limits {
  http_max_conns_per_client = 5000
}
