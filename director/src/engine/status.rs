//! What a Director says about itself: to the registry, to probes, and to the Manager.

use centrifuge_schemas::control::{ClosingJobDb, Demand, Member, Phase, Report};
use centrifuge_schemas::{Tally, Timestamp};

use super::Engine;
use super::holding::{Holding, Stage};

impl Engine {
    pub(super) fn active_holding(&self) -> Option<&Holding> {
        self.holdings.get(&self.active?)
    }

    fn phase(&self, now: Timestamp) -> Phase {
        match self.active_holding() {
            _ if self.stopping => Phase::Stopping,
            None => Phase::Starting,
            Some(holding) if holding.journal.stalled_for(now).is_some() => Phase::Stalled,
            Some(holding) if holding.stage == Stage::Recovering => Phase::Recovering,
            Some(_) => Phase::Ready,
        }
    }

    /// Whether it can take jobs; if not, the reason as a metric's label and in words.
    pub(super) fn availability(&self, now: Timestamp) -> Result<(), (&'static str, String)> {
        let (reason, trouble, otherwise) = match self.phase(now) {
            Phase::Ready => return Ok(()),
            Phase::Starting if !self.knows_pauses => ("starting", None, "the Director cannot read the pauses yet"),
            Phase::Starting => ("starting", self.tenure.trouble.describe(), "the Director has no JobDB yet"),
            Phase::Recovering => ("recovering", None, "the Director is recovering its JobDB"),
            Phase::Stopping => ("stopping", None, "the Director is stopping"),
            Phase::Stalled => {
                let trouble = self.active_holding().and_then(|holding| holding.journal.trouble.describe());
                ("stalled", trouble, "the JobDB does not answer")
            }
        };
        Err((reason, trouble.unwrap_or_else(|| otherwise.to_owned())))
    }

    pub fn report(&mut self, now: Timestamp) -> Report {
        let offset = self.clock.offset();
        let holdings = || self.holdings.values();
        let troubles =
            holdings().flat_map(|holding| [&holding.journal.trouble, &holding.reading, &holding.pile.trouble]);
        let closing = self.holdings.iter().filter(|(generation, _)| Some(**generation) != self.active);
        let troubles = troubles.chain([&self.tenure.trouble]).filter_map(|trouble| trouble.describe());
        let damage = holdings().filter_map(|holding| holding.damage.clone());
        Report {
            phase: self.phase(now),
            started_at: offset.wall(self.clock.started_at()),
            jobdb: self.active_holding().map(|holding| holding.db.name().to_owned()),
            closing: closing
                .map(|(_, holding)| ClosingJobDb {
                    name: holding.db.name().to_owned(),
                    queued: holding.stage.delivers(),
                })
                .collect(),
            jobs: Tally { pending: holdings().map(|holding| holding.live_jobs).sum(), ..self.tally },
            attempts: self.attempts,
            failed_attempts: self.failed_attempts,
            in_flight: self.scheduler.in_flight() as u64,
            archiving: holdings().map(|holding| holding.pile.waiting).sum(),
            queues: self.scheduler.queue_count() as u64,
            cache_bytes: self.cache.bytes(),
            problems: troubles.chain(damage).chain(self.room.problem(now)).collect(),
        }
    }

    /// Only the leading Manager asks.
    pub fn demand(&mut self, now: Timestamp) -> Demand {
        self.tenure.manager_at = now;
        self.tick_soon();
        Demand { takes_jobs: self.phase(now) == Phase::Ready, ..self.scheduler.demand(now) }
    }

    pub(super) fn publish(&mut self, now: Timestamp) {
        let report = self.report(now);
        self.metrics.show(&report);
        self.metrics.max_bytes.set(i64::try_from(self.room.max_bytes()).unwrap_or(i64::MAX));
        self.metrics.waiting_bytes.set(self.scheduler.waiting_bytes().cast_signed());
        self.metrics.oldest_job.set(self.scheduler.oldest_age(now).as_secs().cast_signed());
        let readiness = self.availability(now).map_err(|(_, cause)| cause);
        let (accepting, has_share) = (readiness.is_ok() && self.scheduler.can_deliver(), self.scheduler.has_share());
        if (accepting, has_share) != (self.announced.accepting, self.announced.has_share) {
            self.announced = Member { accepting, has_share, ..self.announced.clone() };
            self.ownership.announce(self.announced.clone());
        }
        self.readiness.send_modify(|old| *old = readiness);
    }
}
