//! Processes that share a catalog, each of which may stall or die between any two calls.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use centrifuge_storage::Result;
use centrifuge_storage::catalog::{Catalog, CatalogStore, Change, Entries, MemoryCatalog};
use futures_util::future::join_all;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{sleep, timeout};

const SEEDS: u64 = 300;
const PROCESSES: usize = 4;
const WRITES: usize = 6;

struct World {
    rng: Mutex<StdRng>,
    servers: [MemoryCatalog; 2],
    acknowledged: Mutex<BTreeSet<String>>,
}

impl World {
    fn chance(&self, probability: f64) -> bool {
        self.rng.lock().random_bool(probability)
    }

    fn up_to(&self, millis: u64) -> Duration {
        Duration::from_millis(self.rng.lock().random_range(1..=millis))
    }

    fn catalog(self: &Arc<Self>) -> Catalog {
        Catalog::among((0..2).map(|server| Arc::new(Connection { world: self.clone(), server }) as _).collect())
    }
}

struct Connection {
    world: Arc<World>,
    server: usize,
}

impl Connection {
    /// A stall outlasts several of the others' compactions.
    async fn server(&self) -> &MemoryCatalog {
        sleep(self.world.up_to(if self.world.chance(0.05) { 1_000 } else { 3 })).await;
        &self.world.servers[self.server]
    }
}

#[async_trait]
impl CatalogStore for Connection {
    fn name(&self) -> &str {
        ["first", "second"][self.server]
    }

    async fn logs(&self) -> Result<Vec<u64>> {
        self.server().await.logs().await
    }

    async fn create(&self, log: u64) -> Result<()> {
        self.server().await.create(log).await
    }

    async fn read(&self, log: u64, position: u64) -> Result<Vec<Change>> {
        self.server().await.read(log, position).await
    }

    async fn append(&self, log: u64, position: u64, changes: &[Change]) -> Result<bool> {
        self.server().await.append(log, position, changes).await
    }

    async fn remove(&self, log: u64) -> Result<()> {
        self.server().await.remove(log).await
    }
}

async fn assert_has_all(world: &World, catalog: &Catalog, seed: u64) {
    let acknowledged = world.acknowledged.lock().clone();
    let read = if world.chance(0.5) { catalog.load().await } else { catalog.follow().await.map(|(read, _)| read) };
    let read = read.unwrap();
    let lost: Vec<_> = acknowledged.iter().filter(|key| read.get(key).is_none()).collect();
    assert!(lost.is_empty(), "seed {seed} lost {lost:?}");
}

async fn process(world: &Arc<World>, name: usize, retiring: &BTreeSet<String>, seed: u64) {
    let mut catalog = world.catalog();
    for write in 0..WRITES {
        let work = async {
            let key = format!("{name}/{write}");
            catalog.write(Entries::from([(key.clone(), Some(String::new()))])).await.unwrap();
            world.acknowledged.lock().insert(key);
            if world.chance(0.5) {
                catalog.compact().await.unwrap();
            }
            if world.chance(0.2) {
                catalog.reconcile(retiring).await.unwrap();
            }
            assert_has_all(world, &catalog, seed).await;
        };
        let lifetime = if world.chance(0.2) { world.up_to(60) } else { Duration::from_secs(3_600) };
        if timeout(lifetime, work).await.is_err() {
            assert!(lifetime < Duration::from_secs(1), "seed {seed} is stuck");
            catalog = world.catalog();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn every_read_has_every_acknowledged_write() {
    for seed in 0..SEEDS {
        let (servers, acknowledged) = Default::default();
        let world = Arc::new(World { rng: Mutex::new(StdRng::seed_from_u64(seed)), servers, acknowledged });
        let retiring = BTreeSet::from_iter((seed % 2 == 1).then(|| "first".to_owned()));
        join_all((0..PROCESSES).map(|name| process(&world, name, &retiring, seed))).await;

        let catalog = world.catalog();
        for _ in 0..2 {
            catalog.reconcile(&retiring).await.unwrap();
            catalog.compact().await.unwrap();
        }
        assert_has_all(&world, &catalog, seed).await;
        let logs = join_all(world.servers.iter().map(|server| server.logs())).await;
        assert_eq!(logs.into_iter().flat_map(Result::unwrap).count(), 1, "seed {seed} left a log behind");
    }
}
