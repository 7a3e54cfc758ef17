//! An outcome's record on the topic, which `outcome.schema.json` describes.
//!
//! Serde would look for characters to escape in every name, id and time, which is most of what a record costs.

use crate::{JobId, JobOutcome, Reason, Timestamp, Transition};

const MICROS: i64 = 1_000_000;

#[derive(Default)]
pub struct RecordWriter {
    json: Vec<u8>,
    /// The second of the latest time, and its text up to the fraction.
    second: Option<i64>,
    second_text: String,
}

impl RecordWriter {
    pub fn write(&mut self, outcome: &JobOutcome) -> serde_json::Result<&[u8]> {
        let last = outcome.last_attempt();
        self.json.clear();
        let start = self.raw(r#"{"event":"job.finished","id":"#).json.len();
        self.id(outcome.id);
        let id = start..self.json.len();
        self.raw(r#","source":"#).value(&outcome.source)?;
        self.raw(r#","destination":"#).value(&outcome.destination)?;
        self.raw(r#","type":"#).value(&outcome.event_type)?;
        self.raw(r#","idempotency_key":"#);
        match &outcome.idempotency_key {
            Some(key) => self.value(key)?,
            None => self.json.extend_from_within(id),
        }
        self.raw(r#","order_key":"#).value(&outcome.order_key)?;
        self.raw(r#","state":""#).raw(outcome.end.state.as_str());
        self.raw(r#"","reason":"#).value(&outcome.end.reason.map(Reason::as_str))?;
        self.raw(r#","attempts":"#).value(&outcome.end.attempt)?;
        self.raw(r#","created_at":"#).time(outcome.created_at);
        self.raw(r#","finished_at":"#).time(outcome.end.at);
        self.raw(r#","last_status":"#).value(&last.and_then(|step| step.status))?;
        self.raw(r#","last_error":"#).value(&last.and_then(|step| step.error.as_ref()))?;
        self.raw(r#","last_reply":"#).value(&last.and_then(|step| step.excerpt.as_ref()))?;
        self.raw(r#","replay_of":"#).value(&outcome.replay_of)?;
        self.raw(r#","origin":"#).value(&outcome.origin)?;
        self.raw(r#","trace_id":"#).value(&outcome.trace_id.map(|trace_id| format!("{trace_id:032x}")))?;
        for (index, step) in outcome.transitions().enumerate() {
            self.raw(if index == 0 { r#","transitions":["# } else { "," }).step(step)?;
        }
        Ok(&self.raw("]}").json)
    }

    /// Without the fields that it lacks, which are most.
    fn step(&mut self, step: &Transition) -> serde_json::Result<()> {
        self.raw(r#"{"state":""#).raw(step.state.as_str()).raw(r#"","at":"#).time(step.at);
        self.raw(r#","attempt":"#).value(&step.attempt)?;
        self.optional(r#","status":"#, &step.status)?;
        self.optional(r#","error":"#, &step.error)?;
        self.optional(r#","excerpt":"#, &step.excerpt)?;
        self.optional(r#","reason":"#, &step.reason)?;
        self.optional(r#","retry_at":"#, &step.retry_at)?;
        self.optional(r#","not_before":"#, &step.not_before)?;
        self.raw("}");
        Ok(())
    }

    fn raw(&mut self, text: &str) -> &mut Self {
        self.json.extend_from_slice(text.as_bytes());
        self
    }

    fn value(&mut self, value: &impl serde::Serialize) -> serde_json::Result<()> {
        serde_json::to_writer(&mut self.json, value)
    }

    fn optional(&mut self, name: &str, value: &Option<impl serde::Serialize>) -> serde_json::Result<()> {
        value.as_ref().map_or(Ok(()), |value| self.raw(name).value(value))
    }

    fn id(&mut self, id: JobId) {
        self.raw("\"").json.extend_from_slice(&id.to_ascii());
        self.raw("\"");
    }

    fn time(&mut self, time: Timestamp) {
        let (second, fraction) = (time.as_micros() / MICROS, time.as_micros() % MICROS);
        if self.second.replace(second) != Some(second) {
            self.second_text = jiff::Timestamp::from(time).strftime("\"%FT%T.").to_string();
        }
        self.json.extend_from_slice(self.second_text.as_bytes());
        self.json.extend([100_000, 10_000, 1_000, 100, 10, 1].map(|unit| b'0' + (fraction / unit % 10) as u8));
        self.raw("Z\"");
    }
}
