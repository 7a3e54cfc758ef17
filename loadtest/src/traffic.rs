//! Jobs as a function of their number, so that nothing need be kept to know what was sent.

use std::io::Write;
use std::sync::{Arc, LazyLock};

use xxhash_rust::xxh3::xxh3_64;

use crate::event;

/// Where a job goes. Names are written into JSON as they are, so they must need no escaping.
#[derive(Clone, Debug)]
pub struct Queue {
    pub source: String,
    pub destination: String,
}

impl Queue {
    pub fn new(source: impl Into<String>, destination: impl Into<String>) -> Self {
        Self { source: source.into(), destination: destination.into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// The value is a JSON job.
    Json,
    /// The value is the body, and the queue is in the record's headers.
    Raw,
}

/// What follows a job's number and source in its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// `"p":"…"`, with random text up to the traffic's size.
    Random,
    /// The members of an order event. Such bodies have about 500 bytes, whatever the traffic's size.
    Event,
}

/// How a job's JSON form says where it goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Address {
    Destination,
    DestinationAndType(&'static str),
    /// An event, which gets to its queue by fan-out.
    Type(&'static str),
}

/// Job `n` has the body `{"n":N,"s":"SOURCE",…}`, with a [`Content`] that depends on `n`.
#[derive(Clone)]
pub struct Traffic {
    size: usize,
    form: Form,
    content: Content,
    queue_of: Arc<dyn Fn(u64) -> Queue + Send + Sync>,
    address_of: Arc<dyn Fn(u64) -> Address + Send + Sync>,
    key_of: Arc<dyn Fn(u64) -> Option<u64> + Send + Sync>,
}

/// Bodies are padded with pieces of this, which is far cheaper than making random bytes for each.
static PADDING: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let letters = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789 /";
    (0..1 << 18).map(|index| letters[scramble(index) as usize % letters.len()]).collect()
});

/// A fixed pseudo-random function.
pub(crate) fn scramble(number: u64) -> u64 {
    xxh3_64(&number.to_le_bytes())
}

impl Traffic {
    pub fn new(size: usize, queue_of: impl Fn(u64) -> Queue + Send + Sync + 'static) -> Self {
        let (address_of, key_of) = (Arc::new(|_| Address::Destination), Arc::new(|_| None));
        Self { size, form: Form::Json, content: Content::Random, queue_of: Arc::new(queue_of), address_of, key_of }
    }

    /// Sources `s0`, `s1` and so on take turns, all to one destination.
    pub fn spread(sources: u64, destination: &str, size: usize) -> Self {
        let destination = destination.to_owned();
        Self::new(size, move |number| Queue::new(format!("s{}", number % sources), &destination))
    }

    /// Order keys take turns, each with one of the sources, all to one destination.
    pub fn keyed(keys: u64, sources: u64, destination: &str, size: usize) -> Self {
        let destination = destination.to_owned();
        let queue_of = move |number| Queue::new(format!("s{}", number % keys % sources), &destination);
        Self::new(size, queue_of).ordered(move |number| Some(number % keys))
    }

    pub fn in_form(self, form: Form) -> Self {
        Self { form, ..self }
    }

    pub fn with_content(self, content: Content) -> Self {
        Self { content, ..self }
    }

    pub(crate) fn addressed(self, address_of: impl Fn(u64) -> Address + Send + Sync + 'static) -> Self {
        Self { address_of: Arc::new(address_of), ..self }
    }

    /// Gives jobs in the JSON form an order key. Those of one key must have one queue.
    pub fn ordered(self, key_of: impl Fn(u64) -> Option<u64> + Send + Sync + 'static) -> Self {
        Self { key_of: Arc::new(key_of), ..self }
    }

    pub fn order_key(&self, number: u64) -> Option<u64> {
        (self.key_of)(number)
    }

    pub fn form(&self) -> Form {
        self.form
    }

    pub fn queue(&self, number: u64) -> Queue {
        (self.queue_of)(number)
    }

    /// What the endpoint must receive.
    pub fn body(&self, number: u64) -> Vec<u8> {
        let mut body = Vec::with_capacity(self.size);
        self.write_body(number, &self.queue(number), &mut body);
        body
    }

    /// The job in its JSON form, on one line, without the line's end.
    pub fn json(&self, number: u64) -> Vec<u8> {
        let mut job = Vec::with_capacity(self.size + 64);
        self.write_json(number, &self.queue(number), &mut job);
        job
    }

    /// JSON Lines, for `centrifuge send`, the HTTP intake or Kafka's console producer.
    pub fn json_lines(&self, numbers: std::ops::Range<u64>) -> Vec<u8> {
        let mut lines = Vec::new();
        for number in numbers {
            self.write_json(number, &self.queue(number), &mut lines);
            lines.push(b'\n');
        }
        lines
    }

    pub(crate) fn write_json(&self, number: u64, queue: &Queue, out: &mut Vec<u8>) {
        let Queue { source, destination } = queue;
        let head = match (self.address_of)(number) {
            Address::Destination => write!(out, r#"{{"source":"{source}","destination":"{destination}","#),
            Address::DestinationAndType(kind) => {
                write!(out, r#"{{"source":"{source}","destination":"{destination}","type":"{kind}","#)
            }
            Address::Type(kind) => write!(out, r#"{{"source":"{source}","type":"{kind}","#),
        };
        head.expect("a Vec takes all");
        if let Some(key) = self.order_key(number) {
            write!(out, r#""order_key":"key-{key}","#).expect("a Vec takes all");
        }
        out.extend_from_slice(br#""payload":"#);
        self.write_body(number, queue, out);
        out.push(b'}');
    }

    pub(crate) fn write_body(&self, number: u64, queue: &Queue, out: &mut Vec<u8>) {
        let end = out.len() + self.size;
        write!(out, r#"{{"n":{number},"s":"{}","#, queue.source).expect("a Vec takes all");
        match self.content {
            Content::Random => write_padding(number, end.saturating_sub(1), out),
            Content::Event => event::write_members(number, out).expect("a Vec takes all"),
        }
        out.push(b'}');
    }
}

/// A member that makes `out` `length` bytes long, if there is room for it.
fn write_padding(number: u64, length: usize, out: &mut Vec<u8>) {
    out.extend_from_slice(br#""p":""#);
    let (mut from, end) = (scramble(number) as usize % PADDING.len(), length.saturating_sub(1));
    while out.len() < end {
        let piece = (end - out.len()).min(PADDING.len() - from);
        out.extend_from_slice(&PADDING[from..from + piece]);
        from = 0;
    }
    out.push(b'"');
}

/// The number and the source that a generated body starts with.
pub(crate) fn identify(body: &[u8]) -> Option<(u64, &str)> {
    let mut parts = body.strip_prefix(b"{\"n\":")?.splitn(5, |byte| *byte == b'"');
    let number = str::from_utf8(parts.next()?.strip_suffix(b",")?).ok()?.parse().ok()?;
    Some((number, str::from_utf8(parts.nth(2)?).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bodies_are_json_that_names_its_job_and_is_the_same_each_time() -> serde_json::Result<()> {
        for (content, mean_size) in [(Content::Random, 500..=500), (Content::Event, 475..=525)] {
            let traffic = Traffic::spread(1_000, "sink", 500).with_content(content);
            let mut bytes = 0;
            for number in 250_000..251_000 {
                let body = traffic.body(number);
                serde_json::from_slice::<serde_json::Value>(&body)?;
                assert_eq!(identify(&body), Some((number, traffic.queue(number).source.as_str())));
                assert_eq!(body, traffic.body(number));
                bytes += body.len();
            }
            assert!(mean_size.contains(&(bytes / 1_000)), "{content:?}: {bytes}");
        }
        Ok(())
    }
}
