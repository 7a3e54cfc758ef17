//! Whether a registry is the cluster's own. A name and a MySQL URL do not prove that: a copied config has both.
//!
//! The catalog names one identity, and the cluster's registry is the one that has a key for it. To take the cluster
//! over, a process puts a new identity in its registry and then in the catalog, which shuts the former registry out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::inventory::{open_used, patiently};
use super::{Entry, Registry, Role, View, key, to_json, view};
use crate::catalog::{Catalog, Snapshot};
use crate::jobdb::JobDbServer;
use crate::{Result, StorageError};

const CATALOG_KEY: &str = "identity";
/// The value of an identity's key once the registry has all that the catalog holds for it.
pub(super) const FILLED: &str = "filled";
/// An idle Director commits every 5 s.
const SILENCE: Duration = Duration::from_secs(7);
const RECHECK: Duration = Duration::from_millis(500);
const WAY_OUT: &str = "If this is another cluster, give it another `cluster`. To move the cluster here, stop all of \
                       its processes and run `centrifuge catalog adopt` with this config";

#[derive(Serialize, Deserialize)]
struct Identity {
    id: String,
    consul: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// With the key of the identity.
    Member(String),
    /// It may take the cluster over, if nobody else is running it.
    Newcomer,
    /// A process without Consul after another. The cluster's lock has shown that the other is gone.
    Successor,
    /// With the cause and the way out.
    Refused(String),
}

/// Whether a registry with these keys has been given the catalog's entries since it last lost its data.
pub(super) fn is_filled(entries: &BTreeMap<String, Entry>) -> bool {
    entries.iter().any(|(key, entry)| key.starts_with(key::IDENTITIES) && entry.value == FILLED)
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

impl Admission<'_> {
    pub fn standing(&self, saved: &Snapshot, entries: &BTreeMap<String, Entry>) -> Result<Standing> {
        let Some(identity) = saved.get(CATALOG_KEY) else { return Ok(Standing::Newcomer) };
        let identity: Identity = serde_json::from_str(identity)
            .map_err(|error| StorageError::Invalid(format!("the catalog's identity is damaged: {error}")))?;
        let key = format!("{}{}", key::IDENTITIES, identity.id);
        let refused = |cause: &str| Standing::Refused(format!("the cluster of this name on MySQL {cause}. {WAY_OUT}"));
        Ok(match (self.registry.is_shared(), identity.consul) {
            _ if entries.contains_key(&key) => Standing::Member(key),
            (false, true) => refused("is a fleet, and this process has no consul.url"),
            (false, false) => Standing::Successor,
            (true, true) if is_filled(entries) => refused("uses another Consul than this consul.url"),
            (true, false) if is_filled(entries) => refused("runs without Consul, and this consul.url has another"),
            (true, _) => Standing::Newcomer,
        })
    }

    /// Whether some server answers, and none that does has a JobDB. Spares are spread over all of them.
    pub async fn is_new_cluster(&self) -> bool {
        let lists = join_all(self.servers.iter().map(|server| patiently(&**server, server.list()))).await;
        lists.iter().any(Result::is_ok) && lists.iter().flatten().all(Vec::is_empty)
    }

    /// What `enter` would find, with nothing written.
    pub async fn rehearse(&self) -> Result<Verdict<()>> {
        Ok(self.judge(false).await?.map(drop))
    }

    /// Makes this registry the cluster's, if it is not. `force` overrides a refusal, unless the
    /// cluster is running elsewhere.
    pub async fn enter(&self, force: bool) -> Result<Verdict<()>> {
        let identity = Identity { id: format!("{:032x}", rand::random::<u128>()), consul: self.registry.is_shared() };
        loop {
            let saved = match self.judge(force).await? {
                Ok(Some(saved)) => saved,
                settled => return Ok(settled.map(drop)),
            };
            self.registry.put(&format!("{}{}", key::IDENTITIES, identity.id), "").await?;
            self.catalog.commit(&saved, [(CATALOG_KEY.to_owned(), Some(to_json(&identity)))].into()).await?;
        }
    }

    /// The catalog as it was when the cluster was found free to take; `None` for a member.
    async fn judge(&self, force: bool) -> Result<Verdict<Option<Snapshot>>> {
        let mut first = None;
        loop {
            let saved = self.catalog.load().await?;
            let view = View::new(self.registry.list(key::FLEET, None).await?.entries);
            view::check_format(&view.entries)?;
            match self.standing(&saved, &view.entries)? {
                Standing::Member(_) => return Ok(Ok(None)),
                Standing::Successor if !force => return Ok(Ok(Some(saved))),
                Standing::Refused(cause) if !force => return Ok(Err(cause)),
                Standing::Newcomer if saved.get(CATALOG_KEY).is_none() && self.is_new_cluster().await => {
                    return Ok(Ok(Some(saved)));
                }
                _ => {}
            }
            let (since, before) = match &first {
                Some(commits) => commits,
                None => first.insert(self.commits().await?),
            };
            let locks = view.locks();
            let owned_here = |name: &String| locks.get(name).is_some_and(|holder| holder.role == Role::Director);
            if before.is_empty() || before.keys().any(owned_here) {
                return Ok(Ok(Some(saved)));
            }
            // Even once a commit is seen, this is waited out: its writer may be about to refill this very registry.
            if since.elapsed() < SILENCE {
                sleep(RECHECK).await;
                continue;
            }
            let (_, now) = self.commits().await?;
            return Ok(match now.iter().find(|(name, commit)| before.get(*name) != Some(commit)) {
                Some((name, _)) => Err(format!(
                    "a process that is not in this one's registry is writing to the JobDB {name}, so the cluster is \
                     running elsewhere; check consul.url. {WAY_OUT}"
                )),
                None => Ok(Some(saved)),
            });
        }
    }

    /// Fails unless every server answers, as the owner may be on any.
    async fn commits(&self) -> Result<Commits> {
        let mut commits = BTreeMap::new();
        let shared = self.servers.iter().filter(|server| server.is_shared());
        for (server, opened) in join_all(shared.map(async |server| (server, open_used(&**server).await))).await {
            for db in opened.into_iter().filter_map(Result::transpose) {
                let read = async { Ok((db.clone()?.name().to_owned(), db?.last_commit().await?)) };
                match patiently(&**server, read).await {
                    Ok((name, commit)) => drop(commits.insert(name, commit)),
                    // It was dropped meanwhile, or is one that this release leaves alone.
                    Err(StorageError::Missing(_) | StorageError::Invalid(_)) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok((Instant::now(), commits))
    }
}
