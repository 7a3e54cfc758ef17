//! A running `centrifuge` role, and its HTTP API.

use std::ffi::OsString;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use crate::{Process, free_port, secs, wait_for_value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Run,
    Ingest,
    Director,
    Manager,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Ingest => "ingest",
            Self::Director => "director",
            Self::Manager => "manager",
        }
    }
}

/// Dereferences to its [`Process`].
pub struct Node {
    pub role: Role,
    pub api: Api,
    /// Where its Director listens.
    pub rpc_address: String,
    process: Process,
    recipe: Recipe,
    echo_log: bool,
}

/// A `Command` cannot be cloned, and a restart needs it again.
struct Recipe {
    program: OsString,
    arguments: Vec<OsString>,
    variables: Vec<(OsString, Option<OsString>)>,
    directory: Option<PathBuf>,
}

impl Recipe {
    fn of(command: &Command) -> Self {
        Self {
            program: command.get_program().to_owned(),
            arguments: command.get_args().map(Into::into).collect(),
            variables: command.get_envs().map(|(name, value)| (name.into(), value.map(Into::into))).collect(),
            directory: command.get_current_dir().map(Into::into),
        }
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments);
        for (name, value) in &self.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if let Some(directory) = &self.directory {
            command.current_dir(directory);
        }
        command
    }
}

impl Node {
    pub(crate) fn spawn(role: Role, mut command: Command, token: Option<&str>, log: &Path, echo: bool) -> Result<Self> {
        let api_address = format!("127.0.0.1:{}", free_port()?);
        let rpc_address = format!("127.0.0.1:{}", free_port()?);
        command.env("CENTRIFUGE__API__LISTEN", &api_address).env("CENTRIFUGE__DIRECTOR__LISTEN", &rpc_address);
        Ok(Self {
            role,
            api: Api::new(&format!("http://{api_address}"), token)?,
            rpc_address,
            recipe: Recipe::of(&command),
            process: Process::spawn(command, log)?,
            echo_log: echo,
        })
    }

    /// Waits for `/readyz`; fails at once, with the log, if the process ends.
    pub async fn ready(&mut self) -> Result<()> {
        self.answers("/readyz").await
    }

    /// Waits for `/healthz`: the process listens, though it may still wait for another role.
    pub async fn healthy(&mut self) -> Result<()> {
        self.answers("/healthz").await
    }

    async fn answers(&mut self, path: &str) -> Result<()> {
        let name = format!("{path} of `centrifuge {}`", self.role.name());
        let ended = wait_for_value(&name, secs(120), async || match self.process.exited()? {
            Some(status) => Ok(Some(Some(status))),
            None => self.api.text(path).await.map(|_| Some(None)),
        })
        .await;
        match ended.with_context(|| self.log_tail())? {
            Some(status) => bail!("`centrifuge {}` ended with {status}; {}", self.role.name(), self.log_tail()),
            None => Ok(()),
        }
    }

    /// Kills it if it still runs, and starts it again on the same ports, without waiting.
    pub fn respawn(&mut self) -> Result<()> {
        self.process.kill()?;
        self.process = Process::spawn(self.recipe.command(), self.process.log_path())?;
        Ok(())
    }

    /// [`Self::respawn`], then [`Self::ready`].
    pub async fn restart(&mut self) -> Result<()> {
        self.respawn()?;
        self.ready().await
    }

    /// SIGTERM; fails unless it exits with 0.
    pub async fn stop(&mut self) -> Result<()> {
        let status = self.process.terminate(secs(90)).await?;
        ensure!(status.success(), "`centrifuge {}` ended with {status}; {}", self.role.name(), self.log_tail());
        Ok(())
    }
}

impl Deref for Node {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // The test harness shows this only for a test that failed.
        if self.echo_log {
            eprintln!("{}", self.log_tail());
        }
    }
}

/// A JSON API on loopback: Centrifuge's, or Consul's or Jaeger's.
#[derive(Clone)]
pub struct Api {
    /// `http://HOST:PORT`
    pub url: String,
    token: Option<String>,
    client: reqwest::Client,
}

impl Api {
    pub fn new(url: &str, token: Option<&str>) -> Result<Self> {
        // No roots: nothing here is HTTPS, and loading the system's takes longer than most calls.
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(secs(30)).build()?;
        Ok(Self { url: url.trim_end_matches('/').to_owned(), token: token.map(str::to_owned), client })
    }

    /// A request with the token, for a caller that wants to look at the status or headers.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, format!("{}{path}", self.url));
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    /// The body of a GET. Here and below, any status but 2xx is an error.
    pub async fn text(&self, path: &str) -> Result<String> {
        body_of(self.request(Method::GET, path), path).await
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        serde_json::from_str(&self.text(path).await?).with_context(|| format!("{path} answered no JSON"))
    }

    /// An empty reply is `null`.
    pub async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        let reply = body_of(self.request(Method::POST, path).json(body), path).await?;
        Ok(if reply.is_empty() { Value::Null } else { serde_json::from_str(&reply)? })
    }

    /// Hands jobs to the HTTP intake exactly as written, and returns their ids.
    pub async fn submit(&self, jobs: impl Into<reqwest::Body>) -> Result<Vec<String>> {
        let request = self.request(Method::POST, "/v1/jobs").header("content-type", "application/json").body(jobs);
        let mut reply: Value = serde_json::from_str(&body_of(request, "/v1/jobs").await?)?;
        Ok(serde_json::from_value(reply["ids"].take())?)
    }

    /// The value of a metric without labels.
    pub async fn metric(&self, name: &str) -> Result<f64> {
        let metrics = self.text("/metrics").await?;
        let value = metrics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        Ok(value.with_context(|| format!("/metrics has no {name}"))?.parse()?)
    }

    /// One of the counts under `jobs` in `/v1/status`, such as `pending`.
    pub async fn jobs(&self, count: &str) -> Result<u64> {
        let status = self.get("/v1/status").await?;
        status["jobs"][count].as_u64().with_context(|| format!("/v1/status has no jobs.{count}: {status}"))
    }
}

async fn body_of(request: RequestBuilder, path: &str) -> Result<String> {
    let response = request.send().await?;
    let status = response.status();
    let body = response.text().await?;
    ensure!(status.is_success(), "{path} answered {status}: {body}");
    Ok(body)
}
