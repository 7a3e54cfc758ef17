//! Figures from the times at which jobs were sent and arrived.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::{Arrival, Endpoint, EndpointOptions, Reply, Request, Sent, millis, secs};

pub const MIB: f64 = 1024.0 * 1024.0;

/// Longer than a lost Director's session and its drain together, so that what is missing by then is lost.
const STALL: Duration = secs(120);

/// An endpoint that keeps only the small record of each request.
pub fn endpoint(origins: usize, script: impl FnMut(&Request) -> Reply + Send + 'static) -> Result<Endpoint> {
    Endpoint::start_with(EndpointOptions { origins, keep_requests: false, ..EndpointOptions::default() }, script)
}

/// Waits until `jobs` are delivered, or deliveries have stopped; the audit then names what is missing.
pub async fn settle(endpoints: &[&Endpoint], jobs: u64) {
    let (mut seen, mut progressed) = (0, Instant::now());
    while seen < jobs && progressed.elapsed() < STALL {
        tokio::time::sleep(millis(50)).await;
        let delivered = endpoints.iter().map(|endpoint| endpoint.delivered()).sum();
        if delivered > seen {
            (seen, progressed) = (delivered, Instant::now());
        }
    }
}

/// When each of jobs `0..jobs` was first answered with 2xx.
pub fn delivery_times(arrivals: &[Arrival], jobs: u64) -> Vec<Option<Instant>> {
    let mut times = vec![None; jobs as usize];
    for arrival in arrivals.iter().filter(|arrival| arrival.succeeded()) {
        if let Some(time) = arrival.job.and_then(|job| times.get_mut(job as usize)) {
            time.get_or_insert(arrival.at);
        }
    }
    times
}

/// Milliseconds from each job's intended send time to its delivery.
pub struct Latencies(Vec<(Instant, f64)>);

impl Latencies {
    /// Of the `wanted` jobs. One that never arrived counts as infinitely late.
    pub fn new(sent: &[Sent], arrivals: &[Arrival], wanted: impl Fn(u64) -> bool) -> Self {
        let delivered = delivery_times(arrivals, sent.len() as u64);
        let latency = |sent: &Sent, at: Option<Instant>| {
            (sent.intended, at.map_or(f64::INFINITY, |at| (at - sent.intended).as_secs_f64() * 1e3))
        };
        let jobs = (0..).zip(sent.iter().zip(delivered)).filter(|(job, _)| wanted(*job));
        Self(jobs.map(|(_, (sent, at))| latency(sent, at)).collect())
    }

    /// Of the jobs that were due in `period`.
    pub fn quantile(&self, period: Range<Instant>, quantile_of: f64) -> f64 {
        let position = |time| self.0.partition_point(|(intended, _)| *intended < time);
        let within = self.0.get(position(period.start)..position(period.end)).unwrap_or_default();
        quantile(within.iter().map(|(_, latency)| *latency), quantile_of)
    }

    /// The p99 of each whole second in `period`.
    pub fn by_second(&self, period: Range<Instant>) -> Vec<f64> {
        seconds_of(period).map(|second| self.quantile(second, 0.99)).collect()
    }

    /// The p99 of the median second, which a few stalls of the machine do not move.
    pub fn usual_second(&self, period: Range<Instant>) -> f64 {
        median(self.by_second(period))
    }

    pub fn worst_second(&self, period: Range<Instant>) -> f64 {
        self.by_second(period).into_iter().fold(f64::NAN, f64::max)
    }
}

/// By nearest rank; NaN of nothing.
pub fn quantile(values: impl IntoIterator<Item = f64>, quantile: f64) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let rank = (values.len() as f64 * quantile).ceil() as usize;
    values.get(rank.max(1) - 1).copied().unwrap_or(f64::NAN)
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let values: Vec<_> = values.into_iter().collect();
    // The mean of the middle two, which are the same one when the count is odd.
    (quantile(values.iter().copied(), 0.5) - quantile(values.iter().map(|value| -value), 0.5)) / 2.0
}

/// What several rounds gave.
#[derive(Clone, Copy)]
pub struct Spread {
    pub lowest: f64,
    pub median: f64,
    pub highest: f64,
}

impl Spread {
    pub fn of(rounds: &[f64]) -> Self {
        let [lowest, highest] = [0.0, 1.0].map(|end| quantile(rounds.iter().copied(), end));
        Self { lowest, median: median(rounds.iter().copied()), highest }
    }
}

pub fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) = values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

/// The times of the `wanted` arrivals, in order.
pub fn times(arrivals: &[Arrival], wanted: impl Fn(&Arrival) -> bool) -> Vec<Instant> {
    arrivals.iter().filter(|arrival| wanted(arrival)).map(|arrival| arrival.at).collect()
}

/// Events a second, from the first to the last.
pub fn rate(times: &[Instant]) -> f64 {
    match times {
        [first, .., last] => (times.len() - 1) as f64 / (*last - *first).as_secs_f64(),
        _ => f64::NAN,
    }
}

pub fn within(times: &[Instant], period: Range<Instant>) -> &[Instant] {
    let position = |bound| times.partition_point(|time| *time < bound);
    times.get(position(period.start)..position(period.end)).unwrap_or_default()
}

/// The events in each whole second of `period`.
pub fn each_second(times: &[Instant], period: Range<Instant>) -> Vec<f64> {
    seconds_of(period).map(|second| within(times, second).len() as f64).collect()
}

fn seconds_of(period: Range<Instant>) -> impl Iterator<Item = Range<Instant>> {
    let seconds = 0..(period.end - period.start).as_secs();
    seconds.map(move |second| period.start + secs(second)..period.start + secs(second + 1))
}

/// The most events in any stretch of `window`, wherever it starts.
pub fn busiest(times: &[Instant], window: Duration) -> f64 {
    let from = |(index, start): (usize, &Instant)| times[index..].partition_point(|time| *time < *start + window);
    times.iter().enumerate().map(from).max().unwrap_or(0) as f64
}

/// The longest time in `period` without an event, in seconds.
pub fn longest_gap(times: &[Instant], period: Range<Instant>) -> f64 {
    let marks = [&[period.start], within(times, period.clone()), &[period.end]].concat();
    marks.windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64()).fold(0.0, f64::max)
}

/// How an endpoint enforces its own limit: a token bucket that holds a tenth of a second's calls.
pub struct Allowance {
    rate: f64,
    tokens: f64,
    filled: Instant,
}

impl Allowance {
    pub fn new(rate: f64) -> Self {
        Self { rate, tokens: rate / 10.0, filled: Instant::now() }
    }

    pub fn take(&mut self, now: Instant) -> bool {
        let earned = (now - self.filled).as_secs_f64() * self.rate;
        (self.tokens, self.filled) = ((self.tokens + earned).min((self.rate / 10.0).max(1.0)), now);
        let allowed = self.tokens >= 1.0;
        self.tokens -= f64::from(allowed);
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_across_two_fixed_windows_is_seen_whole() {
        let start = Instant::now();
        let times = [0, 4_900, 4_950, 5_050, 5_100, 20_000].map(|offset| start + millis(offset));
        assert_eq!(busiest(&times, secs(5)), 4.0);
        assert_eq!(longest_gap(&times, start..start + secs(15)), 9.9);
    }

    #[test]
    fn a_job_that_never_arrives_spoils_the_quantile() {
        let start = Instant::now();
        let sent = [Sent { intended: start, acknowledged: None }; 2];
        let arrival =
            |job, status| Arrival { at: start + millis(5), job: Some(job), status, body_hash: 0, key_hash: 0 };
        let latencies = Latencies::new(&sent, &[arrival(0, 200), arrival(1, 500)], |_| true);
        assert_eq!(latencies.quantile(start..start + secs(1), 0.5), 5.0);
        assert_eq!(latencies.quantile(start..start + secs(1), 0.99), f64::INFINITY);
        assert_eq!((median([3.0, 1.0, 2.0]), median([1.0, 2.0])), (2.0, 1.5));
    }

    #[test]
    fn an_allowance_passes_its_rate_and_one_burst() {
        let mut allowance = Allowance::new(100.0);
        let start = Instant::now();
        let passed = (0..10_000).filter(|step| allowance.take(start + millis(*step))).count();
        assert!((1_009..=1_010).contains(&passed), "{passed}");
    }
}
