//! What has arrived at an endpoint.

use std::time::Instant;

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::{Reply, Request};
use crate::traffic::identify;

/// Bounds the table of delivered jobs, whatever number a damaged body claims.
const MOST_JOBS: u64 = 1 << 28;

/// What the audit and the scenarios need to know of a request, or of one line of a batch of generated jobs.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub at: Instant,
    /// The generated job that the body claims to be.
    pub job: Option<u64>,
    /// 0 if the script gave no answer.
    pub status: u16,
    pub body_hash: u64,
    /// 0 without an `Idempotency-Key`.
    pub key_hash: u64,
}

impl Arrival {
    pub fn succeeded(&self) -> bool {
        (200..300).contains(&self.status)
    }
}

#[derive(Default)]
pub struct Log {
    pub arrivals: Vec<Arrival>,
    pub requests: Vec<Request>,
    pub delivered: Vec<bool>,
    pub delivered_count: u64,
    pub connections: u64,
}

impl Log {
    fn note(&mut self, arrival: Arrival) {
        if let Some(job) = arrival.job.filter(|job| arrival.succeeded() && *job < MOST_JOBS) {
            let job = job as usize;
            if self.delivered.len() <= job {
                self.delivered.resize(job + 1, false);
            }
            self.delivered_count += u64::from(!std::mem::replace(&mut self.delivered[job], true));
        }
        self.arrivals.push(arrival);
    }
}

pub type Script = Box<dyn FnMut(&Request) -> Reply + Send>;

pub struct Shared {
    pub script: Mutex<Script>,
    pub log: Mutex<Log>,
    pub keep_requests: bool,
}

impl Shared {
    pub fn answer(&self, mut request: Request) -> Reply {
        let reply = (self.script.lock())(&request);
        request.status = reply.status_sent();
        let arrival = |body: &[u8]| Arrival {
            at: request.at,
            job: identify(body).map(|(number, _)| number),
            status: request.status,
            body_hash: xxh3_64(body),
            key_hash: request.headers.get("idempotency-key").map_or(0, |key| xxh3_64(key.as_bytes())),
        };
        let mut log = self.log.lock();
        match request.job().and(request.batch_size()).and_then(|_| str::from_utf8(&request.body).ok()) {
            Some(lines) => lines.lines().for_each(|line| log.note(arrival(line.as_bytes()))),
            None => log.note(arrival(&request.body)),
        }
        if self.keep_requests {
            log.requests.push(request);
        }
        reply
    }
}
