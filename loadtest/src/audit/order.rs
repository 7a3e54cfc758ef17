//! Whether each key's jobs came in order, by what the endpoint saw.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::{Arrival, Traffic};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct OrderVerdict {
    pub keys: usize,
    pub jobs: usize,
    /// Requests for a job before every earlier one of its key had its last reply. No fault excuses these.
    pub early: usize,
    /// Requests for an earlier job than the one before, or while that one was open. A fault may cause these.
    pub inversions: usize,
    /// Keys whose last request was not for their last job.
    pub stale: usize,
}

#[derive(Default)]
struct Line {
    jobs: usize,
    finished: usize,
    /// The place of the latest request's job, and when it was answered.
    latest: Option<(usize, Instant)>,
}

impl OrderVerdict {
    /// `delay` is how long the endpoint takes to answer a job.
    pub fn new(traffic: &Traffic, produced: u64, arrivals: &[Arrival], delay: impl Fn(u64) -> Duration) -> Self {
        let mut lines = HashMap::<u64, Line>::default();
        let mut place = |key: u64| {
            let line = lines.entry(key).or_default();
            line.jobs += 1;
            (key, line.jobs - 1)
        };
        let places = Vec::from_iter((0..produced).map(|job| traffic.order_key(job).map(&mut place)));
        let mut verdict = Self { keys: lines.len(), jobs: places.iter().flatten().count(), ..Self::default() };
        for arrival in arrivals {
            let Some((job, (key, place))) = arrival.job.and_then(|job| Some((job, (*places.get(job as usize)?)?)))
            else {
                continue;
            };
            let line = lines.entry(key).or_default();
            verdict.early += usize::from(place > line.finished);
            let before = line.latest.replace((place, arrival.at + delay(job)));
            verdict.inversions += usize::from(before.is_some_and(|(other, until)| place < other || arrival.at < until));
            if arrival.succeeded() || arrival.status == 400 {
                line.finished = line.finished.max(place + 1);
            }
        }
        verdict.stale =
            lines.values().filter(|line| line.latest.is_none_or(|(place, _)| place + 1 < line.jobs)).count();
        verdict
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::millis;

    /// Of one key with three jobs, which take 10 ms each: early requests, inversions and stale keys.
    fn faults(requests: &[(u64, u16, u64)]) -> [usize; 3] {
        let (traffic, start) = (Traffic::spread(1, "api", 100).ordered(|job| (job < 3).then_some(7)), Instant::now());
        let arrival =
            |&(job, status, at)| Arrival { at: start + millis(at), job: Some(job), status, body_hash: 0, key_hash: 0 };
        let verdict = OrderVerdict::new(&traffic, 4, &Vec::from_iter(requests.iter().map(arrival)), |_| millis(10));
        assert_eq!((verdict.keys, verdict.jobs), (1, 3));
        [verdict.early, verdict.inversions, verdict.stale]
    }

    #[test]
    fn it_tells_a_retry_and_a_rewind_from_a_job_that_passes_another_and_from_a_stale_end() {
        assert_eq!(faults(&[(3, 200, 0), (0, 503, 0), (0, 200, 10), (1, 400, 20), (2, 200, 30)]), [0, 0, 0]);
        assert_eq!(faults(&[(0, 200, 0), (1, 200, 10), (0, 200, 20), (1, 200, 30), (2, 200, 40)]), [0, 1, 0]);
        assert_eq!(faults(&[(0, 200, 0), (1, 200, 5), (2, 200, 20)]), [0, 1, 0]);
        assert_eq!(faults(&[(0, 503, 0), (1, 200, 10), (2, 200, 20), (0, 200, 30)]), [1, 1, 1]);
    }
}
