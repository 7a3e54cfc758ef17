//! Which jobs a replay picks.

use std::str::FromStr;
use std::time::Duration;

use centrifuge_schemas::archive::Line;
use centrifuge_schemas::parse::{self, Invalid, quoted};
use centrifuge_schemas::{JobId, Name, QueueKey, Reason, Timestamp};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::Error;

/// A time as `--since` and `--until` take it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Moment {
    At(Timestamp),
    Ago(Duration),
}

impl FromStr for Moment {
    type Err = Invalid;

    /// A date means its first moment, and a time without an offset is in UTC, like the archive's folders.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let civil = || {
            let time: DateTime = text.strip_suffix("UTC").unwrap_or(text).trim_end().parse().ok()?;
            // A zone's name in brackets would be ignored.
            TimeZone::UTC.to_timestamp(time).ok().filter(|_| !text.contains('['))
        };
        if let Some(time) = text.parse::<jiff::Timestamp>().ok().or_else(civil) {
            return Ok(Self::At(time.into()));
        }
        let age = if text == "now" { Ok(Duration::ZERO) } else { parse::duration(text.trim_end_matches("ago")) };
        // `22:00:00` is more likely a time of day than an age.
        age.ok().filter(|_| !text.contains(':')).map(Self::Ago).ok_or_else(|| {
            let forms = "a date (2026-03-01), a timestamp (2026-03-01T22:00:00Z) or an age (2h, 3d)";
            Invalid(format!("{} is not {forms}", quoted(text)))
        })
    }
}

impl Moment {
    fn at(self, start: Timestamp) -> Timestamp {
        match self {
            Self::At(time) => time,
            Self::Ago(age) => start - age,
        }
    }
}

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
    /// Given up as refused, blocked, expired, exhausted, overflow or cancelled (which only this or --id picks)
    #[arg(long = "reason", value_name = "REASON", value_delimiter = ',')]
    pub reasons: Vec<Reason>,
    /// Last answered with this status
    #[arg(long = "http-status", value_name = "STATUS", value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(u16).range(100..1000))]
    pub statuses: Vec<u16>,
    /// With this id
    #[arg(long = "id", value_name = "ID", value_delimiter = ',')]
    pub ids: Vec<JobId>,
}

fn allows<T: PartialEq>(wanted: &[T], value: Option<&T>) -> bool {
    wanted.is_empty() || value.is_some_and(|value| wanted.contains(value))
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// It ends with the run's start at the latest, or jobs that fail again would keep the run going.
    pub(super) fn window(&self, start: Timestamp) -> Result<std::ops::Range<Timestamp>, Error> {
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
            && allows(&self.statuses, line.last_status.as_ref())
            && (allows(&self.ids, Some(&line.id)) || allows(&self.ids, line.replay_of.as_ref()))
    }

    /// Somebody has decided against a cancelled job, so it goes out only when it is asked for.
    pub(super) fn wants_cancelled(&self) -> bool {
        self.reasons.contains(&Reason::Cancelled) || !self.ids.is_empty()
    }

    pub(super) fn allows_queue(&self, queue: &QueueKey) -> bool {
        allows(&self.sources, Some(&queue.source)) && allows(&self.destinations, Some(queue.destination.name()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_is_a_date_a_timestamp_or_an_age() {
        let at = |text: &str| Ok(Moment::At(text.parse::<jiff::Timestamp>().unwrap().into()));
        assert_eq!("2026-03-01".parse(), at("2026-03-01T00:00:00Z"));
        for text in ["2026-03-01 22:00", "2026-03-01T22:00:00Z", "2026-03-01T23:00:00+01:00", "2026-03-01 22:00:00 UTC"]
        {
            assert_eq!(text.parse(), at("2026-03-01T22:00:00Z"), "{text}");
        }
        for text in ["2h", "2 hours ago", "PT2H"] {
            assert_eq!(text.parse(), Ok(Moment::Ago(Duration::from_secs(7200))), "{text}");
        }
        for text in ["01/02/2026", "2", "22:00", "22:00:00", "2026-03-01T22:00[Europe/Paris]"] {
            assert!(text.parse::<Moment>().is_err(), "{text}");
        }
    }
}
