//! A source's own destinations in a real browser: the tenant's page, and the operator's.

use anyhow::{Context, Result};
use centrifuge_loadtest::*;
use reqwest::Method;
use serde_json::{Value, json};
use standardwebhooks::Webhook;

use crate::browser::{Browser, ENTER};
use crate::fixture::*;

const ADMIN_TOKEN: &str = "an-admins-token-for-the-dashboard";
const READ_TOKEN: &str = "a-readers-token-for-the-dashboard";
const MARKUP_NAME: &str = "<img src=x> a/b?";
const MARKUP_REPLY: &str = "<b id=bold>no such order</b>";
const NO_MARKUP: &str = "document.querySelector('main img, dialog img, #bold') === null";
const SUBMIT: &str = "dialog[open] [type=submit]";
const DONE: &str = "dialog[open] [data-action=done]";

async fn start() -> Result<(Cluster, Node, Endpoint)> {
    let mut cluster = local().await?;
    cluster.configure(&format!("api.token = '{ADMIN_TOKEN}'\ncatalog.allow_networks = ['127.0.0.0/8']"))?;
    cluster.configure(&format!("[[api.tokens]]\nname = 'support'\ntoken = '{READ_TOKEN}'\nrole = 'read'"))?;
    let endpoint = Endpoint::start(|_| Reply::ok().body("thanks"))?;
    cluster.add_destination("crm", &endpoint.url("/crm"), "source_headers = ['X-Api-Key']")?;
    let run = cluster.start(Role::Run).await?;
    Ok((cluster, run, endpoint))
}

async fn call(run: &Node, method: Method, path: &str, body: Value) -> Result<Value> {
    let request = run.api.request(method, &format!("/v1/sources/{path}")).json(&body);
    Ok(request.send().await?.error_for_status()?.json().await?)
}

/// Returns the link and its token's id.
async fn make_link(run: &Node, source: &str, role: &str) -> Result<(String, String)> {
    let made = call(run, Method::POST, &format!("{source}/tokens"), json!({"role": role})).await?;
    let (token, id) = made["token"].as_str().zip(made["id"].as_str()).context("no token")?;
    Ok((format!("{}/#token={token}", run.api.url), id.to_owned()))
}

async fn send_event(run: &Node, source: &str, body: &str) -> Result<String> {
    submit(run, json!({"source": source, "type": "order.paid", "payload_text": body, "idempotency_key": body})).await
}

async fn sign_in(browser: &Browser, token: &str) -> Result<()> {
    browser.wait_true("document.activeElement.id === 'token'").await?;
    browser.press(&format!("{token}{ENTER}")).await
}

/// Waits for the words, and checks that the page has nothing that is not the tenant's.
async fn tenant_sees(browser: &Browser, words: &[&str]) -> Result<()> {
    let text = browser.wait_text("body", words).await?;
    for word in ["rival", "Director", "JobDB", "Kafka", "Fleet", "luster", "centrifuge ", "api.token", "allow_networks"]
    {
        assert!(!text.contains(word), "{word:?} is on the tenant's page: {text}");
    }
    assert_eq!(browser.evaluate(NO_MARKUP).await?, true);
    Ok(())
}

#[tokio::test]
async fn a_tenant_adds_an_endpoint_verifies_an_event_and_resends_one_that_failed() -> Result<()> {
    let (cluster, run, endpoint) = start().await?;
    let pair = json!({"url": endpoint.url("/rival"), "types": ["*"]});
    call(&run, Method::PUT, "rival/destinations/rival-hook", pair).await?;
    send_event(&run, "rival", "rival-order").await?;
    let (link, token_id) = make_link(&run, "shop", "edit").await?;

    let browser = Browser::start().await?;
    browser.resize(390, 800).await?;
    browser.open(&link).await?;
    tenant_sees(&browser, &["shop", "You have no endpoint yet"]).await?;
    assert_eq!(browser.evaluate("location.hash").await?, "#/endpoints");
    let secret = add_and_test_an_endpoint(&browser, &endpoint).await?;

    send_event(&run, "shop", "order-1").await?;
    let request = wait_body(&endpoint, "order-1").await?;
    Webhook::new(&secret)?.verify(&request.body, &request.headers)?;

    resend_a_refused_delivery(&browser, &run, &endpoint).await?;
    enable_after_a_410(&browser, &cluster, &run, &endpoint).await?;

    browser.click("[data-action=key]").await?;
    browser.fill("headers.X-Api-Key", &format!("the-shops-key{ENTER}")).await?;
    tenant_sees(&browser, &["Saved", "X-Api-Key"]).await?;
    submit(&run, job("contact")).await?;
    assert_eq!(wait_body(&endpoint, "contact").await?.header("x-api-key"), Some("the-shops-key"));
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth").await?, true);
    assert_eq!(browser.console_errors().await?, [""; 0]);

    browser.open(&format!("{}/#/fleet", run.api.url)).await?;
    browser.wait_true("location.hash === '#/endpoints'").await?;
    call(&run, Method::DELETE, &format!("shop/tokens/{token_id}"), json!({})).await?;
    tenant_sees(&browser, &["This link no longer works", "Sign out"]).await?;

    browser.open(&make_link(&run, "rival", "read").await?.0).await?;
    let text = browser.wait_text("body", &["rival-hook", "not change anything"]).await?;
    assert!(!text.contains("shop") && !text.contains(MARKUP_NAME), "{text}");
    assert_eq!(browser.evaluate("document.querySelector('main button')").await?, json!(null));
    browser.quit().await
}

/// Returns its secret.
async fn add_and_test_an_endpoint(browser: &Browser, endpoint: &Endpoint) -> Result<String> {
    browser.click("[data-action=add]").await?;
    browser.fill("name", MARKUP_NAME).await?;
    browser.fill("types", "order.*").await?;
    browser.fill("url", &format!("not a URL{ENTER}")).await?;
    browser.wait_true("document.querySelector('[aria-invalid]')?.name === 'url'").await?;
    assert_eq!(browser.console_errors().await?.len(), 1);
    browser.fill("url", &format!("{}{ENTER}", endpoint.url("/hook"))).await?;
    let secret = browser.wait_text("#secret", &["whsec_"]).await?;
    browser.click(DONE).await?;
    tenant_sees(browser, &[MARKUP_NAME, "order.*"]).await?;
    browser.wait_true("!document.body.innerHTML.includes('whsec_')").await?;

    browser.click("[data-action=test]").await?;
    tenant_sees(browser, &["The test event was delivered", "200", "thanks"]).await?;
    browser.click(DONE).await?;
    Ok(secret)
}

async fn resend_a_refused_delivery(browser: &Browser, run: &Node, endpoint: &Endpoint) -> Result<()> {
    endpoint.set_script(|_| Reply::status(422).body(MARKUP_REPLY));
    send_event(run, "shop", "order-2").await?;
    wait_count(run, "discarded", 1).await?;
    browser.click("nav a[href='#/deliveries']").await?;
    tenant_sees(browser, &["order-1", "Delivered", "order-2", "Failed", MARKUP_REPLY]).await?;
    assert_eq!(browser.evaluate("document.querySelectorAll('[data-action=resend]').length").await?, 1);
    browser.click("tr:has([data-action=resend]) a").await?;
    tenant_sees(browser, &["Attempt 1 failed", "422", MARKUP_REPLY]).await?;

    endpoint.set_script(|_| Reply::ok());
    browser.click("[data-action=resend]").await?;
    browser.wait_text("main", &["Resent and delivered"]).await?;
    assert_eq!(bodies(endpoint).iter().filter(|body| *body == "order-2").count(), 2);
    Ok(())
}

async fn enable_after_a_410(browser: &Browser, cluster: &Cluster, run: &Node, endpoint: &Endpoint) -> Result<()> {
    endpoint.set_script(|_| Reply::status(410));
    send_event(run, "shop", "order-3").await?;
    browser.click("nav a[href='#/endpoints']").await?;
    tenant_sees(browser, &["Disabled", "410 Gone"]).await?;
    endpoint.set_script(|_| Reply::ok());
    send_event(run, "shop", "order-4").await?;
    wait_count(run, "pending", 0).await?;
    let objects = cluster.archive().objects().await?;
    let whole = objects.iter().map(std::fs::read).collect::<Result<Vec<_>, _>>()?;
    objects.iter().try_for_each(|object| std::fs::write(object, "not gzip"))?;
    browser.click("[data-action=enable]").await?;
    tenant_sees(browser, &["may not have been sent", "could not be read"]).await?;
    objects.iter().zip(whole).try_for_each(|(object, bytes)| std::fs::write(object, bytes))?;
    browser.click("[data-action=again]").await?;
    tenant_sees(browser, &["Send the 2 events that it missed?"]).await?;
    browser.press(ENTER).await?;
    tenant_sees(browser, &["2 events resent"]).await?;
    wait_body(endpoint, "order-4").await.map(drop)
}

#[tokio::test]
async fn an_operator_edits_a_sources_destination_makes_a_link_and_erases_the_source() -> Result<()> {
    let (_cluster, run, endpoint) = start().await?;
    let headers = json!({"X-Api-Key": "kept-key", "X-Old": "dropped"});
    let pair = json!({"url": endpoint.url("/hook?key=1"), "types": ["*"], "headers": headers, "max_attempts": 7});
    call(&run, Method::PUT, "shop/destinations/hook", pair).await?;

    let browser = Browser::start().await?;
    browser.open(&format!("{}/#/sources", run.api.url)).await?;
    sign_in(&browser, READ_TOKEN).await?;
    browser.click("tbody a").await?;
    browser.wait_text(".pair", &["hook", "key=***", "X-Old"]).await?;
    assert_eq!(browser.evaluate("document.querySelector('main button')").await?, json!(null));
    browser.click("#sign-out").await?;
    sign_in(&browser, ADMIN_TOKEN).await?;
    edit_without_losing_anything(&browser, &run, &endpoint).await?;

    browser.click("[data-action=link]").await?;
    browser.click(SUBMIT).await?;
    let link = browser.wait_text("#link", &["/#token=cfs_"]).await?;
    browser.open(&link).await?;
    tenant_sees(&browser, &["Endpoints", "hook"]).await?;
    browser.evaluate("history.back()").await?;
    browser.click("[data-action=revoke]").await?;
    browser.press(ENTER).await?;
    browser.wait_text("main", &["no token that is still valid"]).await?;

    browser.click("[data-action=erase]").await?;
    browser.wait_text("dialog[open]", &["cannot be undone", "Kafka", "backups"]).await?;
    browser.fill("source", &format!("shoe{ENTER}")).await?;
    browser.wait_text(".fault", &["not its name"]).await?;
    browser.fill("source", &format!("shop{ENTER}")).await?;
    browser.wait_text("#erasure", &["Done", "binary logs"]).await?;
    browser.wait_text("main", &["It has no destination of its own"]).await?;
    assert_eq!(run.api.get("/v1/sources").await?["total"], 0);
    browser.quit().await
}

async fn edit_without_losing_anything(browser: &Browser, run: &Node, endpoint: &Endpoint) -> Result<()> {
    browser.click("[data-action=add]").await?;
    browser.fill("name", &format!("hook{ENTER}")).await?;
    browser.wait_text(".fault", &["exists already"]).await?;
    browser.click("dialog[open] [type=button]").await?;

    browser.click("[data-action=edit]").await?;
    browser.fill("headers", &format!("X-Api-Key: ***{ENTER}X-New: added")).await?;
    browser.click("dialog[open] summary").await?;
    browser.fill("rate_limit", "fast").await?;
    call(run, Method::PATCH, "shop/destinations/hook", json!({"types": ["order.*"]})).await?;
    browser.wait_text(".pair", &["order.*"]).await?;
    browser.click(SUBMIT).await?;
    browser.wait_true("document.querySelector('[aria-invalid]')?.value === 'fast'").await?;
    browser.fill("rate_limit", &format!("50/s{ENTER}")).await?;
    browser.wait_text(".pair", &["50/s", "X-New", "order.*"]).await?;
    assert_eq!(run.api.get("/v1/sources/shop/destinations/hook").await?["max_attempts"], 7);

    browser.click("[data-action=rotate]").await?;
    browser.click(SUBMIT).await?;
    let secret = browser.wait_text("#secret", &["whsec_"]).await?;
    browser.click(DONE).await?;
    browser.click("[data-action=disable]").await?;
    browser.press(ENTER).await?;
    browser.wait_text(".pair", &["Disabled", "Old secret"]).await?;
    send_event(run, "shop", "order-1").await?;
    wait_count(run, "archived", 1).await?;
    browser.click("[data-action=enable]").await?;
    browser.wait_text("dialog[open]", &["Replay 1 job?", "1 disabled"]).await?;
    browser.press(ENTER).await?;

    let request = wait_body(endpoint, "order-1").await?;
    Webhook::new(&secret)?.verify(&request.body, &request.headers)?;
    assert_eq!(request.uri.query(), Some("key=1"));
    let sent = ["x-api-key", "x-new", "x-old"].map(|name| request.header(name));
    assert_eq!(sent, [Some("kept-key"), Some("added"), None]);
    Ok(())
}
