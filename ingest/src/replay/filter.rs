//! Which jobs a replay picks.

use centrifuge_schemas::archive::Line;
use centrifuge_schemas::pair::TEST_EVENT_TYPE;
use centrifuge_schemas::{Job, JobId, Moment, Name, Reason, Timestamp};
use serde::{Deserialize, Serialize};

use crate::Error;

/// A job must meet every condition that is given, and any one value of a list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// Archived at or after this: a date, a timestamp, or an age such as 2h
    #[arg(long, value_name = "TIME")]
    pub since: Option<Moment>,
    /// Archived before this
    #[arg(long, value_name = "TIME")]
    pub until: Option<Moment>,
    /// Of this source
    #[arg(long = "source", value_name = "NAME")]
    pub sources: Vec<Name>,
    /// For this destination
    #[arg(long = "destination", value_name = "NAME")]
    pub destinations: Vec<Name>,
    /// Given up as refused, blocked, expired, exhausted, overflow or disabled; or cancelled or unmatched, which only this or --id picks
    #[arg(long = "reason", value_name = "REASON", value_delimiter = ',')]
    pub reasons: Vec<Reason>,
    /// Last answered with this status
    #[arg(long = "http-status", value_name = "STATUS", value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(u16).range(100..1000))]
    pub statuses: Vec<u16>,
    /// With this id
    #[arg(long = "id", value_name = "ID", value_delimiter = ',')]
    pub ids: Vec<JobId>,
    /// With this idempotency key
    #[arg(long = "idempotency-key", visible_alias = "key", value_name = "KEY")]
    #[arg(value_parser = |key: &str| key.trim().parse::<String>())]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<String>,
    /// With this order key
    #[arg(long = "order-key", value_name = "KEY", allow_negative_numbers = true)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub order_keys: Vec<Name>,
}

fn allows<T: PartialEq>(wanted: &[T], value: Option<&T>) -> bool {
    wanted.is_empty() || value.is_some_and(|value| wanted.contains(value))
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// It ends with the run's start at the latest, or jobs that fail again would keep the run going.
    pub fn window(&self, start: Timestamp) -> Result<std::ops::Range<Timestamp>, Error> {
        let since = self.since.map_or(Timestamp::ZERO, |since| since.at(start));
        match self.until.map(|until| until.at(start)) {
            Some(until) if until <= since && self.since.is_some() => {
                Err(Error(format!("--since ({since}) must be before --until ({until})")))
            }
            until => Ok(since..until.unwrap_or(start).min(start)),
        }
    }

    /// A job is picked by its own id, or by the one that it first had.
    pub(super) fn allows_line(&self, line: &Line) -> bool {
        allows(&self.reasons, Some(&line.reason))
            && (line.reason != Reason::Unmatched || !self.reasons.is_empty() || !self.ids.is_empty())
            && allows(&self.statuses, line.last_status.as_ref())
            && (allows(&self.ids, Some(&line.id)) || allows(&self.ids, line.replay_of.as_ref()))
    }

    /// Somebody has decided against a cancelled job, so it goes out only when it is asked for.
    pub(super) fn wants_cancelled(&self) -> bool {
        self.reasons.contains(&Reason::Cancelled) || !self.ids.is_empty()
    }

    pub(super) fn allows_job(&self, job: &Job) -> bool {
        allows(&self.sources, Some(&job.queue.source))
            && allows(&self.destinations, Some(job.queue.destination.name()))
            && (job.event_type.as_deref() != Some(TEST_EVENT_TYPE) || !self.ids.is_empty())
            && (self.keys.is_empty() || self.keys.contains(&job.key()))
            && allows(&self.order_keys, job.order_key())
    }
}
