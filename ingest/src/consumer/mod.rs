//! The Kafka consumer. One thread reads records into batches, async tasks hand the batches over, and a second thread
//! does what blocks on a broker: starts, commits, lag and the subscription. They meet in the offset tracker.

mod dispatcher;
mod faults;
mod group;
mod handover;
mod maintenance;
mod metrics;
mod offset_store;
mod pass;
mod reader;
mod rejects;
mod rotation;
mod starts;
mod subscription;
mod tracker;

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use centrifuge_cluster::registry::{Fleet, REPORT_INTERVAL};
use centrifuge_cluster::{FanOut, Tracer};
use centrifuge_schemas::settings::Settings;
use prometheus_client::registry::Registry;
use rdkafka::consumer::Consumer;
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;

use self::dispatcher::Dispatcher;
use self::group::{Group, GroupConsumer};
use self::handover::Handover;
use self::maintenance::{Health, Maintenance};
use self::metrics::Metrics;
use self::offset_store::OffsetStore;
use self::reader::Reader;
use crate::kafka::Throttle;
use crate::shape::{STACK_BYTES, Shapers};
use crate::{Error, KafkaOptions};

/// How long a stop waits for the last batches, the last commit and the goodbye to the group.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);
/// Lag is measured every second. One this old is withdrawn, so that an outage of Kafka does not pass for no lag.
const STALE_LAG: Duration = Duration::from_secs(15);
/// If Kafka loses the group's offsets and ingest is killed, the records of about this long are read again.
const SAVE_INTERVAL: Duration = Duration::from_secs(3);

pub struct ConsumerParts {
    /// Names this process in its lag reports.
    pub id: String,
    pub shapers: Shapers,
    pub settings: watch::Receiver<Arc<Settings>>,
    pub fan_out: FanOut,
    pub tracer: Tracer,
    pub fleet: Fleet,
}

/// Ready means that a record produced from now on will be delivered.
#[derive(Clone)]
pub struct Readiness(Arc<Dispatcher>, watch::Receiver<Health>);

impl Readiness {
    pub fn ready(&self) -> Result<(), String> {
        let unready = self.1.borrow().unready.clone();
        unready.or_else(|| self.0.refusal()).map_or(Ok(()), Err)
    }
}

/// Consumes the jobs topic and the routed topics until `stop`, outlasting any outage of Kafka or the Directors.
pub fn consume(
    options: KafkaOptions,
    parts: ConsumerParts,
    stop: CancellationToken,
    metrics: &mut Registry,
) -> Result<(Readiness, impl Future<Output = Result<(), Error>> + use<>), Error> {
    let ConsumerParts { id, shapers, settings, fan_out, tracer, fleet } = parts;
    let routes = shapers.routes();
    let dispatcher = Arc::new(Dispatcher::new(&options, fan_out, Metrics::new(metrics), Handle::current()));
    for topic in routes.iter().map(|route| route.topic.to_string()).chain([options.topic.clone()]) {
        drop(dispatcher.metrics.lost.get_or_create(&[("topic", topic)]));
    }
    let store = OffsetStore::new(fleet.catalog().clone(), options.group.clone());
    let unready = Some("connecting to Kafka".to_owned());
    let nothing = Health { lag: Vec::new(), measured_at: Instant::now(), problems: Vec::new(), unready };
    let (measured, health) = watch::channel(nothing);
    let handover = Handover { options: options.clone(), store: store.clone(), runtime: Handle::current() };
    let consumer: GroupConsumer = options.consumer(&[], Group::new(Arc::clone(&dispatcher), handover))?;
    let readiness = Readiness(Arc::clone(&dispatcher), health.clone());
    let running = async move {
        let stop = stop.child_token();
        let _guards = (stop.clone().drop_guard(), dispatcher.abandoned.clone().drop_guard());
        let (ended, end) = oneshot::channel();
        let reader = Reader::new(&options, shapers, settings, tracer);
        let maintenance = Maintenance::new(options, routes, store.clone(), measured);
        let (stopping, last_store) = (stop.clone(), store.clone());
        // Nobody listens once the stop has timed out.
        let work = move || drop(ended.send(run(consumer, reader, maintenance, &last_store, &stopping)));
        thread::Builder::new().name("ingest".to_owned()).stack_size(STACK_BYTES).spawn(work).map_err(no_thread)?;
        tokio::select! {
            outcome = end => outcome.unwrap_or_else(|_| Err(Error("the Kafka consumer crashed".to_owned()))),
            () = report(&fleet, &id, &dispatcher.metrics, health) => Ok(()),
            () = save_offsets(&store, &dispatcher) => Ok(()),
            () = async { stop.cancelled().await; tokio::time::sleep(STOP_TIMEOUT).await } => {
                tracing::warn!("stopping without Kafka's answer; records since the last commit will be read again");
                Ok(())
            }
        }
    };
    Ok((readiness, running))
}

fn no_thread(error: std::io::Error) -> Error {
    Error(format!("cannot start a thread for the Kafka consumer: {error}"))
}

/// Dropping the consumer at the end leaves the group, so the others take over at once.
fn run(
    consumer: GroupConsumer,
    reader: Reader,
    maintenance: Maintenance,
    store: &OffsetStore,
    stop: &CancellationToken,
) -> Result<(), Error> {
    thread::scope(|scope| {
        let (_reading, ended) = mpsc::channel();
        let maintain = || {
            // Reading must not go on without commits.
            let _guard = stop.clone().drop_guard();
            maintenance.run(&consumer, ended);
        };
        thread::Builder::new().name("ingest-maint".to_owned()).spawn_scoped(scope, maintain).map_err(no_thread)?;
        let outcome = reader.run(&consumer, stop);
        let group = consumer.context();
        let assigned = group.dispatcher.tracker.lock().assigned();
        let last = group.revoke(&consumer, &assigned);
        if !last.is_empty()
            && let Err(error) = group.dispatcher.runtime.block_on(store.save(|| last.clone()))
        {
            tracing::warn!("cannot record how far the topics were read: {error}");
        }
        outcome
    })
}

async fn save_offsets(store: &OffsetStore, dispatcher: &Dispatcher) {
    let warning = Throttle::default();
    loop {
        tokio::time::sleep(SAVE_INTERVAL).await;
        if let Err(error) = store.save(|| dispatcher.tracker.lock().safe_offsets()).await
            && warning.due()
        {
            tracing::warn!("only Kafka knows how far the topics are read, for now: {error}");
        }
    }
}

async fn report(fleet: &Fleet, id: &str, metrics: &Metrics, mut health: watch::Receiver<Health>) {
    loop {
        if let Ok(Err(_)) = tokio::time::timeout(REPORT_INTERVAL, health.changed()).await {
            return std::future::pending().await;
        }
        let Health { mut lag, measured_at, problems, .. } = health.borrow_and_update().clone();
        if measured_at.elapsed() > STALE_LAG {
            lag.clear();
            metrics.lag.clear();
        }
        if let Err(error) = fleet.ingest_reports().publish(id, lag, problems).await {
            tracing::debug!(%error, "cannot report Kafka lag");
        }
    }
}
