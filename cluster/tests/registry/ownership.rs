use centrifuge_cluster::registry::{Holder, JobDbState, Owned, Ownership, Role, Session, Want};
use centrifuge_schemas::control::Member;
use centrifuge_storage::StorageError;
use centrifuge_storage::jobdb::{Batch, Claim};

use super::{Cluster, DEADLINE, on_both};

on_both!(
    directors_start_without_a_manager_and_never_share_a_jobdb,
    a_released_jobdb_is_adopted_unless_it_is_sealed,
    a_successor_at_the_same_address_adopts_at_once,
    cycling_needs_a_manager_and_a_spare_that_is_not_retiring,
    a_director_takes_back_what_the_registry_forgot,
    the_list_of_members_outlives_its_fleet,
);

fn member(id: &str) -> Member {
    Member { id: id.into(), address: format!("http://{id}.invalid"), accepting: false, has_share: false }
}

async fn start(cluster: &Cluster, member: Member) -> (Ownership, Owned) {
    let ownership = Ownership::join(cluster.fleet(), member);
    let take = async {
        loop {
            if let Some(owned) = ownership.take(Want::AdoptOrSpare).await.unwrap() {
                return owned;
            }
        }
    };
    let owned = tokio::time::timeout(DEADLINE, take).await.expect("a starting Director gets a JobDB");
    (ownership, owned)
}

async fn directors_start_without_a_manager_and_never_share_a_jobdb(cluster: &Cluster) {
    cluster.servers[0].create().await.unwrap();
    let mut started = futures_util::future::join_all(["c", "a", "b"].map(|id| start(cluster, member(id)))).await;
    for (_, owned) in &mut started {
        assert!(!owned.adopted);
        owned.writer.commit(&Batch::default()).await.unwrap();
    }
    let ready = Member { accepting: true, ..member("c") };
    started[0].0.announce(ready.clone());
    let members = [member("a"), member("b"), ready];
    cluster.until("all are listed", |view| view.members() == members && view.locks().len() == 3).await;

    let jobdbs = cluster.fleet().jobdbs().await.jobdbs;
    let active = jobdbs.iter().filter(|jobdb| jobdb.state == JobDbState::Active && jobdb.owner.is_some());
    assert_eq!(active.count(), 3, "{jobdbs:?}");
    cluster.servers[1].create().await.unwrap();
    assert_eq!(cluster.fleet().open_jobdbs().await.jobdbs.len(), 3);
}

async fn a_released_jobdb_is_adopted_unless_it_is_sealed(cluster: &Cluster) {
    let (first, mut before) = start(cluster, member("first")).await;
    first.leave().await;
    assert!(cluster.fleet().look().await.unwrap().members().is_empty());
    let (second, mut after) = start(cluster, member("second")).await;
    assert!(after.adopted && after.db.name() == before.db.name());
    assert_eq!(before.writer.commit(&Batch::default()).await, Err(StorageError::Fenced));

    after.db.claim(Claim::Seal).await.unwrap();
    second.release(after.db.name()).await;
    assert!(cluster.fleet().look().await.unwrap().locks().is_empty());
    after = start(cluster, member("third")).await.1;
    assert!(!after.adopted && after.db.name() != before.db.name());
}

async fn a_successor_at_the_same_address_adopts_at_once(cluster: &Cluster) {
    let (killed, before) = start(cluster, member("killed")).await;
    cluster.until("it is listed", |view| view.members().len() == 1).await;
    drop(killed);
    assert!(!start(cluster, member("elsewhere")).await.1.adopted);

    let (_successor, after) = start(cluster, Member { id: "successor".into(), ..member("killed") }).await;
    assert!(after.adopted && after.db.name() == before.db.name());
    assert!(cluster.fleet().look().await.unwrap().members().iter().all(|member| member.id != "killed"));
}

async fn cycling_needs_a_manager_and_a_spare_that_is_not_retiring(cluster: &Cluster) {
    let (director, mut first) = start(cluster, member("director")).await;
    let [old, new] = &cluster.servers[..] else { unreachable!() };
    assert_eq!(old.list().await.unwrap(), [first.db.name()]);
    old.create().await.unwrap();
    assert!(director.take(Want::Spare).await.unwrap().is_none(), "there is no Manager");

    let manager = Session::open(cluster.fleet(), Holder { id: "manager".into(), role: Role::Manager });
    manager.campaign();
    cluster.until("the Manager leads", |view| view.leader().is_some()).await;
    assert!(!*first.retiring.borrow());
    cluster.fleet().set_retiring(&[old.name().to_owned()].into()).await.unwrap();
    tokio::time::timeout(DEADLINE, first.retiring.wait_for(|retiring| *retiring)).await.unwrap().unwrap();
    assert!(director.take(Want::Spare).await.unwrap().is_none(), "the only spare is on the retiring server");

    let spare = new.create().await.unwrap();
    assert_eq!(director.take(Want::Spare).await.unwrap().unwrap().db.name(), spare);
}

async fn a_director_takes_back_what_the_registry_forgot(cluster: &Cluster) {
    let (_director, mut owned) = start(cluster, member("director")).await;
    let name = owned.db.name().to_owned();
    let restored =
        || cluster.until("its keys are back", |view| view.members().len() == 1 && view.locks().contains_key(&name));
    restored().await;
    let entries = cluster.registry.list("fleet/members/", None).await.unwrap().entries;
    cluster.registry.close_session(entries["fleet/members/director"].session.as_ref().unwrap()).await.unwrap();
    restored().await;
    cluster.wipe().await;
    restored().await;
    owned.writer.commit(&Batch::default()).await.unwrap();
}

async fn the_list_of_members_outlives_its_fleet(cluster: &Cluster) {
    let mut members = cluster.fleet().watch_members();
    let _director = Ownership::join(cluster.fleet(), member("director"));
    tokio::time::timeout(DEADLINE, members.wait_for(|members| members.len() == 1)).await.unwrap().unwrap();
}
