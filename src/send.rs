//! `centrifuge send`

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use centrifuge_cluster::http::Proxy;
use centrifuge_ingest::send::Jobs;
use centrifuge_schemas::limits::CLOCK_SKEW;
use centrifuge_schemas::{Job, JobId, Timestamp};
use clap::ValueHint;
use serde_json::json;
use url::Url;

use crate::config::{Publishing, Source, service_url};
use crate::exit::Usage;
use crate::operate::SentEvent;
use crate::terminal::{escape, note, plural, say};
use crate::{operate, publisher};

#[derive(clap::Args)]
#[command(after_help = r#"Every job is checked before any is published. Their ids go to standard output.

Example:
  echo '{"source": "shop-42", "destination": "crm", "payload": {"order": 17}}' | centrifuge send --wait"#)]
pub struct Arguments {
    /// The jobs [default: standard input]
    #[arg(value_hint = ValueHint::FilePath)]
    file: Option<PathBuf>,
    /// Follow each job's attempts until it ends; fail unless all succeed
    #[arg(long)]
    wait: bool,
    /// The API, for the HTTP intake and for --wait [default: from api.listen]
    #[arg(long, value_parser = service_url)]
    url: Option<Url>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(arguments: Arguments, source: &Source) -> Result<()> {
    let Arguments { file, wait, url, json } = arguments;
    let publishing = Publishing::read(source)?;
    let jobs = tokio::task::spawn_blocking(|| read(file)).await??;
    let (publisher, place) = publisher::open(&publishing, url.as_ref()).await?;

    let (mut ids, mut events, since) = (Vec::new(), HashMap::new(), Timestamp::now() - CLOCK_SKEW);
    let published = |id: JobId, job: &Job| {
        if wait && job.is_event() {
            let idempotency_key = job.idempotency_key.clone().unwrap_or_else(|| id.to_string());
            events.insert(id, SentEvent { source: job.queue.source.clone(), idempotency_key, since });
        }
        if wait || json { ids.push(id) } else { say!("{id}") }
    };
    let report = jobs.publish(&*publisher, published).await;
    report.problems.iter().for_each(|problem| note!("error: {}", escape(problem)));
    if json {
        say!("{}", json!({"published": report.published, "ids": ids}));
    } else if report.problems.is_empty() {
        note!("Published {} to {place}.", plural(report.published, "job"));
    }
    ensure!(report.problems.is_empty(), "published {} of {} jobs to {place}", report.published, jobs.count);
    if wait {
        let client = operate::client(&publishing.api, url.as_ref(), Proxy::FromEnvironment)?;
        ids.retain(|id| !events.contains_key(id));
        for event in events.values() {
            ids.extend(event.jobs(&client).await?);
        }
        operate::follow(&client, &ids, json).await?;
    }
    Ok(())
}

fn read(file: Option<PathBuf>) -> Result<Jobs> {
    let Some(path) = file.filter(|path| path.as_os_str() != "-") else {
        if io::stdin().is_terminal() {
            note!("Type one job a line, then Ctrl-D.");
        }
        return Ok(Jobs::read(io::stdin().lock())?);
    };
    let file = File::open(&path).map_err(|error| Usage(format!("cannot read {}: {error}", path.display())))?;
    Ok(Jobs::read(file)?)
}
