//! Processes that share a catalog. Each may stall or die between any two calls, and each call may fail.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use centrifuge_storage::catalog::{Catalog, CatalogStore, Change, Entries, MemoryCatalog};
use centrifuge_storage::{Result, StorageError};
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
    fault: Mutex<Fault>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Fault {
    #[default]
    None,
    Stalls,
    /// Also, a call fails now and then, before or after it has had its effect.
    StallsAndErrors,
    SecondServerHangs,
    AppendsFail,
}

impl World {
    fn new(seed: u64) -> Arc<Self> {
        let (servers, acknowledged, fault) = Default::default();
        Arc::new(Self { rng: Mutex::new(StdRng::seed_from_u64(seed)), servers, acknowledged, fault })
    }

    async fn logs(&self) -> usize {
        join_all(self.servers.iter().map(|server| server.logs())).await.into_iter().flat_map(Result::unwrap).count()
    }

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

fn failure<T>() -> Result<T> {
    Err(StorageError::Unavailable("a fault".into()))
}

impl Connection {
    async fn call<'a, T, F: Future<Output = Result<T>>>(&'a self, call: impl Fn(&'a MemoryCatalog) -> F) -> Result<T> {
        let (world, fault) = (&self.world, *self.world.fault.lock());
        if fault == Fault::SecondServerHangs && self.server == 1 {
            return std::future::pending().await;
        }
        // A stall outlasts several of the others' compactions.
        let stalls = matches!(fault, Fault::Stalls | Fault::StallsAndErrors) && world.chance(0.05);
        sleep(world.up_to(if stalls { 1_000 } else { 3 })).await;
        let fails = || fault == Fault::StallsAndErrors && world.chance(0.01);
        let reply = if fails() { failure() } else { call(&world.servers[self.server]).await };
        if fails() { failure() } else { reply }
    }
}

#[async_trait]
impl CatalogStore for Connection {
    fn name(&self) -> &str {
        ["first", "second"][self.server]
    }

    async fn logs(&self) -> Result<Vec<u64>> {
        self.call(|server| server.logs()).await
    }

    async fn create(&self, log: u64) -> Result<()> {
        self.call(|server| server.create(log)).await
    }

    async fn read(&self, log: u64, position: u64) -> Result<Vec<Change>> {
        self.call(|server| server.read(log, position)).await
    }

    async fn append(&self, log: u64, position: u64, changes: &[Change]) -> Result<bool> {
        if *self.world.fault.lock() == Fault::AppendsFail {
            return failure();
        }
        self.call(|server| server.append(log, position, changes)).await
    }

    async fn remove(&self, log: u64) -> Result<()> {
        self.call(|server| server.remove(log)).await
    }
}

/// Sets a key, with enough other changes to make the log long if `is_long`.
async fn write(world: &World, catalog: &Catalog, key: String, is_long: bool) -> Result<()> {
    let padding = (0..if is_long { 2_100 } else { 0 }).map(|number| (format!("{key}/{number}"), None));
    catalog.write(Entries::from_iter(padding.chain([(key.clone(), Some(String::new()))]))).await?;
    world.acknowledged.lock().insert(key);
    Ok(())
}

async fn assert_has_all(world: &World, catalog: &Catalog, seed: u64) -> Result<()> {
    let acknowledged = world.acknowledged.lock().clone();
    let read = if world.chance(0.5) { catalog.load().await? } else { catalog.follow().await?.0 };
    let lost: Vec<_> = acknowledged.iter().filter(|key| read.get(key).is_none()).collect();
    assert!(lost.is_empty(), "seed {seed} lost {lost:?}");
    Ok(())
}

async fn process(world: &Arc<World>, name: usize, retiring: &BTreeSet<String>, seed: u64) {
    let mut catalog = world.catalog();
    for round in 0..WRITES {
        let work = async {
            write(world, &catalog, format!("{name}/{round}"), world.chance(0.01)).await?;
            if world.chance(0.5) {
                catalog.compact().await?;
            }
            if world.chance(0.2) {
                catalog.reconcile(retiring).await?;
            }
            assert_has_all(world, &catalog, seed).await
        };
        let lifetime = if world.chance(0.2) { world.up_to(60) } else { Duration::from_secs(3_600) };
        match timeout(lifetime, work).await {
            Ok(outcome) => assert!(outcome.is_ok() || outcome == failure(), "seed {seed}: {outcome:?}"),
            Err(_) if lifetime < Duration::from_secs(1) => catalog = world.catalog(),
            Err(_) => panic!("seed {seed} is stuck"),
        }
    }
}

/// Logs' numbers are not from the seed, so one that has failed may need several runs to fail again.
#[tokio::test(start_paused = true)]
async fn every_read_has_every_acknowledged_write() -> Result<()> {
    for seed in 0..SEEDS {
        let (world, retiring) = (World::new(seed), BTreeSet::from_iter((seed % 2 == 1).then(|| "first".to_owned())));
        *world.fault.lock() = if seed % 3 == 0 { Fault::StallsAndErrors } else { Fault::Stalls };
        join_all((0..PROCESSES).map(|name| process(&world, name, &retiring, seed))).await;

        *world.fault.lock() = Fault::None;
        let catalog = world.catalog();
        write(&world, &catalog, "last".into(), false).await?;
        for _ in 0..3 {
            catalog.reconcile(&retiring).await?;
            catalog.compact().await?;
        }
        assert_has_all(&world, &catalog, seed).await?;
        assert_eq!(world.logs().await, 1, "seed {seed} left a log behind");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_waits_four_seconds_finishes_a_compaction_while_another_server_hangs() -> Result<()> {
    let world = World::new(0);
    let catalog = world.catalog();
    write(&world, &catalog, "key".into(), true).await?;
    *world.fault.lock() = Fault::SecondServerHangs;
    let read = timeout(Duration::from_secs(4), catalog.load()).await.expect("it is stuck")?;
    assert_eq!((read.entries.len(), world.logs().await), (1, 1));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn tries_that_fail_leave_one_table_between_them() -> Result<()> {
    let world = World::new(0);
    for logs in [1, 2] {
        *world.fault.lock() = Fault::AppendsFail;
        for _ in 0..5 {
            assert_eq!(write(&world, &world.catalog(), "refused".into(), false).await, failure());
        }
        assert_eq!(world.logs().await, logs);
        *world.fault.lock() = Fault::None;
        write(&world, &world.catalog(), logs.to_string(), true).await?;
    }
    assert_has_all(&world, &world.catalog(), 0).await
}

#[tokio::test(start_paused = true)]
async fn a_discarded_log_that_was_left_does_not_keep_a_catalog_from_being_begun() -> Result<()> {
    let (world, highest) = (World::new(0), 1 << 60);
    world.servers[1].create(highest).await?;
    world.servers[1].append(highest, 0, &[Change { key: "/discarded".into(), value: None }]).await?;
    timeout(Duration::from_secs(60), world.catalog().begin()).await.expect("it is stuck")?;
    assert_eq!(world.logs().await, 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_older_catalog_is_not_read_while_the_newer_is_compacted() -> Result<()> {
    for seed in 0..SEEDS {
        let world = World::new(seed);
        let only = |server| Catalog::among(vec![Arc::new(Connection { world: world.clone(), server })]);
        only(1).begin().await?;
        let newer = only(0);
        write(&world, &newer, "key".into(), false).await?;
        *world.fault.lock() = Fault::Stalls;
        let reader = world.catalog();
        tokio::try_join!(newer.compact(), assert_has_all(&world, &reader, seed))?;
    }
    Ok(())
}
