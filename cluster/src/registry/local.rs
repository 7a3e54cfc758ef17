//! The registry of a cluster that is one process.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use centrifuge_storage::{Result, StorageError, disk};
use tokio::sync::{Mutex, watch};

use super::key::to_json;
use super::{Entry, Listing, Registry, SessionId, WATCH_WAIT};

/// Sessions and locks live in memory and end with the process, so its successor waits for nothing. The default
/// one keeps nothing on disk.
#[derive(Default)]
pub struct LocalRegistry {
    state: watch::Sender<State>,
    /// Locked while the file is written.
    disk: Mutex<Option<Disk>>,
}

struct Disk {
    path: PathBuf,
    _lock: File,
}

#[derive(Default)]
struct State {
    index: u64,
    sessions: BTreeSet<SessionId>,
    entries: BTreeMap<String, Entry>,
}

impl LocalRegistry {
    /// Refuses a cluster that another process has open under `data_dir`.
    pub fn open(data_dir: impl AsRef<Path>, cluster: &str) -> Result<Self> {
        let data_dir = data_dir.as_ref();
        fs::create_dir_all(data_dir).map_err(|error| unusable(data_dir, &error))?;
        let lock = lock(data_dir, cluster)?;
        let path = Self::file(data_dir, cluster);
        let entries = load(&path)?.into_iter().map(|(key, value)| (key, Entry { value, session: None })).collect();
        let state = watch::Sender::new(State { entries, ..State::default() });
        Ok(Self { state, disk: Mutex::new(Some(Disk { path, _lock: lock })) })
    }

    /// Where the keys that outlive the process are kept.
    pub fn file(data_dir: &Path, cluster: &str) -> PathBuf {
        data_dir.join(format!("{cluster}.registry.json"))
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut result = None;
        self.state.send_modify(|state| {
            state.index += 1;
            result = Some(change(state));
        });
        result.expect("send_modify calls its closure")
    }

    /// Writes the file first, so that nobody sees a key that a crash would take back.
    async fn store(&self, key: &str, value: Option<&str>) -> Result<()> {
        let disk = self.disk.lock().await;
        let apply = |entries: &mut BTreeMap<String, Entry>| match value {
            Some(value) => entries.insert(key.to_owned(), Entry { value: value.to_owned(), session: None }),
            None => entries.remove(key),
        };
        if let Some(Disk { path, .. }) = &*disk {
            let mut entries = self.state.borrow().entries.clone();
            apply(&mut entries);
            let lasting = entries.iter().filter(|(_, entry)| entry.session.is_none());
            let text = to_json(&lasting.map(|(key, entry)| (key, &entry.value)).collect::<BTreeMap<_, _>>());
            disk::write(path, text)
                .await
                .map_err(|error| StorageError::Unavailable(format!("cannot write {error}")))?;
        }
        self.change(|state| apply(&mut state.entries));
        Ok(())
    }
}

fn unusable(path: &Path, error: &io::Error) -> StorageError {
    StorageError::Invalid(format!("cannot use {}: {error}; check data_dir", path.display()))
}

fn lock(data_dir: &Path, cluster: &str) -> Result<File> {
    let path = data_dir.join(format!("{cluster}.lock"));
    let file = File::options().create(true).append(true).open(&path).map_err(|error| unusable(&path, &error))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::Error(error)) => Err(unusable(&path, &error)),
        Err(TryLockError::WouldBlock) => Err(StorageError::Invalid(format!(
            "another process is already running the cluster {cluster:?} in {}; stop it, or set consul.url to run several",
            data_dir.display()
        ))),
    }
}

fn load(path: &Path) -> Result<BTreeMap<String, String>> {
    match fs::read(path) {
        Ok(bytes) => serde_json::from_slice(&bytes).map_err(|error| {
            let path = path.display();
            StorageError::Invalid(format!(
                "{path} is damaged ({error}); delete it, and it is made again from the catalog"
            ))
        }),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(BTreeMap::new()),
        Err(error) => Err(unusable(path, &error)),
    }
}

impl State {
    fn check(&self, session: &SessionId) -> Result<()> {
        if self.sessions.contains(session) { Ok(()) } else { Err(StorageError::Missing("the session".into())) }
    }
}

#[async_trait]
impl Registry for LocalRegistry {
    fn is_shared(&self) -> bool {
        false
    }

    async fn open_session(&self, holder: &str) -> Result<SessionId> {
        Ok(self.change(|state| {
            let session = SessionId(format!("{holder}#{}", state.index));
            state.sessions.insert(session.clone());
            session
        }))
    }

    async fn renew(&self, session: &SessionId) -> Result<()> {
        self.state.borrow().check(session)
    }

    async fn close_session(&self, session: &SessionId) -> Result<()> {
        self.change(|state| {
            state.sessions.remove(session);
            state.entries.retain(|_, entry| entry.session.as_ref() != Some(session));
        });
        Ok(())
    }

    async fn acquire(&self, key: &str, value: &str, session: &SessionId) -> Result<bool> {
        self.change(|state| {
            state.check(session)?;
            let free = state.entries.get(key).and_then(|entry| entry.session.as_ref()).is_none_or(|by| by == session);
            if free {
                state.entries.insert(key.to_owned(), Entry { value: value.to_owned(), session: Some(session.clone()) });
            }
            Ok(free)
        })
    }

    async fn release(&self, key: &str, session: &SessionId) -> Result<()> {
        self.change(|state| {
            if state.entries.get(key).is_some_and(|entry| entry.session.as_ref() == Some(session)) {
                state.entries.remove(key);
            }
        });
        Ok(())
    }

    async fn put(&self, key: &str, value: &str) -> Result<()> {
        self.store(key, Some(value)).await
    }

    async fn delete(&self, key: &str) -> Result<()> {
        self.store(key, None).await
    }

    async fn list(&self, prefix: &str, after: Option<u64>) -> Result<Listing> {
        if let Some(index) = after {
            let mut changes = self.state.subscribe();
            // Either way, the answer is the keys as they are now.
            let _ = tokio::time::timeout(WATCH_WAIT, changes.wait_for(|state| state.index != index)).await;
        }
        let state = self.state.borrow();
        let entries = state.entries.iter().filter(|(key, _)| key.starts_with(prefix));
        Ok(Listing { index: state.index, entries: entries.map(|(key, entry)| (key.clone(), entry.clone())).collect() })
    }
}
