use centrifuge_ingest::send::Jobs;
use centrifuge_schemas::limits;
use serde_json::{Value, json};

use super::directors::{Directors, Mood, job_line, numbers};
use super::{client, serve_intake};

fn jobs(text: &str) -> Jobs {
    Jobs::read(text.as_bytes()).unwrap()
}

async fn post(url: &str, body: String) -> (u16, Value) {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let response = client.post(format!("{url}/v1/jobs")).body(body).send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

#[tokio::test]
async fn the_intake_takes_all_jobs_of_a_request_or_none() {
    let directors = Directors::new(2);
    let url = serve_intake(&directors).await;
    let good: String = (0..2500).map(|number| job_line(&format!("s{number}"), number)).collect();
    let (status, problem) = post(&url, format!(r#"{good}{{"source":"s","destination":"crm","payload":1}}"#)).await;
    assert_eq!((status, &problem["errors"][0]["line"], directors.count()), (400, &json!(2501), 0), "{problem}");
    assert_eq!(post(&url, " ".into()).await.0, 400);
    assert!(Jobs::read(&b"\n"[..]).is_err() && jobs("[]").count == 0);

    let (status, accepted) = post(&url, good).await;
    let mut jobs = directors.jobs();
    jobs.sort_by_key(|job| numbers(std::slice::from_ref(job)));
    assert_eq!((status, jobs.len()), (202, 2500));
    assert_eq!(accepted["ids"], json!(jobs.iter().map(|job| job.id).collect::<Vec<_>>()));
}

#[tokio::test(start_paused = true)]
async fn the_intake_gives_up_when_no_director_takes_jobs() {
    for mood in [Mood::Refusing, Mood::Hanging] {
        let directors = Directors::new(1);
        directors.get(0).mood.send_replace(mood);
        let (status, problem) = post(&serve_intake(&directors).await, job_line("s", 1)).await;
        assert_eq!(status, 503, "{problem}");
    }
}

#[tokio::test]
async fn a_binary_body_at_the_limit_fits_through_the_intake() {
    let directors = Directors::new(1);
    // Zero bytes are valid UTF-8, and would grow sixfold as text.
    let body = "AAAA".repeat(limits::PAYLOAD_BYTES / 3) + "AA==";
    let text = format!(r#"{{"source":"s","endpoint":"http://example.com/","payload_base64":"{body}"}}"#);
    assert_eq!(jobs(&text).publish(&client(&directors).await, |_, _| ()).await.published, 1);
    assert!(directors.jobs()[0].payload == vec![0; limits::PAYLOAD_BYTES]);
}
