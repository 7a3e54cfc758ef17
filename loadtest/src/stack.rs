//! The real services, as `compose/stack` runs them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use sqlx::{Connection, MySqlConnection};
use tokio::process::Command;

use crate::Kafka;

const VARIABLES: [&str; 12] = [
    "KAFKA_BROKERS",
    "MYSQL_URL",
    "MYSQL_REPLICA_URL",
    "CONSUL_URL",
    "CONSUL_AGENT_URL",
    "S3_ENDPOINT",
    "S3_BUCKET",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_REGION",
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "JAEGER_URL",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Kafka,
    Mysql,
    Consul,
    Minio,
    Jaeger,
    /// In place of `Kafka`: one with ACLs, and a policy that caps records at 8 MiB.
    KafkaStrict,
    /// A client agent of `Consul`.
    ConsulAgent,
    /// In place of `Consul`: one with TLS, client certificates and ACLs.
    ConsulSecure,
    /// A second server. With it, both keep a binary log.
    MysqlReplica,
    /// A file system that can be filled. With it, MySQL keeps its data there.
    Disk,
}

impl Service {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kafka => "kafka",
            Self::Mysql => "mysql",
            Self::Consul => "consul",
            Self::Minio => "minio",
            Self::Jaeger => "jaeger",
            Self::KafkaStrict => "kafka_strict",
            Self::ConsulAgent => "consul_agent",
            Self::ConsulSecure => "consul_secure",
            Self::MysqlReplica => "mysql_replica",
            Self::Disk => "disk",
        }
    }
}

/// Where the services are. Cheap to clone.
#[derive(Clone)]
pub struct Stack {
    pub kafka_brokers: String,
    pub mysql_url: String,
    pub mysql_replica_url: String,
    pub consul_url: String,
    pub consul_agent_url: String,
    pub s3_endpoint: String,
    pub s3_bucket: String,
    pub aws_access_key_id: String,
    pub aws_secret_access_key: String,
    pub aws_region: String,
    pub otlp_endpoint: String,
    pub jaeger_url: String,
    private: Option<Arc<PrivateInstance>>,
}

/// Takes its services down when the last handle goes.
struct PrivateInstance(u8);

impl Drop for PrivateInstance {
    fn drop(&mut self) {
        match script(Some(self.0)).arg("down").as_std_mut().output() {
            Ok(output) if output.status.success() => {}
            outcome => eprintln!("could not take down stack instance {}: {outcome:?}", self.0),
        }
    }
}

impl Stack {
    /// The services that are already running, and that others may be using too.
    pub async fn shared() -> Result<Self> {
        let inherited: Option<BTreeMap<_, _>> =
            VARIABLES.iter().map(|name| Some((name.to_string(), std::env::var(name).ok()?))).collect();
        match inherited {
            Some(variables) => Self::from_variables(&variables, None),
            None => Self::from_variables(&exports(&run(None, &["env"]).await?), None),
        }
    }

    /// Starts `services` as instance number `instance`, for a test that kills them.
    pub async fn private(instance: u8, services: &[Service]) -> Result<Self> {
        let private = Arc::new(PrivateInstance(instance));
        // A run that was killed may have left services and data.
        run(Some(instance), &["down"]).await?;
        let arguments: Vec<_> = ["up"].into_iter().chain(services.iter().map(|service| service.name())).collect();
        run(Some(instance), &arguments).await?;
        Self::from_variables(&exports(&run(Some(instance), &["env"]).await?), Some(private))
    }

    fn from_variables(variables: &BTreeMap<String, String>, private: Option<Arc<PrivateInstance>>) -> Result<Self> {
        let get = |name| variables.get(name).cloned().with_context(|| format!("`compose/stack env` gave no {name}"));
        Ok(Self {
            kafka_brokers: get("KAFKA_BROKERS")?,
            mysql_url: get("MYSQL_URL")?,
            mysql_replica_url: get("MYSQL_REPLICA_URL")?,
            consul_url: get("CONSUL_URL")?,
            consul_agent_url: get("CONSUL_AGENT_URL")?,
            s3_endpoint: get("S3_ENDPOINT")?,
            s3_bucket: get("S3_BUCKET")?,
            aws_access_key_id: get("AWS_ACCESS_KEY_ID")?,
            aws_secret_access_key: get("AWS_SECRET_ACCESS_KEY")?,
            aws_region: get("AWS_REGION")?,
            otlp_endpoint: get("OTEL_EXPORTER_OTLP_ENDPOINT")?,
            jaeger_url: get("JAEGER_URL")?,
            private,
        })
    }

    pub(crate) fn is_private(&self) -> bool {
        self.private.is_some()
    }

    fn instance(&self) -> Option<u8> {
        self.private.as_ref().map(|private| private.0)
    }

    /// Starts a service unless it runs, and waits until it is ready.
    pub async fn up(&self, service: Service) -> Result<()> {
        run(self.instance(), &["up", service.name()]).await.map(drop)
    }

    /// `kill -9`, keeping the service's data.
    pub async fn kill(&self, service: Service) -> Result<()> {
        self.harm(&["kill", service.name()]).await
    }

    /// SIGTERM, keeping the service's data. A Consul agent leaves its cluster, which ends its sessions.
    pub async fn stop(&self, service: Service) -> Result<()> {
        self.harm(&["stop", service.name()]).await
    }

    /// Kills the service, and brings it back without its data.
    pub async fn wipe(&self, service: Service) -> Result<()> {
        self.harm(&["down", service.name()]).await?;
        self.up(service).await
    }

    /// Shrinks [`Service::Disk`] until only `bytes` are free.
    pub async fn leave_room(&self, bytes: u64) -> Result<()> {
        self.harm(&["room", &bytes.to_string()]).await
    }

    pub async fn free_disk(&self) -> Result<()> {
        self.harm(&["room"]).await
    }

    async fn harm(&self, arguments: &[&str]) -> Result<()> {
        ensure!(self.is_private(), "only a private stack's services may be harmed");
        run(self.instance(), arguments).await.map(drop)
    }

    /// One of the values that `compose/stack env` prints.
    pub async fn variable(&self, name: &str) -> Result<String> {
        let mut variables = exports(&run(self.instance(), &["env"]).await?);
        variables.remove(name).with_context(|| format!("`compose/stack env` gave no {name}"))
    }

    pub async fn pid(&self, service: Service) -> Result<u32> {
        let printed = run(self.instance(), &["pid", service.name()]).await?;
        printed.trim().parse().with_context(|| format!("{printed:?} is no process id"))
    }

    /// One of Kafka's own tools, ready for its arguments.
    pub fn kafka_tool(&self, name: &str) -> Command {
        let mut command = script(self.instance());
        command.args(["kafka-tool", name]).kill_on_drop(true);
        command
    }

    pub fn kafka(&self) -> Kafka {
        Kafka::new(&self.kafka_brokers)
    }

    pub async fn mysql(&self) -> Result<MySqlConnection> {
        MySqlConnection::connect(&self.mysql_url).await.context("cannot reach MySQL; is `compose/stack up` done?")
    }

    /// A client with the stack's own credentials, which asks nothing else for any.
    pub fn s3(&self) -> aws_sdk_s3::Client {
        use aws_sdk_s3::config::{BehaviorVersion, Builder, Credentials, Region, timeout::TimeoutConfig};
        let credentials = Credentials::new(&self.aws_access_key_id, &self.aws_secret_access_key, None, None, "stack");
        let config = Builder::new()
            .behavior_version(BehaviorVersion::latest())
            .credentials_provider(credentials)
            .region(Region::new(self.aws_region.clone()))
            .endpoint_url(&self.s3_endpoint)
            .force_path_style(true)
            .timeout_config(TimeoutConfig::builder().operation_timeout(crate::secs(60)).build());
        aws_sdk_s3::Client::from_conf(config.build())
    }
}

/// The checkout that this crate was built from.
pub(crate) fn checkout() -> PathBuf {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR"));
    manifest.parent().unwrap_or(manifest).to_owned()
}

fn script(instance: Option<u8>) -> Command {
    let mut command = Command::new(checkout().join("compose/stack"));
    if let Some(instance) = instance {
        command.env("CENTRIFUGE_STACK_INSTANCE", instance.to_string());
    }
    command
}

async fn run(instance: Option<u8>, arguments: &[&str]) -> Result<String> {
    let call = format!("compose/stack {}", arguments.join(" "));
    let output = script(instance).args(arguments).stdin(Stdio::null()).output().await.context(call.clone())?;
    ensure!(output.status.success(), "`{call}` failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8(output.stdout)?)
}

fn exports(text: &str) -> BTreeMap<String, String> {
    text.lines()
        .filter_map(|line| line.strip_prefix("export ")?.split_once('='))
        .map(|(name, value)| (name.to_owned(), value.trim_matches(['\'', '"']).to_owned()))
        .collect()
}
