//! Starts following the sources' pairs, with the keys that decrypt them.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use centrifuge_api::App;
use centrifuge_cluster::registry::Fleet;
use centrifuge_cluster::sources::{Key, Keyring, Sources, SourcesParts};
use centrifuge_schemas::parse;
use centrifuge_storage::disk;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::tasks::Tasks;
use super::{Role, storage};
use crate::config::{Config, Live};

/// After this the roles start without the pairs, and hold back what depends on them.
const LOAD_TIMEOUT: Duration = Duration::from_secs(15);

pub async fn follow(
    role: Role,
    config: &Config,
    live: &Live,
    fleet: &Fleet,
    tasks: &mut Tasks,
    app: &App,
) -> Result<Sources> {
    let own = if role == Role::Ingest { None } else { key_file(config).await? };
    let with_own = move |given: &Keyring| Keyring(given.0.iter().cloned().chain(own.clone()).collect());
    let mut given = live.keys.subscribe();
    let (reloaded, keys) = watch::channel(with_own(&given.borrow_and_update()));
    tasks.spawn_background("the reloader of catalog.keys", async move {
        while given.changed().await.is_ok() {
            reloaded.send_replace(with_own(&given.borrow_and_update()));
        }
        Ok(())
    });
    let (catalog, delivers) = (storage::sources_catalog(config)?, role.includes(Role::Director));
    let (sources, following) = Sources::new(SourcesParts { catalog, fleet: fleet.clone(), keys, delivers });
    tasks.spawn_background("the follower of the pairs", async move { match following.await {} });
    app.not_ready("reading the pairs from the catalog".into());
    let loaded = async {
        while sources.known().is_loading() {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(LOAD_TIMEOUT, loaded).await.unwrap_or_else(|_| tracing::warn!("starting before the pairs have been read"));
    Ok(sources)
}

/// It is made for a catalog in SQLite that has no `catalog.keys`. For as long as it is there, it counts as their last.
pub async fn key_file(config: &Config) -> Result<Option<Key>> {
    let path = config.data_dir.join(format!("{}.catalog.key", config.cluster));
    let is_needed = !config.has_catalog_on_mysql() && config.catalog_keys.0.is_empty();
    let bytes = match std::fs::read(&path) {
        Ok(bytes) => bytes,
        Err(error) if error.kind() == ErrorKind::NotFound && is_needed => {
            let text = Key::generate() + "\n";
            disk::write(&path, text.clone()).await?;
            text.into()
        }
        // A fleet needs no data_dir, and may be started in any folder.
        Err(error) if error.kind() == ErrorKind::NotFound || config.consul.is_some() => return Ok(None),
        Err(error) => return Err(error).with_context(|| format!("cannot read {}", path.display())),
    };
    let key = parse::text(&bytes).map_err(|error| error.0).and_then(|text| Key::parse(&text));
    key.map(Some).map_err(|cause| anyhow!("{}: {cause}", path.display()))
}
