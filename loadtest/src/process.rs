//! A child process that can be signalled and measured, and is never left behind.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use nix::sys::signal::{self, Signal};
use nix::unistd::Pid;

use crate::wait_for_value;

/// Below the ports that the kernel gives to outgoing connections, so none of those takes one before it is bound.
const PORTS: std::ops::Range<u32> = 24_000..32_000;

/// A loopback port that nothing listens on, and that this process has not handed out before.
pub fn free_port() -> Result<u16> {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(rand::random_range(PORTS)));
    PORTS
        .map(|_| (PORTS.start + NEXT.fetch_add(1, Ordering::Relaxed) % (PORTS.end - PORTS.start)) as u16)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .context("no free port")
}

/// What a process has used, from `/proc`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub cpu: Duration,
    pub rss_bytes: u64,
    pub peak_rss_bytes: u64,
    pub descriptors: usize,
}

impl Usage {
    pub fn of(pid: u32) -> Result<Self> {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).with_context(|| format!("{pid} is gone"))?;
        let bytes = |field: &str| {
            let line = status.lines().find_map(|line| line.strip_prefix(field));
            let kib = line.and_then(|rest| rest.split_whitespace().next()?.parse::<u64>().ok());
            kib.map(|kib| kib * 1024).with_context(|| format!("process {pid} has exited"))
        };
        Ok(Self {
            rss_bytes: bytes("VmRSS:")?,
            peak_rss_bytes: bytes("VmHWM:")?,
            cpu: cpu_time(pid)?,
            descriptors: fs::read_dir(format!("/proc/{pid}/fd"))?.count(),
        })
    }
}

/// User and system time of all threads, those that have ended included.
fn cpu_time(pid: u32) -> Result<Duration> {
    /// `/proc` counts in hundredths of a second on every architecture.
    const TICK: Duration = Duration::from_millis(10);
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let (_, after_name) = stat.rsplit_once(')').context("unreadable process statistics")?;
    let ticks = after_name.split_whitespace().skip(11).take(2).map(str::parse::<u32>).sum::<Result<u32, _>>()?;
    Ok(TICK * ticks)
}

/// Killed when dropped, and by the kernel if this process dies first.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Runs `command` with both of its outputs appended to `log`.
    pub fn spawn(mut command: Command, log: &Path) -> Result<Self> {
        let file = File::options().create(true).append(true).open(log).with_context(|| log.display().to_string())?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        let program = command.get_program().display().to_string();
        let child = spawn_tied(command).with_context(|| format!("cannot run {program}"))?;
        Ok(Self { child, log: log.to_owned() })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn usage(&self) -> Result<Usage> {
        Usage::of(self.pid())
    }

    pub fn log_path(&self) -> &Path {
        &self.log
    }

    /// All that it has printed, earlier runs under the same log included.
    pub fn log(&self) -> String {
        match fs::read(&self.log) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) => format!("cannot read {}: {error}", self.log.display()),
        }
    }

    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        format!("{}:\n{}", self.log.display(), lines[lines.len().saturating_sub(25)..].join("\n"))
    }

    /// How it ended, if it has.
    pub fn exited(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.child.try_wait()?)
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        // Once reaped, its id may be another process's.
        if let Some(status) = self.exited()? {
            return Err(anyhow!("cannot send {signal}: it has ended with {status}; {}", self.log_tail()));
        }
        Ok(signal::kill(Pid::from_raw(self.pid() as i32), signal)?)
    }

    /// `kill -9`; returns once it is gone.
    pub fn kill(&mut self) -> Result<()> {
        self.child.kill()?;
        self.child.wait()?;
        Ok(())
    }

    /// SIGSTOP.
    pub fn freeze(&mut self) -> Result<()> {
        self.signal(Signal::SIGSTOP)
    }

    /// SIGCONT.
    pub fn thaw(&mut self) -> Result<()> {
        self.signal(Signal::SIGCONT)
    }

    /// SIGHUP.
    pub fn hang_up(&mut self) -> Result<()> {
        self.signal(Signal::SIGHUP)
    }

    /// SIGTERM, then waits for the exit.
    pub async fn terminate(&mut self, deadline: Duration) -> Result<ExitStatus> {
        self.signal(Signal::SIGTERM)?;
        self.wait(deadline).await
    }

    pub async fn wait(&mut self, deadline: Duration) -> Result<ExitStatus> {
        let name = format!("the process of {} to exit", self.log.display());
        wait_for_value(&name, deadline, async || self.exited()).await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Err(error) = self.kill() {
            eprintln!("could not kill process {}: {error}", self.pid());
        }
    }
}

/// The kernel's parent-death signal follows the thread that forked, so one thread that never ends forks all children.
fn spawn_tied(mut command: Command) -> Result<Child> {
    type Order = (Command, mpsc::Sender<std::io::Result<Child>>);
    static FORKER: LazyLock<mpsc::Sender<Order>> = LazyLock::new(|| {
        let (orders, incoming) = mpsc::channel::<Order>();
        std::thread::spawn(move || {
            for (mut command, reply) in incoming {
                // The caller blocks on this reply, so it is there to take it.
                reply.send(command.spawn()).ok();
            }
        });
        orders
    });
    // SAFETY: the hook makes one system call, and neither allocates nor locks.
    #[allow(unsafe_code)]
    unsafe {
        command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?));
    }
    let (reply, outcome) = mpsc::channel();
    FORKER.send((command, reply)).map_err(|_| anyhow!("the forking thread has ended"))?;
    Ok(outcome.recv()??)
}
