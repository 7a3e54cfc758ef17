//! Headless Chromium, driven through chromedriver's WebDriver protocol.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use centrifuge_loadtest::*;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixture::DEADLINE;

pub const ENTER: &str = "\u{e007}";

/// The protocol's name for a reference to an element.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

const FLAGS: [&str; 10] = [
    "--headless",
    "--window-size=1400,1000",
    // Chromium ends when this pipe closes, so a test that fails leaves no browser behind.
    "--remote-debugging-pipe",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
];

pub struct Browser {
    session: Api,
    _driver: Process,
    _profile: TempDir,
}

impl Browser {
    pub async fn start() -> Result<Self> {
        let (profile, port) = (TempDir::new()?, free_port()?);
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={port}")).env("TMPDIR", profile.path());
        let driver = Process::spawn(command, &profile.path().join("chromedriver.log"))?;
        let api = Api::new(&format!("http://127.0.0.1:{port}"), None)?;
        wait_for("chromedriver", DEADLINE, async || Ok(api.get("/status").await?["value"]["ready"] == true)).await?;

        let mut flags = FLAGS.to_vec();
        flags.extend(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let request = api.request(reqwest::Method::POST, "/session").timeout(DEADLINE);
        let reply: Value = request.json(&json!({"capabilities": {"alwaysMatch": wanted}})).send().await?.json().await?;
        let id = reply["value"]["sessionId"].as_str().with_context(|| format!("Chromium did not start: {reply}"))?;
        Ok(Self { session: Api::new(&format!("{}/session/{id}", api.url), None)?, _driver: driver, _profile: profile })
    }

    async fn command(&self, path: &str, body: Value) -> Result<Value> {
        Ok(self.session.post(path, &body).await?["value"].take())
    }

    pub async fn open(&self, url: &str) -> Result<()> {
        self.command("/url", json!({"url": url})).await.map(drop)
    }

    /// As a phone has it. A window cannot be made that narrow.
    pub async fn resize(&self, width: u32, height: u32) -> Result<()> {
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        let command = json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": screen});
        self.command("/goog/cdp/execute", command).await.map(drop)
    }

    /// The value of a JavaScript expression, once it has resolved.
    pub async fn evaluate(&self, expression: &str) -> Result<Value> {
        self.command("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    async fn element(&self, selector: &str) -> Result<String> {
        let found = self.command("/element", json!({"using": "css selector", "value": selector})).await?;
        Ok(format!("/element/{}", found[ELEMENT].as_str().context("no element")?))
    }

    /// Waits for the element. A refresh may replace it at any moment, so a click that misses is tried again.
    pub async fn click(&self, selector: &str) -> Result<()> {
        wait_for(&format!("a click on {selector}"), DEADLINE, async || {
            self.command(&format!("{}/click", self.element(selector).await?), json!({})).await.map(|_| true)
        })
        .await
    }

    /// Presses keys, wherever the focus is.
    pub async fn press(&self, keys: &str) -> Result<()> {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Vec<_>>()});
        self.command("/actions", json!({"actions": [keyboard]})).await.map(drop)
    }

    /// Replaces what the open dialog's field holds.
    pub async fn fill(&self, field: &str, text: &str) -> Result<()> {
        self.click(&format!("dialog[open] [name='{field}']")).await?;
        self.evaluate("document.activeElement.select()").await?;
        self.press(text).await
    }

    /// Waits until the element shows all of `words`, and returns its text.
    pub async fn wait_text(&self, selector: &str, words: &[&str]) -> Result<String> {
        wait_for_value(&format!("{selector} to show {words:?}"), DEADLINE, async || {
            let shown = self.evaluate(&format!("document.querySelector({})?.innerText", json!(selector))).await?;
            let text = shown.as_str().context("it is not there")?;
            ensure!(words.iter().all(|word| text.contains(word)), "it shows {text:?}");
            Ok(Some(text.to_owned()))
        })
        .await
    }

    pub async fn wait_true(&self, expression: &str) -> Result<()> {
        wait_for(expression, DEADLINE, async || Ok(self.evaluate(expression).await? == true)).await
    }

    /// Uncaught errors, failed requests and breaches of the content security policy, since the last call.
    pub async fn console_errors(&self) -> Result<Vec<String>> {
        let log = self.command("/se/log", json!({"type": "browser"})).await?;
        let errors = log.as_array().context("no console log")?.iter().filter(|entry| entry["level"] == "SEVERE");
        Ok(errors.map(|entry| entry["message"].to_string()).collect())
    }

    pub async fn quit(self) -> Result<()> {
        self.session.request(reqwest::Method::DELETE, "").send().await?.error_for_status()?;
        Ok(())
    }
}
