//! What only a database on a network can do: lose a reply, stall, and keep a dead client's locks.

use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::State;
use centrifuge_storage::StorageError;
use centrifuge_storage::jobdb::{Batch, Claim, Filter, JobDb, JobDbServer, JobDbWriter, JobRef, MysqlServer, Place};
use futures_util::future::join_all;

use super::backend::{Backend, mysql, run};
use super::proxy::{OpenTransaction, Proxy};
use super::samples::{OLDER, advance, batch, busy_batch, id, left_out, of_busy_batch, refs, step, stored};
use crate::services::{eventually, variable};

/// A JobDB that has job 1. Its writer goes through a proxy, and `db` does not.
struct Rig {
    db: Arc<dyn JobDb>,
    writer: Box<dyn JobDbWriter>,
    /// It has a duplicate, so that a settled answer can be told from a repeated write's.
    doubtful: Batch,
    proxy: Proxy,
    backend: Backend,
}

impl Rig {
    async fn new() -> Self {
        let (backend, proxy) = (Backend::mysql(), Proxy::start().await);
        let db = backend.spare().await;
        let through_proxy = proxy.server(&backend.cluster).open(db.name()).await.unwrap();
        let mut writer = through_proxy.claim(Claim::Own).await.unwrap();
        writer.commit(&batch([1])).await.unwrap();
        let doubtful =
            Batch { jobs: batch([2, 3, 3]).jobs, ..advance(&refs(&*db, [1]).await, step(State::Executing, 1)) };
        Self { db, writer, doubtful, proxy, backend }
    }

    /// Leaves the writer not knowing what became of its commit.
    async fn interrupt(&mut self) -> OpenTransaction {
        self.interrupt_in(&self.doubtful.clone()).await
    }

    async fn interrupt_in(&mut self, batch: &Batch) -> OpenTransaction {
        let intercepted = self.proxy.intercept_commit();
        let outcome = self.writer.commit(batch).await;
        assert!(matches!(outcome, Err(StorageError::Unavailable(_))), "{outcome:?}");
        self.proxy.reopen();
        intercepted.await.unwrap()
    }

    async fn assert_written_once(&mut self) {
        assert_eq!(left_out(self.writer.commit(&self.doubtful).await), Ok(vec![2]));
        let histories: Vec<_> = stored(&*self.db, 1..=3).await.iter().map(|job| job.history.len()).collect();
        assert_eq!(histories, [2, 1, 1]);
    }
}

#[tokio::test]
async fn a_commit_is_one_round_trip_that_only_inserts() {
    let mut rig = Rig::new().await;
    rig.writer.commit(&batch(2..2000)).await.unwrap();
    let ended = advance(&refs(&*rig.db, 2..2000).await, step(State::Succeeded, 1));
    rig.proxy.statements();
    for batch in [Batch { jobs: batch(2000..4000).jobs, ..ended }, Batch::default()] {
        rig.writer.commit(&batch).await.unwrap();
        let [sql] = &rig.proxy.statements()[..] else { panic!("more than one round trip") };
        let verbs = ["SET wait_timeout", "BEGIN", "INSERT INTO", "COMMIT"];
        assert!(sql.split(';').all(|statement| verbs.iter().any(|verb| statement.trim().starts_with(verb))));
        assert!(["SELECT", "FROM", "UPDATE"].iter().all(|word| !sql.contains(word)));
    }
}

#[tokio::test]
async fn a_commit_whose_reply_was_lost_is_not_written_twice() {
    let mut rig = Rig::new().await;
    rig.interrupt().await.commit().await;
    assert!(
        matches!(rig.writer.commit(&batch([9])).await, Err(StorageError::Invalid(_))),
        "only the same batch settles"
    );
    rig.assert_written_once().await;
    assert_eq!(left_out(rig.writer.commit(&batch([3, 4])).await), Ok(vec![0]));
}

#[tokio::test]
async fn a_commit_that_never_arrived_is_written_again() {
    let mut rig = Rig::new().await;
    let _left_open = rig.interrupt().await;
    rig.assert_written_once().await;
}

#[tokio::test]
async fn a_commit_that_lands_during_its_retry_is_not_written_twice() {
    let (mut rig, mut admin) = (Rig::new().await, mysql().await);
    let (open, name) = (rig.interrupt().await.keep_open().await, rig.db.name().to_owned());
    let landing = async {
        let sql = "SELECT 1 FROM performance_schema.data_locks WHERE object_schema = ? AND lock_status = 'WAITING'";
        let waits = async || sqlx::query(sql).bind(&name).fetch_optional(&mut admin).await.unwrap().is_some();
        eventually("the retry waits for the open transaction", waits).await;
        open.commit().await;
    };
    tokio::join!(rig.assert_written_once(), landing);
}

#[tokio::test]
async fn a_commit_that_landed_before_a_takeover_succeeded() {
    let mut rig = Rig::new().await;
    rig.interrupt().await.commit().await;
    rig.db.claim(Claim::Own).await.unwrap().commit(&batch([4])).await.unwrap();
    rig.assert_written_once().await;
    assert_eq!(rig.writer.commit(&Batch::default()).await, Err(StorageError::Fenced));
}

#[tokio::test]
async fn a_claim_gets_past_an_owner_frozen_in_a_transaction() {
    let mut rig = Rig::new().await;
    let _frozen = rig.interrupt().await;
    let mut successor = rig.db.claim(Claim::Own).await.unwrap();
    assert_eq!(rig.writer.commit(&rig.doubtful).await, Err(StorageError::Fenced));
    assert_eq!(left_out(successor.commit(&batch([1, 2, 3])).await), Ok(vec![0]));
}

#[tokio::test]
async fn a_batch_of_several_packets_is_written_once_whether_or_not_its_commit_landed() {
    join_all([(true, (600, 600)), (false, (0, 0))].map(async |(lands, written)| {
        let mut rig = Rig::new().await;
        rig.writer.commit(&batch(OLDER)).await.unwrap();
        let busy = busy_batch(&*rig.db).await;
        let mut open = Some(rig.interrupt_in(&busy).await);
        if let Some(open) = open.take_if(|_| lands) {
            open.commit().await;
        }
        assert_eq!(of_busy_batch(&*rig.db).await, written);
        let places = rig.writer.commit(&busy).await.unwrap();
        assert!(places.into_iter().eq(refs(&*rig.db, 1000..1600).await.iter().map(|job| Some(job.place))));
        assert_eq!(of_busy_batch(&*rig.db).await, (600, 600));
        assert_eq!(left_out(rig.writer.commit(&batch([1, 2])).await), Ok(vec![0]));
    }))
    .await;
}

#[tokio::test]
async fn a_takeover_inside_a_batch_of_several_packets_keeps_all_of_it_out() {
    let mut rig = Rig::new().await;
    rig.writer.commit(&batch(OLDER)).await.unwrap();
    let busy = busy_batch(&*rig.db).await;
    let _frozen = rig.interrupt_in(&busy).await;
    let mut successor = rig.db.claim(Claim::Own).await.unwrap();
    assert_eq!(rig.writer.commit(&busy).await, Err(StorageError::Fenced));
    assert_eq!(left_out(successor.commit(&batch(1000..1600)).await), Ok(vec![]));
    assert_eq!(of_busy_batch(&*rig.db).await, (0, 600));
}

#[tokio::test]
async fn removal_gets_past_a_frozen_owner_and_gives_up_on_a_stranger() {
    let (mut rig, mut other_client) = (Rig::new().await, mysql().await);
    let name = rig.db.name().to_owned();
    run(&mut other_client, format!("BEGIN; SELECT 1 FROM `{name}`.jobs")).await;
    let outcome = rig.backend.server.remove(&name).await;
    run(&mut other_client, "ROLLBACK".into()).await;
    assert!(matches!(&outcome, Err(StorageError::Unavailable(text)) if text.contains("1205")), "{outcome:?}");

    let _frozen = rig.interrupt().await;
    assert_eq!(rig.backend.server.remove(&name).await, Ok(()));
}

#[tokio::test]
async fn closed_connections_go_unnoticed_and_none_is_left() {
    let Rig { db, mut writer, proxy, backend, .. } = Rig::new().await;
    let reader = proxy.server(&backend.cluster).open(db.name()).await.unwrap();
    eventually("the writer and the reader have one connection each", async || proxy.connections() == 2).await;
    proxy.cut();
    eventually("the connections are closed", async || proxy.connections() == 0).await;
    assert_eq!(left_out(writer.commit(&batch([1, 2])).await), Ok(vec![0]));
    assert_eq!(stored(&*reader, [2]).await.len(), 1);
    drop((writer, reader));
    eventually("no connection is left", async || proxy.connections() == 0).await;
}

#[tokio::test]
async fn a_connection_that_is_always_busy_is_still_replaced() {
    let mut rig = Rig::new().await;
    rig.proxy.statements();
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(61)).await;
    tokio::time::resume();
    for jobs in [[2], [3]] {
        rig.writer.commit(&batch(jobs)).await.unwrap();
    }
    assert_eq!(rig.proxy.statements().iter().filter(|sql| sql.contains("character_set_client")).count(), 1);
}

#[tokio::test]
async fn a_server_that_lacks_the_claim_or_a_later_commit_is_not_read_from() {
    let backend = Backend::mysql();
    for (claim, commits) in [(Claim::Seal, 0), (Claim::Own, 0), (Claim::Own, 1)] {
        let db = backend.spare().await;
        let mut writer = db.claim(claim).await.unwrap();
        for _ in 0..commits {
            writer.commit(&batch([1])).await.unwrap();
        }
        assert_eq!(db.scan(&Filter::default(), None, 10).await.unwrap().jobs.len(), commits);
        backend.tamper(db.name(), &format!("DELETE FROM commits WHERE number > {commits}")).await;
        let job = JobRef { id: id(1), place: Place::default() };
        for error in [db.scan(&Filter::default(), None, 10).await.err(), db.jobs(&[job]).await.err()] {
            assert!(matches!(&error, Some(StorageError::Unavailable(text)) if text.contains("lacks")), "{error:?}");
        }
    }
}

#[tokio::test]
async fn an_unknown_certificate_is_refused_with_the_way_out() {
    let backend = Backend::mysql();
    let server = |mode| MysqlServer::new(&format!("{}?sslMode={mode}", variable("MYSQL_URL")), &backend.cluster);
    let error = server("VERIFY_IDENTITY").unwrap().list().await.unwrap_err();
    assert!(matches!(&error, StorageError::Invalid(text) if text.contains("ssl-ca=FILE")), "{error}");
    server("REQUIRED").unwrap().list().await.unwrap();
}

#[tokio::test]
async fn a_stalled_server_is_unavailable() {
    let mut rig = Rig::new().await;
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let server = MysqlServer::new(&format!("mysql://app@{}", silent.local_addr().unwrap()), "a").unwrap();
    let mut admin = mysql().await;
    run(&mut admin, format!("LOCK TABLES `{}`.commits WRITE", rig.db.name())).await;
    // The clock jumps whenever the test waits, so the client's limit is reached before the server's.
    tokio::time::pause();
    let errors =
        [server.list().await.err(), rig.db.describe().await.err(), rig.writer.commit(&rig.doubtful).await.err()];
    tokio::time::resume();
    run(&mut admin, "UNLOCK TABLES".into()).await;
    for error in errors {
        assert!(
            matches!(&error, Some(StorageError::Unavailable(text)) if text.contains("did not answer")),
            "{error:?}"
        );
    }
    rig.assert_written_once().await;
}

#[tokio::test]
async fn the_clusters_lock_refuses_a_second_process_and_is_taken_again() {
    let (backend, proxy) = (Backend::mysql(), Proxy::start().await);
    let direct = |cluster: &str| MysqlServer::new(&variable("MYSQL_URL"), cluster).unwrap();
    let lock = proxy.server(&backend.cluster).lock_cluster().await.unwrap();
    direct(&format!("{}_b", backend.cluster)).lock_cluster().await.unwrap();

    proxy.statements();
    proxy.cut();
    let retaken = async || proxy.statements().iter().any(|sql| sql.contains("GET_LOCK"));
    eventually("the lock is asked for again", retaken).await;
    eventually("its holder goes on with heartbeats", async || {
        proxy.statements().iter().any(|sql| sql.ends_with("DO 0"))
    })
    .await;
    let refusal = direct(&backend.cluster).lock_cluster().await;
    assert!(matches!(&refusal, Err(StorageError::Invalid(text)) if text.contains("another process")), "{refusal:?}");

    drop(lock);
    direct(&backend.cluster).lock_cluster().await.unwrap();
}
