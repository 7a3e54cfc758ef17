//! What a JobDB keeps for ordered jobs.

use std::sync::Arc;

use centrifuge_schemas::order::{Arrival, Handover, KeyHash, Order, Position, Slot};
use centrifuge_schemas::{QueueKey, State};
use centrifuge_storage::jobdb::{Batch, Claim, Filter};

use super::backend::Backend;
use super::samples::{advance, id, job, refs, step};

super::suite!(the_latest_handover_is_read_whole_and_only_if_it_is_new, a_scan_finds_the_watermarks_of_finished_jobs);

async fn the_latest_handover_is_read_whole_and_only_if_it_is_new(backend: &Backend) {
    let db = backend.server.open(&backend.server.create().await.unwrap()).await.unwrap();
    let (mut writer, mut version) = (db.claim(Claim::Own).await.unwrap(), None);
    assert_eq!(db.handover(None).await, Ok(None));
    // The second takes three rows, and the third has no content.
    for keys in [1, 300_000, 0] {
        let live_keys = (0..keys).map(|key| KeyHash::of(&QueueKey::default(), &key.to_string())).collect();
        let handover = Arc::new(Handover {
            live_keys,
            claimed: (0..keys.min(9) as u8).map(Slot).collect(),
            ..Handover::default()
        });
        writer.commit(&Batch { handover: Some(handover.clone()), ..Batch::default() }).await.unwrap();
        writer.commit(&Batch::default()).await.unwrap();
        let read = db.handover(version).await.unwrap().unwrap();
        assert!(read.handover == handover);
        version = Some(read.version);
        assert_eq!(db.handover(version).await, Ok(None));
    }
}

async fn a_scan_finds_the_watermarks_of_finished_jobs(backend: &Backend) {
    let db = backend.server.open(&backend.server.create().await.unwrap()).await.unwrap();
    let position = |number: u32| Position { stream: u64::MAX, offset: number.into() };
    let ordered = |number: u32| {
        let order = Order {
            key: format!("key-{}", number % 2).into(),
            sequence: number.into(),
            arrival: Arrival::Stream(position(number)),
        };
        job(number, |job| (job.queue.source, job.order) = ("shop".into(), Some(Box::new(order))))
    };
    let mut writer = db.claim(Claim::Own).await.unwrap();
    writer.commit(&Batch { jobs: (1..=3).map(ordered).collect(), ..Batch::default() }).await.unwrap();
    writer.commit(&advance(&refs(&*db, [3]).await, step(State::Succeeded, 1))).await.unwrap();
    let page = db.scan(&Filter { live_only: true, ..Filter::default() }, None, 10).await.unwrap();
    assert_eq!(
        Vec::from_iter(page.jobs.iter().map(|job| job.order.clone())),
        [1, 2].map(|number| ordered(number).job.order.clone())
    );
    let covers = |number| page.watermarks.covers(Slot::of(&ordered(number).job.queue), position(number), id(number));
    assert!(covers(3) && !covers(4));
    let page = db.scan(&Filter { order_key: Some("key-1".into()), ..Filter::default() }, None, 10).await.unwrap();
    assert_eq!(Vec::from_iter(page.jobs.iter().map(|job| job.id)), [id(1), id(3)]);
}
