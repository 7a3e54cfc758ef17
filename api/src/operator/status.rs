//! The fleet at a glance.

use std::cmp::Reverse;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use centrifuge_cluster::registry::{EventLog, FleetEvent, IngestInfo, Ingests, JobDbInfo, JobDbState, PartitionLag};
use centrifuge_schemas::control::{Member, Report};
use centrifuge_schemas::{Selector, Tally, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::broadcast::{CALL_TIMEOUT, Unanswered, within};
use super::snapshot::{FleetSnapshot, Scope};
use super::state::Api;

/// No lag is reported while ingests start or their group rebalances, which is no problem unless it lasts this long.
const INGEST_SILENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Status {
    pub cluster: String,
    /// The release of the Manager that answered.
    pub version: String,
    pub at: Timestamp,
    /// This, `in_flight` and `queues` are sums over the Directors that answered, with the jobs that are `moving`.
    pub jobs: Tally,
    /// Pending jobs in JobDBs that no Director answers for, such as one that is being drained.
    #[serde(default)]
    pub moving: u64,
    pub in_flight: u64,
    pub queues: u64,
    pub directors: Vec<DirectorView>,
    #[serde(default)]
    pub ingests: Vec<IngestInfo>,
    pub jobdbs: Vec<JobDbInfo>,
    /// Records that no Director has taken yet; null when no ingest reports a topic.
    pub kafka_lag: Option<u64>,
    /// Furthest behind first.
    pub partitions: Vec<PartitionLag>,
    pub pauses: Vec<Selector>,
    /// Those that one of `catalog.keys` but the first has encrypted. At 0, only the first is needed.
    #[serde(default)]
    pub pairs_under_older_keys: u64,
    /// The id of the leading Manager.
    pub leader: Option<String>,
    /// What is wrong with Centrifuge itself, in words.
    pub problems: Vec<String>,
    /// What has happened to the fleet lately, newest first.
    #[serde(default)]
    pub events: Vec<FleetEvent>,
    pub unanswered: Vec<Unanswered>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DirectorView {
    #[serde(flatten)]
    pub member: Member,
    /// Null if it did not answer.
    pub report: Option<Report>,
}

/// Show the fleet
#[utoipa::path(get, path = "/v1/status", responses((status = 200, body = Status)))]
pub async fn show_status(State(api): Api) -> Json<Status> {
    let (fleet, records) = (&api.fleet, api.fleet.records());
    let registry = async { tokio::try_join!(fleet.pauses(), fleet.ingest_reports().read(), records.events()) };
    let registry = within(CALL_TIMEOUT, registry);
    let (found, registry) = tokio::join!(FleetSnapshot::take(&api, Scope::Totals), registry);
    let (moving, queues) = (found.jobs_between(), found.counts().map(|count| count.queues.len() as u64).sum());
    let FleetSnapshot { reports, inventory, mut unanswered, .. } = found;
    let no_lag = registry.as_ref().is_ok_and(|(_, ingests, _)| ingests.lag.is_empty());
    let (pauses, Ingests { all: ingests, lag: mut partitions, problems }, EventLog { events, .. }) =
        registry.map_err(|error| unanswered.push(Unanswered::registry(error))).unwrap_or_default();
    partitions.sort_by_key(|partition| Reverse(partition.lag));
    // A statement of its own: `problems` borrows the view too, which deadlocks if a change comes between two borrows.
    let leader = api.fleet.watch().borrow().leader();
    let mut status = Status {
        cluster: api.cluster.clone(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        at: Timestamp::now(),
        jobs: Tally { pending: moving, ..Tally::default() },
        moving,
        in_flight: 0,
        queues,
        directors: Vec::new(),
        ingests,
        events,
        jobdbs: inventory.jobdbs,
        kafka_lag: total_lag(&partitions),
        partitions,
        pauses,
        pairs_under_older_keys: api.sources.known().under_older_keys() as u64,
        leader,
        problems: api.manager.problems(),
        unanswered,
    };
    for (member, report) in reports {
        status.add_director(member, report);
    }
    status.add_gaps();
    let silent_since = if api.uses_kafka && no_lag { api.rates.lock().lag_unknown_since() } else { None };
    if silent_since.is_some_and(|since| status.at.since(since) >= INGEST_SILENCE) {
        let problem = "no ingest reports on Kafka, so jobs may be waiting there: none is running, or Kafka does not \
                       answer (an ingest's /readyz says why)";
        status.problems.push(problem.to_owned());
    }
    status.problems.extend(problems);
    if let Some(cause) = api.config_refusal.borrow().as_deref() {
        status.problems.push(format!("the new config was refused, and the old one stays in force: {cause}"));
    }
    Json(status)
}

impl Status {
    fn add_director(&mut self, member: Member, report: Result<Report, String>) {
        let report = report.map_err(|error| self.unanswered.push(Unanswered::director(&member.id, error))).ok();
        if let Some(report) = &report {
            self.jobs += report.jobs;
            self.in_flight += report.in_flight;
            self.queues += report.queues;
            self.problems.extend(report.problems.iter().map(|problem| format!("Director {}: {problem}", member.id)));
        }
        self.directors.push(DirectorView { member, report });
    }

    /// What no process can report, because it is the one that is missing.
    fn add_gaps(&mut self) {
        if self.directors.is_empty() {
            self.problems.push("no Director is running, so nothing is accepted or delivered".to_owned());
        }
        for ingest in self.ingests.iter().filter(|ingest| ingest.silent) {
            self.problems
                .push(format!("ingest {} has stopped reporting, so the lag of its partitions is unknown", ingest.id));
        }
        for db in self.jobdbs.iter().filter(|db| db.state == JobDbState::Ownerless) {
            self.problems.push(format!("JobDB {} has no owner: its jobs wait for a Director or the drainer", db.name));
        }
    }
}

pub(super) fn total_lag(partitions: &[PartitionLag]) -> Option<u64> {
    partitions.iter().map(|partition| partition.lag).reduce(u64::saturating_add)
}
