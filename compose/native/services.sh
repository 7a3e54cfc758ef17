# shellcheck shell=bash
# Starts and stops the services of one instance. The file of each service defines SERVICE_port, and the
# functions SERVICE_install, SERVICE_start (called in the service's own folder), SERVICE_ready and SERVICE_env.

usual_services=(kafka mysql consul minio jaeger)
extra_services=(kafka_strict consul_agent consul_secure mysql_replica disk)
all_services=("${usual_services[@]}" "${extra_services[@]}")

# Twenty ports for each instance, all below the range from which the kernel picks for clients.
last_instance=199
instance=${CENTRIFUGE_STACK_INSTANCE:-0}
if ! [[ $instance =~ ^(0|[1-9][0-9]{0,2})$ ]] || ((instance > last_instance)); then
  die "CENTRIFUGE_STACK_INSTANCE must be a number from 0 to $last_instance, not '$instance'"
fi
first_port=$((12000 + 20 * instance))
state=$(realpath -m "${CENTRIFUGE_STACK_DATA:-$cache/instances}")/$instance

# Enough for Kafka to recover its logs on a machine that is also compiling.
start_seconds=300

# shellcheck source=compose/native/kafka.sh
source "$native/kafka.sh"
# shellcheck source=compose/native/mysql.sh
source "$native/mysql.sh"
# shellcheck source=compose/native/consul.sh
source "$native/consul.sh"
# shellcheck source=compose/native/minio.sh
source "$native/minio.sh"
# shellcheck source=compose/native/jaeger.sh
source "$native/jaeger.sh"
# shellcheck source=compose/native/disk.sh
source "$native/disk.sh"

# Whether a service is being started now, or has been started and not taken down.
is_wanted() { [[ " ${chosen[*]} " == *" $1 "* || -d $state/$1 ]]; }

# render TEMPLATE: prints a file of this folder with each @NAME@ replaced by that variable.
render() {
  local text
  text=$(<"$native/$1")
  while [[ $text =~ @([a-z_]+)@ ]]; do
    text=${text//"${BASH_REMATCH[0]}"/"${!BASH_REMATCH[1]}"}
  done
  echo "$text"
}

fetch() { curl --silent --fail --noproxy '*' --max-time 10 "http://127.0.0.1:$1"; }

exported() { printf 'export %s=%q\n' "$@"; }

print_env() {
  local service
  for service in "${all_services[@]}"; do "${service}_env"; done
}

# Prints when a live process began, which tells it from a later one with the same id.
birth_of() {
  local stat fields
  { read -r stat <"/proc/$1/stat"; } 2>/dev/null || return 1
  read -ra fields <<<"${stat##*) }"
  # A zombie still holds its ports and locks until its last thread has gone.
  [[ ${fields[0]} != Z || ${fields[17]} -gt 1 ]] || return 1
  echo "${fields[19]}"
}

pid_of() {
  local pid birth
  { read -r pid birth <"$state/$1/pid"; } 2>/dev/null || return 1
  [[ $(birth_of "$pid") == "$birth" ]] || return 1
  echo "$pid"
}

# Starts a command in a session of its own, so that it outlives this script and its terminal.
detach() {
  [[ ! -e log ]] || mv log log.previous
  setsid "$@" </dev/null >log 2>&1 8>&- &
  echo "$! $(birth_of $! || echo gone)" >pid
}

install_service() { "${1}_install"; }

bring_up() {
  local service=$1 port=${1}_port
  install_service "$service"
  mkdir -p "$state"
  (
    flock 8
    if ! pid_of "$service" >/dev/null; then
      if [[ -v $port ]] && (: <"/dev/tcp/127.0.0.1/${!port}") 2>/dev/null; then
        die "$service needs port ${!port}, which is taken; set CENTRIFUGE_STACK_INSTANCE for other ports"
      fi
      mkdir -p "$state/$service"
      cd "$state/$service" || exit
      "${service}_start"
    fi
    await_ready "$service"
  ) 8>"$state/$service.lock"
  say "$service is up${!port:+ at 127.0.0.1:${!port}}"
}

await_ready() {
  local deadline=$((SECONDS + start_seconds)) log=$state/$1/log
  until "${1}_ready" >/dev/null 2>&1; do
    if ! pid_of "$1" >/dev/null || ((SECONDS > deadline)); then
      tail -n 20 "$log" >&2
      die "$1 did not start; the whole log is $log"
    fi
    sleep 0.25
  done
}

# end_service SERVICE SIGNAL
end_service() {
  local pid again_at=$((SECONDS + 10))
  pid=$(pid_of "$1") || die "$1 is not running"
  kill "-$2" "$pid"
  while pid_of "$1" >/dev/null; do
    # A Consul that started on a busy machine can swallow its first signal, however much later that comes.
    if ((SECONDS >= again_at)); then
      kill "-$2" "$pid" || true
      again_at=$((SECONDS + 10))
    fi
    sleep 0.05
  done
}

# The data goes too, so a clean shutdown would only take longer.
take_down() {
  if pid_of "$1" >/dev/null; then
    end_service "$1" KILL
    say "$1 is down"
  fi
  rm -rf "${state:?}/$1"
}

# Gives a service its own copy of the data that was prepared at install, unless it has one.
seed_data() {
  [[ ! -d data ]] || return 0
  rm -rf data.partial
  cp -a "$1" data.partial
  mv data.partial data
}
