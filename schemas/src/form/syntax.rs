//! Error messages for text that is not JSON.

use crate::parse::{Invalid, refuse};

/// What other notations leave where JSON breaks, and what to tell their users.
const COMMON_MISTAKES: &[(&[&str], &str)] = &[
    (&["NaN", "Infinity", "nan", "inf"], "JSON has no NaN or Infinity; write null or a string"),
    (&["None", "True", "False", "undefined"], "JSON's words are null, true and false"),
    (&["'", "\u{201c}", "\u{201d}"], "JSON's strings are in straight double quotes"),
    (&["#", "//", "/*"], "JSON has no comments"),
    (&["```"], "remove the Markdown fence"),
];

fn advice(text: &[u8]) -> Option<&'static str> {
    COMMON_MISTAKES
        .iter()
        .find(|(starts, _)| starts.iter().any(|start| text.starts_with(start.as_bytes())))
        .map(|mistake| mistake.1)
}

pub fn expect_object(text: &str) -> Result<(), Invalid> {
    match (text.chars().next(), advice(text.as_bytes())) {
        (Some('{'), _) => Ok(()),
        (None, _) => refuse!("the value is empty; a job is a JSON object"),
        (Some('['), _) => refuse!("a job is a JSON object, not an array"),
        _ if text.starts_with("\"{") => refuse!("a job is a JSON object, not a string; this one was serialised twice"),
        (_, Some(advice)) => refuse!("not valid JSON: {advice}"),
        (Some(other), None) => refuse!("a job is a JSON object, which starts with {{, not with {other:?}"),
    }
}

/// `error` came from parsing `text`, which begins after `lines_before` lines of its file.
pub fn syntax_error(error: &serde_json::Error, text: &str, lines_before: usize) -> Invalid {
    if error.is_eof() {
        return Invalid("not valid JSON: it ends before the object is complete".to_owned());
    }
    let (message, line, column) = (error.to_string(), error.line(), error.column());
    let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
    let place = if line > 1 { format!("line {}, ", lines_before + line) } else { String::new() };
    let culprit =
        text.lines().nth(line.saturating_sub(1)).and_then(|line| line.as_bytes().get(column.checked_sub(1)?..));
    let advice = culprit.and_then(advice).map(|advice| format!("; {advice}")).unwrap_or_default();
    Invalid(format!("not valid JSON: {cause} at {place}column {column}{advice}"))
}
