//! Five minutes without the catalog's server, which is killed amid changes of pairs and steady traffic.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::sleep;

use crate::scenarios::absence::{fail_some_once, judge_deliveries};
use crate::scenarios::fleet::Fleet;
use crate::scenarios::pairs::{Change, Changes, Layout, Pairs};
use crate::scenarios::{Harness, Part, Target};
use crate::{Service, Stack, secs};

/// For how long pairs change before the kill.
const BEFORE: Duration = secs(5);
/// From when the server answers again, until every change must work.
const RECOVERY: Duration = secs(10);

pub async fn run(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    let catalog = Stack::private(harness.settings.instance + 4, &[Service::Mysql]).await?;
    let mut cluster = harness.mysql_cluster(4).await?;
    cluster.use_consul()?;
    cluster.configure(&format!("catalog.url = {:?}\njobdb.cycle_after = '10s'", catalog.mysql_url))?;
    let pairs = Pairs::add_to(&mut cluster, Layout::mirrored(200), fail_some_once)?;
    part.say(format!("the logs are in target/clusters/{}", cluster.name));
    let fleet = Fleet::start(&cluster, 2, 2, 2).await?;
    pairs.load(&fleet.managers[0].api).await?;
    let generator = cluster.generator(&pairs.layout.traffic())?;
    let paced = generator.pace(harness.rate(300));
    pairs.endpoint.wait_delivered(100, secs(60)).await?;
    let managers = fleet.managers.iter().map(|manager| manager.api.clone()).collect();
    let changes = Changes::start(&pairs, managers, harness.rate(50));
    sleep(BEFORE).await;

    let killing = Instant::now();
    catalog.kill(Service::Mysql).await?;
    let gone = Instant::now();
    sleep(harness.span(300)).await;
    let returning = Instant::now();
    catalog.up(Service::Mysql).await?;
    let back = Instant::now();
    sleep(RECOVERY * 2).await;
    let (jobs, changes) = (paced.stop().await?.end, changes.stop().await?);
    pairs.settle(jobs).await;

    part.note("down for", (returning - gone).as_secs_f64(), "s");
    let first_attempts = judge_deliveries(part, &generator.sent(), &pairs.endpoint.arrivals(), killing..back);
    let by_second = first_attempts.by_second(killing - BEFORE..back + RECOVERY);
    part.say(format!("p99 in each second from {BEFORE:?} before the kill, in ms: {by_second:.0?}"));
    part.note("the slowest new job after the return", first_attempts.quantile(back..Instant::now(), 1.0) / 1e3, "s");
    let mut expect = |status, period: &str, is_within: &dyn Fn(&Change) -> bool| {
        let (expected, others): (Vec<_>, Vec<_>) =
            changes.iter().filter(|change| is_within(change)).partition(|change| change.status == status);
        part.judge(format!("changes that got {status} {period}"), expected.len() as f64, "", Target::Above(0.0));
        part.expect_none(format!("changes that did not get {status} {period}"), others.len());
    };
    expect(200, "before", &|change| change.ended < killing);
    expect(503, "meanwhile", &|change| change.began > gone && change.ended < returning);
    expect(200, &format!("from {RECOVERY:?} after the return"), &|change| change.began > back + RECOVERY);
    pairs.judge_owners(part);
    pairs.judge_changes(part, true);
    let tally = pairs.tally();
    if let Some(ended) = tally.longest_overlap_ended.filter(|_| tally.stale > 0) {
        let since_kill = |at: Instant| (at - killing).as_secs_f64() - (killing - at).as_secs_f64();
        let [replaced, ended] = [ended - tally.longest_overlap, ended].map(since_kill);
        part.remark(format!("The stalest was replaced at {replaced:+.1} s from the kill, and came at {ended:+.1} s."));
    }
    part.audit(&pairs.audit(&cluster, jobs).await?);
    Ok(())
}
