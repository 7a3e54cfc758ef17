//! A Director's metrics. The only label that users name is a configured destination; hosts all count as one.

use std::time::Duration;

use centrifuge_schemas::control::{Phase, Report};
use centrifuge_schemas::{Destination, Name, Reason};
use foldhash::HashMap;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use crate::delivery::Verdict;

/// Destinations beyond this many share the label of hosts.
const LABELLED_DESTINATIONS: usize = 500;
const OUTCOMES: [&str; 4] = ["succeeded", "failed", "refused", "blocked"];
/// The gauges that show a part of the report, with their names and help texts.
const FROM_REPORT: [(&str, &str, Reading); 6] = [
    ("jobs_pending", "Jobs that are not finished", |report| report.jobs.pending),
    ("jobs_archiving", "Jobs that wait for the archive", |report| report.archiving),
    ("attempts_in_flight", "Attempts that are open", |report| report.in_flight),
    ("queues", "Queues in memory", |report| report.queues),
    ("payload_cache_bytes", "Payloads in memory", |report| report.cache_bytes),
    ("director_ready", "1 while the Director takes jobs", |report| (report.phase == Phase::Ready).into()),
];

type Reading = fn(&Report) -> u64;
type Labelled<const N: usize> = Family<[(&'static str, String); N], Counter>;

/// Clones count into the same series.
#[derive(Clone)]
pub struct Metrics {
    pub accepted: Counter,
    pub duplicates: Counter,
    pub erased: Counter,
    pub succeeded: Counter,
    pub delivery_seconds: Histogram,
    pub attempt_seconds: Histogram,
    pub commit_seconds: Histogram,
    pub commit_errors: Counter,
    pub archive_errors: Counter,
    pub export_errors: Counter,
    pub fetched: Counter,
    pub outcomes_fetched: Counter,
    pub cycles: Counter,
    pub fenced: Counter,
    attempts: Labelled<2>,
    by_destination: HashMap<Option<Name>, [Counter; 4]>,
    given_up: Labelled<1>,
    refusals: Labelled<1>,
    from_report: [Gauge; FROM_REPORT.len()],
    pub max_jobs: Gauge,
    max_bytes: Gauge,
    waiting_bytes: Gauge,
    pub quarantined: Gauge,
    oldest_job: Gauge,
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let seconds = |count| Histogram::new(exponential_buckets(0.001, 4.0, count));
        let r = registry;
        let metrics = Self {
            accepted: add(r, "jobs_accepted", "New jobs made durable", Counter::default()),
            duplicates: add(r, "jobs_duplicate", "Jobs that had been stored before", Counter::default()),
            erased: add(r, "jobs_erased", "Jobs of erased sources that were dropped as they came", Counter::default()),
            succeeded: add(r, "jobs_succeeded", "Jobs delivered", Counter::default()),
            given_up: add(r, "jobs_archived", "Jobs that the archive has taken, by reason", Family::default()),
            delivery_seconds: add(r, "job_delivery_seconds", "From acceptance to success", seconds(13)),
            attempts: add(r, "attempts", "Attempts by destination and outcome", Family::default()),
            by_destination: HashMap::default(),
            attempt_seconds: add(r, "attempt_seconds", "From an attempt's start to its reply", seconds(10)),
            commit_seconds: add(r, "jobdb_commit_seconds", "Time for one group commit", seconds(8)),
            commit_errors: add(r, "jobdb_commit_errors", "Commits that had to be tried again", Counter::default()),
            fetched: add(r, "jobdb_payloads_fetched", "Payloads read back from a JobDB", Counter::default()),
            cycles: add(r, "jobdb_cycles", "Changes to a fresh JobDB", Counter::default()),
            fenced: add(r, "jobdb_fenced", "JobDBs lost to another owner", Counter::default()),
            archive_errors: add(r, "archive_errors", "Archive writes that had to be tried again", Counter::default()),
            export_errors: add(r, "outcome_errors", "Writes of outcomes that were tried again", Counter::default()),
            outcomes_fetched: add(r, "jobdb_outcomes_fetched", "Outcomes read back from a JobDB", Counter::default()),
            refusals: add(r, "director_refusals", "Batches of jobs refused, by reason", Family::default()),
            from_report: FROM_REPORT.map(|(name, help, _)| add(r, name, help, Gauge::default())),
            max_jobs: add(r, "director_max_jobs", "Waiting jobs beyond which some overflow", Gauge::default()),
            max_bytes: add(r, "director_max_bytes", "Waiting bytes beyond which jobs overflow", Gauge::default()),
            waiting_bytes: add(r, "jobs_waiting_bytes", "The size of the waiting jobs", Gauge::default()),
            quarantined: add(r, "jobs_set_aside", "Damaged jobs that lie beside the archive", Gauge::default()),
            oldest_job: add(r, "oldest_job_seconds", "The age of the oldest waiting job", Gauge::default()),
        };
        // A series that appears with its first event shows no increase.
        Reason::ALL.iter().for_each(|reason| metrics.given_up(*reason, 0));
        metrics
    }

    /// `destination` is `None` unless it is configured.
    pub fn attempted(&mut self, destination: Option<&Destination>, verdict: Verdict) {
        let mut name = destination.map(|destination| destination.name().clone());
        if self.by_destination.len() >= LABELLED_DESTINATIONS && !self.by_destination.contains_key(&name) {
            name = None;
        }
        let counters = self.by_destination.entry(name).or_insert_with_key(|name| {
            let label = name.as_deref().map_or_else(|| "(other)".to_owned(), label_value);
            let labels = |outcome: &str| [("destination", label.clone()), ("outcome", outcome.to_owned())];
            OUTCOMES.map(|outcome| self.attempts.get_or_create(&labels(outcome)).clone())
        });
        counters[verdict as usize].inc();
    }

    pub fn given_up(&self, reason: Reason, jobs: u64) {
        self.given_up.get_or_create(&[("reason", reason.to_string())]).inc_by(jobs);
    }

    pub fn refused(&self, reason: &str) {
        self.refusals.get_or_create(&[("reason", reason.to_owned())]).inc();
    }

    pub fn show(&self, report: &Report, max_bytes: u64, waiting_bytes: u64, oldest_job: Duration) {
        let set = |gauge: &Gauge, value: u64| gauge.set(i64::try_from(value).unwrap_or(i64::MAX));
        for (gauge, (.., read)) in self.from_report.iter().zip(FROM_REPORT) {
            set(gauge, read(report));
        }
        set(&self.max_bytes, max_bytes);
        set(&self.waiting_bytes, waiting_bytes);
        set(&self.oldest_job, oldest_job.as_secs());
    }
}

/// The encoder writes label values as they are.
fn label_value(name: &str) -> String {
    name.replace(|character: char| character == '"' || character == '\\' || character.is_control(), "_")
}
