//! `centrifuge replay`

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use centrifuge_ingest::Publisher;
use centrifuge_ingest::replay::{self, Event, Filter, Options, Report};
use centrifuge_schemas::settings::Rate;
use centrifuge_schemas::{Name, Reason, parse};
use clap::ValueHint;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use url::Url;

use crate::config::{self, Config, Publishing, Source, service_url};
use crate::exit::Usage;
use crate::publisher;
use crate::terminal::{count, escape, note, plural, say, table};

#[derive(clap::Args)]
#[command(after_help = "A job must match every filter; a filter given twice matches either value.

Examples:
  centrifuge replay --destination crm --since 12h --dry-run
  centrifuge replay --destination crm --since 12h --rate 500/s --checkpoint crm.checkpoint")]
pub struct Arguments {
    /// Replay everything but cancelled jobs; needed when there is no filter
    #[arg(long)]
    all: bool,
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
    /// The HTTP intake, when Kafka is not configured [default: from api.listen]
    #[arg(long, value_parser = service_url)]
    url: Option<Url>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filter: Filter,
}

pub async fn run(arguments: Arguments, source: &Source) -> Result<()> {
    let Arguments { filter, all, rejects, dry_run, rate, checkpoint, url, json } = arguments;
    let options = Options { filter, rate, checkpoint };
    if options.filter.is_empty() && !all {
        bail!(Usage("give a filter, such as --since 2h or --destination NAME, or --all to replay everything".into()));
    }
    let publishing = Publishing::read(source)?;
    let publisher = if dry_run { None } else { Some(publisher::open(&publishing, url.as_ref()).await?) };
    let (publisher, place) = publisher.unzip();

    let report = replay(source, rejects, publisher.as_deref(), &options).await?;
    if json {
        print_json(&report, dry_run);
    } else {
        print_text(&report, place.as_deref());
    }
    if let Some(failure) = &report.failure {
        let advice = if options.checkpoint.is_some() { "; the same command goes on from its checkpoint" } else { "" };
        bail!("the replay stopped early: {failure}{advice}");
    }
    ensure!(report.is_clean(), "{}, named above; the rest is done", plural(report.problems, "problem"));
    Ok(())
}

async fn replay(
    source: &Source,
    rejects: bool,
    publisher: Option<&dyn Publisher>,
    options: &Options,
) -> Result<Report> {
    let bar = progress_bar(if rejects { "records" } else { "objects" })?;
    let follow = |event: Event| match event {
        Event::Problem(problem) => bar.suspend(|| note!("error: {}", escape(problem))),
        Event::Progress(report) => {
            bar.set_length(report.total);
            bar.set_position(report.read);
            bar.set_message(format!("{} matched, {} published", count(report.matched), count(report.published)));
        }
    };
    let report = if rejects {
        let config = Config::read(source)?;
        let Some(kafka) = &config.kafka else { bail!(Usage("--rejects needs kafka.brokers in the config".into())) };
        replay::from_rejects(kafka, &config.routes, &config.settings, publisher, options, follow).await
    } else {
        replay::from_archive(config::archive(source)?.open()?, publisher, options, follow).await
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

/// Each way of counting, with its largest count first.
fn breakdown(report: &Report) -> [(&'static str, Vec<(String, u64)>); 3] {
    fn sorted<K>(counts: &BTreeMap<K, u64>, label: impl Fn(&K) -> String) -> Vec<(String, u64)> {
        let mut counts: Vec<_> = counts.iter().map(|(key, jobs)| (label(key), *jobs)).collect();
        counts.sort_by_key(|(_, jobs)| std::cmp::Reverse(*jobs));
        counts
    }
    [
        ("destination", sorted(&report.by_destination, Name::to_string)),
        ("reason", sorted(&report.by_reason, Reason::to_string)),
        ("status", sorted(&report.by_status, |status| status.map_or("none".into(), |status| status.to_string()))),
    ]
}

fn print_json(report: &Report, dry_run: bool) {
    if dry_run {
        let counts = breakdown(report).map(|(by, counts)| (format!("by_{by}"), BTreeMap::from_iter(counts)));
        say!("{}", json!(BTreeMap::from(counts)));
    }
    let mut summary = json!({"matched": report.matched, "published": report.published});
    if report.cancelled > 0 {
        summary["cancelled"] = report.cancelled.into();
    }
    say!("{summary}");
}

fn print_text(report: &Report, published_to: Option<&str>) {
    let matched = plural(report.matched, "job");
    let cancelled = match report.cancelled {
        0 => String::new(),
        jobs => format!(" Left out {}; --reason cancelled picks those.", plural(jobs, "cancelled job")),
    };
    let Some(place) = published_to else {
        for (by, counts) in breakdown(report).into_iter().filter(|(_, counts)| !counts.is_empty()) {
            let rows = counts.into_iter().map(|(label, jobs)| vec![label, count(jobs)]).collect();
            say!("{}\n", table(&[&by.to_uppercase(), "JOBS"], rows));
        }
        return say!("{matched} matched. Nothing was published, as this is a dry run.{cancelled}");
    };
    let earlier = match report.already_published {
        0 => String::new(),
        jobs => format!(" The checkpoint had {} already.", count(jobs)),
    };
    say!("{matched} matched; {} published to {place}.{earlier}{cancelled}", count(report.published));
}
