//! Text for people: results on standard output, remarks on standard error.

use std::borrow::Cow;
use std::fmt;
use std::io::{self, ErrorKind, Write};
use std::sync::OnceLock;

use comfy_table::{Table, presets};

/// Prints a line of the result.
macro_rules! say {
    ($($argument:tt)*) => { $crate::terminal::print_result(format_args!($($argument)*)) };
}

/// Prints a line that is no part of the result.
macro_rules! note {
    ($($argument:tt)*) => { $crate::terminal::print_remark(format_args!($($argument)*)) };
}

pub(crate) use {note, say};

static OUTPUT_FAULT: OnceLock<io::Error> = OnceLock::new();

/// If the line cannot be written the command goes on, so that its work and its clean-up stay whole.
pub fn print_result(line: fmt::Arguments<'_>) {
    if let Err(error) = writeln!(io::stdout().lock(), "{line}") {
        OUTPUT_FAULT.get_or_init(|| error);
    }
}

/// Whether standard output takes no more. A command that would print without end stops then.
pub fn reader_left() -> bool {
    OUTPUT_FAULT.get().is_some()
}

/// Fails if a result was lost. A reader that has had enough, as `head` does, lost nothing.
pub fn check_output() -> anyhow::Result<()> {
    match OUTPUT_FAULT.get().filter(|error| error.kind() != ErrorKind::BrokenPipe) {
        Some(error) => anyhow::bail!("cannot write to standard output: {error}"),
        None => Ok(()),
    }
}

pub fn print_remark(line: fmt::Arguments<'_>) {
    // There is nowhere left to report that this failed.
    let _ = writeln!(io::stderr().lock(), "{line}");
}

/// Spells out the characters with which users' text could move the cursor, start a line or reorder one.
pub fn escape(text: &str) -> Cow<'_, str> {
    let acts = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return text.into();
    }
    text.chars().map(|c| if acts(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// `1234567` as `1,234,567`.
pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// `1 job`, `1,234 jobs`.
pub fn plural(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// Aligned columns, every cell escaped.
pub fn table(header: &[&str], rows: Vec<Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    if !header.is_empty() {
        table.set_header(header.iter().copied());
    }
    for row in rows {
        table.add_row(row.iter().map(|cell| escape(cell)));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_act_on_the_terminal() {
        assert_eq!(escape("a\u{1b}[2J\r\n\u{202e}é 店"), r"a\u{1b}[2J\r\n\u{202e}é 店");
    }

    #[test]
    fn columns_line_up_past_wide_and_escaped_text() {
        let rows = vec![vec!["店".into(), "1".into()], vec!["a\nb".into(), "2".into()]];
        assert_eq!(table(&["NAME", "JOBS"], rows), "NAME  JOBS\n店    1\na\\nb  2");
    }
}
