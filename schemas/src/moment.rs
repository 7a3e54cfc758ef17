//! A time as people write it.

use std::str::FromStr;
use std::time::Duration;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::parse::{self, Invalid, quoted};
use crate::time::Timestamp;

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
    /// An age counts back from `start`.
    pub fn at(self, start: Timestamp) -> Timestamp {
        match self {
            Self::At(time) => time,
            Self::Ago(age) => start - age,
        }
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
