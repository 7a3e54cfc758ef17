//! How a destination is doing. A Director forgets its attempts when it stops, so what they showed last is kept in the
//! registry.

use std::collections::BTreeMap;
use std::time::Duration;

use centrifuge_cluster::registry::{HEALTH_KEY, Records};
use centrifuge_schemas::control::{DestinationInfo, LastError, Wait};
use centrifuge_schemas::{Name, Timestamp};
use centrifuge_storage::Result;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The share of failed attempts from which a destination is failing.
const FAILING_FROM: f64 = 0.5;
/// After this long without an attempt, nothing is known.
const REMEMBERED_FOR: Duration = Duration::from_hours(24);
/// A verdict that stays the same is written again this often.
const REWRITE_AFTER: Duration = Duration::from_mins(1);
/// Half of what Consul takes in one key. The worst destinations are kept.
const MAX_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Health {
    /// Half or more of its latest attempts failed, or it is not configured.
    Failing,
    /// Some of its queues fail, or jobs wait for a retry.
    Degraded,
    /// It has had no attempt for a day.
    Unknown,
    Healthy,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Verdict {
    health: Health,
    at: Timestamp,
    last_error: Option<LastError>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Verdicts(BTreeMap<Name, Verdict>);

/// By the attempts that the running Directors have made; `None` if they have made none.
fn by_attempts(info: &DestinationInfo) -> Option<Health> {
    (info.succeeded + info.failed > 0).then_some(match (info.failing_queues, info.retrying) {
        (0, 0) if info.succeeded > 0 => Health::Healthy,
        (1.., _) | (0, 0) if info.failure_ratio >= FAILING_FROM => Health::Failing,
        _ => Health::Degraded,
    })
}

impl Verdicts {
    pub async fn read(records: &Records, now: Timestamp) -> Result<Self> {
        let Self(mut verdicts) = records.read(HEALTH_KEY).await?;
        verdicts.retain(|_, verdict| now.since(verdict.at) < REMEMBERED_FOR);
        Ok(Self(verdicts))
    }

    /// The destinations that are worth listing though they have no queue.
    pub fn unwell(&self) -> impl Iterator<Item = &Name> {
        self.0.iter().filter(|(_, verdict)| verdict.health != Health::Healthy).map(|(name, _)| name)
    }

    /// Also gives the destination the last error that is remembered, if it has no later one.
    pub fn judge(&self, info: &mut DestinationInfo) -> Health {
        let failed_at = info.last_error.as_ref().map(|error| error.at);
        let remembered = self.0.get(&info.destination).filter(|verdict| Some(verdict.at) > failed_at);
        if let Some(error) =
            remembered.and_then(|verdict| verdict.last_error.clone()).filter(|it| Some(it.at) > failed_at)
        {
            info.last_error = Some(error);
        }
        match (by_attempts(info), remembered) {
            _ if info.waiting == Some(Wait::UnknownDestination) => Health::Failing,
            (Some(health), _) => health,
            (None, Some(verdict)) => verdict.health,
            // Its waiting jobs failed before a restart.
            (None, None) if info.failing_queues > 0 => Health::Failing,
            (None, None) => Health::Unknown,
        }
    }

    /// Takes the figures of whole destinations. Returns whether anything is to be written.
    pub fn learn(&mut self, destinations: &[DestinationInfo], now: Timestamp) -> bool {
        let before = self.clone();
        for (info, health) in destinations.iter().filter_map(|info| Some((info, by_attempts(info)?))) {
            let known = self.0.get(&info.destination);
            if known.is_none_or(|known| known.health != health || now.since(known.at) > REWRITE_AFTER) {
                let last_error = info.last_error.clone().or_else(|| known?.last_error.clone());
                self.0.insert(info.destination.clone(), Verdict { health, at: now, last_error });
            }
        }
        let (mut ranked, mut bytes) = (Vec::from_iter(std::mem::take(&mut self.0)), 0);
        ranked.sort_by_key(|(_, verdict)| verdict.health);
        let fits = |entry: &(Name, Verdict)| {
            bytes += serde_json::to_string(entry).map_or(0, |json| json.len());
            bytes <= MAX_BYTES
        };
        self.0 = ranked.into_iter().take_while(fits).collect();
        *self != before
    }

    pub async fn write(&self, records: &Records) -> Result<()> {
        records.write(HEALTH_KEY, self).await
    }
}
