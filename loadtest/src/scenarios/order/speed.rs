//! Throughput from a topic that is full, beside the same jobs without keys and beside a plain client.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::scenarios::measure::{self, settle};
use crate::scenarios::{Harness, Part, Target};
use crate::{Endpoint, OrderVerdict, Reply, Role, Traffic, millis, secs};

pub async fn many_keys(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    let (jobs, ordered) = (harness.count(500_000), Traffic::keyed(harness.count(100_000), 100, "api", 500));
    let traffics = [ordered.clone().ordered(|_| None), ordered];
    let mut rounds = Vec::new();
    for round in 0..harness.settings.rounds.unwrap_or(5) as usize {
        let mut rates = [0.0; 2];
        for turn in [round % 2, 1 - round % 2] {
            let endpoint = measure::endpoint(1, |_| Reply::ok())?;
            rates[turn] = deliver(harness, part, &endpoint, &traffics[turn], jobs).await?;
        }
        rounds.push(rates);
    }
    compare(part, &rounds, ["without keys", "with keys"]);
    Ok(())
}

pub async fn one_key(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    let traffic = Traffic::keyed(1, 1, "api", 500);
    for (delay, jobs) in [(millis(1), 4_000), (Duration::ZERO, 100_000)] {
        let (jobs, mut rounds) = (harness.count(jobs), Vec::new());
        for _ in 0..harness.settings.rounds.unwrap_or(5) {
            let endpoint = measure::endpoint(1, move |_| Reply::ok().after(delay))?;
            let plain = post_one_by_one(&endpoint, &traffic, jobs).await?;
            endpoint.reset();
            rounds.push([plain, deliver(harness, part, &endpoint, &traffic, jobs).await?]);
        }
        compare(
            part,
            &rounds,
            [&format!("a plain client, with replies after {delay:?}"), &format!("one key, after {delay:?}")],
        );
    }
    Ok(())
}

fn compare(part: &mut Part, rounds: &[[f64; 2]], names: [&str; 2]) {
    for (index, name) in names.into_iter().enumerate() {
        part.note(name, measure::median(rounds.iter().map(|rates| rates[index])), "jobs/s");
    }
    let ratios = Vec::from_iter(rounds.iter().map(|[other, own]| own / other));
    part.judge_rounds(&format!("{}, over the other", names[1]), &ratios, Target::AtLeast(0.8));
}

async fn post_one_by_one(endpoint: &Endpoint, traffic: &Traffic, jobs: u64) -> Result<f64> {
    let (client, url, traffic) = (reqwest::Client::builder().no_proxy().build()?, endpoint.url("/"), traffic.clone());
    // On a worker of the runtime, beside its connection's task.
    let post = async move {
        let began = Instant::now();
        for job in 0..jobs {
            client.post(&url).body(traffic.body(job)).send().await?.error_for_status()?.bytes().await?;
        }
        Ok(jobs as f64 / began.elapsed().as_secs_f64())
    };
    tokio::spawn(post).await?
}

/// Jobs a second, after the first fifth.
async fn deliver(harness: &Harness<'_>, part: &Part, endpoint: &Endpoint, traffic: &Traffic, jobs: u64) -> Result<f64> {
    let mut cluster = harness.mysql_cluster(4).await?;
    cluster.add_destination("api", &endpoint.url("/"), "")?;
    cluster.generator(traffic)?.burst(jobs).await?;
    let run = cluster.start(Role::Run).await?;
    settle(&[endpoint], jobs).await;
    let cpu = run.usage()?.cpu.as_secs_f64() * 1e6 / jobs as f64;
    cluster.audit(traffic, jobs, &[endpoint]).await?.check_exactly_once()?;
    let arrivals = endpoint.arrivals();
    let order = OrderVerdict::new(traffic, jobs, &arrivals, |_| secs(0));
    anyhow::ensure!(order.early + order.inversions + order.stale == 0, "order was broken: {order:?}");
    let rate = measure::rate(&measure::times(&arrivals[arrivals.len() / 5..], |_| true));
    part.say(format!("{} keys: {rate:.0} jobs/s, and {cpu:.1} µs of CPU a job", order.keys));
    Ok(rate)
}
