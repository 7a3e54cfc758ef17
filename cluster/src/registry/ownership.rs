//! A Director's side of the protocol: being found, and coming by a JobDB.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use centrifuge_schemas::control::Member;
use centrifuge_storage::jobdb::{Claim, JobDb, JobDbServer, JobDbWriter};
use centrifuge_storage::{Result, StorageError};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::view::publish;
use super::{Condition, Fleet, Holder, Lock, Role, Session, View};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Want {
    /// For a Director without a JobDB: one that has lost its owner, else a spare, else a new one.
    AdoptOrSpare,
    /// For cycling, which waits while there is no Manager to drain the old JobDB.
    Spare,
    /// The same, on a server that has none of this Director's JobDBs.
    SpareElsewhere,
}

/// A JobDB that is locked and claimed.
pub struct Owned {
    pub db: Arc<dyn JobDb>,
    pub writer: Box<dyn JobDbWriter>,
    /// It has had an owner before, so it may hold live jobs.
    pub adopted: bool,
    /// Whether its server is marked for retirement.
    pub retiring: watch::Receiver<bool>,
}

/// Dropping it without `leave` is a crash: its keys stay until its session lapses.
pub struct Ownership {
    fleet: Fleet,
    session: Session,
    /// Until the first `take` has looked for a predecessor.
    newcomer: Mutex<Option<Member>>,
    owned: Mutex<BTreeMap<String, (Lock, AbortOnDropHandle<()>)>>,
}

/// What a server that answered has to offer.
struct Offer<'a> {
    server: &'a dyn JobDbServer,
    jobdbs: BTreeMap<String, Option<Condition>>,
}

impl Offer<'_> {
    fn with(&self, condition: &Condition) -> impl Iterator<Item = &str> {
        self.jobdbs.iter().filter(move |(_, found)| found.as_ref() == Some(condition)).map(|(name, _)| name.as_str())
    }
}

impl Ownership {
    /// Does not wait for the registry.
    pub fn join(fleet: Fleet, member: Member) -> Self {
        let session = Session::open(fleet.clone(), Holder { id: member.id.clone(), role: Role::Director });
        session.announce(&member);
        Self { fleet, session, newcomer: Mutex::new(Some(member)), owned: Mutex::default() }
    }

    pub fn announce(&self, member: Member) {
        self.session.announce(&member);
    }

    /// After `None` or an error, ask again in a moment. It may be cancelled.
    pub async fn take(&self, want: Want) -> Result<Option<Owned>> {
        self.evict_predecessor().await?;
        let view = self.fleet.look().await?;
        if want != Want::AdoptOrSpare && view.leader().is_none() {
            return Ok(None);
        }
        let mut offers = self.offers(&view).await?;
        if want == Want::AdoptOrSpare {
            if offers.iter().any(|offer| offer.with(&Condition::Used).next().is_some()) && self.is_unsettled() {
                return Ok(None);
            }
            if let Some(owned) = self.take_first(&offers, &Condition::Used).await? {
                return Ok(Some(owned));
            }
        }
        let retiring = view.retiring();
        offers.retain(|offer| !retiring.contains(offer.server.name()));
        if want == Want::SpareElsewhere {
            let owned = self.owned.lock();
            offers.retain(|offer| !owned.keys().any(|name| offer.jobdbs.contains_key(name)));
        }
        match self.take_first(&offers, &Condition::Spare).await? {
            None if want == Want::AdoptOrSpare => self.create(&offers).await,
            taken => Ok(taken),
        }
    }

    /// Whether nobody else can have claimed the JobDB since that time, which must be one at which it was still ours.
    pub async fn has_kept(&self, name: &str, since: Instant) -> Result<bool> {
        self.session.has_locked_since(name, since).await
    }

    /// Lets the JobDB go, to the drainer or to a starting Director.
    pub async fn release(&self, name: &str) {
        let owned = self.owned.lock().remove(name);
        if let Some((lock, _)) = owned {
            lock.release().await;
        }
    }

    /// Leaves the list of members and lets every JobDB go.
    pub async fn leave(&self) {
        self.session.close().await;
        self.owned.lock().clear();
    }

    /// Just after an outage, a JobDB without a lock may well have a live owner.
    fn is_unsettled(&self) -> bool {
        let view = self.fleet.watch();
        let view = view.borrow();
        view.problem.is_some() || view.is_settling()
    }

    /// A member at this Director's own address is dead. Ending its session frees its JobDB for adoption now, and keeps
    /// the fleet from counting one Director twice.
    async fn evict_predecessor(&self) -> Result<()> {
        let Some(own) = self.newcomer.lock().clone().filter(|own| !own.address.is_empty()) else { return Ok(()) };
        let view = self.fleet.look().await?;
        let members = view.members().into_iter().chain(view.records().map(|record| record.member));
        let dead = members.filter(|member| member.address == own.address && member.id != own.id);
        for id in dead.map(|member| member.id).collect::<BTreeSet<_>>() {
            tracing::info!(director = id, "replacing the Director that had this address");
            self.fleet.evict(&id).await?;
        }
        *self.newcomer.lock() = None;
        Ok(())
    }

    /// The server with the fewest JobDBs in use comes first. Fails only if none answers.
    async fn offers(&self, view: &View) -> Result<Vec<Offer<'_>>> {
        let locks = view.locks();
        let servers = self.fleet.servers();
        let surveys = join_all(servers.iter().map(|server| Condition::survey(&**server, &locks))).await;
        let (mut offers, mut failure) = (Vec::new(), None);
        for (server, survey) in servers.iter().zip(surveys) {
            match survey {
                Ok(jobdbs) => offers.push(Offer { server: &**server, jobdbs }),
                Err(error) => failure = Some(error),
            }
        }
        offers.sort_by_key(|offer| offer.jobdbs.values().filter(|condition| condition.is_none()).count());
        failure.filter(|_| offers.is_empty()).map_or(Ok(offers), Err)
    }

    /// Fails only if it got none and one of them failed.
    async fn take_first(&self, offers: &[Offer<'_>], condition: &Condition) -> Result<Option<Owned>> {
        let mut outcome = Ok(None);
        for offer in offers {
            for name in offer.with(condition).collect::<Vec<_>>() {
                match self.claim(offer.server, name, condition).await {
                    Ok(None) | Err(StorageError::Fenced | StorageError::Missing(_)) => {}
                    Ok(owned) => return Ok(owned),
                    Err(error) => outcome = Err(error),
                }
            }
        }
        outcome
    }

    async fn create(&self, offers: &[Offer<'_>]) -> Result<Option<Owned>> {
        let mut failure = StorageError::Unavailable("every JobDB server that answers is marked as retiring".into());
        for offer in offers {
            match offer.server.create().await {
                Ok(name) => return self.claim(offer.server, &name, &Condition::Spare).await,
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn claim(&self, server: &dyn JobDbServer, name: &str, expected: &Condition) -> Result<Option<Owned>> {
        let Some(lock) = self.session.lock_jobdb(name).await? else { return Ok(None) };
        let db = server.open(name).await?;
        // Another may have come and gone between the survey and the lock.
        if Condition::from(db.describe().await?) != *expected {
            return Ok(None);
        }
        let writer = db.claim(Claim::Own).await?;
        let (retiring, follower) = follow_retirement(self.fleet.watch(), server.name().to_owned());
        self.owned.lock().insert(name.to_owned(), (lock, follower));
        Ok(Some(Owned { db, writer, adopted: *expected == Condition::Used, retiring }))
    }
}

fn follow_retirement(
    mut views: watch::Receiver<View>,
    server: String,
) -> (watch::Receiver<bool>, AbortOnDropHandle<()>) {
    let (sender, receiver) = watch::channel(views.borrow_and_update().retiring().contains(&server));
    let task = tokio::spawn(async move {
        while views.changed().await.is_ok() {
            publish(&sender, views.borrow_and_update().retiring().contains(&server));
        }
    });
    (receiver, AbortOnDropHandle::new(task))
}
