//! The fleet's recent events, which the leader keeps in the registry. They tell an operator what is already over.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::registry::{EventLog, Fleet, FleetEvent};
use centrifuge_schemas::Timestamp;
use centrifuge_storage::Result;
use parking_lot::Mutex;

const INTERVAL: Duration = Duration::from_secs(2);
const KEPT: usize = 50;

/// Those that have not been written yet, oldest first.
#[derive(Clone, Default)]
pub(crate) struct Events(Arc<Mutex<Vec<FleetEvent>>>);

impl Events {
    pub fn record(&self, text: String) {
        let mut events = self.0.lock();
        if events.len() < KEPT {
            events.push(FleetEvent { at: Timestamp::now(), text });
        }
    }

    /// Never ends.
    pub async fn publish(&self, fleet: &Fleet, leader: &str) {
        self.record(format!("Manager {leader} began to lead"));
        let mut published = None;
        loop {
            tokio::time::sleep(INTERVAL).await;
            if let Err(error) = self.write(fleet, &mut published).await {
                tracing::debug!(%error, "cannot keep the fleet's events");
            }
        }
    }

    /// `published` is who was there at the last write.
    async fn write(&self, fleet: &Fleet, published: &mut Option<BTreeSet<String>>) -> Result<()> {
        let ingests = fleet.ingest_reports().read().await?.all.into_iter().filter(|ingest| !ingest.silent);
        let directors =
            fleet.watch_members().borrow().clone().into_iter().map(|member| format!("Director {}", member.id));
        let present: BTreeSet<String> =
            ingests.map(|ingest| format!("Ingest {}", ingest.id)).chain(directors).collect();
        let mut news = self.0.lock().clone();
        if news.is_empty() && published.as_ref() == Some(&present) {
            return Ok(());
        }
        let (before, recorded) = (fleet.records().events().await?, news.len());
        let gone = before.present.difference(&present).map(|process| format!("{process} is gone"));
        let joined = present.difference(&before.present).map(|process| format!("{process} joined"));
        news.extend(gone.chain(joined).map(|text| FleetEvent { at: Timestamp::now(), text }));
        let events = news.into_iter().rev().chain(before.events).take(KEPT).collect();
        fleet.records().set_events(&EventLog { events, present: present.clone() }).await?;
        self.0.lock().drain(..recorded);
        *published = Some(present);
        Ok(())
    }
}
