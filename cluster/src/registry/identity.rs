//! Whether a registry is the cluster's own. A name and a MySQL URL do not prove that: a copied config has both.
//!
//! The catalog names one identity, and the cluster's registry is the one that has a key for it. To take the cluster
//! over, a process puts a new identity in its registry and then in the catalog, which shuts the former registry out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use centrifuge_storage::catalog::{Catalog, Snapshot};
use centrifuge_storage::jobdb::JobDbServer;
use centrifuge_storage::{Result, StorageError};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::inventory::{ask, open_used};
use super::key::{self, to_json};
use super::{Entry, Placement, Registry, Role, View};

const CATALOG_KEY: &str = "identity";
/// The value of an identity's key once the registry has all that the catalog holds for it.
pub(super) const FILLED: &str = "filled";
/// An idle Director commits every 5 s.
const SILENCE: Duration = Duration::from_secs(7);
const RECHECK: Duration = Duration::from_millis(500);
const FORMER_IDENTITIES: usize = 8;
const WAY_OUT: &str = "If this is another cluster, give it another `cluster`. To move the cluster here, stop all of \
                       its processes and run `centrifuge catalog adopt` with this config";

#[derive(Serialize, Deserialize)]
struct Identity {
    id: String,
    consul: bool,
    /// Those whose registry was found empty, newest first. A snapshot of it may yet be restored.
    former: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// With the key of the identity.
    Member(String),
    /// It may take the cluster over, if nobody else is running it. With the identities that may take it back.
    Newcomer(Vec<String>),
    /// A process without Consul after another. The cluster's lock has shown that the other is gone.
    Successor,
    /// With the cause and the way out.
    Refused(String),
}

/// Whether a registry with these keys has been given the catalog's entries since it last lost its data.
pub(super) fn is_filled(entries: &BTreeMap<String, Entry>) -> bool {
    entries.iter().any(|(key, entry)| key.starts_with(key::IDENTITIES) && entry.value == FILLED)
}

fn key_of(id: &str) -> String {
    format!("{}{id}", key::IDENTITIES)
}

pub(super) struct Admission<'a> {
    pub registry: &'a dyn Registry,
    pub catalog: &'a Catalog,
    pub servers: &'a [Arc<dyn JobDbServer>],
}

/// `Err` is a refusal, with the cause and the way out.
type Verdict<T> = std::result::Result<T, String>;

/// The latest commit of each JobDB that has had an owner, and when that was read.
type Commits = (Instant, BTreeMap<String, i64>);

/// A cluster that is free to be taken over.
struct Vacancy {
    saved: Snapshot,
    former: Vec<String>,
}

impl Admission<'_> {
    pub fn standing(&self, saved: &Snapshot, entries: &BTreeMap<String, Entry>) -> Result<Standing> {
        let Some(identity) = saved.get(CATALOG_KEY) else { return Ok(Standing::Newcomer(Vec::new())) };
        let Identity { id, consul, former } = serde_json::from_str(identity)
            .map_err(|error| StorageError::Invalid(format!("the catalog's identity is damaged: {error}")))?;
        let refused = |cause: &str| Standing::Refused(format!("the cluster of this name on MySQL {cause}. {WAY_OUT}"));
        Ok(match (self.registry.is_shared(), consul) {
            _ if entries.contains_key(&key_of(&id)) => Standing::Member(key_of(&id)),
            (false, true) => refused("is a fleet, and this process has no consul.url"),
            (false, false) => Standing::Successor,
            // It leaves no way back, or two registries could take turns for ever.
            (true, true) if former.iter().any(|id| entries.contains_key(&key_of(id))) => Standing::Newcomer(Vec::new()),
            (true, true) if is_filled(entries) => refused("uses another Consul than this consul.url"),
            (true, false) if is_filled(entries) => {
                refused("runs without Consul, and this consul.url has another cluster of that name")
            }
            (true, _) => Standing::Newcomer([id].into_iter().chain(former).take(FORMER_IDENTITIES).collect()),
        })
    }

    /// Whether the first server answers, where a catalog is made, and none that answers has a JobDB.
    pub async fn is_new_cluster(&self) -> bool {
        let lists = self.lists().await;
        lists.first().is_some_and(Result::is_ok) && lists.iter().flatten().all(Vec::is_empty)
    }

    /// For when the catalog cannot say: whether the registry knows a JobDB of each server that has any.
    pub async fn knows_the_servers(&self, placements: &[Placement]) -> Result<bool> {
        let locks = View::read(self.registry).await?.locks();
        let placed = placements.iter().flat_map(|placement| placement.used.iter().chain(&placement.spares));
        let known: BTreeSet<_> = placed.chain(locks.keys()).collect();
        let lists = self.lists().await;
        let shared = self.servers.iter().zip(&lists).filter(|(server, _)| server.is_shared());
        let mut lists = shared.filter_map(|(_, names)| names.as_ref().ok());
        Ok(lists.all(|names| names.is_empty() || names.iter().any(|name| known.contains(name))))
    }

    /// What `enter` would find, with nothing written.
    pub async fn rehearse(&self) -> Result<Verdict<()>> {
        Ok(self.judge(false).await?.map(drop))
    }

    /// Makes this registry the cluster's, if it is not. `force` overrides a refusal, unless the cluster is running
    /// elsewhere, and shuts every former registry out.
    pub async fn enter(&self, force: bool) -> Result<Verdict<()>> {
        let id = format!("{:032x}", rand::random::<u128>());
        loop {
            let Vacancy { saved, former } = match self.judge(force).await? {
                Ok(Some(vacancy)) => vacancy,
                settled => return Ok(settled.map(drop)),
            };
            self.registry.put(&key_of(&id), "").await?;
            let identity = Identity { id: id.clone(), consul: self.registry.is_shared(), former };
            self.catalog.commit(&saved, [(CATALOG_KEY.to_owned(), Some(to_json(&identity)))].into()).await?;
        }
    }

    /// `None` for a member.
    async fn judge(&self, force: bool) -> Result<Verdict<Option<Vacancy>>> {
        let (mut first, mut written) = (None, None);
        loop {
            let (saved, view) = (self.catalog.load().await?, View::read(self.registry).await?);
            let is_new = saved.get(CATALOG_KEY).is_none() && self.is_new_cluster().await;
            let (former, is_free) = match self.standing(&saved, &view.entries)? {
                Standing::Member(_) => return Ok(Ok(None)),
                _ if force => (Vec::new(), is_new),
                Standing::Refused(cause) => return Ok(Err(cause)),
                Standing::Successor => (Vec::new(), true),
                Standing::Newcomer(former) => (former, is_new),
            };
            let vacant = Ok(Ok(Some(Vacancy { saved, former })));
            if is_free {
                return vacant;
            }
            let (since, before) = match &first {
                Some(commits) => commits,
                None => first.insert(self.commits().await?),
            };
            let locks = view.locks();
            let owned_here = |name: &String| locks.get(name).is_some_and(|holder| holder.role == Role::Director);
            if before.is_empty() || before.keys().any(owned_here) {
                return vacant;
            }
            // The registry is read again before any refusal: the writer may have been about to refill it.
            if let Some(name) = &written {
                return Ok(Err(format!(
                    "a process that is not in this one's registry is writing to the JobDB {name}, so the cluster is \
                     running elsewhere; check consul.url. {WAY_OUT}"
                )));
            } else if since.elapsed() < SILENCE {
                sleep(RECHECK).await;
                continue;
            }
            let (_, now) = self.commits().await?;
            written = now.into_iter().find(|(name, commit)| before.get(name) != Some(commit)).map(|(name, _)| name);
            if written.is_none() {
                return vacant;
            }
        }
    }

    async fn lists(&self) -> Vec<Result<Vec<String>>> {
        join_all(self.servers.iter().map(|server| ask(&**server, server.list()))).await
    }

    /// Fails unless every server answers, as the owner may be on any.
    async fn commits(&self) -> Result<Commits> {
        let mut commits = BTreeMap::new();
        let shared = self.servers.iter().filter(|server| server.is_shared());
        for (server, opened) in join_all(shared.map(async |server| (server, open_used(&**server).await))).await {
            for db in opened.into_iter().filter_map(Result::transpose) {
                let read = async { Ok((db.clone()?.name().to_owned(), db?.last_commit().await?)) };
                match ask(&**server, read).await {
                    Ok((name, commit)) => drop(commits.insert(name, commit)),
                    // It was dropped meanwhile, or is one that this release leaves alone.
                    Err(StorageError::Missing(_) | StorageError::Invalid(_) | StorageError::Damaged(_)) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok((Instant::now(), commits))
    }
}
