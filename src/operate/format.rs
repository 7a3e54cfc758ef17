//! Times, errors and transitions, short enough for a table.

use centrifuge_schemas::control::LastError;
use centrifuge_schemas::{Reason, State, Timestamp, Transition};
use serde::Serialize;

/// What fits beside the other columns. `centrifuge job` and `--json` have all of it.
const ERROR_CHARACTERS: usize = 60;

/// The two largest units: `45s`, `3m 20s`, `2d 4h`.
pub fn duration(seconds: u64) -> String {
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3_600 => format!("{}m {}s", seconds / 60, seconds % 60),
        3_600..86_400 => format!("{}h {}m", seconds / 3_600, seconds % 3_600 / 60),
        _ => format!("{}d {}h", seconds / 86_400, seconds % 86_400 / 3_600),
    }
}

pub fn ago(time: Timestamp) -> String {
    format!("{} ago", duration(Timestamp::now().since(time).as_secs()))
}

pub fn moment(time: Timestamp) -> String {
    format!("{:.3}", jiff::Timestamp::from(time))
}

pub fn or_none(text: Option<impl ToString>) -> String {
    text.map_or_else(|| "-".to_owned(), |text| text.to_string())
}

/// A value's name in the API's JSON, so that tables and `--json` use the same words.
pub fn label(value: impl Serialize) -> String {
    or_none(serde_json::to_value(value).unwrap_or_default().as_str())
}

pub fn state(state: State, reason: Option<Reason>) -> String {
    reason.map_or_else(|| state.to_string(), |reason| format!("{state} ({reason})"))
}

/// The status and the start of the reply, or else the error, on one line.
pub fn outcome(status: Option<u16>, error: Option<&str>, excerpt: Option<&str>) -> String {
    let text = match (status, excerpt.filter(|excerpt| !excerpt.trim().is_empty()), error) {
        (Some(status), Some(excerpt), _) => format!("{status} {excerpt}"),
        (Some(status), None, Some(error)) if !error.contains(&status.to_string()) => format!("{status} {error}"),
        (_, _, Some(error)) => error.to_owned(),
        (status, _, None) => status.map(|status| status.to_string()).unwrap_or_default(),
    };
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

pub fn shorten(text: String) -> String {
    match text.char_indices().nth(ERROR_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

pub fn last_error(last: Option<&LastError>) -> String {
    or_none(last.map(|last| {
        format!("{}: {}", ago(last.at), shorten(outcome(last.status, Some(&last.error), last.excerpt.as_deref())))
    }))
}

/// How an attempt ended, and when the next is due.
pub fn detail(step: &Transition) -> String {
    let next = step.retry_at.map(|due| {
        let floor = if step.not_before.is_some() { ", under a Retry-After" } else { "" };
        let wait = due.since(step.at);
        let wait = if wait.as_secs() < 10 { format!("{:.1}s", wait.as_secs_f64()) } else { duration(wait.as_secs()) };
        format!("(next attempt after {wait}{floor})")
    });
    let outcome = outcome(step.status, step.error.as_deref(), step.excerpt.as_deref());
    format!("{outcome} {}", next.unwrap_or_default()).trim().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_have_two_units() {
        assert_eq!([0, 59, 60, 3_725, 90_000].map(duration), ["0s", "59s", "1m 0s", "1h 2m", "1d 1h"]);
    }

    #[test]
    fn an_outcome_is_one_line_that_has_its_status_once() {
        assert_eq!(outcome(Some(500), Some("HTTP 500"), Some("{\n  \"a\": 1\n}")), "500 { \"a\": 1 }");
        assert_eq!(outcome(Some(500), Some("HTTP 500"), Some("")), "HTTP 500");
        assert_eq!(outcome(None, Some("timed out"), None), "timed out");
        assert_eq!(shorten("é".repeat(61)), format!("{}…", "é".repeat(60)));
    }
}
