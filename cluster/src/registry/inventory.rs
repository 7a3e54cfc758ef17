//! Which JobDBs exist, and in what condition. The servers are asked; the registry adds only who holds the locks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_storage::jobdb::{Description, JobDb, JobDbServer};
use centrifuge_storage::retry::within;
use centrifuge_storage::{Result, StorageError};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Holder, Role, View};

/// How long one question may take, so that a server that hangs does not hold up what the others have to say.
const SERVER_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    /// It is being created, its creation was interrupted, or it has just been dropped.
    Incomplete,
    Spare,
    Used,
    Sealed,
    /// Its format is newer, or it did not answer.
    Unreadable(StorageError),
}

impl From<Description> for Condition {
    fn from(description: Description) -> Self {
        match description {
            Description { sealed: true, .. } => Self::Sealed,
            Description { used: true, .. } => Self::Used,
            Description { .. } => Self::Spare,
        }
    }
}

impl Condition {
    pub async fn of(server: &dyn JobDbServer, name: &str) -> Self {
        match ask(server, async { server.open(name).await?.describe().await }).await {
            Ok(description) => description.into(),
            Err(StorageError::Missing(_)) => Self::Incomplete,
            Err(error) => Self::Unreadable(error),
        }
    }

    /// A server's JobDBs by name, with the condition of those that nobody has locked.
    pub async fn survey(
        server: &dyn JobDbServer,
        locks: &BTreeMap<String, Holder>,
    ) -> Result<BTreeMap<String, Option<Self>>> {
        let names = ask(server, server.list()).await?;
        let found = names.into_iter().map(|name| async {
            let condition = if locks.contains_key(&name) { None } else { Some(Self::of(server, &name).await) };
            (name, condition)
        });
        Ok(join_all(found).await.into_iter().collect())
    }
}

pub(super) async fn ask<T>(server: &dyn JobDbServer, question: impl Future<Output = Result<T>>) -> Result<T> {
    within(SERVER_TIMEOUT, server.name(), question).await
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, derive_more::Display)]
#[display(rename_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum JobDbState {
    Incomplete,
    Spare,
    /// A Director owns it.
    Active,
    /// It has been used, and waits for a starting Director or the drainer.
    Ownerless,
    Draining,
    Unreadable,
}

impl JobDbState {
    pub const ALL: [Self; 6] =
        [Self::Incomplete, Self::Spare, Self::Active, Self::Ownerless, Self::Draining, Self::Unreadable];

    pub fn new(condition: Option<&Condition>, holder: Option<&Holder>) -> Self {
        match (holder.map(|holder| holder.role), condition) {
            (Some(Role::Director), _) => Self::Active,
            (Some(Role::Manager), _) | (None, Some(Condition::Sealed)) => Self::Draining,
            (None, Some(Condition::Incomplete)) => Self::Incomplete,
            (None, Some(Condition::Spare)) => Self::Spare,
            (None, Some(Condition::Used) | None) => Self::Ownerless,
            (None, Some(Condition::Unreadable(_))) => Self::Unreadable,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = JobDbView)]
pub struct JobDbInfo {
    pub name: String,
    pub server: String,
    /// `spare`, `active`, `ownerless`, `draining`, `incomplete` or `unreadable`.
    #[schema(value_type = String)]
    pub state: JobDbState,
    /// The id of the Director or Manager that holds its lock.
    pub owner: Option<String>,
    /// Whether its server is marked for retirement.
    pub retiring: bool,
}

/// A server, or a JobDB on it, that could not be asked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreachable {
    pub server: String,
    pub cause: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory {
    pub jobdbs: Vec<JobDbInfo>,
    pub unreachable: Vec<Unreachable>,
}

#[derive(Clone, Default)]
pub struct Readers {
    pub jobdbs: Vec<Arc<dyn JobDb>>,
    pub unreachable: Vec<Unreachable>,
}

impl Unreachable {
    fn new(server: &dyn JobDbServer, error: &StorageError) -> Self {
        Self { server: server.name().to_owned(), cause: error.to_string() }
    }
}

impl Inventory {
    pub(super) async fn take(servers: &[&dyn JobDbServer], view: &View) -> Self {
        let (locks, retiring) = (view.locks(), view.retiring());
        let surveys = join_all(servers.iter().map(|server| Condition::survey(*server, &locks))).await;
        let mut inventory = Self::default();
        for (&server, survey) in servers.iter().zip(surveys) {
            let survey = survey.inspect_err(|error| inventory.unreachable.push(Unreachable::new(server, error)));
            for (name, condition) in survey.unwrap_or_default() {
                if let Some(Condition::Unreadable(error)) = &condition {
                    inventory.unreachable.push(Unreachable::new(server, error));
                }
                let holder = locks.get(&name);
                inventory.jobdbs.push(JobDbInfo {
                    server: server.name().to_owned(),
                    state: JobDbState::new(condition.as_ref(), holder),
                    owner: holder.map(|holder| holder.id.clone()),
                    retiring: retiring.contains(server.name()),
                    name,
                });
            }
        }
        inventory
    }
}

impl Readers {
    pub(super) async fn open(servers: &[&dyn JobDbServer]) -> Self {
        let opened = join_all(servers.iter().map(|server| open_used(*server))).await;
        let mut readers = Self::default();
        for (&server, results) in servers.iter().zip(opened) {
            for result in results {
                match result {
                    Ok(db) => readers.jobdbs.extend(db),
                    Err(StorageError::Missing(_)) => {}
                    Err(error) => readers.unreachable.push(Unreachable::new(server, &error)),
                }
            }
        }
        readers
    }
}

pub(super) async fn open_used(server: &dyn JobDbServer) -> Vec<Result<Option<Arc<dyn JobDb>>>> {
    let open = |name: String| {
        ask(server, async move {
            let db = server.open(&name).await?;
            Ok(db.describe().await?.used.then_some(db))
        })
    };
    match ask(server, server.list()).await {
        Ok(names) => join_all(names.into_iter().map(open)).await,
        Err(error) => vec![Err(error)],
    }
}
