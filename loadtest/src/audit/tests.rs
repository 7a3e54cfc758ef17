//! The audit must notice each way of going wrong. The requests are real, so the endpoint's record is tested too.

use std::io::Write;

use reqwest::Method;
use serde_json::json;

use super::*;
use crate::{Api, Endpoint, Reply};

const JOBS: u64 = 10;

fn traffic() -> Traffic {
    Traffic::spread(3, "crm", 200)
}

/// The key and the body of each request that a faultless sender makes.
fn faultless() -> Vec<(String, Vec<u8>)> {
    (0..JOBS).map(|job| (format!("key-{job}"), traffic().body(job))).collect()
}

async fn audit_of(requests: Vec<(String, Vec<u8>)>, failing: Option<u64>) -> Result<Audit> {
    let endpoint = Endpoint::start(move |request| match failing {
        Some(job) if request.job() == Some(job) => Reply::status(500),
        _ => Reply::ok(),
    })?;
    let api = Api::new(&endpoint.url(""), None)?;
    for (key, body) in requests {
        api.request(Method::POST, "/").header("idempotency-key", key).body(body).send().await?;
    }
    let mut audit = Audit::new(&traffic(), JOBS);
    audit.arrivals(&endpoint.arrivals());
    Ok(audit)
}

async fn verdict_after(fault: impl FnOnce(&mut Vec<(String, Vec<u8>)>)) -> Result<Verdict> {
    let mut requests = faultless();
    fault(&mut requests);
    Ok(audit_of(requests, None).await?.verdict())
}

#[tokio::test]
async fn a_faultless_sender_passes() -> Result<()> {
    assert_eq!(traffic().body(7).len(), 200);
    verdict_after(|_| {}).await?.check_exactly_once()
}

#[tokio::test]
async fn a_dropped_job_fails() -> Result<()> {
    let verdict = verdict_after(|requests| drop(requests.remove(4))).await?;
    assert_eq!(verdict.lost, [4]);
    assert!(verdict.check().unwrap_err().to_string().contains("1 lost"));
    Ok(())
}

#[tokio::test]
async fn one_changed_bit_fails_wherever_it_is() -> Result<()> {
    for position in [0, 5, 12, 100, 199] {
        let verdict = verdict_after(|requests| requests[4].1[position] ^= 1).await?;
        assert!(verdict.check().is_err(), "byte {position}: {verdict}");
    }
    Ok(())
}

#[tokio::test]
async fn a_repeat_is_counted_and_must_keep_its_key() -> Result<()> {
    let same = verdict_after(|requests| requests.push(requests[2].clone())).await?;
    same.check()?;
    assert_eq!(same.duplicates.len(), 1);
    assert!(same.check_exactly_once().is_err());

    let other = verdict_after(|requests| requests.push(("other".into(), traffic().body(2)))).await?;
    assert_eq!(other.wrong_key, [2]);
    let shared = verdict_after(|requests| requests[3].0 = "key-2".into()).await?;
    assert_eq!(shared.wrong_key, [3]);
    Ok(())
}

#[tokio::test]
async fn a_job_that_only_failed_must_be_in_the_archive_unchanged() -> Result<()> {
    assert_eq!(audit_of(faultless(), Some(4)).await?.verdict().lost, [4]);

    let body = String::from_utf8(traffic().body(4))?;
    for (text, source, passes) in [(body.clone(), "s1", true), (body.clone() + " ", "s1", false), (body, "s2", false)] {
        let folder = tempfile::tempdir()?;
        let file = std::fs::File::create(folder.path().join("one.jsonl.gz"))?;
        let mut object = flate2::write::GzEncoder::new(file, flate2::Compression::fast());
        writeln!(object, "{}", json!({"id": "key-4", "source": source, "destination": "crm", "payload_text": text}))?;
        object.finish()?;

        let mut audit = audit_of(faultless(), Some(4)).await?;
        audit.archived(&Archive::Folder(folder.path().into()).lines().await?)?;
        assert_eq!(audit.verdict().check().is_ok(), passes);
    }
    Ok(())
}

#[test]
fn a_reject_counts_only_with_its_reason() {
    let record = Record::new(traffic().json(0));
    for (record, passes) in [(record.clone().with_header("centrifuge-error", "too large"), true), (record, false)] {
        let mut audit = Audit::new(&traffic(), 1);
        audit.rejected(&[record]);
        assert_eq!(audit.verdict().check().is_ok(), passes);
    }
}
