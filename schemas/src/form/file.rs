//! Many jobs in one text: JSON Lines, an array, or objects one after another, pretty-printed or not.

use super::json::Members;
use super::syntax::{expect_object, syntax_error};
use crate::parse::Invalid;
use crate::{Job, JobId};

/// A job that cannot be taken, and where it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} (job {number}): {cause}")]
pub struct BadJob {
    /// Where the job begins, from 1.
    pub line: usize,
    /// Its place among the jobs, from 1.
    pub number: usize,
    pub cause: String,
}

/// Yields each job of a text, and goes on after a bad one wherever the next can be found. The jobs have no id yet.
pub struct JobFile<'a> {
    rest: &'a str,
    line: usize,
    job_line: usize,
    number: usize,
    in_array: bool,
}

const NO_ID: JobId = JobId::from_bytes([0; 20]);

impl<'a> JobFile<'a> {
    /// `text` comes from [`crate::parse::text`].
    pub fn new(text: &'a str) -> Self {
        Self { rest: text, line: 1, job_line: 1, number: 0, in_array: false }
    }

    /// Places `cause` at the job that was yielded last.
    pub fn error_here(&self, cause: impl ToString) -> BadJob {
        BadJob { line: self.job_line, number: self.number, cause: cause.to_string() }
    }

    fn advance(&mut self, bytes: usize) {
        let (passed, rest) = self.rest.split_at(bytes);
        self.line += passed.matches('\n').count();
        self.rest = rest;
    }

    /// Passes what lies between jobs, including the marks that joined files, JSON sequences and DOS leave there.
    fn skip_separators(&mut self) {
        let in_array = &mut self.in_array;
        let start = self.rest.find(|c: char| match c {
            '[' | ']' if *in_array == (c == ']') => {
                *in_array = !*in_array;
                false
            }
            _ => !c.is_whitespace() && !matches!(c, ',' | '\u{feff}' | '\u{1e}' | '\u{1a}'),
        });
        self.advance(start.unwrap_or(self.rest.len()));
    }

    fn read(&mut self) -> Result<Job, Invalid> {
        let mut objects = serde_json::Deserializer::from_str(self.rest).into_iter::<Members<'a>>();
        if let Some(Ok(members)) = objects.next() {
            self.advance(objects.byte_offset());
            return members.into_job(NO_ID);
        }
        // The damage is taken to end where a line begins with an object. Looking at that part alone keeps a job that
        // was cut short from being blamed on the next line.
        let next = self.rest.find("\n{");
        let damaged = &self.rest[..next.unwrap_or(self.rest.len())];
        let lines_before = self.line - 1;
        self.advance(damaged.len());
        self.in_array &= next.is_some();
        expect_object(damaged)?;
        serde_json::from_str::<Members>(damaged)
            .map_err(|error| syntax_error(&error, damaged, lines_before))?
            .into_job(NO_ID)
    }
}

impl Iterator for JobFile<'_> {
    type Item = Result<Job, BadJob>;

    fn next(&mut self) -> Option<Self::Item> {
        self.skip_separators();
        if self.rest.is_empty() && !self.in_array {
            return None;
        }
        (self.job_line, self.number) = (self.line, self.number + 1);
        if self.rest.is_empty() {
            self.in_array = false;
            return Some(
                Err(self.error_here("not valid JSON: the array has no closing ]; the input may be cut short")),
            );
        }
        Some(self.read().map_err(|cause| self.error_here(cause)))
    }
}
