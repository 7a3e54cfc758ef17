# shellcheck shell=bash
# MySQL from conda-forge. It syncs at each commit, as in production.

mysql_port=$((first_port + 4))
mysql_replica_port=$((first_port + 18))
mysql_user=centrifuge
mysql_password=centrifuge-mysql-password

mysqld=("$tools/mysql/bin/mysqld" --no-defaults)
((EUID != 0)) || mysqld+=(--user=root)

mysql_install() {
  from_conda mysql mysql-server=8.4 mysql-client=8.4
  install_once mysql-data "ten seconds" mysql_initialize
}

mysql_initialize() {
  render mysql.sql >"$1.sql"
  "${mysqld[@]}" --initialize-insecure --datadir="$1" --init-file="$1.sql" --innodb-redo-log-capacity=8M
}

mysql_start() { mysql_launch "$mysql_port"; }

mysql_launch() {
  local port=$1 data=$PWD/data program=("${mysqld[@]}") logging=(--skip-log-bin)
  # MySQL writes out its whole redo log at the first start, which instances that come and go cannot afford.
  local redo_log=1G
  ((instance == 0)) || redo_log=256M
  if is_wanted mysql_replica; then
    logging=(--server-id="$port" --log-bin="$PWD/binlog" --relay-log="$PWD/relay" --relay-log-recovery
      --gtid-mode=ON --enforce-gtid-consistency=ON)
  fi
  if is_wanted disk; then
    disk_link_data "$tools/mysql-data"
    data=$disk_mount/${PWD##*/}
    program=("${on_disk[@]}" "${mysqld[@]}" --user=root)
  else
    seed_data "$tools/mysql-data"
  fi
  # Every copy of the prepared data has the same UUID, and a replica needs one of its own.
  [[ $port == "$mysql_port" || -e log ]] || rm data/auto.cnf
  # MySQL takes a killed server that is not reaped yet for one that still uses the socket.
  rm -f data/mysql.sock.lock
  # With few cores, threads of their own for the redo log only cost CPU, and a table that grows need not be
  # filled with zeros first. Each commit is synced either way.
  # The socket's path is relative to the data, because a full one could pass the limit of 107 bytes.
  detach "${program[@]}" --datadir="$data" --socket=mysql.sock --bind-address=127.0.0.1 --port="$port" \
    --mysqlx=0 "${logging[@]}" --max-connections=2000 \
    --innodb-log-writer-threads=OFF --innodb-extend-and-initialize=OFF \
    --innodb-buffer-pool-size=1G --innodb-redo-log-capacity=$redo_log
}

# A refused login counts as an answer. Logging in would fill the server's password cache, and so hide
# a client that cannot do the full caching_sha2_password exchange.
mysql_ping() {
  "$tools/mysql/bin/mysqladmin" --no-defaults --host=127.0.0.1 --port="$1" --user=root --connect-timeout=10 ping
}

mysql_ready() { mysql_ping "$mysql_port"; }

mysql_env() { exported MYSQL_URL "mysql://$mysql_user:$mysql_password@127.0.0.1:$mysql_port"; }

# A second server, alike in all but its port. A test tells it whom to follow.
mysql_replica_install() { mysql_install; }

mysql_replica_start() { mysql_launch "$mysql_replica_port"; }

mysql_replica_ready() { mysql_ping "$mysql_replica_port"; }

mysql_replica_env() { exported MYSQL_REPLICA_URL "mysql://$mysql_user:$mysql_password@127.0.0.1:$mysql_replica_port"; }
