//! Which jobs make one request, and what that looks like.

use centrifuge_schemas::batch::{Batch, BatchFormat};

use super::*;

fn job(key: &str, payload: &[u8], content_type: &str) -> Arc<Job> {
    let job = Job::new(JobId::new(Timestamp::ZERO, [1; 16]), QueueKey::default(), payload.to_vec().into());
    let headers = vec![(http::header::CONTENT_TYPE, content_type.parse().unwrap())];
    Arc::new(Job { idempotency_key: Some(key.into()), headers, ..job })
}

fn json(key: &str, payload: &str) -> Arc<Job> {
    job(key, payload.as_bytes(), "application/json")
}

fn merged(jobs: &[Arc<Job>], format: BatchFormat) -> Job {
    batch::merge(&jobs[0], jobs[1..].iter().map(Arc::as_ref), &Batch { format, ..Batch::default() })
}

#[test]
fn each_format_keeps_the_payloads_as_they_are() {
    let jobs = [json("a\"", "\u{feff}{\"n\":\r\n 1.10}\n"), json("b", "2")];
    let envelopes =
        "[{\"idempotency_key\":\"a\\\"\",\"payload\":{\"n\":\r\n 1.10}\n},{\"idempotency_key\":\"b\",\"payload\":2}]";
    for (format, body, content_type) in [
        (BatchFormat::Array, "[{\"n\":\r\n 1.10}\n,2]", "application/json"),
        (BatchFormat::Lines, "{\"n\": 1.10}\n2\n", "application/x-ndjson"),
        (BatchFormat::Envelopes, envelopes, "application/json"),
    ] {
        let batch = merged(&jobs, format);
        let headers =
            Vec::from_iter(batch.headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap())));
        assert_eq!(
            (&batch.payload[..], &headers[..]),
            (body.as_bytes(), &[("content-type", content_type), ("centrifuge-batch-size", "2")][..])
        );
    }
}

#[test]
fn the_key_is_a_digest_of_the_jobs_keys() {
    let key = |keys: &[&str]| merged(&Vec::from_iter(keys.iter().map(|key| json(key, "1"))), BatchFormat::Array).key();
    assert_eq!(key(&["a", "bc"]), key(&["a", "bc"]));
    assert!(key(&["a", "bc"]) != key(&["ab", "c"]) && key(&["a", "bc"]) != key(&["a"]));
}

#[test]
fn only_jobs_that_make_the_same_request_go_together() {
    let (first, settings) = (json("a", "1"), Batch { max_bytes: 4096, ..Batch::default() });
    let other = |change: fn(&mut Job)| {
        let mut job = (*first).clone();
        change(&mut job);
        Arc::new(job)
    };
    let others = [
        other(|job| job.endpoint = Some("/other".into())),
        other(|job| job.method = Some(Method::DELETE)),
        other(|job| job.headers.push(("x-tenant".parse().unwrap(), 1.into()))),
        other(|job| job.payload = "1,2".into()),
        other(|job| job.payload = "1".repeat(4093).into()),
        other(|job| job.payload = "1".repeat(4092).into()),
        other(|_| {}),
    ];
    assert_eq!(batch::select(&first, &others, &settings).unwrap(), [false, false, false, false, false, true, false]);
    assert_eq!(merged(&[first.clone(), others[5].clone()], BatchFormat::Array).payload.len(), 4096);

    let lines = Batch { format: BatchFormat::Lines, ..settings.clone() };
    let [line, two_lines, empty] = ["a,b\n", "a\nb", ""].map(|text| job("a", text.as_bytes(), "text/csv"));
    assert_eq!(batch::select(&line, &[two_lines, line.clone()], &lines).unwrap(), [false, true]);
    assert_eq!(batch::select(&job("a", b"123", "text/plain"), &[], &settings), None);
    assert_eq!([batch::select(&line, &[], &settings), batch::select(&empty, &[], &lines)], [None, None]);
}

#[test]
fn the_array_stands_between_the_prefix_and_the_suffix() {
    let wrapped = Batch { prefix: r#"{"records":"#.into(), suffix: "}".into(), ..Batch::default() };
    assert_eq!(batch::merge(&json("a", "1"), [&*json("b", "2")].into_iter(), &wrapped).payload, r#"{"records":[1,2]}"#);
}
