//! Pairs that keep changing, events that fan out to them, and a source that is erased.

use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::FanOut;
use centrifuge_cluster::registry::Fleet;
use centrifuge_cluster::sources::{Key, Keyring, Sources, SourcesParts, Transaction};
use centrifuge_director::Attempt;
use centrifuge_schemas::archive::{ObjectReader, is_object};
use centrifuge_schemas::pair::{Edit, Editor};
use centrifuge_schemas::settings::Settings;
use centrifuge_schemas::{Destination, Job, Name, QueueKey, Submission, Timestamp};
use centrifuge_storage::Result;
use centrifuge_storage::catalog::Catalog;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::catalog;
use crate::cluster::{Cluster, submit};
use crate::ledger::Fate;
use crate::world::{Process, World, secs};

/// The sources up to this number have a URL of their own under the name of `Fate::Healthy`, and a key of their own
/// at `Fate::Flaky`.
const WITH_PAIRS: u64 = 10;

pub fn follow(process: &Arc<Process>, fleet: &Fleet, server: &Arc<catalog::Server>, delivers: bool) -> Sources {
    let catalog = Catalog::among(vec![Arc::new(catalog::Client::of_sources(server, process))]);
    let keys = watch::channel(Keyring(vec![Key::parse(&"A".repeat(43)).unwrap()])).1;
    let (sources, following) = Sources::new(SourcesParts { catalog, fleet: fleet.clone(), keys, delivers });
    tokio::spawn(process.dead.clone().run_until_cancelled_owned(following));
    sources
}

/// Tries until the change is acknowledged.
async fn put_pair(sources: &Sources, world: &World, config: &Arc<Settings>, source: &Name, fate: Fate) {
    loop {
        let (config, source, now) = (config.clone(), source.clone(), world.now());
        let put = move |catalog: &mut Transaction| -> Result<()> {
            let (name, headers) = (fate.destination().into(), json!({"x-key": format!("{source} {now}")}));
            let body = match fate {
                Fate::Healthy => {
                    json!({"url": format!("https://{source}.example/"), "types": ["own.*"], "headers": headers})
                }
                _ => json!({"headers": headers}),
            };
            let edit = Edit {
                source: &source,
                name: &name,
                editor: Editor::Operator,
                replaces: true,
                config: &config,
                spare_secret: "AAAA",
                now,
            };
            let old = catalog.pair(&source, &name)?;
            catalog.put_pair(&edit.apply(old.as_ref(), body.as_object().unwrap().clone()).unwrap().0)
        };
        if sources.edit(put).await.is_ok() {
            return;
        }
        sleep(secs(1)).await;
    }
}

/// Makes the pairs. Then it changes one and sends an event of its source, again and again, until it is dropped.
pub async fn tenants(cluster: &Cluster, every: Duration) -> AbortOnDropHandle<()> {
    let (world, ledger, config) = (cluster.world.clone(), cluster.ledger.clone(), cluster.settings.borrow().clone());
    let (fan_out, writer) = (cluster.fan_out.clone(), cluster.writer.clone());
    let name = |number: u64| Name::from(format!("shop-{number}"));
    for (number, fate) in (0..WITH_PAIRS).flat_map(|number| [(number, Fate::Healthy), (number, Fate::Flaky)]) {
        put_pair(&writer, &world, &config, &name(number), fate).await;
    }
    sleep(secs(1)).await;
    ledger.expect_pairs((0..WITH_PAIRS).map(name).collect());
    AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            let source = name(world.pick(0..WITH_PAIRS));
            put_pair(&writer, &world, &config, &source, [Fate::Healthy, Fate::Flaky][world.pick(0..2) as usize]).await;
            let job = ledger.draft_job(source.clone(), Fate::Healthy, 0);
            let queue = QueueKey { source, destination: Destination::default() };
            let event = Job { queue, event_type: Some("own.event".into()), ..job };
            ledger.add(writer.known().table.fan_out(&event).next().unwrap(), Fate::Healthy);
            tokio::spawn(submit(fan_out.clone(), vec![Submission::New(Arc::new(event))]));
            sleep(every).await;
        }
    }))
}

/// An attempt has its own pair's URL and key, and no other's.
pub fn check_credentials(attempt: &Attempt, has_pairs: bool) {
    let QueueKey { source, destination } = &attempt.job.queue;
    let is = |fate: Fate| has_pairs && **destination.name() == fate.destination();
    let keys = attempt.target().headers().map(|(_, key)| key.to_str().unwrap().split(' ').next().unwrap());
    assert_eq!(Vec::from_iter(keys), Vec::from_iter((is(Fate::Healthy) || is(Fate::Flaky)).then_some(&**source)));
    let host = if is(Fate::Healthy) { source } else { destination.name() };
    assert_eq!(attempt.url(), Some(&*format!("https://{host}.example/")));
}

pub async fn begin_erasure(FanOut { sources, .. }: &FanOut, source: &Name, now: Timestamp) {
    let begin = |source: Name| move |catalog: &mut Transaction| catalog.begin_erasure(&source, now);
    while sources.edit(begin(source.clone())).await.is_err() {
        sleep(secs(1)).await;
    }
}

/// Its jobs in the JobDBs, and its lines in the archive.
pub fn remains(cluster: &Cluster, source: &Name) -> (usize, usize) {
    let objects = cluster.outside.objects.lock();
    let lines = objects
        .iter()
        .filter(|(key, _)| is_object(key))
        .flat_map(|(_, object)| ObjectReader::new(object.clone()).unwrap());
    let lines = lines.filter(|line| line.as_ref().unwrap().job().unwrap().queue.source == *source).count();
    (cluster.count_jobdbs(|db| db.jobs.values().any(|stored| stored.job.queue.source == *source)), lines)
}
