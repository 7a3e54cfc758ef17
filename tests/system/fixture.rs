//! The clusters that tests start from, and the conditions that many of them wait for.

use std::fs::File;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use centrifuge_loadtest::*;
use parking_lot::Mutex;
use serde_json::{Value, json};

pub const BINARY: &str = env!("CARGO_BIN_EXE_centrifuge");

/// For what takes a second or two on an idle machine.
pub const DEADLINE: Duration = secs(120);
/// For 100,000 jobs through an unoptimised build, beside other tests.
pub const LONG_DEADLINE: Duration = secs(600);

pub const QUICK_RETRIES: &str = "[delivery]\nbackoff_min = '50ms'\nbackoff_max = '500ms'";
/// A consumer group waits for this long for a member that was killed.
pub const SHORT_SESSIONS: &str =
    "kafka.properties = { 'session.timeout.ms' = '6000', 'heartbeat.interval.ms' = '500' }";

/// An instance of the stack for one test alone, which may harm its services or read their global counters.
pub async fn private(services: &[Service]) -> Result<Stack> {
    /// Held until the process ends, so that neither another test nor another checkout's takes the same instance.
    static CLAIMS: Mutex<Vec<File>> = Mutex::new(Vec::new());
    for instance in 20..100 {
        let Ok(claim) = File::create(std::env::temp_dir().join(format!("centrifuge-stack-{instance}.lock"))) else {
            continue;
        };
        if claim.try_lock().is_ok() {
            CLAIMS.lock().push(claim);
            return Stack::private(instance, services).await;
        }
    }
    bail!("no instance of the stack is free")
}

/// SQLite, a folder archive and the HTTP intake.
pub async fn local() -> Result<Cluster> {
    local_on(&Stack::shared().await?)
}

pub fn local_on(stack: &Stack) -> Result<Cluster> {
    let mut cluster = Cluster::new(stack, BINARY)?;
    // An attempt that times out is rightly made again, so a machine that stalls for 10 s would cause duplicates.
    cluster.configure("delivery.timeout = '5m'")?;
    Ok(cluster)
}

/// Kafka, MySQL and a folder archive.
pub async fn on_kafka(partitions: i32) -> Result<Cluster> {
    let mut cluster = local().await?;
    cluster.use_kafka(partitions).await?;
    cluster.use_mysql()?;
    cluster.configure(SHORT_SESSIONS)?;
    Ok(cluster)
}

/// Kafka, MySQL, Consul and S3.
pub async fn for_fleet(partitions: i32) -> Result<Cluster> {
    let mut cluster = on_kafka(partitions).await?;
    cluster.use_consul()?;
    cluster.use_s3()?;
    Ok(cluster)
}

/// Starts the destination `crm`.
pub fn crm(cluster: &mut Cluster, script: impl FnMut(&Request) -> Reply + Send + 'static) -> Result<Endpoint> {
    let endpoint = Endpoint::start(script)?;
    cluster.add_destination("crm", &endpoint.url("/events"), "")?;
    Ok(endpoint)
}

/// Like [`crm`], for more requests than are worth keeping whole.
pub fn busy_crm(cluster: &mut Cluster, script: impl FnMut(&Request) -> Reply + Send + 'static) -> Result<Endpoint> {
    let endpoint = Endpoint::start_with(EndpointOptions { keep_requests: false, ..Default::default() }, script)?;
    cluster.add_destination("crm", &endpoint.url("/events"), "")?;
    Ok(endpoint)
}

/// Returns the topic, which has `existing` in it.
pub async fn route(cluster: &mut Cluster, existing: &[Record], settings: &str) -> Result<String> {
    let topic = format!("{}.orders", cluster.name);
    cluster.stack.kafka().create_topic(&topic, 1).await?;
    cluster.stack.kafka().produce(&topic, existing).await?;
    cluster.configure(&format!("[[routes]]\ntopic = {topic:?}\n{settings}"))?;
    Ok(topic)
}

/// Answers a job's first `attempts` with 500.
pub fn failing(attempts: u32) -> impl FnMut(&Request) -> Reply + Send + 'static {
    move |request| if request.attempt() <= attempts { Reply::status(500) } else { Reply::ok() }
}

/// Answers the first attempt of every tenth generated job with 500.
pub fn flaky(request: &Request) -> Reply {
    let unlucky = request.job().is_some_and(|job| job % 10 == 0);
    if unlucky && request.attempt() == 1 { Reply::status(500) } else { Reply::ok() }
}

/// A job from `shop` to `crm`.
pub fn job(body: &str) -> Value {
    job_with(body, json!({}))
}

pub fn job_with(body: &str, fields: Value) -> Value {
    let mut job = json!({"source": "shop", "destination": "crm", "payload_text": body});
    for (name, value) in fields.as_object().into_iter().flatten() {
        job[name] = value.clone();
    }
    job
}

pub fn record(body: &str) -> Record {
    Record::new(job(body).to_string())
}

pub fn raw_record(body: impl Into<Vec<u8>>) -> Record {
    Record::new(body).with_header("centrifuge-source", "shop").with_header("centrifuge-destination", "crm")
}

pub async fn submit(node: &Node, job: Value) -> Result<String> {
    node.api.submit(job.to_string()).await?.pop().context("the intake returned no id")
}

pub fn text(request: &Request) -> String {
    String::from_utf8_lossy(&request.body).into_owned()
}

/// The bodies that have arrived, sorted.
pub fn bodies(endpoint: &Endpoint) -> Vec<String> {
    let mut bodies: Vec<_> = endpoint.requests().iter().map(text).collect();
    bodies.sort();
    bodies
}

pub async fn wait_body(endpoint: &Endpoint, body: &str) -> Result<Request> {
    wait_for_value(&format!("{body:?} to arrive"), DEADLINE, async || {
        Ok(endpoint.requests().into_iter().find(|request| request.body == body))
    })
    .await
}

/// Returns the job as the API shows it.
pub async fn wait_state(node: &Node, id: &str, state: &str) -> Result<Value> {
    wait_for_value(&format!("job {id} to be {state}"), DEADLINE, async || {
        let job = node.api.get(&format!("/v1/jobs/{id}")).await?;
        ensure!(job["state"] == state, "it is {job}");
        Ok(Some(job))
    })
    .await
}

/// Returns the job once no JobDB has its payload any more.
pub async fn wait_in_history(node: &Node, id: &str) -> Result<Value> {
    wait_for_value(&format!("job {id} to leave its JobDB"), DEADLINE, async || {
        Ok(Some(node.api.get(&format!("/v1/jobs/{id}")).await?).filter(|job| job["jobdb"].is_null()))
    })
    .await
}

/// Waits for one of the counts under `jobs` in `/v1/status`.
pub async fn wait_count(node: &Node, name: &str, wanted: u64) -> Result<()> {
    wait_for(&format!("{wanted} jobs to be {name}"), LONG_DEADLINE, async || {
        let count = node.api.jobs(name).await?;
        ensure!(count == wanted, "{count} are");
        Ok(true)
    })
    .await
}

/// Waits until Kafka has been read to its end and no job is left, after which nothing more can arrive.
pub async fn wait_idle(cluster: &Cluster, node: &Node) -> Result<()> {
    cluster.offsets()?.wait_caught_up(LONG_DEADLINE).await?;
    wait_count(node, "pending", 0).await
}

/// Waits until a series of `/metrics` that has all of `words` in its name and labels is above zero.
pub async fn wait_metric(node: &Node, words: &[&str]) -> Result<()> {
    wait_for(&format!("a metric with {words:?} to rise"), DEADLINE, async || {
        let metrics = node.api.text("/metrics").await?;
        let mut risen = metrics.lines().filter(|line| !line.starts_with('#') && !line.ends_with(" 0"));
        Ok(risen.any(|line| words.iter().all(|word| line.contains(word))))
    })
    .await
}

pub async fn wait_archived(cluster: &Cluster, lines: usize) -> Result<Vec<Value>> {
    let archive = cluster.archive();
    wait_for_value(&format!("{lines} lines in the archive"), DEADLINE, async || {
        let found = archive.lines().await?;
        ensure!(found.len() >= lines, "it has {}", found.len());
        Ok(Some(found))
    })
    .await
}

pub async fn wait_rejects(cluster: &Cluster, records: usize) -> Result<Vec<Record>> {
    wait_for_value(&format!("{records} rejected records"), DEADLINE, async || {
        let found = cluster.rejects().await?;
        ensure!(found.len() >= records, "there are {}", found.len());
        Ok(Some(found))
    })
    .await
}

/// What a command that must end with `code` printed, on both outputs.
pub async fn failure(cluster: &Cluster, arguments: &[&str], code: i32) -> Result<String> {
    let output = cluster.output(arguments).await?;
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.code() == Some(code), "{arguments:?} ended with {}, not {code}: {printed}", output.status);
    Ok(printed)
}

/// Runs `centrifuge replay`, and returns how many jobs it published.
pub async fn replay(cluster: &Cluster, arguments: &[&str]) -> Result<u64> {
    let printed = cluster.run(&[&["replay", "--json"], arguments].concat()).await?;
    let summary: Value = serde_json::from_str(printed.lines().last().context("replay printed nothing")?)?;
    summary["published"].as_u64().with_context(|| format!("replay ended with {summary}"))
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is missing from: {text}");
    }
}

/// One process of each role. The Manager is first to be dropped, so it makes no JobDB during the clean-up.
pub struct Fleet {
    pub manager: Node,
    pub ingest: Node,
    pub directors: Vec<Node>,
}

impl Fleet {
    pub async fn start(cluster: &Cluster, directors: usize) -> Result<Self> {
        let mut fleet = Self {
            manager: cluster.spawn(Role::Manager)?,
            ingest: cluster.spawn(Role::Ingest)?,
            directors: (0..directors).map(|_| cluster.spawn(Role::Director)).collect::<Result<_>>()?,
        };
        for node in fleet.directors.iter_mut().chain([&mut fleet.manager, &mut fleet.ingest]) {
            node.ready().await?;
        }
        Ok(fleet)
    }
}

pub async fn count_rows(cluster: &Cluster, jobdb: &str, table: &str) -> Result<u64> {
    let query = sqlx::AssertSqlSafe(format!("SELECT CAST(COUNT(*) AS UNSIGNED) FROM `{jobdb}`.{table}"));
    Ok(sqlx::query_scalar(query).fetch_one(&mut cluster.stack.mysql().await?).await?)
}

/// The JobDBs on MySQL that hold any job.
pub async fn used_jobdbs(cluster: &Cluster) -> Result<Vec<String>> {
    let mut used = Vec::new();
    for jobdb in cluster.databases().await? {
        // One that is being made or dropped has no tables.
        if count_rows(cluster, &jobdb, "jobs").await.is_ok_and(|jobs| jobs > 0) {
            used.push(jobdb);
        }
    }
    used.sort();
    Ok(used)
}

pub async fn wait_dropped(cluster: &Cluster, jobdb: &String) -> Result<()> {
    wait_for(&format!("{jobdb} to be dropped"), DEADLINE, async || Ok(!cluster.databases().await?.contains(jobdb)))
        .await
}

/// `verb` is `pause` or `resume`.
pub async fn steer_crm(manager: &Node, verb: &str) -> Result<()> {
    manager.api.post(&format!("/v1/{verb}"), &json!({"destination": "crm"})).await.map(drop)
}

pub const CATALOG_KEY: &str = "b2xkLW9sZC1vbGQtb2xkLW9sZC1vbGQtb2xkLW9sZC0=";

/// Lets sources have pairs, with URLs on loopback.
pub fn allow_pairs(cluster: &mut Cluster) -> Result<()> {
    cluster.configure(&format!("[catalog]\nkeys = [{CATALOG_KEY:?}]\nallow_networks = ['127.0.0.0/8']"))
}

/// The status and the body, whatever the status is.
pub async fn call(api: &Api, method: reqwest::Method, path: &str, body: &Value) -> Result<(u16, Value)> {
    let reply = api.request(method, path).json(body).send().await?;
    Ok((reply.status().as_u16(), reply.json().await?))
}

pub fn pair_path(source: &str, name: &str) -> String {
    format!("/v1/sources/{source}/destinations/{name}")
}

pub async fn put_pair(manager: &Node, source: &str, name: &str, settings: Value) -> Result<Value> {
    let (status, pair) = call(&manager.api, reqwest::Method::PUT, &pair_path(source, name), &settings).await?;
    ensure!(status == 200, "the PUT got {pair}");
    Ok(pair)
}

pub async fn source_token(manager: &Node, source: &str, role: &str) -> Result<String> {
    let made = manager.api.post(&format!("/v1/sources/{source}/tokens"), &json!({"role": role})).await?;
    Ok(made["token"].as_str().context("the reply has no token")?.to_owned())
}
