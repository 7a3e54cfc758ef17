//! Follows the attempts at sources' own URLs, and tells the catalog when a pair is failing, has recovered, or is to be
//! disabled. The catalog keeps since when a pair has failed, so that counts through restarts.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::sources::{Sources, Transaction};
use centrifuge_schemas::pair::{Disabled, DisabledBy, Pair, PairEvent, PairEventKind};
use centrifuge_schemas::{QueueKey, Timestamp};
use centrifuge_storage::Result;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::delivery::{Attempt, Outcome, Verdict};

/// A shorter run of failures is not worth an alert. With a short `disable_after`, it is half of that.
const FAILING_AFTER: Duration = Duration::from_mins(1);
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// How often the streaks of pairs that are gone are forgotten.
const PRUNE_INTERVAL: Duration = Duration::from_mins(10);
const GONE: u16 = 410;

pub struct PairHealth {
    state: Mutex<State>,
    found: Notify,
    wall_clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
}

#[derive(Default)]
struct State {
    streaks: HashMap<QueueKey, Streak>,
    /// The latest of each pair, until the catalog has it.
    findings: BTreeMap<QueueKey, Finding>,
}

/// The failures in a row that this Director has seen.
struct Streak {
    since: Timestamp,
    latest: Timestamp,
    /// The pair's `updated_at`. A pair that has been changed starts afresh.
    version: Timestamp,
    reported: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Finding {
    change: Change,
    version: Timestamp,
    status: Option<u16>,
    at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    FailingSince(Timestamp),
    Recovered,
    Disable(DisabledBy),
}

impl PairHealth {
    pub fn new(wall_clock: Arc<dyn Fn() -> Timestamp + Send + Sync>) -> Self {
        Self { state: Mutex::default(), found: Notify::new(), wall_clock }
    }

    pub fn attempted(&self, attempt: &Attempt, outcome: &Outcome) {
        let Some(pair) = attempt.pair.as_ref().map(|loaded| &loaded.pair).filter(|pair| pair.own) else { return };
        let (queue, state) = (&attempt.job.queue, &mut *self.state.lock());
        let change = if outcome.verdict == Verdict::Succeeded {
            let was_reported = state.streaks.remove(queue).is_some_and(|streak| streak.reported);
            (was_reported || pair.failing_since.is_some()).then_some(Change::Recovered)
        } else if outcome.status == Some(GONE) && outcome.verdict == Verdict::Refused && attempt.job.endpoint.is_none()
        {
            Some(Change::Disable(DisabledBy::Gone))
        } else {
            state.failed(pair, attempt.settings.disable_after, (self.wall_clock)())
        };
        let is_gone = |earlier: &Finding| {
            (earlier.change, earlier.version) == (Change::Disable(DisabledBy::Gone), pair.updated_at)
        };
        if let Some(change) = change.filter(|_| !state.findings.get(queue).is_some_and(is_gone)) {
            let finding = Finding { change, version: pair.updated_at, status: outcome.status, at: (self.wall_clock)() };
            state.findings.insert(queue.clone(), finding);
            self.found.notify_one();
        }
    }

    /// Writes the findings to the catalog, whenever that answers.
    pub async fn report(&self, sources: &Sources) -> Infallible {
        loop {
            if timeout(PRUNE_INTERVAL, self.found.notified()).await.is_err() {
                let known = sources.known();
                let is_there =
                    |queue: &QueueKey| known.table.pair(queue).is_some_and(|loaded| !loaded.pair.is_removed());
                self.state.lock().streaks.retain(|queue, _| is_there(queue));
                continue;
            }
            let findings = self.state.lock().findings.clone();
            let sent = findings.clone();
            let write =
                move |catalog: &mut Transaction| sent.iter().try_for_each(|(queue, found)| found.write(queue, catalog));
            match sources.edit(write).await {
                Ok(()) => self.state.lock().findings.retain(|queue, found| findings.get(queue) != Some(found)),
                Err(error) => {
                    tracing::debug!(%error, "cannot write down the pairs' health yet");
                    sleep(RETRY_DELAY).await;
                    self.found.notify_one();
                }
            }
        }
    }
}

impl State {
    /// A long silence ends a streak, so a pair is called failing well before it is disabled, and never for a blip.
    fn failed(&mut self, pair: &Pair, disable_after: Duration, now: Timestamp) -> Option<Change> {
        let fresh = || Streak { since: now, latest: now, version: pair.updated_at, reported: false };
        let streak = self.streaks.entry(pair.queue()).or_insert_with(fresh);
        if streak.version != pair.updated_at || now.since(streak.latest) >= disable_after / 2 {
            *streak = fresh();
        }
        streak.latest = now;
        let change = match pair.failing_since {
            _ if now.since(streak.since) < FAILING_AFTER.min(disable_after / 2) => return None,
            Some(since) if now.since(since) >= disable_after => Change::Disable(DisabledBy::Failures),
            Some(_) => return None,
            None => Change::FailingSince(streak.since),
        };
        streak.reported = true;
        Some(change)
    }
}

impl Finding {
    /// The event is in the same commit, so the topic gets it whoever dies.
    fn write(&self, queue: &QueueKey, catalog: &mut Transaction) -> Result<()> {
        let event = catalog.update_pair(&queue.source, queue.destination.name(), |pair| self.apply(pair))?;
        event.flatten().iter().for_each(|event| catalog.add_event(event));
        Ok(())
    }

    fn apply(&self, pair: &mut Pair) -> Option<PairEvent> {
        let kind = match self.change {
            _ if pair.disabled.is_some() => return None,
            Change::Recovered => PairEventKind::Recovered,
            // It may have been given another URL since.
            _ if pair.updated_at != self.version => return None,
            Change::FailingSince(_) if pair.failing_since.is_some() => return None,
            Change::FailingSince(since) => {
                pair.failing_since = Some(since);
                PairEventKind::Failing
            }
            Change::Disable(DisabledBy::Failures) if pair.failing_since.is_none() => return None,
            Change::Disable(cause) => {
                pair.disabled = Some(Disabled { at: self.at, cause });
                pair.failing_since.get_or_insert(self.at);
                PairEventKind::Disabled
            }
        };
        let event = PairEvent::new(kind, pair, self.status, self.at);
        if kind == PairEventKind::Recovered {
            pair.failing_since.take()?;
        }
        Some(event)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_hours(24);

    fn finding(change: Change, at: Timestamp) -> Finding {
        Finding { change, version: Timestamp::ZERO, status: Some(503), at }
    }

    #[test]
    fn a_pair_fails_after_a_minute_and_is_disabled_after_days_even_across_a_restart() {
        let (mut state, mut pair, began) = (State::default(), Pair::default(), Timestamp::ZERO + 7 * DAY);
        assert_eq!(state.failed(&pair, 5 * DAY, began - 6 * DAY), None);
        assert_eq!(state.failed(&pair, 5 * DAY, began), None);
        let failing = state.failed(&pair, 5 * DAY, began + FAILING_AFTER).unwrap();
        assert_eq!(finding(failing, began).apply(&mut pair).unwrap().event, PairEventKind::Failing);
        assert_eq!(finding(failing, began).apply(&mut pair), None);
        assert_eq!(state.failed(&pair, 5 * DAY, began + 4 * DAY), None);
        let mut restarted = State::default();
        assert_eq!(restarted.failed(&pair, 5 * DAY, began + 6 * DAY), None);
        let disable = restarted.failed(&pair, 5 * DAY, began + 7 * DAY).unwrap();
        assert_eq!(finding(disable, began).apply(&mut pair).unwrap().cause, Some(DisabledBy::Failures));
    }

    #[test]
    fn a_finding_disables_no_pair_that_has_recovered_or_been_changed_since() {
        let mut pair = Pair { failing_since: Some(Timestamp::ZERO), ..Pair::default() };
        assert_eq!(
            finding(Change::Recovered, Timestamp::ZERO).apply(&mut pair).unwrap().event,
            PairEventKind::Recovered
        );
        assert_eq!(finding(Change::Recovered, Timestamp::ZERO).apply(&mut pair), None);
        assert_eq!(finding(Change::Disable(DisabledBy::Failures), Timestamp::ZERO).apply(&mut pair), None);
        pair.updated_at = Timestamp::ZERO + DAY;
        assert_eq!(finding(Change::Disable(DisabledBy::Gone), Timestamp::ZERO).apply(&mut pair), None);
        assert_eq!(pair.disabled, None);
    }
}
