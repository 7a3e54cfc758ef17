//! `centrifuge stats`.

use std::time::Duration;

use anyhow::Result;
use centrifuge_api::operator::{Figures, Grouping, Stats, StatsGroup};
use centrifuge_schemas::parse;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Serialize;

use super::call::{self, Call};
use super::format::or_none;
use crate::config::Api;
use crate::terminal::{count, table};

// Serialized, they are the request's query.
#[derive(Args, Serialize)]
#[command(after_help = "An event counts once: by its first delivery, or else by how its last replay ended.

Examples:
  centrifuge stats --source shop-42 --since 7d --late-after 5m
  centrifuge stats --destination crm --group-by day")]
pub struct Arguments {
    #[command(flatten)]
    #[serde(flatten)]
    queues: call::Queues,
    #[command(flatten)]
    #[serde(flatten)]
    times: call::Times,
    /// A delivery is late if it took longer than this [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| parse::duration(text).map(parse::duration_text))]
    late_after: Option<String>,
    /// One row for each
    #[arg(long, value_name = "WHAT", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(["source", "destination", "hour", "day"]).try_map(|name| name.parse::<Grouping>()))]
    group_by: Option<Grouping>,
    #[command(flatten)]
    #[serde(skip)]
    call: Call,
}

pub async fn show(arguments: &Arguments, api: &Api) -> Result<()> {
    let stats: Stats = arguments.call.client(api)?.get("stats", arguments).await?;
    arguments.call.print(&stats, &stats.unanswered, || {
        let mut rows: Vec<_> = stats.groups.iter().map(|group| row(label(group), &group.figures)).collect();
        rows.push(row("all".to_owned(), &stats.total));
        let by = super::format::label(arguments.group_by).replace('-', "").to_uppercase();
        let header = [&*by, "SUCCEEDED", "AFTER RETRY", "LATE", "DISCARDED", "ARCHIVED", "PENDING", "P50", "P99"];
        let late = Duration::try_from_secs_f64(stats.late_after_seconds).map(parse::duration_text).unwrap_or_default();
        let Figures { succeeded, discarded, archived, unmatched, pending, .. } = stats.total;
        let remark = match succeeded + discarded + archived + pending {
            _ if unmatched > 0 => {
                format!("{} more matched no pair. Late is over {late} after acceptance", count(unmatched))
            }
            0 => "No event matches; names are exact, in letter case and spaces too".to_owned(),
            _ => format!("Late is over {late} after acceptance"),
        };
        format!("{}\n\n{remark}. {}.", table(&header, rows), stats.reach.describe())
    })
}

fn label(group: &StatsGroup) -> String {
    let time = |time, form| jiff::Timestamp::from(time).strftime(form).to_string();
    let period = group.hour.map(|hour| time(hour, "%F %H:00")).or(group.day.map(|day| time(day, "%F")));
    or_none(group.source.as_ref().or(group.destination.as_ref()).map(ToString::to_string).or(period))
}

fn row(label: String, figures: &Figures) -> Vec<String> {
    let Figures { succeeded, succeeded_after_retry, late, discarded, archived, pending, .. } = *figures;
    let counts = [succeeded, succeeded_after_retry, late, discarded, archived, pending].map(count);
    let times = [figures.p50_seconds, figures.p99_seconds].map(|time| or_none(time.map(seconds)));
    [label].into_iter().chain(counts).chain(times).collect()
}

fn seconds(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{:.0}ms", seconds * 1e3),
        ..60.0 => format!("{}s", (seconds * 10.0).round() / 10.0),
        _ => super::format::duration(seconds.round() as u64),
    }
}
