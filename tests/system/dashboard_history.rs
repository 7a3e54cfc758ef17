//! Finished jobs, their replay and the dashboard's own state, in a real browser.

use anyhow::Result;
use centrifuge_loadtest::*;
use serde_json::json;

use crate::browser::{Browser, ENTER};
use crate::fixture::*;

#[tokio::test]
async fn an_old_event_is_found_by_its_key_and_a_discarded_one_is_replayed_by_the_button() -> Result<()> {
    let mut cluster = local().await?;
    cluster.configure("jobdb.cycle_after = '1s'")?;
    let endpoint = crm(&mut cluster, |request| match request.body == "bad" {
        true => Reply::status(422).body("no such user"),
        false => Reply::ok().body("receipt 17"),
    })?;
    let mut run = cluster.start(Role::Run).await?;
    let good = submit(&run, job_with("good", json!({"idempotency_key": "order-17"}))).await?;
    wait_in_history(&run, &submit(&run, job_with("bad", json!({"idempotency_key": "order-18"}))).await?).await?;
    let cycles = async || run.api.metric("centrifuge_jobdb_cycles_total").await;
    let before = cycles().await?;
    wait_for("three more cycles", DEADLINE, async || Ok(cycles().await? >= before + 3.0)).await?;
    run.restart().await?;

    let browser = Browser::start().await?;
    browser.open(&run.api.url).await?;
    browser.wait_text(".tiles", &["Accepted\n2", "Delivered\n1", "Discarded\n1"]).await?;
    browser.press(&format!("/order-17 {ENTER}")).await?;
    browser.wait_text("tbody", &["Succeeded", "receipt 17"]).await?;
    browser.click("tbody a").await?;
    browser.wait_text(".view:has(.timeline)", &["Attempt 1 succeeded", "200", "receipt 17", "The history"]).await?;

    browser.press(&format!("/never-sent{ENTER}")).await?;
    browser.wait_text("main", &["No job matches. The history goes back to 20"]).await?;
    browser.evaluate("document.querySelector('main input.search').value = ''").await?;
    browser.evaluate("document.activeElement.blur()").await?;
    browser.press(&format!("/{good}{ENTER}")).await?;
    browser.wait_text(".timeline", &["receipt 17"]).await?;
    let search = format!("{}/#/jobs?idempotency_key=order-18", run.api.url);
    browser.open(&search).await?;
    browser.wait_text("tbody", &["Discarded", "no such user"]).await?;
    browser.click("tbody a").await?;
    browser.wait_text(".timeline", &["422"]).await?;
    endpoint.set_script(|_| Reply::ok());
    browser.click("[data-action=replay]").await?;
    browser.wait_text("dialog[open]", &["Replay 1 job?", "1 refused"]).await?;
    assert_eq!(endpoint.requests().len(), 2);
    browser.press(ENTER).await?;
    browser.wait_text("main", &["It was replayed and delivered"]).await?;
    browser.wait_true("document.querySelector('[data-action=replay]') === null").await?;

    browser.click(".facts a").await?;
    browser.wait_text("#outcomes", &["Delivered\n2", "1 after a retry", "Discarded\n0", "Events"]).await?;
    browser.open(&search).await?;
    browser.wait_text("tbody", &["then delivered"]).await?;
    assert_eq!(browser.console_errors().await?, [""; 0]);
    browser.quit().await
}

#[tokio::test]
async fn a_button_acts_on_its_row_on_a_phone_and_a_server_that_hangs_is_offline() -> Result<()> {
    let mut cluster = local().await?;
    cluster.configure("api.token = 'a-token-for-the-dashboard'")?;
    let _endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let mut run = cluster.start(Role::Run).await?;
    steer_crm(&run, "pause").await?;
    let name = |number| format!("a-tenant-whose-name-is-longer-than-any-column-{number:02}");
    let jobs: Vec<_> = (0..60).map(|number| job_with("x", json!({"source": name(number)}))).collect();
    run.api.submit(json!(jobs).to_string()).await?;

    let browser = Browser::start().await?;
    browser.resize(390, 800).await?;
    browser.open(&format!("{}/#/queues?offset=500", run.api.url)).await?;
    browser.wait_true("document.activeElement.id === 'token'").await?;
    browser.press(&format!("a-token-for-the-dashboard{ENTER}")).await?;
    browser.wait_text("main", &["only 60 now", "past its end"]).await?;
    for (button, shown) in [(1, "51–60"), (1, "1–50"), (2, "51–60")] {
        browser.click(&format!(".pager button:nth-of-type({button})")).await?;
        browser.wait_text(".pager", &[&format!("{shown} of")]).await?;
        assert_eq!(browser.evaluate("scrollY").await?, 0);
    }
    let is_whole =
        "(cell) => cell.getBoundingClientRect().right <= innerWidth && cell.scrollWidth <= cell.clientWidth + 1";
    assert_eq!(
        browser.evaluate(&format!("[...document.querySelectorAll('td button, td .name')].every({is_whole})")).await?,
        true
    );

    assert_eq!(browser.evaluate("document.querySelector('td [data-action=resume]')").await?, json!(null));
    browser.click("td [data-action=pause]").await?;
    browser.wait_text("dialog[open]", &[&name(50)]).await?;
    let held = "new KeyboardEvent('keydown', {key: 'Enter', repeat: true, bubbles: true, cancelable: true})";
    assert_eq!(browser.evaluate(&format!("document.activeElement.dispatchEvent({held})")).await?, false);
    browser.press(ENTER).await?;
    browser.click("td [data-action=resume]").await?;
    browser.press(ENTER).await?;
    browser.wait_text("#toast", &["Lifted"]).await?;
    assert_eq!(run.api.get("/v1/pauses").await?["pauses"], json!([{"source": null, "destination": "crm"}]));

    run.freeze()?;
    for shown in ["Waiting", "Offline"] {
        browser.wait_text("#top", &[shown]).await?;
    }
    run.thaw()?;
    browser.click("#sign-out").await?;
    browser.wait_text("main", &["Enter the API token"]).await?;
    browser.quit().await
}
