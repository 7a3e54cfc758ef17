# shellcheck shell=bash
# A file system that can be filled: a tmpfs in a mount namespace, which needs no root and goes with its last process.

disk_mount=$state/disk/files
disk_size=8G

disk_install() { require unshare nsenter mount; }

disk_start() {
  mkdir -p files
  # shellcheck disable=SC2016 # The inner shell expands these.
  detach unshare --map-root-user --mount \
    sh -c 'mount -t tmpfs -o "size=$1" tmpfs files && touch files/mounted && exec sleep infinity' sh "$disk_size"
}

# Sets `on_disk`, the start of a command that sees the file system, and `disk_path`, where all others find it.
disk_find() {
  local holder
  holder=$(pid_of disk) || die "disk is not running"
  on_disk=(nsenter --target "$holder" --user --mount --preserve-credentials)
  disk_path=/proc/$holder/root$disk_mount
}

disk_ready() (disk_find && [[ -e $disk_path/mounted ]])

disk_env() { exported DISK_FOLDER "$disk_mount" DISK_PID "$(pid_of disk || true)"; }

# As seed_data, but the copy is on this file system, and `data` links to it.
disk_link_data() {
  bring_up disk
  disk_find
  [[ ! -d data ]] || return 0
  rm -rf "${disk_path:?}/${PWD##*/}" data
  cp -a "$1" "$disk_path/${PWD##*/}"
  ln -s "$disk_path/${PWD##*/}" data
}

# Shrinking it takes no time and no memory, as filling it would.
disk_room() {
  local size=$disk_size tries used
  [[ ${1:-0} =~ ^[0-9]+$ ]] || wrong_call "room takes a number of bytes"
  disk_find
  # A size is refused if the files have outgrown it meanwhile.
  for ((tries = 0; tries < 100; tries++)); do
    used=$(($(stat --file-system --format='(%b - %f) * %S' "$disk_path")))
    (($# == 0)) || size=$((used + $1))
    "${on_disk[@]}" mount --options-source disable -o "remount,size=$size" tmpfs "$disk_mount" && return
  done
  die "could not resize the disk"
}
