//! Applies a changed config to the running process, or refuses it whole.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::Tokens;
use centrifuge_cluster::sources::Keyring;
use centrifuge_schemas::settings::Settings;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use rustls::ServerConfig;
use tokio::signal::unix::Signal;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tracing::{error, info, warn};

use super::document::{Digests, Document};
use super::files::Files;
use super::root::Config;
use super::source::{ConfigError, Source};

const POLL: Duration = Duration::from_millis(250);
/// Once files have changed, they are looked at this often until they are read.
const CLOSE_POLL: Duration = Duration::from_millis(50);
/// They are read when they have stayed unchanged for this long, so that one that is half written is not applied.
const QUIET: Duration = Duration::from_millis(500);
/// Files that keep changing are read in their first short lull after this,
const LULL_AFTER: Duration = Duration::from_millis(750);
/// and after this in any case.
const LONGEST_WAIT: Duration = Duration::from_millis(1250);

/// What a reload can change.
#[derive(Clone)]
pub struct Live {
    pub settings: watch::Sender<Arc<Settings>>,
    pub retiring: watch::Sender<BTreeSet<String>>,
    pub tokens: watch::Sender<Tokens>,
    pub keys: watch::Sender<Keyring>,
    /// For the HTTP listener, if it speaks HTTPS.
    pub tls: watch::Sender<Option<Arc<ServerConfig>>>,
    /// Why the last reload was refused, if it was.
    pub refusal: watch::Sender<Option<String>>,
}

pub struct Reloader {
    source: Source,
    files: Files,
    /// Of the config that the process started with.
    digests: Digests,
    /// A listener of this process that is not on loopback. It stays there whatever the file says later.
    exposed: Option<(&'static str, SocketAddr)>,
    live: Live,
    reloads: Family<[(&'static str, &'static str); 1], Counter>,
    successful: Gauge,
    restart_needed: Gauge,
}

impl Reloader {
    pub fn new(source: Source, config: &Config, metrics: &mut Registry) -> (Self, Live) {
        let live = Live {
            settings: watch::Sender::new(config.settings.clone()),
            retiring: watch::Sender::new(config.jobdb.retiring.iter().cloned().collect()),
            tokens: watch::Sender::new(config.access.tokens.clone()),
            keys: watch::Sender::new(config.catalog_keys.clone()),
            tls: watch::Sender::new(config.access.tls.clone()),
            refusal: watch::Sender::new(None),
        };
        let mut reloader = Self {
            source,
            files: config.files.clone(),
            digests: config.digests.clone(),
            exposed: config.exposed_listener(),
            live: live.clone(),
            reloads: Family::default(),
            successful: Gauge::default(),
            restart_needed: Gauge::default(),
        };
        reloader.pin_file();
        reloader.successful.set(1);
        for result in ["applied", "refused"] {
            drop(reloader.reloads.get_or_create(&[("result", result)]));
        }
        let metrics = metrics.sub_registry_with_prefix("config");
        metrics.register("reloads", "Reloads of the config, by result", reloader.reloads.clone());
        metrics.register("last_reload_successful", "0 while the config file is refused", reloader.successful.clone());
        metrics.register("restart_needed", "1 while a change waits for a restart", reloader.restart_needed.clone());
        (reloader, live)
    }

    pub async fn run(mut self, mut hangups: Signal) {
        loop {
            tokio::select! {
                Some(()) = hangups.recv() => {}
                () = settled_change(&self.files) => {}
            }
            self.reload().await;
        }
    }

    pub(super) async fn reload(&mut self) {
        self.pin_file();
        let source = self.source.clone();
        let outcome = match tokio::task::spawn_blocking(move || read_again(&source)).await {
            Ok((outcome, files)) => {
                self.files = files;
                outcome.and_then(|config| self.keep_guarded(config))
            }
            Err(error) => Err(ConfigError(error.to_string())),
        };
        self.live.refusal.send_replace(outcome.as_ref().err().map(ToString::to_string));
        self.successful.set(outcome.is_ok().into());
        self.reloads.get_or_create(&[("result", if outcome.is_ok() { "applied" } else { "refused" })]).inc();
        match outcome {
            Ok(config) => self.apply(config),
            Err(cause) => error!(cause = cause.to_string(), "refused the new config; the old one stays in force"),
        }
    }

    /// Once the default file has been used, its absence is an error and no longer means the defaults.
    fn pin_file(&mut self) {
        self.source.file = self.source.path().map(Into::into);
    }

    fn keep_guarded(&self, config: Config) -> Result<Config, ConfigError> {
        match self.exposed {
            Some((key, address)) if config.api.token.is_none() => Err(ConfigError(format!(
                "api.token: it is required until a restart, because this process's {key} ({address}) is not on loopback"
            ))),
            _ => Ok(config),
        }
    }

    fn apply(&self, config: Config) {
        let destinations = config.settings.destinations.len();
        let changed = replace(&self.live.settings, config.settings)
            | replace(&self.live.retiring, config.jobdb.retiring.into_iter().collect())
            | replace(&self.live.keys, config.catalog_keys)
            | replace(&self.live.tokens, config.access.tokens);
        self.live.tls.send_replace(config.access.tls);
        info!(destinations, changed, "reloaded the config");
        let keys = needing_restart(&self.digests, &config.digests);
        self.restart_needed.set((!keys.is_empty()).into());
        if !keys.is_empty() {
            warn!(keys = keys.join(", "), "these changes take effect only after a restart");
        }
    }
}

/// Waits until the files differ from `read`, and it is time to read them again.
pub(super) async fn settled_change(read: &Files) {
    let mut seen = read.now();
    while seen == *read {
        sleep(POLL).await;
        seen = read.now();
    }
    let (first, mut last) = (Instant::now(), Instant::now());
    while last.elapsed() < QUIET && first.elapsed() < LONGEST_WAIT {
        sleep(CLOSE_POLL).await;
        let now = read.now();
        if now != seen {
            (seen, last) = (now, Instant::now());
        } else if first.elapsed() >= LULL_AFTER {
            return;
        }
    }
}

/// An empty config is valid and would remove every destination, but it is what a failed write leaves, and what a pipe
/// gives the second time.
fn read_again(source: &Source) -> (Result<Config, ConfigError>, Files) {
    let mut document = Document::new(source);
    let Some(path) = source.path() else { return (Config::from_document(&mut document), document.files) };
    document.files.watch(path);
    let is_special = path.metadata().is_ok_and(|file| !file.is_file());
    let outcome = (!is_special).then(|| Config::from_document(&mut document)).filter(|_| !document.is_blank);
    let refusal = || Err(ConfigError(format!("{} is empty, or not a file that can be read again", path.display())));
    (outcome.unwrap_or_else(refusal), document.files)
}

fn replace<T: PartialEq>(sender: &watch::Sender<T>, new: T) -> bool {
    sender.send_if_modified(|current| std::mem::replace(current, new) != *current)
}

pub(super) fn needing_restart<'a>(old: &'a Digests, new: &'a Digests) -> Vec<&'a str> {
    let is_live = |key: &str| match key.split_once('.') {
        Some(("api", key)) => key != "listen",
        Some(("catalog", key)) => key != "url",
        Some((section, _)) => matches!(section, "delivery" | "destinations") || key == "jobdb.retiring",
        None => false,
    };
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).map(String::as_str).collect();
    keys.into_iter().filter(|key| !is_live(key) && old.get(*key) != new.get(*key)).collect()
}
