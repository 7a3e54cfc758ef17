//! A month of outcomes as a function of each job's number. No endpoint could take them in the time that a scenario has.

use std::time::Duration;

use centrifuge_schemas::form::Record;
use centrifuge_schemas::{JobOutcome, Name, Origin, Reason, State, Timestamp, Transition};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub const MONTH: Duration = Duration::from_hours(30 * 24 - 2);
const SOURCES: f64 = 10_000.0;
const DESTINATIONS: u64 = 21;
const PARTITIONS: u64 = 12;

pub struct Month {
    pub start: Timestamp,
    pub jobs: u64,
}

impl Month {
    /// One job in 20 needs up to three retries, and one in 200 is refused. Each has a UUID for its key, and one in 100
    /// a trace. A third of the destinations answer with no body, a third with a fixed one, and a third with an id.
    pub fn outcome(&self, number: u64) -> JobOutcome {
        let roll = |which: u64| xxh3_64_with_seed(&number.to_le_bytes(), which);
        let micros = |which, below: u64| Duration::from_micros(roll(which) % below);
        let apart = MONTH.as_micros() as u64 / self.jobs;
        let produced = self.start + Duration::from_micros(number * apart) + micros(0, apart);
        let origin = Origin {
            topic: "centrifuge.jobs".into(),
            partition: (number % PARTITIONS) as i32,
            offset: (number / PARTITIONS) as i64,
        };
        let Origin { topic, partition, offset } = origin.clone();
        let timestamp = produced.as_micros() / 1000;
        let id = Record { topic: &topic, partition, offset, timestamp, key: None, value: None, headers: &[] }.job_id();
        let (destination, created_at) = (roll(1) % DESTINATIONS, produced + micros(2, 20_000));
        let (failures, is_refused) = (if roll(3) % 20 == 0 { 1 + roll(4) as u32 % 3 } else { 0 }, roll(5) % 200 == 0);

        let (mut before, mut at) = (vec![Transition::new(State::AwaitingScheduling, created_at, 0)], created_at);
        let mut attempt = |attempt: u32, state, status: u16, excerpt: Option<String>, before: &mut Vec<Transition>| {
            at = at + micros(10 + u64::from(attempt), 10_000);
            before.push(Transition::new(State::Executing, at, attempt));
            at = at + Duration::from_millis(20) + micros(20 + u64::from(attempt), 400_000);
            let error = (status >= 300).then(|| format!("the endpoint answered {status}"));
            let end = Transition { status: Some(status), error, excerpt, ..Transition::new(state, at, attempt) };
            if state == State::AwaitingRetry {
                at = at + micros(30, 10_000_000 << (2 * attempt));
            }
            Transition { retry_at: (state == State::AwaitingRetry).then_some(at), ..end }
        };
        for number in 1..=failures {
            let failed = attempt(number, State::AwaitingRetry, 503, Some("upstream is down".into()), &mut before);
            before.push(failed);
        }
        let end = if is_refused {
            let reason = Some(Reason::Refused);
            let refused =
                attempt(failures + 1, State::Archiving, 422, Some(r#"{"error":"invalid"}"#.into()), &mut before);
            let end = Transition {
                reason,
                ..Transition::new(State::Discarded, refused.at + micros(6, 5_000_000), failures + 1)
            };
            before.push(Transition { reason, ..refused });
            end
        } else {
            let replies =
                [None, Some(r#"{"ok":true}"#.to_owned()), Some(format!(r#"{{"request":"{:016x}"}}"#, roll(7)))];
            attempt(failures + 1, State::Succeeded, 200, replies[destination as usize % 3].clone(), &mut before)
        };
        let key = format!("{:016x}{:016x}", roll(8), roll(9));
        JobOutcome {
            event_type: None,
            order_key: None,
            id,
            // As among real tenants, a few send much and most send little.
            source: source(SOURCES.powf(roll(31) as f64 / u64::MAX as f64) as u64),
            destination: format!("partner-{destination}").into(),
            idempotency_key: Some([&key[..8], &key[8..12], &key[12..16], &key[16..20], &key[20..]].join("-")),
            created_at,
            replay_of: None,
            origin: Some(origin),
            trace_id: (roll(32) % 100 == 0).then(|| u128::from(roll(33)) << 64 | u128::from(roll(34))),
            before,
            end,
        }
    }
}

/// The first sends most.
pub fn source(rank: u64) -> Name {
    format!("shop-{rank}").into()
}
