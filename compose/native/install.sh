# shellcheck shell=bash
# Installs programs into a cache folder outside the checkout.

cache=${CENTRIFUGE_STACK_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/centrifuge}
[[ $cache == /* ]] || cache=$PWD/$cache
tools=$cache/tools

say() { echo "stack: $*" >&2; }

die() {
  say "$@"
  exit 1
}

has() { command -v "$1" >/dev/null; }

require() {
  local program missing=()
  for program in "$@"; do has "$program" || missing+=("$program"); done
  ((${#missing[@]} == 0)) || die "not on the PATH, please install: ${missing[*]}"
}

[[ $(uname) == Linux ]] || die "this runs on Linux only; elsewhere, use compose/compose.yaml"
require curl flock setsid

# install_once NAME DURATION FUNCTION [ARGUMENT...]: has FUNCTION fill the folder $tools/NAME, which
# it gets as its first argument. The marker is written last, so an interrupted install starts again.
install_once() {
  local name=$1 duration=$2 folder=$tools/$1
  [[ ! -e $folder.installed || ! -d $folder ]] || return 0
  mkdir -p "$tools"
  (
    flock 9
    [[ ! -e $folder.installed || ! -d $folder ]] || exit 0
    say "installing $name into $folder (about $duration)"
    rm -rf "$folder" "$folder.installed"
    # A job rather than a condition, in which bash would carry on past a failed step.
    "$3" "$folder" "${@:4}" </dev/null >"$folder.log" 2>&1 &
    if ! wait $!; then
      tail -n 20 "$folder.log" >&2
      die "could not install $name; the whole log is $folder.log"
    fi
    touch "$folder.installed"
  ) 9>"$folder.lock"
}

conda_create() {
  local conda
  for conda in micromamba mamba conda; do
    if has "$conda"; then
      # One at a time, because they share a package cache.
      flock "$tools/conda.lock" "$conda" create -y -q -p "$1" --override-channels -c conda-forge "${@:2}"
      return
    fi
  done
  die "micromamba, mamba or conda is needed to install ${*:2}; see https://mamba.readthedocs.io"
}

# from_conda NAME PACKAGE...: installs packages from conda-forge into $tools/NAME.
from_conda() { install_once "$1" "half a minute" conda_create "${@:2}"; }

# need PROGRAM PACKAGE...: puts a program on the PATH, from conda-forge if the machine has none.
need() {
  has "$1" && return
  from_conda "$@"
  PATH=$PATH:$tools/$1/bin
}

# Kafka 4 needs Java 17 or later.
need_java() {
  [[ $(java -fullversion 2>&1) =~ \"([0-9]+) ]] && ((BASH_REMATCH[1] >= 17)) && return
  use_conda_java
}

use_conda_java() {
  from_conda java openjdk=21
  export JAVA_HOME=$tools/java/lib/jvm
  PATH=$JAVA_HOME/bin:$PATH
}

# The tests' OIDC provider signs with private.pem, and Kafka verifies with jwks.json, so neither waits for the other.
signing_key=$tools/signing-key

need_signing_key() { install_once "${signing_key##*/}" "a second" make_signing_key; }

make_signing_key() {
  local modulus
  need openssl openssl
  mkdir -p "$1"
  openssl genrsa -out "$1/private.pem" 2048
  modulus=$(openssl rsa -in "$1/private.pem" -noout -modulus | cut -d= -f2 | sed 's/../\\x&/g')
  modulus=$(printf %b "$modulus" | base64 --wrap=0 | tr '+/' '-_' | tr -d =)
  printf '{"keys": [{"kty": "RSA", "kid": "stack", "use": "sig", "alg": "RS256", "e": "AQAB", "n": "%s"}]}\n' \
    "$modulus" >"$1/jwks.json"
}

# conda-forge has no Chromium, so it comes from the system's packages.
need_browser() {
  has chromedriver && { has chromium || has chromium-browser || has google-chrome; } && return
  if ((EUID != 0)) || ! has apt-get; then
    die "the dashboard's test needs Chromium and chromedriver; on Debian: sudo apt-get install chromium chromium-driver"
  fi
  say "installing the system packages chromium and chromium-driver (about a minute)"
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium chromium-driver >/dev/null
}
