//! What the API works out by itself. The system tests drive it as a whole.

use std::collections::HashMap;
use std::time::Duration;

use axum::http::{HeaderName, HeaderValue};
use centrifuge_schemas::control::{DestinationInfo, LastError, Listing, Phase, QueueInfo, Report, Wait};
use centrifuge_schemas::mask;
use centrifuge_schemas::{Destination, JobId, QueueKey, Selector, State, Tally, Timestamp, Transition};
use centrifuge_storage::jobdb::JobSummary;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::destinations::rank;
use super::health::Verdicts;
use super::queues::merge_queues;
use super::rates::{RateHistory, SAMPLES};
use super::search::{JobRow, Page, merge_pages};
use super::{Health, actions};
use crate::routes;

fn at(seconds: u64) -> Timestamp {
    Timestamp::ZERO + Duration::from_secs(seconds)
}

fn id(number: u8) -> JobId {
    JobId::from_bytes([number; 20])
}

#[test]
fn urls_keep_their_words_and_lose_their_secrets() {
    for (url, shown) in [
        ("https://example.com/v2/order-events/17", "https://example.com/v2/order-events/17"),
        ("https://app:hunter2@example.com:8443/hook", "https://***@example.com:8443/hook"),
        ("https://example.com/services/T024BE7LD/x7Kq9fLm2Zp", "https://example.com/services/***/***"),
        ("https://example.com/hook/3f2b8c1e-5d4a-4b6f-9e7d-1a2b3c4d5e6f", "https://example.com/hook/***"),
        ("https://example.com/qwertyuiopasdfghjklz", "https://example.com/***"),
        ("http://[::1]:81/?api_key=secret&secret#secret", "http://[::1]:81/?api_key=***&***"),
    ] {
        assert_eq!(mask::url(url), shown);
    }
}

#[test]
fn only_known_headers_show_their_values() {
    let shown = |name| mask::header(&HeaderName::from_static(name), &HeaderValue::from_static("value"));
    assert_eq!(["content-type", "authorization", "x-anything"].map(shown), ["value", "***", "***"]);
}

#[test]
fn a_selector_is_read_as_people_write_it_but_never_widened() {
    let read = |body: &str| actions::selector(body.as_bytes()).map_err(|problem| problem.detail);
    let expected = Selector { source: Some("42".into()), destination: None };
    assert_eq!(read("\u{feff}{\"Source\": 42, \"destination\": null}"), Ok(expected));
    for (body, cause) in [
        (r#"{"sorce": "a", "destination": "crm"}"#, r#"unknown field "sorce""#),
        (r#"{"source": "", "destination": "crm"}"#, "source must be a name"),
        (r#"{"source": "a", "Source": "b"}"#, "given twice"),
        ("{}", "no queue is named"),
        ("source=a", "no JSON object"),
    ] {
        assert!(read(body).is_err_and(|detail| detail.contains(cause)), "{body}: {:?}", read(body));
    }
}

#[test]
fn the_undo_of_a_cancel_names_its_queues_and_its_time() {
    for (source, shown) in [("shop", " shop"), ("-a", "=-a"), ("a's $b", r#" 'a'"'"'s $b'"#), ("a\nb", r" $'a\nb'")] {
        let selector = Selector { source: Some(source.into()), destination: Some("crm".into()) };
        let expected =
            format!("centrifuge replay --reason cancelled --source{shown} --destination crm --since {}", at(9));
        assert_eq!(actions::undo_command(&selector, at(9)), expected);
    }
}

#[test]
fn lag_is_unknown_since_the_first_sample_without_it() {
    let mut history = RateHistory::default();
    assert_eq!(history.lag_unknown_since(), None);
    for (second, lag, since) in [(0, None, Some(0)), (2, Some(0), None), (4, None, Some(4)), (6, None, Some(4))] {
        history.record(at(second), HashMap::new(), Some(0), lag);
        assert_eq!(history.lag_unknown_since(), since.map(at));
    }
}

fn summary(number: u8, state: State, second: u64) -> JobRow {
    JobRow::from(JobSummary {
        place: Default::default(),
        order: None,
        id: id(number),
        queue: QueueKey { source: "shop".into(), destination: Destination::Named("crm".into()) },
        idempotency_key: None,
        created_at: at(0),
        expire_at: at(100),
        size: 0,
        last: Transition::new(state, at(second), 1),
    })
}

#[test]
fn a_job_in_several_jobdbs_shows_where_it_went_on() {
    let copies = [(State::Moved, 9), (State::Succeeded, 5), (State::AwaitingRetry, 2)];
    let pages = copies.map(|(state, second)| Page { jobs: vec![summary(1, state, second)], ..Page::default() });
    assert_eq!(merge_pages(pages.to_vec(), 10), Page { jobs: vec![summary(1, State::Succeeded, 5)], next: None });
}

#[test]
fn paging_over_jobdbs_that_stop_short_finds_each_job_once() {
    for seed in 0..200 {
        let mut random = StdRng::seed_from_u64(seed);
        let jobdbs: Vec<Vec<u8>> =
            (0..3).map(|_| (1..60).rev().filter(|_| random.random_bool(0.4)).collect()).collect();
        let matches = |number: &u8| !number.is_multiple_of(3);
        let (limit, mut after, mut found) = (random.random_range(1..8), None, Vec::new());
        loop {
            let pages = jobdbs.iter().map(|numbers| {
                let rest: Vec<_> =
                    numbers.iter().copied().filter(|n| after.is_none_or(|after| id(*n) < after)).collect();
                let read = &rest[..rest.len().min(random.random_range(1..=limit))];
                let jobs = read.iter().copied().filter(matches).map(|n| summary(n, State::Succeeded, 0)).collect();
                Page { jobs, next: read.last().filter(|_| read.len() < rest.len()).map(|n| id(*n)) }
            });
            let Page { jobs, next } = merge_pages(pages.collect(), limit);
            assert!(jobs.len() <= limit);
            found.extend(jobs.iter().map(|job| job.id));
            after = next;
            if after.is_none() {
                break;
            }
        }
        let expected = (1..60).rev().filter(matches).filter(|n| jobdbs.iter().any(|numbers| numbers.contains(n)));
        assert_eq!(found, expected.map(id).collect::<Vec<_>>(), "seed {seed}");
    }
}

fn error_at(second: u64) -> Option<LastError> {
    Some(LastError { at: at(second), job: id(1), status: Some(401), error: "refused".into(), excerpt: None })
}

fn listing<T>(items: Vec<T>) -> Listing<T> {
    Listing { total: items.len() as u64, items }
}

#[test]
fn a_queue_on_two_directors_is_one_queue() {
    let queue = |source: &str, length, waiting, second| QueueInfo {
        source: source.into(),
        destination: "crm".into(),
        length,
        in_flight: 1,
        retrying: 0,
        behind: 0,
        waiting_for: None,
        oldest_at: Some(at(second)),
        waiting: Some(waiting),
        waiting_until: None,
        failing: false,
        succeeding: false,
        concurrency: 1,
        last_error: error_at(second),
    };
    let first = listing(vec![queue("a", 6, Wait::Backoff, 1), queue("b", 2, Wait::Backoff, 1)]);
    let merged = merge_queues(vec![first, listing(vec![queue("b", 5, Wait::RateLimit, 2)])]);
    let sum = QueueInfo { in_flight: 2, concurrency: 2, oldest_at: Some(at(1)), ..queue("b", 7, Wait::RateLimit, 2) };
    assert_eq!(merged, listing(vec![sum, queue("a", 6, Wait::Backoff, 1)]));
}

fn destination(
    name: &str,
    length: u64,
    failing_queues: u64,
    failed: u64,
    last_error: Option<LastError>,
) -> DestinationInfo {
    let (succeeded, failure_ratio) = (100 - failed, failed as f64 / 100.0);
    let info = DestinationInfo { destination: name.into(), length, failing_queues, ..DestinationInfo::default() };
    DestinationInfo { succeeded, failed, failure_ratio, last_error, ..info }
}

#[test]
fn a_destination_that_refuses_everything_ranks_above_a_long_healthy_one() {
    let all = [
        destination("busy", 900, 0, 1, error_at(999)),
        destination("flaky", 5, 1, 10, error_at(999)),
        DestinationInfo { destination: "idle".into(), ..DestinationInfo::default() },
        destination("recovered", 0, 0, 90, error_at(999)),
        destination("refusing", 0, 1, 100, error_at(999)),
    ];
    let ranked = rank(all.into_iter(), &Verdicts::default(), at(1_000));
    let ranked: Vec<_> = ranked.iter().map(|view| (&*view.destination.destination, view.health)).collect();
    use Health::*;
    let expected =
        [("refusing", Failing), ("flaky", Degraded), ("busy", Healthy), ("recovered", Healthy), ("idle", Unknown)];
    assert_eq!(ranked, expected);
}

#[test]
fn after_a_restart_the_later_of_a_verdict_and_a_waiting_jobs_failure_counts() {
    let (mut verdicts, before) =
        (Verdicts::default(), [destination("up", 0, 0, 1, None), destination("down", 0, 1, 100, error_at(5))]);
    assert!(verdicts.learn(&before, at(10)) && !verdicts.learn(&before, at(11)));
    let judge = |name: &str, last_error: Option<LastError>| {
        let failing_queues = last_error.is_some().into();
        let mut info = DestinationInfo { destination: name.into(), failing_queues, last_error, ..Default::default() };
        (verdicts.judge(&mut info), info.last_error)
    };
    assert_eq!(judge("down", None), (Health::Failing, error_at(5)));
    assert_eq!([judge("up", error_at(9)).0, judge("up", error_at(12)).0], [Health::Healthy, Health::Failing]);
    assert_eq!(judge("new", None), (Health::Unknown, None));
}

#[test]
fn directors_that_come_recover_and_go_make_no_spike_in_a_bounded_history() {
    let report = |name: &str, phase, accepted| {
        let report = Report {
            phase,
            started_at: at(0),
            jobdb: None,
            closing: Vec::new(),
            jobs: Tally { accepted, ..Tally::default() },
            attempts: 0,
            failed_attempts: 0,
            in_flight: 0,
            archiving: 0,
            queues: 0,
            cache_bytes: 0,
            problems: Vec::new(),
        };
        (name.to_owned(), report)
    };
    let mut history = RateHistory::default();
    history.record(at(0), [report("a", Phase::Ready, 500)].into(), Some(0), None);
    history.record(at(2), [report("a", Phase::Ready, 520), report("b", Phase::Recovering, 10)].into(), Some(0), None);
    history.record(at(4), [report("a", Phase::Ready, 540), report("b", Phase::Ready, 9_000)].into(), Some(0), None);
    history.record(at(8), [report("b", Phase::Ready, 9_020)].into(), Some(0), None);
    assert_eq!(history.samples.iter().map(|sample| sample.accepted).collect::<Vec<_>>(), [0.0, 10.0, 10.0, 5.0]);

    (0..SAMPLES as u64).for_each(|second| history.record(at(10 + second), HashMap::new(), Some(0), None));
    assert_eq!((history.samples.len(), history.samples[0].at), (SAMPLES, at(10)));
}

#[test]
fn every_response_has_the_description_that_openapi_requires() {
    let document = serde_json::to_value(routes::description()).unwrap();
    let values = |object: &serde_json::Value| object.as_object().unwrap().values().cloned().collect::<Vec<_>>();
    for operation in values(&document["paths"]).iter().flat_map(values) {
        assert!(values(&operation["responses"]).iter().all(|reply| reply["description"].is_string()), "{operation}");
    }
}

#[test]
fn every_reference_in_the_description_leads_to_a_schema() {
    let document = routes::description();
    let (text, schemas) = (serde_json::to_string(&document).unwrap(), document.components.unwrap().schemas);
    let names: Vec<_> = text.split("#/components/schemas/").skip(1).filter_map(|rest| rest.split('"').next()).collect();
    assert!(names.contains(&"Transition"));
    assert_eq!(names.iter().find(|name| !schemas.contains_key(**name)), None);
}
