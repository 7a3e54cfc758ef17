//! Who may call the API, and what it keeps to itself.

use anyhow::Result;
use centrifuge_loadtest::*;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::fixture::*;

const TOKEN: &str = "the-token-of-this-cluster";

/// The detail of a reply that must be a problem document with this status.
async fn problem(request: RequestBuilder, status: u16) -> Result<String> {
    let reply = request.send().await?;
    let url = reply.url().clone();
    assert_eq!(reply.status(), status, "{url}");
    assert_eq!(reply.headers()["content-type"], "application/problem+json", "{url}");
    let document: Value = reply.json().await?;
    assert_eq!(document["status"], status, "{url}");
    Ok(document["detail"].to_string())
}

#[tokio::test]
async fn without_the_token_only_the_health_checks_and_the_empty_page_answer() -> Result<()> {
    let mut cluster = local().await?;
    cluster.configure(&format!("api.token = {TOKEN:?}"))?;
    let run = cluster.start(Role::Run).await?;
    let description = run.api.get("/openapi.json").await?;
    let mut routes = vec![(Method::GET, "/metrics"), (Method::GET, "/openapi.json"), (Method::GET, "/unknown")];
    for (path, methods) in description["paths"].as_object().into_iter().flatten() {
        let described = [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE].into_iter();
        routes.extend(
            described.filter(|verb| !methods[verb.as_str().to_lowercase()].is_null()).map(|verb| (verb, &**path)),
        );
    }
    for route in [(Method::POST, "/v1/jobs"), (Method::GET, "/v1/jobs"), (Method::POST, "/v1/cancel")] {
        assert!(routes.contains(&route), "{route:?} is not described");
    }

    for token in [None, Some("wrong"), Some(&TOKEN[..TOKEN.len() - 1])] {
        let stranger = Api::new(&run.api.url, token)?;
        for (method, path) in &routes {
            problem(stranger.request(method.clone(), path), 401).await?;
        }
        for path in ["/healthz", "/readyz", "/", "/assets/app.js"] {
            assert!(!stranger.text(path).await?.contains(&cluster.name));
        }
    }
    for (method, path) in routes.into_iter().filter(|(_, path)| *path != "/unknown") {
        let reply = run.api.request(method, path).send().await?;
        let (status, body) = (reply.status().as_u16(), reply.text().await?);
        let lacks_resource = matches!(status, 404 | 409) && body.contains("the source");
        assert!(matches!(status, 200..=202 | 400) || lacks_resource, "{path} is described, but answers {body}");
    }
    assert_mentions(&cluster.run(&["status", "--url", &run.api.url]).await?, &[&cluster.name]);
    assert_mentions(
        &failure(&local().await?, &["status", "--url", &run.api.url], 1).await?,
        &["CENTRIFUGE__API__TOKEN"],
    );
    Ok(())
}

#[tokio::test]
async fn on_loopback_curl_may_act_and_another_site_may_not() -> Result<()> {
    let cluster = local().await?;
    let run = cluster.start(Role::Run).await?;
    let pause = || run.api.request(Method::POST, "/v1/pause").body(r#"{"source": "shop"}"#);
    for (name, value) in [
        ("origin", "https://site.example"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("host", "site.example"),
        ("host", "127.0.0.1.site.example:7070"),
    ] {
        problem(pause().header(name, value), 403).await?;
        problem(run.api.request(Method::GET, "/v1/status").header(name, value), 403).await?;
        problem(run.api.request(Method::POST, "/v1/jobs").header(name, value), 403).await?;
    }
    assert_eq!(run.api.get("/v1/pauses").await?["pauses"], json!([]));

    let form = "application/x-www-form-urlencoded";
    for (name, value) in [("content-type", form), ("origin", &run.api.url), ("host", "localhost:9"), ("host", "[::1]")]
    {
        assert_eq!(pause().header(name, value).send().await?.status(), 200, "{name}: {value}");
    }
    let page = run.api.request(Method::GET, "/").header("sec-fetch-site", "cross-site").send().await?;
    assert_mentions(
        page.headers()["content-security-policy"].to_str()?,
        &["frame-ancestors 'none'", "script-src 'self'"],
    );
    Ok(())
}

#[tokio::test]
async fn every_error_is_a_problem_that_names_its_cause() -> Result<()> {
    let cluster = local().await?;
    let run = cluster.start(Role::Run).await?;
    for (path, status, words) in [
        ("/v2/status", 404, &["/v2/status"][..]),
        ("/v1/pause", 405, &["GET"]),
        ("/v1/jobs/17", 400, &["27 letters", "idempotency key"]),
        ("/v1/jobs/0ujtsYcgvSTl8PAuAdqWYSMnLOv", 404, &["history", "centrifuge replay --id", "Kafka", "rejects"]),
        ("/v1/jobs?state=done", 400, &["state", "succeeded"]),
        ("/v1/jobs?sorce=shop", 400, &["sorce", "source"]),
        ("/v1/queues?limit=0", 400, &["limit", "1000"]),
        ("/v1/queues?offset=-1", 400, &["offset"]),
        ("/v1/queues?offset=18446744073709551615", 400, &["offset", "narrow"]),
        ("/v1/stats?source=", 400, &["source", "empty"]),
        ("/v1/history?after=soon", 400, &["after"]),
    ] {
        assert_mentions(&problem(run.api.request(Method::GET, path), status).await?, words);
    }
    let cancel = |body: String| run.api.request(Method::POST, "/v1/cancel").body(body);
    assert_mentions(&problem(cancel("{}".into()), 400).await?, &["source", "destination"]);
    assert_mentions(&problem(cancel(" ".repeat(70_000)), 413).await?, &["limit"]);
    Ok(())
}

#[tokio::test]
async fn every_route_refuses_a_parameter_that_it_does_not_know() -> Result<()> {
    let cluster = local().await?;
    let run = cluster.start(Role::Run).await?;
    let description = run.api.get("/openapi.json").await?;
    let mut routes = vec![(Method::GET, "/openapi.json")];
    for (path, methods) in description["paths"].as_object().into_iter().flatten() {
        for method in methods.as_object().into_iter().flat_map(|methods| methods.keys()) {
            routes.push((method.to_uppercase().parse()?, path));
        }
    }
    for (method, path) in routes {
        let request = run.api.request(method, &format!("{path}?dry=1")).body(r#"{"source": "shop"}"#);
        assert_mentions(&problem(request, 400).await?, &["dry"]);
    }
    assert_eq!(run.api.get("/v1/pauses?").await?["pauses"], json!([]));
    // Mail programs and load balancers add their own, and no answer here could be mistaken for a filtered one.
    for path in ["/", "/healthz", "/readyz", "/metrics"] {
        run.api.text(&format!("{path}?utm_source=mail")).await?;
    }
    Ok(())
}

#[tokio::test]
async fn credentials_reach_the_endpoint_and_no_reply() -> Result<()> {
    let mut cluster = local().await?;
    cluster.allow_loopback()?;
    let endpoint = Endpoint::start(|request| {
        Reply::status(503).body(format!("bad token {}", request.header("authorization").unwrap_or_default()))
    })?;
    cluster.add_destination("crm", &endpoint.url("/?key=SECRET-ONE"), "headers.Authorization = 'Bearer SECRET-TWO'")?;
    let run = cluster.start(Role::Run).await?;
    let headers = json!({"Authorization": "Bearer SECRET-THREE", "X-Odd-Name": "SECRET-FOUR", "Content-Type": "a/b"});
    let own = json!({"destination": null, "endpoint": endpoint.url("/hooks/SECRET5?key=SECRET6"), "headers": headers});
    let ids = [submit(&run, job("named")).await?, submit(&run, job_with("own", own)).await?];

    let mut shown = String::new();
    for id in &ids {
        shown += &wait_state(&run, id, "awaiting-retry").await?.to_string();
        shown += &cluster.run(&["job", id, "--url", &run.api.url]).await?;
    }
    for path in ["/v1/jobs", "/v1/queues", "/v1/destinations", "/v1/status", "/metrics"] {
        shown += &run.api.text(path).await?;
    }
    shown += &run.log();
    assert_mentions(&shown, &["/hooks/***?key=***", "x-odd-name: ***", "content-type: a/b", "bad token"]);
    assert_eq!(shown.lines().find(|line| line.contains("SECRET")), None);
    assert_eq!(wait_body(&endpoint, "own").await?.header("authorization"), Some("Bearer SECRET-THREE"));
    Ok(())
}
