use centrifuge_cluster::registry::{Entry, Holder, PartitionLag, Role, Session};
use centrifuge_schemas::Selector;
use centrifuge_storage::StorageError;

use super::{Cluster, on_both};

on_both!(
    a_lock_has_one_holder_at_a_time,
    an_ended_session_holds_nothing,
    a_blocking_list_returns_the_change,
    pauses_keep_any_name,
    a_newer_format_is_refused,
    the_newer_report_of_a_partitions_lag_counts,
    one_manager_leads_and_the_next_takes_over,
);

async fn a_lock_has_one_holder_at_a_time(Cluster { registry, .. }: &Cluster) {
    let (a, b) = (registry.open_session("a").await.unwrap(), registry.open_session("b").await.unwrap());
    assert!(registry.acquire("lock", "first", &a).await.unwrap());
    assert!(registry.acquire("lock", "second", &a).await.unwrap());
    assert!(!registry.acquire("lock", "third", &b).await.unwrap());
    registry.release("lock", &b).await.unwrap();
    let held = Entry { value: "second".into(), session: Some(a.clone()) };
    assert_eq!(registry.list("lock", None).await.unwrap().entries["lock"], held);

    registry.release("lock", &a).await.unwrap();
    registry.release("lock", &a).await.unwrap();
    assert!(registry.list("lock", None).await.unwrap().entries.is_empty());
    assert!(registry.acquire("lock", "", &b).await.unwrap());
}

async fn an_ended_session_holds_nothing(Cluster { registry, .. }: &Cluster) {
    let (a, b) = (registry.open_session("a").await.unwrap(), registry.open_session("b").await.unwrap());
    assert!(registry.acquire("lock", "", &a).await.unwrap());
    registry.renew(&a).await.unwrap();
    registry.close_session(&a).await.unwrap();
    registry.close_session(&a).await.unwrap();

    assert!(registry.list("lock", None).await.unwrap().entries.is_empty());
    assert!(matches!(registry.renew(&a).await, Err(StorageError::Missing(_))));
    assert!(matches!(registry.acquire("lock", "", &a).await, Err(StorageError::Missing(_))));
    assert!(registry.acquire("lock", "", &b).await.unwrap(), "there is no lock-delay");
}

async fn a_blocking_list_returns_the_change(Cluster { registry, .. }: &Cluster) {
    const KEY: &str = "keys/a b?#%é";
    registry.put("keys/first", "").await.unwrap();
    registry.put("other", "").await.unwrap();
    let index = registry.list("keys/", None).await.unwrap().index;
    let (listing, put) = tokio::join!(registry.list("keys/", Some(index)), async {
        // A round trip, so that a list that does not block is over before the change.
        registry.list("other", None).await.unwrap();
        registry.put(KEY, "é").await
    });
    put.unwrap();
    let entries = listing.unwrap().entries;
    assert_eq!(entries.keys().collect::<Vec<_>>(), [KEY, "keys/first"]);
    assert_eq!(entries[KEY], Entry { value: "é".into(), session: None });
}

async fn pauses_keep_any_name(cluster: &Cluster) {
    let selector = |source: Option<&str>, destination: Option<&str>| Selector {
        source: source.map(Into::into),
        destination: destination.map(Into::into),
    };
    let long = "\u{1}".repeat(255);
    let pauses = [selector(None, Some("a")), selector(Some(&long), Some("../?x=🙂\n")), selector(Some("a"), None)];
    for pause in pauses.iter().chain(&pauses) {
        cluster.fleet().pause(pause).await.unwrap();
    }
    assert_eq!(cluster.fleet().pauses().await.unwrap(), pauses);
    cluster.fleet().resume(&pauses[0]).await.unwrap();
    assert_eq!(cluster.fleet().pauses().await.unwrap(), pauses[1..]);
}

async fn a_newer_format_is_refused(cluster: &Cluster) {
    let fleet = cluster.fleet();
    fleet.check().await.unwrap();
    cluster.registry.put("fleet/format", "2").await.unwrap();
    let session = Session::open(fleet.clone(), Holder { id: "m".into(), role: Role::Manager });
    for refused in
        [fleet.check().await, fleet.pause(&Selector::default()).await, session.lock_jobdb("x").await.map(drop)]
    {
        let Err(StorageError::Invalid(error)) = refused else { panic!("{refused:?}") };
        assert!(error.contains("format 2") && error.contains("upgrade"), "{error}");
    }
    assert_eq!(cluster.registry.list("", None).await.unwrap().entries.len(), 1);
}

async fn the_newer_report_of_a_partitions_lag_counts(cluster: &Cluster) {
    let lag = |partition, lag| PartitionLag { topic: "jobs".into(), partition, lag };
    cluster.fleet().ingest_reports().publish("b", vec![lag(0, 10), lag(1, 11)], Vec::new()).await.unwrap();
    let ingest = cluster.fleet();
    ingest.ingest_reports().publish("a", vec![lag(1, 5)], Vec::new()).await.unwrap();
    assert_eq!(cluster.fleet().ingest_reports().read().await.unwrap().lag, [lag(0, 10), lag(1, 5)]);

    let session = cluster.registry.list("lag/a", None).await.unwrap().entries["lag/a"].session.clone().unwrap();
    cluster.registry.close_session(&session).await.unwrap();
    assert_eq!(cluster.fleet().ingest_reports().read().await.unwrap().lag, [lag(0, 10), lag(1, 11)]);
    ingest.ingest_reports().publish("a", vec![lag(1, 0)], Vec::new()).await.unwrap();
    assert_eq!(cluster.fleet().ingest_reports().read().await.unwrap().lag, [lag(0, 10), lag(1, 0)]);
}

async fn one_manager_leads_and_the_next_takes_over(cluster: &Cluster) {
    let manager = |id: &str| {
        let session = Session::open(cluster.fleet(), Holder { id: id.into(), role: Role::Manager });
        session.campaign();
        session
    };
    let first = manager("first");
    cluster.until("the first leads", |view| view.leader().as_deref() == Some("first")).await;
    let second = manager("second");
    let lock = second.lock_jobdb("any").await.unwrap();
    assert!(lock.is_some() && !second.leads());

    first.close().await;
    assert!(!first.leads());
    cluster.until("the second leads", |view| view.leader().as_deref() == Some("second")).await;
    drop(lock);
    cluster.until("a dropped lock is released", |view| view.locks().is_empty()).await;
    second.close().await;
}
