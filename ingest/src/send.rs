//! `centrifuge send`: publishes a file of jobs, or none of them if one is invalid.

use std::io::Read;

use centrifuge_schemas::form::{BadJob, JobFile};
use centrifuge_schemas::{Job, JobId, parse};

use crate::publisher::Outcome;
use crate::{Error, Publisher, batch};

/// The input is held in memory, so that it can be checked before any of it is published.
const INPUT_BYTES: u64 = 1 << 30;
/// Beyond this many, more errors tell nothing new.
const BAD_JOBS: usize = 100;

fn invalid(jobs: Vec<BadJob>) -> Error {
    let lines: String = jobs.iter().map(|job| format!("{job}\n")).collect();
    let count = match jobs.len() {
        1 => "1 job is".to_owned(),
        BAD_JOBS => format!("at least {BAD_JOBS} jobs are"),
        bad => format!("{bad} jobs are"),
    };
    Error(format!("{lines}{count} invalid, so none was published"))
}

/// Counts the jobs of a text, or names those that are invalid or fail `check`.
pub fn check_all(text: &str, check: impl Fn(&Job) -> Result<(), String>) -> Result<u64, Vec<BadJob>> {
    let (mut file, mut count, mut bad) = (JobFile::new(text), 0, Vec::new());
    while bad.len() < BAD_JOBS
        && let Some(job) = file.next()
    {
        count += 1;
        bad.extend(job.and_then(|job| check(&job).map_err(|cause| file.error_here(cause))).err());
    }
    if bad.is_empty() { Ok(count) } else { Err(bad) }
}

/// Jobs that are all valid.
#[derive(Debug)]
pub struct Jobs {
    text: String,
    pub count: u64,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// Acknowledged by Kafka or by the intake.
    pub published: u64,
    /// Why the others were not.
    pub problems: Vec<String>,
}

impl Jobs {
    pub fn read(input: impl Read) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        let read = input.take(INPUT_BYTES + 1).read_to_end(&mut bytes);
        if read.map_err(|error| Error(format!("cannot read the jobs: {error}")))? as u64 > INPUT_BYTES {
            return Err(Error("the input has more than 1 GiB; split it, with `split -C 1G` for JSON Lines".into()));
        }
        let text = parse::owned_text(bytes).map_err(|cause| Error(cause.to_string()))?;
        // More often the trace of a failed export than a wish to send nothing, which `[]` expresses.
        if text.trim().is_empty() {
            return Err(Error("the input is empty; give one job as JSON, an array of jobs, or JSON Lines".into()));
        }
        let count = check_all(&text, |_| Ok(())).map_err(invalid)?;
        Ok(Self { text, count })
    }

    /// Calls `published` with each job that is acknowledged, and its id. A job that Kafka refuses is passed over; the
    /// intake takes a batch whole or not at all, so a refusal from it ends the run.
    pub async fn publish(&self, publisher: &dyn Publisher, mut published: impl FnMut(JobId, &Job)) -> Report {
        let (mut file, mut report) = (JobFile::new(&self.text), Report::default());
        loop {
            let mut places = Vec::new();
            let jobs = batch::next(&mut std::iter::from_fn(|| {
                file.next()?.ok().inspect(|_| places.push(file.error_here("")))
            }));
            if jobs.is_empty() {
                return report;
            }
            let (mut withheld, mut failure) = (false, None);
            for ((job, place), outcome) in jobs.iter().zip(places).zip(publisher.publish(&jobs).await) {
                match outcome {
                    Outcome::Published(id) => {
                        report.published += 1;
                        published(id, job);
                    }
                    Outcome::Refused(cause) => report.problems.push(BadJob { cause, ..place }.to_string()),
                    Outcome::Withheld => withheld = true,
                    Outcome::Failed(cause) => failure = Some(cause),
                }
            }
            if withheld || failure.is_some() {
                report.problems.extend(failure);
                return report;
            }
        }
    }
}
