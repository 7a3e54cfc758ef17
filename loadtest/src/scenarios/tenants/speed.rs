//! 88,000 pairs that keep changing, against the same signed traffic on configured destinations.

use std::time::Instant;

use anyhow::{Result, bail};

use super::turn::{ROLES, Turn};
use crate::scenarios::measure::{median, quantile};
use crate::scenarios::pairs::{Kind, Layout, Pairs};
use crate::scenarios::{Harness, Part, Target};
use crate::{Cluster, Reply, Role};

const SOURCES: u64 = 42_000;
const PAIRS: u64 = 88_000;
/// Several, so that a pair gets jobs both before and after it has changed.
const JOBS_A_PAIR: u64 = 4;
const CHANGES_A_SECOND: u64 = 50;
/// A turn's ends fall between changes, so its count can be one short.
const LEAST_SHARE_OF_CHANGES: f64 = 0.98;

pub async fn run(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    // Each event matches one pair, so that both sides read as many records and send as many requests.
    let kinds = &[Kind::Orders, Kind::Partner, Kind::Invoices];
    let layout = Layout::new(harness.count(SOURCES), harness.count(PAIRS), kinds);
    let (cluster, pairs) = prepare(harness, layout).await?;
    let (plain_cluster, plain) = prepare(harness, Layout { configured: true, ..layout }).await?;
    part.note("sources", layout.sources as f64, "");
    part.note("pairs", layout.pairs() as f64, "");
    let mut manager = cluster.start(Role::Manager).await?;
    let loading = Instant::now();
    pairs.load(&manager.api).await?;
    part.note("they are made through the API in", loading.elapsed().as_secs_f64(), "s");
    manager.stop().await?;

    let (jobs, change_rate) = (layout.pairs() * JOBS_A_PAIR, harness.rate(CHANGES_A_SECOND));
    let (mut on_pairs, mut configured) = (Vec::new(), Vec::new());
    for _ in 0..harness.settings.rounds.unwrap_or(3) {
        let turn = Turn::take(&cluster, &pairs, jobs, Some(change_rate)).await?;
        part.say(format!("pairs: {turn}"));
        on_pairs.push(turn);
        let turn = Turn::take(&plain_cluster, &plain, jobs, None).await?;
        part.say(format!("configured: {turn}"));
        turn.verdict.check_exactly_once()?;
        configured.push(turn);
    }
    if let Some(fault) = plain.tally().first_foreign {
        bail!("a configured destination's request has wrong credentials: {fault}");
    }

    note_side(part, "pairs", &on_pairs);
    note_side(part, "configured", &configured);
    compare(part, &on_pairs, &configured);
    judge_changes(part, &on_pairs, change_rate);
    pairs.judge_owners(part);
    pairs.judge_changes(part, true);
    let total = |count: fn(&Turn) -> usize| on_pairs.iter().map(count).sum();
    part.note("jobs audited in each turn", jobs as f64, "");
    part.expect_none("lost, altered or under a wrong key", total(|turn| turn.verdict.violations() as usize));
    part.expect_none("archived", total(|turn| turn.verdict.archived.len()));
    part.expect_none("duplicates", total(|turn| turn.verdict.duplicates.len()));
    Ok(())
}

async fn prepare(harness: &Harness<'_>, layout: Layout) -> Result<(Cluster, Pairs)> {
    let mut cluster = harness.mysql_cluster(4).await?;
    cluster.use_consul()?;
    let pairs = Pairs::add_to(&mut cluster, layout, |_| Reply::ok())?;
    Ok((cluster, pairs))
}

fn each(turns: &[Turn], figure: impl Fn(&Turn) -> f64) -> Vec<f64> {
    turns.iter().map(figure).collect()
}

fn note_side(part: &mut Part, side: &str, turns: &[Turn]) {
    part.note_rounds(side, &each(turns, |turn| turn.rate), "jobs/s");
    let mut note = |name: &str, figures: Vec<f64>, unit| part.note(format!("{side}: {name}"), median(figures), unit);
    note("own CPU a job", each(turns, |turn| turn.cpu.iter().sum()), "µs");
    for (index, role) in ROLES.into_iter().enumerate() {
        note(&format!("of that, in `{}`", role.name()), each(turns, |turn| turn.cpu[index]), "µs");
    }
    note("the Director is ready after", each(turns, |turn| turn.ready_after), "s");
    note("its peak memory by then", each(turns, |turn| turn.memory_when_ready), "MiB");
    note("its peak memory in the turn", each(turns, |turn| turn.memory), "MiB");
}

fn compare(part: &mut Part, on_pairs: &[Turn], configured: &[Turn]) {
    let rounds = || on_pairs.iter().zip(configured);
    let ratios: Vec<_> = rounds().map(|(pairs, plain)| pairs.rate / plain.rate).collect();
    part.judge_rounds("pairs over configured", &ratios, Target::AtLeast(0.85));
    let slowest = quantile(each(on_pairs, |turn| turn.ready_after), 1.0);
    part.judge("the slowest Director with all the pairs is ready after", slowest, "s", Target::AtMost(10.0));
    let more: Vec<_> = rounds().map(|(pairs, plain)| pairs.memory - plain.memory).collect();
    part.judge(
        "its peak memory above the other's, in the highest round",
        quantile(more, 1.0),
        "MiB",
        Target::AtMost(200.0),
    );
}

fn judge_changes(part: &mut Part, turns: &[Turn], rate: f64) {
    let least = quantile(each(turns, |turn| turn.changes_a_second), 0.0);
    part.judge("changes, in the turn with the fewest", least, "/s", Target::AtLeast(rate * LEAST_SHARE_OF_CHANGES));
    let changes = || turns.iter().flat_map(|turn| &turn.changes);
    part.expect_none("changes that failed", changes().filter(|change| !change.is_acknowledged()).count());
    let times = changes().map(|change| (change.ended - change.began).as_secs_f64() * 1e3);
    part.note("p99 of a change", quantile(times, 0.99), "ms");
}
