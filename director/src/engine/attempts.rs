//! Starting the attempts that the scheduler chooses, and writing down what comes of them.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use centrifuge_schemas::{Job, State, Timestamp, Transition};
use futures_util::FutureExt;

use super::holding::Holding;
use super::{Engine, Event};
use crate::cache::Claim;
use crate::scheduler::{Exit, Next, Start};
use crate::{Attempt, Failure, Outcome};

pub struct Attempted {
    start: Start,
    attempt: Attempt,
    outcome: Outcome,
    traced: bool,
}

impl Engine {
    pub(super) fn may_start(&self, now: Timestamp) -> bool {
        let can_record = |holding: &Holding| holding.journal.has_lease(now) && holding.journal.has_room();
        self.knows_pauses && self.newest_delivering().is_some_and(can_record)
    }

    /// The active JobDB or, during a stop, the one that was.
    fn newest_delivering(&self) -> Option<&Holding> {
        self.holdings.values().next_back().filter(|holding| holding.stage.delivers())
    }

    pub(super) fn start_attempts(&mut self, now: Timestamp) {
        self.close_lapsed(now);
        let mut starts = Vec::new();
        self.scheduler.poll(now, &mut starts);
        for start in starts {
            let cached = self.cache.take(&start.entry.id);
            if cached.as_ref().is_none_or(|(_, claim)| *claim != Claim::Soon) {
                self.fetch_ahead(&start, now);
            }
            match cached {
                Some((job, _)) => self.launch(start, job, now),
                None => self.fetch_for(start, now),
            }
        }
    }

    pub(super) fn launch(&mut self, start: Start, job: Arc<Job>, now: Timestamp) {
        let holding = self.holdings.get_mut(&start.entry.generation);
        let Some(holding) = holding.filter(|holding| holding.journal.has_lease(now) && holding.stage.delivers()) else {
            return self.scheduler.put_back(start.ticket, now);
        };
        let number = start.entry.attempts;
        holding.record(&start.entry, Transition::new(State::Executing, now, number));
        let trace = self.tracer.attempt_context(&job);
        let attempt = Attempt { job, number, settings: self.scheduler.settings().clone(), trace };
        let (transport, tracer) = (self.transport.clone(), self.tracer.clone());
        self.tasks.spawn(async move {
            // The job is durable, so a panic that it causes would come back at every restart.
            let delivered = AssertUnwindSafe(transport.deliver(attempt.clone())).catch_unwind().await;
            let outcome =
                delivered.unwrap_or_else(|_| Outcome::from_failure(Failure::Config, "the attempt panicked".into()));
            let traced = tracer.attempted(&centrifuge_cluster::AttemptSpan {
                job: &attempt.job,
                trace: attempt.trace,
                method: attempt.method().as_str(),
                url: attempt.url(),
                number: attempt.number,
                waited: now.since(start.entry.waiting_since),
                latency: outcome.latency,
                status: outcome.status,
                error: outcome.error.as_deref(),
                failure: outcome.failure.map(Failure::as_str),
            });
            Event::Attempted(Attempted { start, attempt, outcome, traced })
        });
    }

    pub(super) fn on_attempted(&mut self, attempted: Attempted, now: Timestamp) {
        let Attempted { start: Start { ticket, entry, .. }, attempt, outcome, traced } = attempted;
        let Some(next) = self.scheduler.finish(ticket, &outcome, &attempt.timing(), now) else { return };
        let destination = &attempt.job.queue.destination;
        self.attempts += 1;
        self.failed_attempts += u64::from(outcome.error.is_some());
        self.metrics.attempted(attempt.settings.destination(destination).map(|_| destination), outcome.verdict);
        self.metrics.attempt_seconds.observe(outcome.latency.as_secs_f64());
        if let Some(error) = &outcome.error {
            let (source, destination) = (&attempt.job.queue.source, destination.name());
            tracing::debug!(job = %entry.id, ?source, ?destination, attempt = attempt.number, ?error, "attempt failed");
        }
        let Outcome { status, error, excerpt, .. } = outcome;
        let mut step =
            Transition { status, error, excerpt, traced, ..Transition::new(State::Succeeded, now, attempt.number) };
        match next {
            Next::Succeeded => self.metrics.delivery_seconds.observe(now.since(entry.created_at).as_secs_f64()),
            Next::Archive(reason) => (step.state, step.reason) = (State::Archiving, Some(reason)),
            Next::Retry(rest) => {
                (step.state, step.retry_at, step.not_before) = (State::AwaitingRetry, Some(rest.due), rest.not_before);
                self.cache.offer(attempt.job, entry.size, Claim::Later, now);
            }
        }
        // A JobDB that was lost has a new owner, who will make this attempt again.
        if let Some(holding) = self.holdings.get_mut(&entry.generation) {
            if next != Next::Succeeded {
                holding.count_failure(&step);
            }
            holding.record(&entry, step);
        }
    }

    /// Writes down the jobs that were given up, as fast as the journal takes them.
    pub(super) fn record_leaving(&mut self, now: Timestamp) {
        while self.scheduler.has_leaving()
            && self.holdings.values().next_back().is_none_or(|newest| newest.journal.has_room_to_spare())
            && let Some((exit, entry)) = self.scheduler.next_leaving()
        {
            self.cache.take(&entry.id);
            if let (Exit::Archive(reason), Some(holding)) = (exit, self.holdings.get_mut(&entry.generation)) {
                let step =
                    Transition { reason: Some(reason), ..Transition::new(State::Archiving, now, entry.attempts) };
                holding.record(&entry, step);
            }
        }
    }
}
