use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::tracker::Backpressure;

type Label = [(&'static str, &'static str); 1];
type Topic = [(&'static str, String); 1];
type Seconds = Counter<f64, AtomicU64>;

#[derive(Default)]
pub struct Metrics {
    pub accepted: Counter,
    pub rejected: Counter,
    pub tombstones: Counter,
    pub filtered: Counter,
    pub commit_failures: Counter,
    pub paused: Gauge,
    pub kafka_up: Gauge,
    pub problems: Gauge,
    pub lag: Family<Topic, Gauge>,
    pub lost: Family<Topic, Counter>,
    no_director: Seconds,
    slow_director: Seconds,
    rejects_topic: Seconds,
}

impl Metrics {
    pub fn new(registry: &mut Registry) -> Self {
        let (records, held) = (Family::<Label, Counter>::default(), Family::<Label, Seconds>::default());
        let outcome = |outcome| records.get_or_create(&[("outcome", outcome)]).clone();
        let reason = |reason| held.get_or_create(&[("reason", reason)]).clone();
        let metrics = Self {
            accepted: outcome("accepted"),
            rejected: outcome("rejected"),
            tombstones: outcome("tombstone"),
            filtered: outcome("filtered"),
            no_director: reason("no_director"),
            slow_director: reason("slow_director"),
            rejects_topic: reason("rejects_topic"),
            ..Self::default()
        };
        registry.register("ingest_records", "Kafka records, by what became of them", records);
        registry.register("ingest_backpressure_seconds", "Time in which no record could be read", held);
        registry.register("ingest_commit_failures", "Offset commits that failed", metrics.commit_failures.clone());
        registry.register("ingest_paused", "1 while the partitions are paused", metrics.paused.clone());
        registry.register("kafka_up", "1 while Kafka answers", metrics.kafka_up.clone());
        registry.register("kafka_lag", "Records in this ingest's partitions that no Director has", metrics.lag.clone());
        registry.register("kafka_records_lost", "Records that Kafka deleted unread", metrics.lost.clone());
        registry.register("ingest_problems", "Problems that keep records waiting in Kafka", metrics.problems.clone());
        metrics
    }

    pub fn held(&self, cause: Backpressure, time: Duration) {
        let seconds = match cause {
            Backpressure::Pipeline(_) => return,
            Backpressure::NoDirector => &self.no_director,
            Backpressure::SlowDirector => &self.slow_director,
            Backpressure::RejectsTopic => &self.rejects_topic,
        };
        seconds.inc_by(time.as_secs_f64());
    }
}
