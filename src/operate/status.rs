//! `centrifuge status`.

use anyhow::Result;
use centrifuge_api::operator::{Destinations, DirectorView, Health, Status, describe};
use centrifuge_cluster::registry::{FleetEvent, IngestInfo, JobDbInfo};

use super::call::Call;
use super::format::{ago, duration, label, or_none};
use super::queues;
use crate::config::Api;
use crate::terminal::{count, table};

/// `centrifuge destinations` has the rest.
const WORST_DESTINATIONS: usize = 5;
/// `--json` and the dashboard have the rest.
const LATEST_EVENTS: usize = 5;

pub async fn show(call: &Call, api: &Api) -> Result<()> {
    let client = call.client(api)?;
    let query = [("limit", WORST_DESTINATIONS)];
    let (status, mut worst): (Status, Destinations) =
        tokio::try_join!(client.get("status", &()), client.get("destinations", &query))?;
    worst.destinations.retain(|view| view.health < Health::Unknown);
    call.print(&status, &status.unanswered, || {
        let sections = [
            Some(summary(&status)),
            (!worst.destinations.is_empty()).then(|| queues::destination_table(&worst.destinations)),
            (!status.directors.is_empty()).then(|| directors(&status)),
            (!status.ingests.is_empty()).then(|| ingests(&status.ingests)),
            (!status.jobdbs.is_empty()).then(|| jobdbs(&status.jobdbs)),
            (!status.events.is_empty()).then(|| events(&status.events)),
        ];
        sections.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
    })
}

fn summary(status: &Status) -> String {
    let jobs = &status.jobs;
    let after_retry = count(jobs.succeeded_after_retry);
    let (in_flight, queues) = (count(status.in_flight), count(status.queues));
    let moving =
        if status.moving > 0 { format!(", {} between Directors", count(status.moving)) } else { String::new() };
    let mut rows = vec![
        ("Cluster", format!("{} (version {})", status.cluster, status.version)),
        ("Leader", or_none(status.leader.as_ref())),
        ("Accepted", count(jobs.accepted)),
        ("Succeeded", format!("{} ({after_retry} after a retry)", count(jobs.succeeded))),
        ("Discarded", count(jobs.discarded)),
        ("Archived", count(jobs.archived)),
        ("Pending", format!("{} ({in_flight} in flight{moving}; queues: {queues})", count(jobs.pending))),
        ("Kafka lag", or_none(status.kafka_lag.map(count))),
    ];
    rows.extend(status.pauses.iter().map(|pause| ("Paused", describe(pause))));
    rows.extend(status.problems.iter().map(|problem| ("PROBLEM", problem.clone())));
    table(&[], rows.into_iter().map(|(name, value)| vec![name.to_owned(), value]).collect())
}

fn directors(status: &Status) -> String {
    let row = |DirectorView { member, report }: &DirectorView| {
        let report = report.as_ref();
        vec![
            member.id.clone(),
            report.map_or_else(|| "unreachable".to_owned(), |report| label(report.phase)),
            or_none(report.map(|report| count(report.jobs.pending))),
            or_none(report.map(|report| count(report.in_flight))),
            or_none(report.map(|report| count(report.queues))),
            or_none(report.map(|report| duration(status.at.since(report.started_at).as_secs()))),
            or_none(Some(&member.address).filter(|address| !address.is_empty())),
        ]
    };
    let header = ["DIRECTOR", "STATE", "PENDING", "IN FLIGHT", "QUEUES", "UP", "ADDRESS"];
    table(&header, status.directors.iter().map(row).collect())
}

fn jobdbs(jobdbs: &[JobDbInfo]) -> String {
    let row = |db: &JobDbInfo| {
        let server = format!("{}{}", db.server, if db.retiring { " (retiring)" } else { "" });
        vec![db.name.clone(), label(db.state), or_none(db.owner.as_ref()), server]
    };
    table(&["JOBDB", "STATE", "OWNER", "SERVER"], jobdbs.iter().map(row).collect())
}

fn ingests(ingests: &[IngestInfo]) -> String {
    let row = |ingest: &IngestInfo| {
        let state = if ingest.silent { "silent" } else { "reporting" };
        vec![ingest.id.clone(), state.to_owned(), ingest.partitions.to_string()]
    };
    table(&["INGEST", "STATE", "PARTITIONS"], ingests.iter().map(row).collect())
}

fn events(events: &[FleetEvent]) -> String {
    let rows = events.iter().take(LATEST_EVENTS).map(|event| vec![ago(event.at), event.text.clone()]);
    table(&["WHEN", "EVENT"], rows.collect())
}
