//! What batches gain, and what decoding and templates cost. Each round delivers a topic that is full, both ways.

mod orders;

use anyhow::{Result, ensure};
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use super::measure::{self, settle};
use super::{Harness, Part, Target};
use crate::{Content, Endpoint, Node, Record, Reply, Role, Traffic, secs};

pub async fn run(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    let is_avro = part.name == "avro";
    let mut rounds = Vec::new();
    for round in 0..harness.settings.rounds.unwrap_or(5) as usize {
        let mut runs = [Speed::default(); 2];
        for turn in [round % 2, 1 - round % 2] {
            runs[turn] =
                if is_avro { route(harness, turn == 1).await } else { batches(harness, part.name, turn == 1).await }?;
            part.say(format!("{:.0} jobs/s, and {:.1} µs of CPU a job", runs[turn].rate, runs[turn].cpu));
        }
        rounds.push(runs);
    }
    let names = if is_avro { ["raw JSON", "Avro and templates"] } else { ["single requests", "batches of 100"] };
    for (index, name) in names.into_iter().enumerate() {
        part.note(name, measure::median(rounds.iter().map(|runs| runs[index].rate)), "jobs/s");
        part.note(format!("{name}: CPU a job"), measure::median(rounds.iter().map(|runs| runs[index].cpu)), "µs");
    }
    if is_avro {
        let added = Vec::from_iter(rounds.iter().map(|[raw, shaped]| shaped.cpu - raw.cpu));
        part.judge_rounds("µs that a record costs more", &added, Target::AtMost(15.0));
    } else {
        let ratios = Vec::from_iter(rounds.iter().map(|[single, batched]| batched.rate / single.rate));
        part.judge_rounds("batches over single requests", &ratios, Target::AtLeast(2.0));
    }
    Ok(())
}

#[derive(Clone, Copy, Default)]
struct Speed {
    /// Jobs a second, after the first fifth.
    rate: f64,
    /// Centrifuge's own microseconds a job.
    cpu: f64,
}

async fn batches(harness: &Harness<'_>, part: &str, is_batched: bool) -> Result<Speed> {
    let (jobs, traffic) = (harness.count(500_000), Traffic::spread(10, "api", 500).with_content(Content::Event));
    let (mut cluster, endpoint) = (harness.cluster()?, measure::endpoint(1, |_| Reply::ok())?);
    cluster.use_kafka(4).await?;
    if part != "batches-sqlite" {
        cluster.use_mysql()?;
    }
    cluster.add_destination("api", &endpoint.url("/"), if is_batched { "batch.format = 'lines'" } else { "" })?;
    let fill = async || cluster.generator(&traffic)?.burst(jobs).await;
    let run = if part == "batches-backlog" {
        let (run, all) = (cluster.start(Role::Run).await?, json!({"destination": "api"}));
        run.api.post("/v1/pause", &all).await?;
        fill().await?;
        cluster.offsets()?.wait_caught_up(secs(300)).await?;
        run.api.post("/v1/resume", &all).await?;
        run
    } else {
        fill().await?;
        cluster.start(Role::Run).await?
    };
    deliver(&run, &endpoint, jobs, |job| traffic.body(job)).await
}

async fn route(harness: &Harness<'_>, is_avro: bool) -> Result<Speed> {
    let (jobs, mut cluster) = (harness.count(300_000), harness.mysql_cluster(1).await?);
    let (endpoint, registry) = (measure::endpoint(1, |_| Reply::ok())?, Endpoint::start(orders::registry)?);
    let (kafka, topic) = (cluster.stack.kafka(), format!("{}.orders", cluster.name));
    kafka.create_topic(&topic, 4).await?;
    let record =
        |job| if is_avro { orders::avro(job) } else { Record::new(orders::json(job)).with_key(job.to_string()) };
    kafka.produce(&topic, &Vec::from_iter((0..jobs).map(record))).await?;
    cluster.add_destination("api", &endpoint.url("/api"), "")?;
    let shape = "format = 'registry'\nrequest = { method = 'PUT', path = '/orders/{{ key.id }}', body = '{{ value | tojson }}' }";
    let (shape, url) = (if is_avro { shape } else { "" }, registry.url("/"));
    cluster.configure(&format!("schema_registry.url = {url:?}\n[[routes]]\ntopic = {topic:?}\ndestinations = ['api']\nstart = 'earliest'\n{shape}"))?;
    deliver(&cluster.start(Role::Run).await?, &endpoint, jobs, |job| orders::json(job).into_bytes()).await
}

async fn deliver(run: &Node, endpoint: &Endpoint, jobs: u64, body: impl Fn(u64) -> Vec<u8>) -> Result<Speed> {
    settle(&[endpoint], jobs).await;
    let (cpu, arrivals) = (run.usage()?.cpu.as_secs_f64() * 1e6 / jobs as f64, endpoint.arrivals());
    ensure!([endpoint.delivered(), arrivals.len() as u64] == [jobs; 2], "jobs were lost or repeated");
    let altered = arrivals.iter().filter(|it| it.job.is_none_or(|job| xxh3_64(&body(job)) != it.body_hash)).count();
    ensure!(altered == 0, "{altered} bodies are not what was produced");
    Ok(Speed { rate: measure::rate(&measure::times(&arrivals[arrivals.len() / 5..], |_| true)), cpu })
}
