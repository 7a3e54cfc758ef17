//! How long a key without a backlog waits while the fleet changes, and how long unordered jobs on its partition do.

use std::ops::Range;
use std::time::Instant;

use anyhow::Result;
use tokio::time::sleep;

use crate::scenarios::fleet::Fleet;
use crate::scenarios::measure::{self, Latencies, settle};
use crate::scenarios::{Harness, Part, Target};
use crate::{Cluster, Endpoint, Generator, OrderVerdict, Queue, Reply, Role, Traffic, secs};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Unordered,
    /// Its key has no other job.
    Alone,
    /// Of a thousand keys that are stuck behind 503s, so that every handover has keys that must wait.
    Stuck,
}

fn kind(job: u64) -> Kind {
    match job % 101 {
        0 => Kind::Stuck,
        rest if rest % 2 == 0 => Kind::Unordered,
        _ => Kind::Alone,
    }
}

fn traffic() -> Traffic {
    let key = |job| if kind(job) == Kind::Stuck { job % 101_000 } else { job };
    let traffic = Traffic::new(500, move |job| Queue::new(format!("s{}", key(job) % 1_000), "api"));
    traffic.ordered(move |job| (kind(job) != Kind::Unordered).then(|| key(job)))
}

struct Trial {
    cluster: Cluster,
    endpoint: Endpoint,
    generator: Generator,
}

impl Trial {
    async fn new(harness: &Harness<'_>, config: &str) -> Result<Self> {
        let is_stuck = |job| kind(job) == Kind::Stuck;
        let endpoint = measure::endpoint(1, move |request| {
            Reply::status(if request.job().is_some_and(is_stuck) { 503 } else { 200 })
        })?;
        let mut cluster = harness.mysql_cluster(1).await?;
        cluster.use_consul()?;
        cluster.configure(config)?;
        cluster.add_destination("api", &endpoint.url("/"), "backoff_max = '10s'")?;
        Ok(Self { generator: cluster.generator(&traffic())?, cluster, endpoint })
    }

    /// Each period has a name, and the longest pause that is allowed in it.
    async fn judge(self, part: &mut Part, periods: &[(&str, Range<Instant>, f64)], has_faults: bool) -> Result<()> {
        let jobs = self.generator.produced();
        self.endpoint.set_script(|_| Reply::ok());
        settle(&[&self.endpoint], jobs).await;
        let (sent, arrivals) = (self.generator.sent(), self.endpoint.arrivals());
        let [alone, unordered] =
            [Kind::Alone, Kind::Unordered].map(|it| Latencies::new(&sent, &arrivals, |job| kind(job) == it));
        for (name, period, most) in periods {
            part.judge(
                format!("{name}: the slowest key"),
                alone.quantile(period.clone(), 1.0) / 1e3,
                "s",
                Target::AtMost(*most),
            );
            part.note(format!("{name}: the slowest unordered job"), unordered.quantile(period.clone(), 1.0) / 1e3, "s");
            part.note(format!("{name}: unordered jobs' p99"), unordered.quantile(period.clone(), 0.99), "ms");
        }
        let verdict = self.cluster.audit(&traffic(), jobs, &[&self.endpoint]).await?;
        if has_faults {
            part.audit_allowing(&verdict, |_| false)
        } else {
            part.audit(&verdict)
        }
        part.audit_order(&OrderVerdict::new(&traffic(), jobs, &arrivals, |_| secs(0)), has_faults);
        Ok(())
    }
}

pub async fn scaling(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    let trial = Trial::new(harness, "jobdb.cycle_after = '10s'").await?;
    let mut fleet = Fleet::start(&trial.cluster, 1, 2, 1).await?;
    let paced = trial.generator.pace(harness.rate(2_000));
    sleep(secs(3)).await;
    let cycling = Instant::now();
    sleep(harness.span(35)).await;
    let adding = Instant::now();
    for _ in 0..2 {
        fleet.directors.push(trial.cluster.start(Role::Director).await?);
        sleep(secs(6)).await;
    }
    let removing = Instant::now();
    for mut director in fleet.directors.drain(..3) {
        director.stop().await?;
        sleep(secs(6)).await;
    }
    paced.stop().await?;
    let periods = [
        ("cycling", cycling..adding, 2.0),
        ("adding Directors", adding..removing, 2.0),
        ("removing Directors", removing..Instant::now(), 2.0),
    ];
    trial.judge(part, &periods, false).await
}

/// A killed Director's JobDB is read through before its slots go on, so this one is nearly as large as they get.
pub async fn failover(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    let trial = Trial::new(harness, "").await?;
    let mut fleet = Fleet::start(&trial.cluster, 1, 2, 1).await?;
    let filling = trial.generator.burst(harness.count(420_000)).await?;
    settle(&[&trial.endpoint], filling.filter(|job| kind(*job) != Kind::Stuck).count() as u64).await;
    let paced = trial.generator.pace(harness.rate(2_000));
    sleep(secs(5)).await;
    part.note(
        "jobs in the killed Director's JobDB",
        fleet.directors[0].api.metric("centrifuge_jobs_accepted_total").await?,
        "",
    );
    part.expect_none("its cycles", fleet.directors[0].api.metric("centrifuge_jobdb_cycles_total").await? as usize);
    fleet.directors[0].kill()?;
    let killed = Instant::now();
    sleep(secs(20)).await;
    paced.stop().await?;
    trial.judge(part, &[("after the kill", killed..Instant::now(), 10.0)], true).await
}
