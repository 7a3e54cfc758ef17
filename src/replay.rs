//! `centrifuge replay`

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use centrifuge_api::operator::Flushed;
use centrifuge_cluster::http::Proxy;
use centrifuge_ingest::Publisher;
use centrifuge_ingest::replay::{self, Event, Filter, Options, Report};
use centrifuge_schemas::settings::Rate;
use centrifuge_schemas::{Timestamp, parse};
use centrifuge_storage::archive::Archive;
use clap::ValueHint;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use url::Url;

use crate::config::{self, Config, Publishing, Source, service_url};
use crate::exit::Usage;
use crate::terminal::{count, escape, note, plural, say, table};
use crate::{operate, publisher};

/// A Director gathers the jobs that it gives up for 5 s, and then writes their object.
const ARCHIVE_DELAY: Duration = Duration::from_secs(6);
/// Longer than a Manager waits for a Director.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
#[command(after_help = "A job must match every filter; a filter given twice matches either value.

Examples:
  centrifuge replay --destination crm --since 12h --dry-run
  centrifuge replay --destination crm --since 12h --rate 500/s --checkpoint crm.checkpoint")]
pub struct Arguments {
    /// Replay everything but cancelled jobs; needed when there is no filter
    #[arg(long)]
    all: bool,
    /// Also send jobs that an earlier replay has delivered, or still has waiting
    #[arg(long, conflicts_with = "rejects")]
    again: bool,
    /// Try rejected records again under today's config, in place of archived jobs
    #[arg(long)]
    rejects: bool,
    /// Publish nothing; count what matches by destination, reason and status
    #[arg(long)]
    dry_run: bool,
    /// Publish no faster than this, such as 500/s
    #[arg(long, value_parser = parse::rate)]
    rate: Option<Rate>,
    /// Keep progress in this file, and go on from it
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    checkpoint: Option<PathBuf>,
    /// A Manager's API and, when Kafka is not configured, the HTTP intake [default: from api.listen]
    #[arg(long, value_parser = service_url)]
    url: Option<Url>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filter: Filter,
}

pub async fn run(arguments: Arguments, source: &Source) -> Result<()> {
    let Arguments { filter, all, again, rejects, dry_run, rate, checkpoint, url, json } = arguments;
    let options = Options { filter, rate, checkpoint, again, ..Options::default() };
    if options.filter.is_empty() && !all {
        bail!(Usage("give a filter, such as --since 2h or --destination NAME, or --all to replay everything".into()));
    }
    let publishing = Publishing::read(source)?;
    let publisher = if dry_run { None } else { Some(publisher::open(&publishing, url.as_ref()).await?) };
    let (publisher, place) = publisher.unzip();

    let archive = if rejects { None } else { Some(open_archive(source)?) };
    if archive.is_some() {
        await_latest(&options.filter, &publishing, url.as_ref()).await?;
    }

    let report = replay(source, archive.clone(), publisher.as_deref(), &options).await?;
    if json {
        print_json(&report, dry_run);
    } else if report.matched > 0 || report.failure.is_none() {
        print_text(&report, place.as_deref());
    }
    if report.ordered > 0 {
        let (jobs, verb) = (plural(report.ordered, "job"), if report.ordered == 1 { "has" } else { "have" });
        note!("{jobs} {verb} an order key. A key's jobs go out in their first order, but may arrive after newer ones.");
    }
    if let Some(archive) = archive.filter(|_| report.matched == 0 && report.failure.is_none()) {
        note!("Looked in {}, which has {} from that time.", escape(archive.location()), plural(report.total, "object"));
    }
    if let Some(failure) = &report.failure {
        let advice = if options.checkpoint.is_some() { "; the same command goes on from its checkpoint" } else { "" };
        bail!("the replay stopped early: {failure}{advice}");
    }
    ensure!(report.is_clean(), "{}, named above; the rest is done", plural(report.problems, "problem"));
    Ok(())
}

/// A Director makes the folder when it starts, so without one this is the wrong place.
fn open_archive(source: &Source) -> Result<Arc<dyn Archive>> {
    let archive = config::archive(source)?.open()?;
    if let Some(folder) = archive.folder().filter(|folder| !folder.exists()) {
        let config = source.path().map_or("no config file was found".into(), |path| format!("by {}", path.display()));
        bail!("there is no archive in {} ({config}); give the cluster's config with --config", folder.display());
    }
    Ok(archive)
}

/// Returns once the jobs that were given up a moment ago are in the archive, if the filter reaches that far.
async fn await_latest(filter: &Filter, publishing: &Publishing, url: Option<&Url>) -> Result<()> {
    let now = Timestamp::now();
    if filter.window(now).map_err(|error| Usage(error.to_string()))?.end < now {
        return Ok(());
    }
    let client = operate::client(&publishing.api, url, Proxy::FromEnvironment)?;
    match tokio::time::timeout(FLUSH_TIMEOUT, client.post("flush", &())).await {
        Ok(Ok(Flushed { unanswered })) => {
            unanswered
                .iter()
                .for_each(|part| note!("warning: the latest jobs may be missing: {}", escape(&part.to_string())));
        }
        Ok(Err(_)) => {
            let (origin, seconds) = (client.origin(), ARCHIVE_DELAY.as_secs());
            note!(
                "No Manager at {origin} takes this command's call, so it waits {seconds} s for jobs that were just given up."
            );
            tokio::time::sleep(ARCHIVE_DELAY).await;
        }
        Err(_) => note!("warning: the latest jobs may be missing: {} does not answer", client.origin()),
    }
    Ok(())
}

/// Without an archive, it reads the rejects topic.
async fn replay(
    source: &Source,
    archive: Option<Arc<dyn Archive>>,
    publisher: Option<&dyn Publisher>,
    options: &Options,
) -> Result<Report> {
    let bar = progress_bar(if archive.is_none() { "records" } else { "objects" })?;
    let follow = |event: Event| match event {
        Event::Problem(problem) => bar.suspend(|| note!("error: {}", escape(problem))),
        Event::Warning(warning) => bar.suspend(|| note!("warning: {}", escape(warning))),
        Event::Progress(report) => {
            bar.set_length(report.total);
            bar.set_position(report.read);
            bar.set_message(format!("{} matched, {} published", count(report.matched), count(report.published)));
        }
    };
    let report = if let Some(archive) = archive {
        replay::from_archive(archive, publisher, options, follow).await
    } else {
        let config = Config::read(source)?;
        let Some(kafka) = &config.kafka else { bail!(Usage("--rejects needs kafka.brokers in the config".into())) };
        replay::from_rejects(kafka, config.shapers()?, &config.settings, publisher, options, follow).await
    };
    Ok(report.map_err(|error| Usage(error.to_string()))?)
}

/// It draws only when standard error is a terminal, and is cleared when it is dropped.
fn progress_bar(unit: &str) -> Result<ProgressBar> {
    let template = format!("{{spinner}} [{{bar:30}}] {{human_pos}}/{{human_len}} {unit}, {{msg}} ({{elapsed}})");
    let bar = ProgressBar::new(0).with_style(ProgressStyle::with_template(&template)?.progress_chars("=> "));
    bar.set_message("listing");
    bar.enable_steady_tick(Duration::from_millis(200));
    Ok(bar)
}

/// Each count that is not zero: with its name in JSON, and in words.
fn left_out(report: &Report) -> impl Iterator<Item = (&'static str, u64, String)> {
    let Report { cancelled, already_delivered: delivered, still_waiting: waiting, .. } = *report;
    let replayed = |jobs, what| format!("{} that an earlier replay {what}; --again sends those", plural(jobs, "job"));
    let all = [
        ("cancelled", cancelled, format!("{}; --reason cancelled picks those", plural(cancelled, "cancelled job"))),
        ("already_delivered", delivered, replayed(delivered, "has delivered")),
        ("still_waiting", waiting, replayed(waiting, "still has waiting")),
    ];
    all.into_iter().filter(|(_, jobs, _)| *jobs > 0)
}

fn print_json(report: &Report, dry_run: bool) {
    if dry_run {
        let counts = report.breakdown().map(|(by, counts)| (format!("by_{by}"), counts));
        say!("{}", json!(BTreeMap::from(counts)));
    }
    let mut summary = json!({"matched": report.matched, "published": report.published});
    for (name, jobs, ..) in left_out(report) {
        summary[name] = jobs.into();
    }
    if report.ordered > 0 {
        summary["ordered"] = report.ordered.into();
    }
    say!("{summary}");
}

fn print_text(report: &Report, published_to: Option<&str>) {
    let matched = plural(report.matched, "job");
    let left_out: String = left_out(report).map(|(.., words)| format!(" Left out {words}.")).collect();
    let Some(place) = published_to else {
        for (by, counts) in report.breakdown().into_iter().filter(|(_, counts)| !counts.is_empty()) {
            let mut counts = Vec::from_iter(counts);
            counts.sort_by_key(|(_, jobs)| std::cmp::Reverse(*jobs));
            let rows = counts.into_iter().map(|(label, jobs)| vec![label, count(jobs)]).collect();
            say!("{}\n", table(&[&by.to_uppercase(), "JOBS"], rows));
        }
        return say!("{matched} matched. Nothing was published, as this is a dry run.{left_out}");
    };
    let earlier = match report.already_published {
        0 => String::new(),
        jobs => format!(" The checkpoint had {} already.", count(jobs)),
    };
    say!("{matched} matched; {} published to {place}.{earlier}{left_out}", count(report.published));
}
