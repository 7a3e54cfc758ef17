//! OAuth2 and the egress proxy, against real servers and against ones that misbehave.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use anyhow::Result;
use centrifuge_loadtest::*;
use serde_json::{Value, json};

use crate::fixture::*;
use crate::outside::Server;

const SECRET: &str = "s3cret +/:%&=value";

async fn wait_error(run: &Node, words: &str) -> Result<String> {
    wait_for_value(&format!("an error with {words:?}"), DEADLINE, async || {
        let queues = run.api.get("/v1/queues").await?.to_string();
        anyhow::ensure!(queues.contains(words), "the queues are {queues}");
        Ok(Some(queues))
    })
    .await
}

#[tokio::test]
async fn tokens_of_five_seconds_serve_under_load_through_a_revocation_and_an_outage() -> Result<()> {
    let (mut cluster, oidc) = (local().await?, Server::start(&["oidc", "--token-seconds", "5"]).await?);
    let token_url = oidc.url("token_url");
    let oauth2 = format!(
        "oauth2 = {{ token_url = {token_url:?}, client_id = 'centrifuge', client_secret = {SECRET:?}, scopes = ['write'] }}"
    );
    cluster.add_destination("crm", oidc.url("api_url"), &oauth2)?;
    cluster.configure(QUICK_RETRIES)?;
    cluster.run(&["check"]).await?;
    let (run, began) = (cluster.start(Role::Run).await?, Instant::now());
    let (mut sent, jobs) =
        (0, Value::from_iter((0..20).map(|n| job_with("{}", json!({"source": n.to_string()})))).to_string());
    for step in ["up", "up", "revoke", "down", "up"] {
        oidc.steer(step).await?;
        let until = Instant::now() + secs(5);
        while Instant::now() < until {
            sent += run.api.submit(jobs.clone()).await?.len() as u64;
            tokio::time::sleep(millis(50)).await;
        }
        if step == "down" {
            wait_error(&run, "cannot get a token").await?;
        }
    }
    wait_count(&run, "succeeded", sent).await?;
    assert_eq!([oidc.count("accepted").await?, oidc.count("most_at_once").await?], [sent, 1]);
    let requests = oidc.count("token_requests").await?;
    assert!((5..began.elapsed().as_secs()).contains(&requests), "{requests} token requests for {sent} jobs");

    cluster.configure("destinations.crm.oauth2.client_secret = 'wrong-sesame'")?;
    let printed = failure(&cluster, &["check"], 1).await?;
    assert!(
        printed.contains("invalid_client") && !printed.contains("sesame") && !run.log().contains("s3cret"),
        "{printed}"
    );
    Ok(())
}

#[tokio::test]
async fn a_refused_token_is_renewed_once_and_no_reply_shows_it() -> Result<()> {
    let (mut cluster, issued, oldest) = (local().await?, Arc::new(AtomicU32::new(0)), Arc::new(AtomicU32::new(1)));
    let counter = issued.clone();
    // It wants the credentials in the body, and gives the token's life as text.
    let tokens = Endpoint::start(move |request| match request.header("authorization") {
        Some(_) => Reply::status(401),
        None => Reply::ok().body(
            json!({"access_token": format!("sesame-{}", counter.fetch_add(1, Relaxed) + 1), "expires_in": "3600"})
                .to_string(),
        ),
    })?;
    let good_from = oldest.clone();
    let endpoint = crm(&mut cluster, move |request| {
        let token = request.header("authorization").unwrap_or_default();
        let is_good = token.strip_prefix("Bearer sesame-").and_then(|number| number.parse().ok())
            >= Some(good_from.load(Relaxed));
        if is_good { Reply::ok() } else { Reply::status(401).body(format!("{token} is refused")) }
    })?;
    let oauth2 =
        format!("token_url = {:?}\nclient_id = 'c'\nclient_secret = 's'\naudience = 'a b'", tokens.url("/token"));
    cluster.configure(&format!("{QUICK_RETRIES}\n[destinations.crm.oauth2]\n{oauth2}"))?;
    let run = cluster.start(Role::Run).await?;
    wait_state(&run, &submit(&run, job("first")).await?, "succeeded").await?;
    assert_eq!(text(&tokens.requests()[1]), "grant_type=client_credentials&audience=a+b&client_id=c&client_secret=s");

    oldest.store(2, Relaxed);
    assert_eq!(wait_state(&run, &submit(&run, job("second")).await?, "succeeded").await?["attempts"], 1);
    assert_eq!((endpoint.calls(), tokens.calls()), (3, 3));

    oldest.store(u32::MAX, Relaxed);
    let id = submit(&run, job("third")).await?;
    wait_for("a third attempt", DEADLINE, async || Ok(endpoint.requests().iter().any(|it| it.attempt() == 3))).await?;
    oldest.store(0, Relaxed);
    let shown = wait_state(&run, &id, "succeeded").await?.to_string();
    assert!(shown.contains("Bearer *** is refused") && !shown.contains("sesame"), "{shown}");

    let outside = submit(&run, job_with("elsewhere", json!({"endpoint": endpoint.url("/other")}))).await?;
    assert_eq!(wait_archived(&cluster, 1).await?[0]["id"], outside);
    Ok(())
}

#[tokio::test]
async fn jobs_that_are_refused_for_themselves_cost_few_tokens_and_hold_up_no_other() -> Result<()> {
    let mut cluster = local().await?;
    let tokens = Endpoint::start(|_| Reply::ok().body(r#"{"access_token": "sesame"}"#))?;
    let _endpoint = crm(&mut cluster, |request| Reply::status(if request.body == "bad" { 401 } else { 200 }))?;
    let oauth2 = format!("token_url = {:?}\nclient_id = 'c'\nclient_secret = 's'", tokens.url("/token"));
    cluster.configure(&format!("{QUICK_RETRIES}\n[destinations.crm.oauth2]\n{oauth2}"))?;
    let run = cluster.start(Role::Run).await?;
    let bad = submit(&run, job_with("bad", json!({"source": "other"}))).await?;
    let mut good = Vec::new();
    while run.api.get(&format!("/v1/jobs/{bad}")).await?["attempts"].as_u64() < Some(15) {
        good.push(submit(&run, job("good")).await?);
    }
    wait_count(&run, "succeeded", good.len() as u64).await?;
    for id in good.iter().step_by(10) {
        assert_eq!(wait_state(&run, id, "succeeded").await?["attempts"], 1);
    }
    assert!(tokens.calls() <= 5, "{}", tokens.calls());
    Ok(())
}

#[tokio::test]
async fn squid_carries_requests_and_the_guard_holds_behind_it() -> Result<()> {
    let mut cluster = local().await?;
    let (log, denied) = (cluster.directory().join("squid.log"), Endpoint::start(|_| Reply::ok())?);
    let (path, port) = (log.to_string_lossy(), denied.port().to_string());
    let squid =
        Server::start(&["squid", "--user", "u", "--password", "p@ss/word", "--deny-port", &port, "--log", &path])
            .await?;
    let close = |_: &Request| Reply::ok().header("connection", "close");
    let (secure, own) =
        (Endpoint::start_with(EndpointOptions { tls: true, ..Default::default() }, close)?, Endpoint::start(close)?);
    std::fs::write(cluster.directory().join("ca.pem"), secure.ca_pem().unwrap_or_default())?;
    cluster.add_destination(
        "crm",
        &secure.url("/").replace("127.0.0.1", "localhost"),
        "ca_file = 'ca.pem'\nmax_attempts = 1",
    )?;
    cluster.add_destination("denied", &denied.url("/"), "")?;
    let proxy =
        |password| format!("delivery.proxy = {:?}", squid.url("url").replace("://", &format!("://u:{password}@")));
    cluster.configure(QUICK_RETRIES)?;
    cluster.configure(&proxy("wrong-sesame"))?;
    let run = cluster.start(Role::Run).await?;

    let waiting = submit(&run, job("waits")).await?;
    assert!(!wait_error(&run, "407 Proxy Authentication Required").await?.contains("sesame"));
    let to_own = json!({"source": "shop", "endpoint": own.url("/").replace("127.0.0.1", "localhost"), "payload": 1});
    submit(&run, to_own.clone()).await?;
    assert_eq!(wait_archived(&cluster, 1).await?[0]["reason"], "blocked");

    cluster.allow_loopback()?;
    cluster.configure(&proxy("p%40ss%2Fword"))?;
    wait_state(&run, &waiting, "succeeded").await?;
    wait_state(&run, &submit(&run, to_own).await?, "succeeded").await?;
    // The operator's host by its name, and the job's by the address that the guard has passed.
    let tunnels = [format!("CONNECT localhost:{} u ", secure.port()), format!("CONNECT 127.0.0.1:{} u ", own.port())];
    wait_for("Squid's log", DEADLINE, async || {
        let logged = std::fs::read_to_string(&log)?;
        Ok(tunnels.iter().all(|tunnel| logged.contains(tunnel)))
    })
    .await?;
    assert!(secure.requests()[0].header("proxy-authorization").is_none() && own.calls() == 1);

    let refused = submit(&run, job_with("denied", json!({"destination": "denied"}))).await?;
    wait_error(&run, "403 Forbidden").await?;
    cluster.configure("destinations.denied.proxy = 'none'")?;
    wait_state(&run, &refused, "succeeded").await?;
    drop(squid);
    let stranded = submit(&run, job("stranded")).await?;
    wait_error(&run, "cannot reach the egress proxy").await?;
    cluster.configure("delivery.proxy = 'none'")?;
    wait_state(&run, &stranded, "succeeded").await?;
    assert!(!run.log().contains("sesame"));
    Ok(())
}
