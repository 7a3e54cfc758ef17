//! `centrifuge check`: the config, and each service that it names.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use centrifuge_cluster::sources::{Keyring, check_keys};
use centrifuge_director::check_token;
use centrifuge_ingest::check_kafka;
use centrifuge_schemas::keys::join;
use centrifuge_schemas::route::{Envelope, Field, Route};
use centrifuge_schemas::settings::Settings;
use centrifuge_schemas::{Destination, Timestamp, mask, parse};
use centrifuge_storage::history::{History, Upkeep};
use centrifuge_storage::jobdb::JobDbServer;
use centrifuge_storage::permissions::is_state_file;
use futures_util::future::try_join_all;
use serde::Serialize;
use serde_json::json;
use tokio::runtime::Handle;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::config::{Config, Source};
use crate::serve::{https, sources, storage};
use crate::telemetry::collector;
use crate::terminal::{escape, note, plural, say, table};

/// Longer than any client's own timeout, whose error says more.
const TRIAL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Serialize)]
struct Finding {
    service: &'static str,
    target: String,
    ok: bool,
    error: Option<String>,
    warnings: Vec<String>,
}

impl Finding {
    fn new(service: &'static str, target: String, outcome: Result<Vec<String>>) -> Self {
        let error = outcome.as_ref().err().map(|error| format!("{error:#}"));
        Self { service, target, ok: error.is_none(), error, warnings: outcome.unwrap_or_default() }
    }
}

pub async fn run(source: &Source, json: bool) -> Result<()> {
    let file = source.path().map_or("no file; the defaults".into(), |path| path.display().to_string());
    let config = Config::read(source).inspect_err(|error| {
        if json {
            print_json(&[Finding::new("config", file.clone(), Err(anyhow!("{error}")))]);
        }
    })?;
    let mut findings = vec![Finding::new("config", file, Ok(warnings(&config)))];
    findings.extend(try_join_all(trials(&config).await?).await?);
    if json {
        print_json(&findings);
    } else {
        print_text(&config, &findings);
    }
    let mut failed: Vec<_> = findings.iter().filter(|finding| !finding.ok).map(|finding| finding.service).collect();
    failed.dedup();
    ensure!(failed.is_empty(), "the check failed for {}", failed.join(", "));
    Ok(())
}

/// What is right for one role's process and wrong for another's.
fn warnings(config: &Config) -> Vec<String> {
    let unreachable = config.consul.is_some() && config.director.address(config.director.listen.0).is_none();
    let advice = "a Director that listens on every interface needs director.advertise, and will not start without it";
    let routes = config.routes.iter().flat_map(|route| route_warnings(route, &config.settings));
    unreachable.then(|| advice.to_owned()).into_iter().chain(config.tracing.warnings.clone()).chain(routes).collect()
}

fn route_warnings(route: &Route, settings: &Settings) -> impl Iterator<Item = String> {
    let is_by_value = route.fields().any(|field| matches!(field, Field::Json(_)));
    let strays = (route.on_delete.is_some() && is_by_value).then_some(match route.unwrap {
        Some(Envelope::Debezium) => "a delete has a \"json:\" part only if the database logs whole rows",
        _ => "a tombstone has no value to find a \"json:\" part in; take that from the key or a header",
    });
    let is_batched = route.destinations.iter().any(|name| settings.destinations[name].batch.is_some());
    let varies =
        route.request.iter().flat_map(|it| it.path.iter().chain(it.headers.values())).any(|it| it.contains("{{"));
    let small = (is_batched && varies).then_some("only records with the same path and headers can share a batch");
    strays.into_iter().chain(small).map(|warning| format!("the route of {:?}: {warning}", route.topic))
}

type Trial = JoinHandle<Finding>;

/// `work` gives its warnings. It has a thread to itself, because some clients load their certificates at first use,
/// which on a busy machine would use up another's timeout.
fn trial(
    service: &'static str,
    target: String,
    work: impl Future<Output = Result<Vec<String>>> + Send + 'static,
) -> Trial {
    spawn_blocking(move || {
        let silent = |_| Err(anyhow!("no answer within {} s", TRIAL_TIMEOUT.as_secs()));
        let outcome = Handle::current().block_on(tokio::time::timeout(TRIAL_TIMEOUT, work));
        Finding::new(service, target, outcome.unwrap_or_else(silent))
    })
}

async fn plain(check: impl Future<Output = Result<(), impl Into<anyhow::Error>>>) -> Result<Vec<String>> {
    check.await.map(|()| Vec::new()).map_err(Into::into)
}

async fn trials(config: &Config) -> Result<Vec<Trial>> {
    // A trial starts at once, so whatever can fail comes first.
    let (servers, registry) = (storage::mysql_servers(config)?, storage::consul(config)?);
    let catalog = storage::catalog_server(config)?;
    let keys = match &config.catalog_keys.0[..] {
        [] => None,
        given => {
            let keys = Keyring(given.iter().cloned().chain(sources::key_file(config).await?).collect());
            Some((keys, storage::sources_catalog(config)?))
        }
    };
    let (store, schemas) = (config.archive.open()?, config.shapers()?.registry);
    let mut trials = Vec::new();
    if let Some(tls) = config.access.tls.clone() {
        trials.push(trial("api", config.api.url(), plain(https::check(tls, config.api.certificates.clone()))));
    }
    if let Some(kafka) = config.kafka.clone() {
        let routes = config.routes.clone();
        trials.push(trial("kafka", kafka.brokers.clone(), async move { Ok(check_kafka(&kafka, &routes).await?) }));
    }
    if let Some(registry) = schemas {
        trials.push(trial("schema_registry", registry.origin(), plain(async move { registry.check().await })));
    }
    for name in config.settings.destinations.iter().filter(|(_, it)| it.oauth2.is_some()).map(|(name, _)| name) {
        let (settings, destination) = (config.settings.clone(), Destination::Named(name.clone()));
        let check = async move { check_token(&settings, &destination).await.map_err(anyhow::Error::msg) };
        trials.push(trial("oauth2", join("destinations", name), plain(check)));
    }
    for server in servers {
        trials.push(trial("mysql", server.name().to_owned(), plain(async move { server.check().await })));
    }
    trials.push(match registry.zip(config.consul.as_ref()) {
        Some((registry, consul)) => {
            let fleet = storage::fleet_to_inspect(config)?;
            let check = async move { registry.check().await.and(fleet.check().await) };
            trial("consul", mask::origin(&consul.url), plain(check))
        }
        None => {
            let (folders, cluster) = ([config.data_dir.clone(), config.sqlite_folder()], config.cluster.clone());
            trial("data_dir", config.data_dir.display().to_string(), plain(async move { usable(folders, &cluster) }))
        }
    });
    if let Some(server) = catalog {
        trials.push(trial("catalog", server.name().to_owned(), plain(async move { server.check_catalog().await })));
    }
    if let Some((keys, log)) = keys {
        let check = async move { check_keys(&log.load().await?, keys).map_err(anyhow::Error::msg) };
        trials.push(trial("keys", "catalog.keys".to_owned(), plain(check)));
    }
    let location = store.location().to_owned();
    let history = Arc::new(History::new(store.clone(), config.history));
    let check = async move {
        store.check().await?;
        store.check_reading().await?;
        check_history(history).await
    };
    trials.push(trial("archive", location, check));
    if config.has_catalog_on_mysql() {
        let fleet = storage::fleet_to_inspect(config)?;
        trials.push(trial("cluster", config.cluster.clone(), plain(async move { fleet.check_identity().await })));
    }
    if let Some(endpoint) = config.tracing.endpoint.clone() {
        let target = mask::origin(&endpoint);
        trials.push(trial("tracing", target, plain(async move { collector::check(&endpoint).await })));
    }
    Ok(trials)
}

/// A run by another user, such as root, may have left files that this one cannot write to.
fn usable(folders: [PathBuf; 2], cluster: &str) -> Result<()> {
    for folder in folders {
        writable(&folder)?;
        if !folder.exists() {
            break;
        }
        for entry in fs::read_dir(&folder).with_context(|| format!("cannot list {}", folder.display()))? {
            let (path, name) = entry.map(|entry| (entry.path(), entry.file_name().display().to_string()))?;
            let is_ours = name.starts_with(&format!("centrifuge_{cluster}_")) || is_state_file(&name, cluster);
            // A running process may drop a JobDB meanwhile.
            if is_ours
                && let Err(error) = File::options().read(true).write(true).open(&path)
                && path.exists()
            {
                return Err(error).with_context(|| format!("cannot write to {}", path.display()));
            }
        }
    }
    Ok(())
}

/// Whether the folder can be written to or made, without making it.
fn writable(folder: &Path) -> Result<()> {
    let folder = std::path::absolute(folder)?;
    let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(&folder);
    ensure!(nearest.is_dir(), "{} is not a folder", nearest.display());
    tempfile::tempfile_in(nearest).map(drop).with_context(|| format!("cannot write to {}", nearest.display()))
}

fn print_json(findings: &[Finding]) {
    say!("{}", json!({"ok": findings.iter().all(|finding| finding.ok), "checks": findings}));
}

fn print_text(config: &Config, findings: &[Finding]) {
    let (destinations, routes) = (config.settings.destinations.len() as u64, config.routes.len() as u64);
    let rows = findings.iter().map(|Finding { service, target, ok, error, .. }| {
        let detail = match error {
            Some(error) if error.contains(target) => error.clone(),
            Some(error) => format!("{target}: {error}"),
            None if *service == "config" => {
                format!("{target} ({}, {})", plural(destinations, "destination"), plural(routes, "route"))
            }
            None => target.clone(),
        };
        vec![if *ok { "ok" } else { "FAILED" }.to_owned(), (*service).to_owned(), detail]
    });
    say!("{}", table(&[], rows.collect()));
    for Finding { service, warnings, .. } in findings {
        warnings.iter().for_each(|warning| note!("warning: {service}: {}", escape(warning)));
    }
}

/// Returns warnings.
async fn check_history(history: Arc<History>) -> Result<Vec<String>> {
    let (retain, is_kept) = (parse::duration_text(history.retention.retain), history.is_kept());
    let upkeep = Upkeep::new(history);
    let refusal = if is_kept { upkeep.check().await.err() } else { None };
    let refusal = refusal.map(|error| format!("the history will be kept, but not merged or expired: {error}"));
    let overdue = upkeep.overdue(Timestamp::now()).await?.map(|oldest| {
        format!("the history goes back to {oldest}, and a Manager deletes what is older than history.retain ({retain})")
    });
    Ok(refusal.into_iter().chain(overdue).collect())
}
