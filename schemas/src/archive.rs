//! The archive's format: gzipped JSON Lines, one job a line, under keys that sort by the time of archiving.

use std::io::{self, BufRead, BufReader, BufWriter, Cursor, Read, Write};

use bytes::Bytes;
use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

use crate::form::{JsonForm, archived_job};
use crate::parse::Invalid;
use crate::{Job, JobId, Name, Reason, StoredJob, Timestamp, TraceContext};

/// Every key starts with the version of the format.
pub const PREFIX: &str = "v1/";
const SUFFIX: &str = ".jsonl.gz";
/// The longest line that a job within the limits can have: an escape makes six bytes of one.
const LINE_BYTES: u64 = 64 << 20;

/// The folder of the objects that are archived in the hour of `time`.
pub fn hour_prefix(time: Timestamp) -> String {
    format!("{PREFIX}{}", hour_folder(time))
}

/// As Hive names a partition, so that query engines take `date` and `hour` for columns.
pub fn hour_folder(time: Timestamp) -> String {
    jiff::Timestamp::from(time).strftime("date=%Y-%m-%d/hour=%H/").to_string()
}

pub fn object_key(now: Timestamp, unique: [u8; 16]) -> String {
    format!("{}{}{SUFFIX}", hour_prefix(now), JobId::new(now, unique))
}

/// Whether a key is an object's, and not one of the markers that other tools leave in a bucket.
pub fn is_object(key: &str) -> bool {
    key.ends_with(SUFFIX)
}

#[derive(Serialize)]
struct LineFields<'a> {
    id: JobId,
    reason: Reason,
    attempts: u32,
    last_status: Option<u16>,
    last_error: Option<&'a str>,
    last_reply: Option<&'a str>,
    created_at: Timestamp,
    archived_at: Timestamp,
    origin: Option<String>,
    /// Names the queue of a job that has no `destination`.
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<&'a Name>,
    /// An ordered job's rank among those of its key.
    #[serde(skip_serializing_if = "Option::is_none")]
    sequence: Option<u64>,
    #[serde(flatten)]
    job: JsonForm<'a>,
}

pub struct ObjectWriter(BufWriter<GzEncoder<Vec<u8>>>);

impl Default for ObjectWriter {
    fn default() -> Self {
        // Archiving is busiest during an outage, when the processor is wanted for delivery.
        Self(BufWriter::with_capacity(64 << 10, GzEncoder::new(Vec::new(), Compression::new(2))))
    }
}

impl ObjectWriter {
    pub fn push(&mut self, stored: &StoredJob, reason: Reason, archived_at: Timestamp) -> io::Result<()> {
        let job = Job { idempotency_key: Some(stored.job.key()), trace: trace_of(stored), ..Job::clone(&stored.job) };
        let (outcome, destination) = (stored.last_outcome(), &job.queue.destination);
        let line = LineFields {
            id: job.id,
            reason,
            attempts: stored.last().map_or(0, |step| step.attempt),
            last_status: outcome.and_then(|step| step.status),
            last_error: outcome.and_then(|step| step.error.as_deref()),
            last_reply: outcome.and_then(|step| step.excerpt.as_deref()),
            created_at: stored.created_at,
            archived_at,
            origin: job.origin.as_ref().map(ToString::to_string),
            host: (!destination.is_named() && !job.is_event()).then_some(destination.name()),
            sequence: job.order.as_ref().map(|order| order.sequence),
            job: JsonForm::new(&job),
        };
        serde_json::to_writer(&mut self.0, &line)?;
        self.0.write_all(b"\n")
    }

    pub fn finish(self) -> io::Result<Bytes> {
        self.0.into_inner()?.finish().map(Bytes::from)
    }
}

/// A job that was not sampled still has a trace if one of its failed attempts got a span.
fn trace_of(stored: &StoredJob) -> Option<TraceContext> {
    if !stored.history.iter().any(|step| step.traced) {
        return stored.job.trace;
    }
    let trace_id = stored.job.trace_id();
    let span_id = stored.job.trace.map_or((trace_id as u64).max(1), |trace| trace.span_id);
    Some(TraceContext { trace_id, span_id, sampled: true })
}

/// The object without one source's lines, and their number; `None` if it has none. Every other line keeps its bytes.
pub fn without_source(object: &[u8], source: &str) -> io::Result<Option<(Bytes, u64)>> {
    #[derive(Deserialize)]
    struct Owner {
        source: Name,
    }
    let field = format!(r#""source":{}"#, serde_json::to_string(source)?);
    // A line that is damaged goes if it has the field.
    let is_its = |line: &[u8]| {
        String::from_utf8_lossy(line).contains(&field)
            && serde_json::from_slice::<Owner>(line).map_or(true, |owner| *owner.source == *source)
    };
    let lines = || BufReader::new(MultiGzDecoder::new(object)).split(b'\n');
    let mut erased = 0;
    for line in lines() {
        erased += u64::from(is_its(&line?));
    }
    if erased == 0 {
        return Ok(None);
    }
    let mut rest = ObjectWriter::default();
    for line in lines() {
        let line = line?;
        if !is_its(&line) {
            rest.0.write_all(&line).and_then(|()| rest.0.write_all(b"\n"))?;
        }
    }
    Ok(Some((rest.finish()?, erased)))
}

/// A line of an object: what replay selects by, and the text that has the whole job.
#[derive(Debug, Deserialize)]
pub struct Line {
    pub id: JobId,
    pub reason: Reason,
    pub last_status: Option<u16>,
    pub archived_at: Timestamp,
    pub replay_of: Option<JobId>,
    #[serde(default)]
    sequence: u64,
    /// Its place in the object, from 1.
    #[serde(skip)]
    pub number: u64,
    #[serde(skip)]
    text: String,
}

impl Line {
    /// The job as it was archived, under the id that it had then.
    pub fn job(&self) -> Result<Job, Damage> {
        let mut job = archived_job(&self.text, self.id).map_err(|Invalid(cause)| Damage::Line(self.number, cause))?;
        job.order.iter_mut().for_each(|order| order.sequence = self.sequence);
        Ok(job)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    #[error("line {0} is damaged: {1}")]
    Line(u64, String),
    #[error("the object is cut short after line {0}")]
    CutShort(u64),
    #[error("the object is damaged, so none of it was used: {0}")]
    Object(String),
}

/// Yields an object's lines one by one. A damaged line is reported, and the others still follow.
pub struct ObjectReader {
    lines: Option<BufReader<MultiGzDecoder<Cursor<Bytes>>>>,
    number: u64,
}

impl ObjectReader {
    /// Checks the checksum first: it comes last, and an altered byte in a payload would otherwise be delivered.
    pub fn new(object: Bytes) -> Result<Self, Damage> {
        match io::copy(&mut MultiGzDecoder::new(&object[..]), &mut io::sink()) {
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(Damage::Object(error.to_string())),
            _ => Ok(Self { lines: Some(BufReader::new(MultiGzDecoder::new(Cursor::new(object)))), number: 0 }),
        }
    }

    /// The next line that is not blank.
    fn read(&mut self) -> io::Result<Option<Vec<u8>>> {
        let Some(lines) = &mut self.lines else { return Ok(None) };
        let mut line = Vec::new();
        while lines.take(LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
            self.number += 1;
            if line.len() as u64 == LINE_BYTES && !line.ends_with(b"\n") {
                lines.skip_until(b'\n')?;
            }
            if !line.trim_ascii().is_empty() {
                return Ok(Some(line));
            }
            line.clear();
        }
        Ok(None)
    }

    fn parse(&self, line: Vec<u8>) -> Result<Line, Damage> {
        let damage = |cause: &dyn std::fmt::Display| {
            let cause = cause.to_string();
            let cause = cause.split(" at line ").next().unwrap_or_default().chars().filter(|c| !c.is_control());
            Damage::Line(self.number, cause.take(200).collect())
        };
        let text = String::from_utf8(line).map_err(|error| damage(&error))?;
        let line: Line = serde_json::from_str(&text).map_err(|error| damage(&error))?;
        Ok(Line { number: self.number, text, ..line })
    }
}

impl Iterator for ObjectReader {
    type Item = Result<Line, Damage>;

    fn next(&mut self) -> Option<Self::Item> {
        match self.read() {
            Ok(line) => line.map(|line| self.parse(line)),
            Err(_) => {
                self.lines = None;
                Some(Err(Damage::CutShort(self.number)))
            }
        }
    }
}
