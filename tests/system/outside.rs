//! The programs of `tests/outside`.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::fixture::DEADLINE;

pub fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/outside/run"));
    command.args(arguments);
    command
}

/// What a program that ends by itself has printed.
pub async fn output(command: &mut Command) -> Result<String> {
    let output = command.output().await?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// It ends when it is dropped, as that closes its input.
pub struct Server {
    announced: Value,
    _child: Child,
}

impl Server {
    pub async fn start(arguments: &[&str]) -> Result<Self> {
        let log = tempfile::NamedTempFile::new()?;
        let mut child =
            command(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.reopen()?).spawn()?;
        let mut lines = BufReader::new(child.stdout.as_mut().context("it has no output")?).lines();
        let line = tokio::time::timeout(DEADLINE, lines.next_line()).await??;
        Ok(Self {
            announced: serde_json::from_str(
                &line.with_context(|| format!("{arguments:?} ended: {:?}", std::fs::read_to_string(&log)))?,
            )?,
            _child: child,
        })
    }

    pub fn url(&self, name: &str) -> &str {
        self.announced[name].as_str().unwrap_or_default()
    }

    /// Calls `/test/WHAT`.
    pub async fn steer(&self, what: &str) -> Result<()> {
        let url = url::Url::parse(&[self.url("url"), self.url("api_url")].concat())?.join(&format!("/test/{what}"))?;
        reqwest::Client::builder().no_proxy().build()?.post(url).send().await?.error_for_status()?;
        Ok(())
    }

    /// One of the OIDC server's counts.
    pub async fn count(&self, name: &str) -> Result<u64> {
        let client = reqwest::Client::builder().no_proxy().build()?;
        client.get(self.url("stats_url")).send().await?.json::<Value>().await?[name].as_u64().context("no such count")
    }
}
