"""Becomes a Squid that tunnels to loopback only, for one user. A child announces it, stops it and tidies up."""

import argparse
import contextlib
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CONFIG = """
http_port 127.0.0.1:{port}
auth_param basic program {folder}/unpacked/usr/lib/squid/basic_ncsa_auth {folder}/passwords
auth_param basic children 1
auth_param basic casesensitive on

# With -n, no name is looked up.
acl user proxy_auth REQUIRED
acl loopback dst -n 127.0.0.0/8
acl local_name dstdomain -n localhost
acl denied_port port {denied_port}
http_access deny !user
http_access deny !CONNECT
http_access deny denied_port
http_access allow local_name
http_access allow loopback
http_access deny all

visible_hostname localhost
hosts_file {folder}/hosts
dns_nameservers 127.0.0.1
udp_incoming_address 127.0.0.1
pinger_enable off
cache deny all
cache_mem 0
max_filedescriptors 4096
shutdown_lifetime 0 seconds

# The connection that finds out whether Squid is ready has no request.
acl has_request has request
access_log stdio:{folder}/access.log logformat=squid has_request
buffered_logs off
cache_log /dev/null
pid_filename none
netdb_filename none
mime_table /dev/null
icon_directory {folder}
error_directory {folder}/unpacked/usr/share/squid-langpack/templates
err_page_stylesheet /dev/null
unlinkd_program {folder}/unpacked/usr/lib/squid/unlinkd
logfile_daemon {folder}/unpacked/usr/lib/squid/log_file_daemon
"""


def watch(squid: int, port: int) -> None:
    """Returns when Squid, the parent of this process, has gone."""
    announced = False
    while os.getppid() == squid:
        if select.select([sys.stdin], [], [], 0.05)[0] and not os.read(0, 4096):
            # Its helper ends with it, and it has nothing to save.
            with contextlib.suppress(ProcessLookupError):
                os.kill(squid, signal.SIGKILL)
            time.sleep(0.05)
        elif not announced:
            with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                announced = True
                print(json.dumps({"url": f"http://127.0.0.1:{port}"}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unpacked", required=True, type=Path)
    parser.add_argument("--user", required=True)
    parser.add_argument("--password", required=True)
    parser.add_argument("--deny-port", type=int, default=0)
    parser.add_argument("--log", required=True, type=Path)
    options = parser.parse_args()

    # Squid cannot pick a port. It can bind this one, and while the child holds it the kernel gives it to no one else.
    reserved = socket.socket()
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("127.0.0.1", 0))
    port = reserved.getsockname()[1]

    openssl = Path(sys.executable).with_name("openssl")
    hashed = subprocess.check_output([openssl, "passwd", "-6", "-stdin"], input=options.password, text=True)
    folder = Path(tempfile.mkdtemp(prefix="squid"))
    # Links, because Squid's configuration cannot hold every path.
    (folder / "unpacked").symlink_to(options.unpacked)
    (folder / "access.log").symlink_to(options.log.absolute())
    (folder / "passwords").write_text(f"{options.user}:{hashed}")
    (folder / "hosts").write_text("127.0.0.1 localhost\n")
    (folder / "squid.conf").write_text(CONFIG.format(folder=folder, port=port, denied_port=options.deny_port))

    # Squid names its shared memory after this.
    name = f"centrifuge{port}"
    squid = os.getpid()
    if os.fork() == 0:
        try:
            watch(squid, port)
        finally:
            shutil.rmtree(folder)
            for segment in Path("/dev/shm").glob(f"{name}-*"):
                segment.unlink()
        return

    libraries = [*options.unpacked.glob("usr/lib/*-linux-*"), *options.unpacked.glob("lib/*-linux-*")]
    os.environ["LD_LIBRARY_PATH"] = ":".join(map(str, libraries))
    command = [f"{options.unpacked}/usr/sbin/squid", "-N", "-d", "0", "-n", name, "-f", f"{folder}/squid.conf"]
    if os.geteuid() == 0:
        # As root, Squid would become a user who can reach neither its own files nor the log.
        command = ["unshare", "--map-user=65534", "--map-group=65534", *command]
    os.execvp(command[0], command)


if __name__ == "__main__":
    main()
