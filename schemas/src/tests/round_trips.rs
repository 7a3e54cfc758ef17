//! Seeded properties: any job comes back the same from every format, and no input causes a panic.

use std::sync::Arc;

use base64::Engine;
use prost::Message;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::{anonymous, decode, only_job, read};
use crate::archive::{ObjectReader, ObjectWriter};
use crate::form::{JobFile, JsonForm, raw_headers};
use crate::wire::proto;
use crate::{Job, JobId, Origin, Reason, State, StoredJob, Submission, Timestamp, Transition};

fn text(rng: &mut SmallRng, alphabet: &str) -> String {
    let alphabet: Vec<char> = alphabet.chars().collect();
    (0..rng.random_range(1..12)).map(|_| alphabet.choose(rng).unwrap()).collect()
}

fn any_json(rng: &mut SmallRng) -> String {
    const ANY: &str = "aZ0 \"\\/\n\0é😀\u{feff}";
    let duration = |rng: &mut SmallRng, micros| format!("{}us", rng.random_range::<u64, _>(micros));
    let bytes: Vec<u8> = (0..rng.random_range(0..40)).map(|_| rng.random()).collect();
    let mut job = json!({"source": text(rng, ANY)});
    let bodies = [
        ("payload", json!({"a": [text(rng, ANY), 1.5]})),
        ("payload_text", json!(text(rng, ANY))),
        ("payload_base64", json!(base64::engine::general_purpose::STANDARD.encode(bytes))),
    ];
    let targets = [
        ("destination", json!(text(rng, ANY))),
        ("endpoint", json!(format!("http://a:81/{}", text(rng, "./%é?#'\"")))),
    ];
    let value = "a \"\té";
    let options = [
        targets[1].clone(),
        ("method", json!(text(rng, "puT"))),
        ("headers", json!({"Z": text(rng, value), "content-type": "a/b", "A_b": [text(rng, value), "", "1"]})),
        ("encoding", json!("gzip")),
        ("order_key", json!(text(rng, ANY))),
        ("idempotency_key", json!(text(rng, "a.\"\\~"))),
        (
            "traceparent",
            json!(format!("00-{:032x}-{:016x}-0{}", rng.random::<u128>(), rng.random::<u64>(), rng.random_range(0..2))),
        ),
        ("replay_of", json!(JobId::from_bytes(rng.random()))),
        ("timeout", json!(duration(rng, 1000..300_000_000))),
        ("backoff_min", json!(duration(rng, 1000..1_000_000))),
        ("backoff_max", json!(duration(rng, 1_000_000..1 << 40))),
        ("backoff_coefficient", json!(rng.random_range(1.0..9.0))),
        ("expire_after", json!(duration(rng, 1000..1 << 51))),
        ("max_attempts", json!(rng.random_range(1..=u32::MAX))),
    ];
    let required = [bodies.choose(rng).unwrap().clone(), targets.choose(rng).unwrap().clone()];
    for (name, value) in options.into_iter().filter(|_| rng.random()).chain(required) {
        job[name] = value;
    }
    Value::to_string(&job)
}

fn for_any_job(mut check: impl FnMut(Job, &mut SmallRng)) {
    for seed in 0..300 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let json = any_json(&mut rng);
        check(read(&json).unwrap_or_else(|cause| panic!("seed {seed}: {cause}: {json}")), &mut rng);
    }
}

fn stored(job: Job, rng: &mut SmallRng) -> StoredJob {
    let mut time = || Timestamp::from_micros(rng.random_range(1..1 << 52));
    let last = Transition {
        status: Some(429),
        error: Some("slow down".into()),
        excerpt: Some("<b>\n".into()),
        reason: Some(Reason::Expired),
        retry_at: Some(time()),
        not_before: Some(time()),
        ..Transition::new(State::Archiving, time(), 3)
    };
    let history = vec![Transition::new(State::AwaitingScheduling, time(), 0), last];
    StoredJob { job: Arc::new(job), created_at: time(), expire_at: time(), history }
}

#[test]
fn through_the_json_form() {
    for_any_job(|job, _| {
        for form in [JsonForm::new(&job), JsonForm::base64(&job)] {
            assert_eq!(read(&serde_json::to_string(&form).unwrap()).as_ref(), Ok(&job));
        }
    });
}

#[test]
fn through_the_record_that_send_and_replay_publish() {
    for_any_job(|job, _| {
        let headers = raw_headers(&job);
        let headers: Vec<_> = headers.iter().map(|(name, value)| (name.as_bytes(), Some(&**value))).collect();
        assert_eq!(decode(Some(&job.payload), &headers, None).map(only_job).as_ref(), Ok(&job));
    });
}

#[test]
fn through_the_archive() {
    for_any_job(|job, rng| {
        let stored = stored(Job { id: JobId::from_bytes(rng.random()), ..job.clone() }, rng);
        let mut object = ObjectWriter::default();
        object.push(&stored, Reason::Expired, stored.created_at).unwrap();
        let line = ObjectReader::new(object.finish().unwrap()).unwrap().next().unwrap().unwrap();
        assert_eq!((line.id, line.archived_at, line.replay_of), (stored.job.id, stored.created_at, job.replay_of));
        assert_eq!(anonymous(line.job().unwrap()), Job { idempotency_key: Some(stored.job.key()), ..job });
    });
}

#[test]
fn through_protobuf() {
    for_any_job(|job, rng| {
        let origin = Some(Origin { topic: "jobs".into(), partition: rng.random(), offset: rng.random() });
        let mut moved = stored(Job { id: JobId::from_bytes(rng.random()), origin, ..job }, rng);
        moved.history[0].traced = rng.random();
        for submission in [Submission::New(Arc::clone(&moved.job)), Submission::Moved(Arc::new(moved))] {
            let bytes = proto::Job::from(&submission).encode_to_vec();
            assert_eq!(Submission::try_from(proto::Job::decode(&bytes[..]).unwrap()).unwrap(), submission);
        }
    });
}

#[test]
fn damaged_input_is_read_or_refused_in_printable_words() {
    let (mut taken, mut refused) = (0, 0);
    for_any_job(|_, rng| {
        let mut bytes = format!("{}\n", any_json(rng)).into_bytes();
        for _ in 0..8 {
            let at = rng.random_range(0..bytes.len());
            bytes[at] = *b"{}[]\",:\\\n\r\0\xffu-9e ".choose(rng).unwrap();
            let in_file = JobFile::new(&String::from_utf8_lossy(&bytes)).filter_map(Result::err).collect::<Vec<_>>();
            let alone = decode(Some(&bytes), &[], None).err();
            *if alone.is_some() { &mut refused } else { &mut taken } += 1;
            for cause in in_file.into_iter().map(|bad| bad.cause).chain(alone) {
                assert!(!cause.contains(char::is_control), "{cause:?}");
            }
        }
    });
    assert!(taken > 10 && refused > 1000, "{taken} taken, {refused} refused");
}
