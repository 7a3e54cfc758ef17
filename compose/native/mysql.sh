# shellcheck shell=bash
# MySQL from conda-forge. It syncs at each commit, as in production.

mysql_port=$((first_port + 4))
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

mysql_start() {
  # MySQL writes out its whole redo log at the first start, which instances that come and go cannot afford.
  local redo_log=1G
  ((instance == 0)) || redo_log=256M
  seed_data "$tools/mysql-data"
  # MySQL takes a killed server that is not reaped yet for one that still uses the socket.
  rm -f data/mysql.sock.lock
  # With few cores, threads of their own for the redo log only cost CPU, and a table that grows need not be
  # filled with zeros first. Each commit is synced either way.
  # The socket's path is relative to the data, because a full one could pass the limit of 107 bytes.
  detach "${mysqld[@]}" --datadir="$PWD/data" --socket=mysql.sock --bind-address=127.0.0.1 --port="$mysql_port" \
    --mysqlx=0 --skip-log-bin --max-connections=2000 \
    --innodb-log-writer-threads=OFF --innodb-extend-and-initialize=OFF \
    --innodb-buffer-pool-size=1G --innodb-redo-log-capacity=$redo_log
}

# A refused login counts as an answer. Logging in would fill the server's password cache, and so hide
# a client that cannot do the full caching_sha2_password exchange.
mysql_ready() {
  "$tools/mysql/bin/mysqladmin" --no-defaults --host=127.0.0.1 --port="$mysql_port" --user=root --connect-timeout=10 ping
}

mysql_env() { exported MYSQL_URL "mysql://$mysql_user:$mysql_password@127.0.0.1:$mysql_port"; }
