//! Keeps Restate on this machine. Left alone, it listens on every interface, sends telemetry and looks for a newer release.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// No setting stops it from asking GitHub for releases. Scarf is where its telemetry goes.
const HOSTS: &str = "127.0.0.1 localhost api.github.com restate.gateway.scarf.sh\n\
                     ::1 localhost api.github.com restate.gateway.scarf.sh\n";

/// Runs `program` in a mount namespace with a hosts file of its own, which is kept in `folder`. If that cannot be set
/// up, the command ends with the cause and `program` never starts.
pub fn command(program: &Path, folder: &Path) -> Result<Command> {
    let hosts = folder.join("hosts");
    std::fs::write(&hosts, HOSTS)?;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "--propagation=private"]);
    command.args(["sh", "-c", r#"mount --bind "$0" /etc/hosts && exec "$@""#]).arg(hosts).arg(program);
    // A proxy in the environment would go around the hosts file, and a `RESTATE_*` variable would override the config.
    command.env_clear().env("PATH", std::env::var_os("PATH").context("PATH is not set")?).env("DO_NOT_TRACK", "1");
    Ok(command)
}

/// Fails unless the process listens, and on loopback only.
pub async fn check_listeners(pid: u32) -> Result<()> {
    let mut ss = tokio::process::Command::new("ss");
    ss.args(["--no-header", "--listening", "--tcp", "--udp", "--numeric", "--processes"]);
    let output = ss.output().await.context("cannot run `ss`, which is part of iproute2")?;
    ensure!(output.status.success(), "`ss` failed: {}", String::from_utf8_lossy(&output.stderr));
    judge_listeners(&String::from_utf8_lossy(&output.stdout), pid)
}

fn judge_listeners(table: &str, pid: u32) -> Result<()> {
    let sockets: Vec<_> = table.lines().filter(|line| line.contains(&format!("pid={pid},"))).collect();
    ensure!(!sockets.is_empty(), "`ss` shows no listener of process {pid}");
    for socket in sockets {
        let local = socket.split_whitespace().nth(4).unwrap_or_default();
        let is_loopback = local.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_loopback());
        ensure!(is_loopback, "a listener is not on loopback: {socket}");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listener_of_the_process_must_be_on_loopback() {
        let row = |local, pid| format!("tcp LISTEN 0 128 {local} 0.0.0.0:* users:((\"server\",pid={pid},fd=9))\n");
        let table = row("127.0.0.1:80", 1) + &row("127.0.0.1:81", 12) + &row("0.0.0.0:82", 12) + &row("*:83", 3);
        assert_eq!([1, 12, 3, 4].map(|pid| judge_listeners(&table, pid).is_ok()), [true, false, false, false]);
    }
}
