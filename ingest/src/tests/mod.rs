//! Tests against real Kafka (`KAFKA_BROKERS`), with Directors that refuse or hang when told to.

mod consumer;
mod directors;
mod kafka;
mod publishing;
mod replay;

use std::time::Duration;

use centrifuge_schemas::Job;

async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(90), waiting).await.unwrap_or_else(|_| panic!("never: {what}"));
}

fn job_line(source: &str, number: usize) -> String {
    format!("{{\"source\":\"{source}\",\"endpoint\":\"http://example.com/\",\"payload\":{number}}}\n")
}

/// The payloads of jobs made by [`job_line`], in order of size.
fn numbers(jobs: &[Job]) -> Vec<usize> {
    let mut numbers: Vec<usize> =
        jobs.iter().map(|job| str::from_utf8(&job.payload).unwrap().parse().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}
