//! One Centrifuge cluster with a random name: its config file, its processes, and what it stores in the services.

mod cleanup;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use toml::{Table, Value};

use crate::stack::checkout;
use crate::{Archive, Audit, Endpoint, Generator, Node, Offsets, Outcome, Record, Role, Stack, Traffic, Verdict};

/// Starts as `centrifuge run` does with no service: SQLite, a folder archive and the HTTP intake. Each `use_*` adds one.
///
/// Dropping it removes its databases, topics, keys and objects, so drop its nodes first. Logs stay, in
/// `target/clusters/NAME/`.
pub struct Cluster {
    pub name: String,
    pub stack: Stack,
    /// Whether a node prints the end of its log when it is dropped.
    pub echo_logs: bool,
    binary: PathBuf,
    directory: TempDir,
    config: Table,
    spawned: AtomicUsize,
}

impl Cluster {
    pub fn new(stack: &Stack, binary: impl AsRef<Path>) -> Result<Self> {
        let name = format!("t{:010x}", rand::random::<u64>() >> 24);
        let binary = binary.as_ref();
        let mut cluster = Self {
            stack: stack.clone(),
            echo_logs: true,
            binary: binary.canonicalize().with_context(|| format!("no command at {}", binary.display()))?,
            directory: tempfile::Builder::new().prefix(&format!("centrifuge-{name}-")).tempdir()?,
            config: Table::new(),
            spawned: AtomicUsize::new(0),
            name,
        };
        let (data, archive) = (cluster.directory().join("data"), cluster.directory().join("archive"));
        cluster.configure(&format!("cluster = {:?}\ndata_dir = {data:?}\narchive.url = {archive:?}", cluster.name))?;
        Ok(cluster)
    }

    /// Merges `toml` into the config file, table by table, and replaces the file in one step.
    pub fn configure(&mut self, toml: &str) -> Result<()> {
        merge(&mut self.config, toml.parse().with_context(|| format!("not TOML: {toml}"))?);
        let draft = self.directory().join("centrifuge.toml.new");
        std::fs::write(&draft, toml::to_string(&self.config)?)?;
        Ok(std::fs::rename(draft, self.config_path())?)
    }

    /// `settings` are further lines of the destination's table.
    pub fn add_destination(&mut self, name: &str, url: &str, settings: &str) -> Result<()> {
        self.configure(&format!("[destinations.{name:?}]\nurl = {url:?}\n{settings}"))
    }

    /// Lets a job's own `endpoint` be on loopback.
    pub fn allow_loopback(&mut self) -> Result<()> {
        self.configure("delivery.allow_networks = ['127.0.0.0/8']")
    }

    /// Creates the jobs topic and reads it.
    pub async fn use_kafka(&mut self, partitions: i32) -> Result<()> {
        let topic = self.topic();
        self.use_topic(&topic)?;
        self.stack.kafka().create_topic(&topic, partitions).await
    }

    /// Reads an existing topic from its start, in this cluster's own group.
    pub fn use_topic(&mut self, topic: &str) -> Result<()> {
        self.configure(&format!("[kafka]\nbrokers = {:?}\ntopic = {topic:?}", self.stack.kafka_brokers))
    }

    /// Centrifuge makes the topic.
    pub fn use_outcomes_topic(&mut self) -> Result<()> {
        self.configure(&format!("kafka.outcomes_topic = {:?}", self.outcomes_topic()))
    }

    pub fn outcomes_topic(&self) -> String {
        format!("{}.outcomes", self.name)
    }

    pub async fn outcomes(&self) -> Result<Vec<Outcome>> {
        self.stack.kafka().read(&self.outcomes_topic()).await?.iter().map(Outcome::from_record).collect()
    }

    pub fn use_mysql(&mut self) -> Result<()> {
        self.configure(&format!("jobdb.servers = [{:?}]", self.stack.mysql_url))
    }

    pub fn use_consul(&mut self) -> Result<()> {
        self.configure(&format!("consul.url = {:?}", self.stack.consul_url))
    }

    pub fn use_s3(&mut self) -> Result<()> {
        let Stack { s3_bucket, s3_endpoint, .. } = &self.stack;
        self.configure(&format!("[archive]\nurl = 's3://{s3_bucket}/{}'\nendpoint = {s3_endpoint:?}", self.name))
    }

    pub fn use_jaeger(&mut self) -> Result<()> {
        self.configure(&format!("tracing.endpoint = {:?}", self.stack.otlp_endpoint))
    }

    fn setting(&self, table: &str, key: &str) -> Option<&str> {
        self.config.get(table)?.get(key)?.as_str()
    }

    pub fn topic(&self) -> String {
        self.setting("kafka", "topic").map_or_else(|| format!("{}.jobs", self.name), str::to_owned)
    }

    pub fn rejects_topic(&self) -> String {
        self.setting("kafka", "rejects_topic").map_or_else(|| format!("{}.rejects", self.name), str::to_owned)
    }

    pub fn group(&self) -> String {
        self.setting("kafka", "group").unwrap_or(&self.name).to_owned()
    }

    /// A temporary folder, which is also the working directory of its processes.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn config_path(&self) -> PathBuf {
        self.directory().join("centrifuge.toml")
    }

    /// A new file name among this cluster's logs.
    pub fn log_path(&self, label: &str) -> Result<PathBuf> {
        let folder = checkout().join("target/clusters").join(&self.name);
        std::fs::create_dir_all(&folder)?;
        Ok(folder.join(format!("{label}-{}.log", self.spawned.fetch_add(1, Ordering::Relaxed))))
    }

    /// `centrifuge ARGUMENTS --config FILE`, with the stack's credentials and none of the caller's settings.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(arguments).arg("--config").arg(self.config_path()).current_dir(self.directory());
        for (name, _) in std::env::vars_os() {
            if ["AWS_", "OTEL_", "CENTRIFUGE__"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                command.env_remove(name);
            }
        }
        command.envs([
            ("AWS_ACCESS_KEY_ID", self.stack.aws_access_key_id.as_str()),
            ("AWS_SECRET_ACCESS_KEY", &self.stack.aws_secret_access_key),
            ("AWS_REGION", &self.stack.aws_region),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ]);
        command
    }

    /// Runs a command to its end, whatever its exit status.
    pub async fn output(&self, arguments: &[&str]) -> Result<std::process::Output> {
        let mut command = tokio::process::Command::from(self.command(arguments));
        Ok(command.stdin(std::process::Stdio::null()).kill_on_drop(true).output().await?)
    }

    /// The standard output of a command that must succeed.
    pub async fn run(&self, arguments: &[&str]) -> Result<String> {
        let output = self.output(arguments).await?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`centrifuge {}` ended with {}: {stderr}", arguments.join(" "), output.status);
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Starts a role on free ports, without waiting.
    pub fn spawn(&self, role: Role) -> Result<Node> {
        self.spawn_with(role, |_| {})
    }

    /// Like [`Self::spawn`]; `adjust` may add arguments and variables.
    pub fn spawn_with(&self, role: Role, adjust: impl FnOnce(&mut Command)) -> Result<Node> {
        let mut command = self.command(&[role.name()]);
        adjust(&mut command);
        Node::spawn(role, command, self.setting("api", "token"), &self.log_path(role.name())?, self.echo_logs)
    }

    /// Starts a role and waits until it is ready.
    pub async fn start(&self, role: Role) -> Result<Node> {
        let mut node = self.spawn(role)?;
        node.ready().await?;
        Ok(node)
    }

    /// Publishes to the jobs topic.
    pub async fn produce(&self, records: &[Record]) -> Result<()> {
        self.stack.kafka().produce(&self.topic(), records).await
    }

    pub fn generator(&self, traffic: &Traffic) -> Result<Generator> {
        Generator::new(&self.stack.kafka(), &self.topic(), traffic)
    }

    /// The group's progress in the jobs topic.
    pub fn offsets(&self) -> Result<Offsets> {
        self.stack.kafka().offsets(&self.topic(), &self.group())
    }

    pub async fn rejects(&self) -> Result<Vec<Record>> {
        match self.setting("kafka", "brokers") {
            Some(_) => self.stack.kafka().read(&self.rejects_topic()).await,
            None => Ok(Vec::new()),
        }
    }

    pub fn archive(&self) -> Archive {
        let url = self.setting("archive", "url").unwrap_or_default();
        match url.strip_prefix("s3://").and_then(|rest| rest.split_once('/')) {
            Some((bucket, prefix)) => {
                Archive::S3 { client: self.stack.s3(), bucket: bucket.to_owned(), prefix: format!("{prefix}/") }
            }
            None => Archive::Folder(url.into()),
        }
    }

    /// The names of its JobDBs on the stack's MySQL server.
    pub async fn databases(&self) -> Result<Vec<String>> {
        Ok(self.databases_with_catalog().await?.into_iter().filter(|name| !name.ends_with("_catalog")).collect())
    }

    async fn databases_with_catalog(&self) -> Result<Vec<String>> {
        let query = "SELECT CAST(schema_name AS CHAR) FROM information_schema.schemata WHERE INSTR(schema_name, ?)";
        Ok(sqlx::query_scalar(query).bind(&self.name).fetch_all(&mut self.stack.mysql().await?).await?)
    }

    /// Accounts for jobs `0..produced` of `traffic` in `endpoints`, the archive and the rejects topic.
    pub async fn audit(&self, traffic: &Traffic, produced: u64, endpoints: &[&Endpoint]) -> Result<Verdict> {
        let mut audit = Audit::new(traffic, produced);
        for endpoint in endpoints {
            audit.arrivals(&endpoint.arrivals());
        }
        audit.archived(&self.archive().lines().await?)?;
        audit.rejected(&self.rejects().await?);
        Ok(audit.verdict())
    }
}

fn merge(into: &mut Table, from: Table) {
    for (key, value) in from {
        match (into.get_mut(&key), value) {
            (Some(Value::Table(old)), Value::Table(new)) => merge(old, new),
            (_, value) => drop(into.insert(key, value)),
        }
    }
}
