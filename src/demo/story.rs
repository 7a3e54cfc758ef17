//! Tells what the Director and the endpoints are seen to do.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use centrifuge_cluster::Link;
use centrifuge_schemas::Tally;
use centrifuge_schemas::control::{DestinationInfo, QueueQuery, Reply, Request};

use super::endpoints::{ACCOUNTING_GONE, ANALYTICS_LIMIT, ERP_TOKEN, Endpoints};
use super::tenants::NOISY_TENANT;
use super::webhooks::{LAPSING_WEBHOOK, LINKED_TENANT, Webhooks};
use crate::terminal::{count, escape, say, table};

/// A backlog this small is the ordinary jobs in flight.
const CAUGHT_UP: u64 = 8;
/// Users' own jobs may add destinations; the story shows the longest.
const DESTINATIONS_SHOWN: usize = 20;

pub struct Story {
    director: Arc<dyn Link>,
    endpoints: Arc<Endpoints>,
    webhooks: Webhooks,
    config: PathBuf,
    told: HashSet<&'static str>,
    crm: Outage,
    /// When the flood that is still going out came.
    flooded_at: Option<u64>,
    totals_at: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Outage {
    Over,
    Down,
    CatchingUp { since: u64 },
}

impl Story {
    pub fn new(director: Arc<dyn Link>, endpoints: Arc<Endpoints>, webhooks: Webhooks, config: PathBuf) -> Self {
        let told = HashSet::new();
        Self { director, endpoints, webhooks, config, told, crm: Outage::Over, flooded_at: None, totals_at: 0 }
    }

    pub async fn tally(&self) -> Result<Tally> {
        match self.director.control(Request::Report).await? {
            Reply::Report(report) => Ok(report.jobs),
            other => bail!("the Director answered {other:?} when asked for a report"),
        }
    }

    async fn destinations(&self) -> Result<Vec<DestinationInfo>> {
        let query = QueueQuery { limit: DESTINATIONS_SHOWN, ..QueueQuery::default() };
        match self.director.control(Request::Destinations(query)).await? {
            Reply::Destinations(listing) => Ok(listing.items),
            other => bail!("the Director answered {other:?} when asked for its destinations"),
        }
    }

    fn tell(&self, subject: &str, text: &str) {
        let second = self.endpoints.second();
        let text = text.replace('\n', &format!("\n{:19}", ""));
        say!("{:>2}:{:02}  {subject:<10}  {text}", second / 60, second % 60);
    }

    pub fn begin(&self) {
        self.tell("tenants", "are producing. Each has a queue of its own to each destination.");
        self.tell("webhooks", "of two tenants get signed events, each the types that it has chosen.");
    }

    pub fn flood(&mut self, jobs: usize) {
        self.flooded_at = Some(self.endpoints.second());
        self.endpoints.slowest_quiet_job.lock().take();
        self.tell(
            "analytics",
            &format!("{NOISY_TENANT} sends {jobs} jobs at once; it may make {ANALYTICS_LIMIT} calls a second."),
        );
    }

    pub async fn go_on(&mut self) -> Result<()> {
        for destination in self.destinations().await? {
            match &*destination.destination {
                "crm" => self.crm(&destination),
                "analytics" => self.analytics(&destination),
                "billing" => self.billing(&destination),
                "legacy-erp" => self.legacy_erp(&destination),
                _ => {}
            }
        }
        self.lapsing_webhook().await;
        let second = self.endpoints.second();
        if second >= self.totals_at + 15 {
            self.totals_at = second;
            let Tally { succeeded, pending, discarded, archived, .. } = self.tally().await?;
            let [delivered, waiting, kept] = [succeeded, pending, discarded + archived].map(count);
            self.tell("so far", &format!("{delivered} delivered, {waiting} waiting, {kept} kept for replay"));
        }
        Ok(())
    }

    fn crm(&mut self, crm: &DestinationInfo) {
        let second = self.endpoints.second();
        let (next, text) = match (self.crm, self.endpoints.crm_is_down()) {
            (Outage::Over | Outage::CatchingUp { .. }, true) => {
                (Outage::Down, "is down (503). Its jobs wait and back off; the other queues go on.".to_owned())
            }
            (Outage::Down, false) => {
                (Outage::CatchingUp { since: second }, format!("is back, with {} jobs waiting.", crm.length))
            }
            (Outage::CatchingUp { since }, false) if crm.length <= CAUGHT_UP => {
                (Outage::Over, format!("has caught up, within {} s.", second - since + 1))
            }
            _ => return,
        };
        self.crm = next;
        self.tell("crm", &text);
    }

    fn analytics(&mut self, analytics: &DestinationInfo) {
        let Some(since) = self.flooded_at else { return };
        if analytics.failed > 0 && self.told.insert("throttled") {
            self.tell("analytics", &format!("answers {NOISY_TENANT} with 429. Only that tenant's queue slows down."));
        }
        let took = self.endpoints.second() - since;
        if took > 2 && analytics.length <= CAUGHT_UP {
            self.flooded_at = None;
            let others =
                self.endpoints.slowest_quiet_job.lock().take().map(|slowest| {
                    format!(" Meanwhile no other tenant's job took over {} ms.", slowest.as_millis() + 1)
                });
            self.tell(
                "analytics",
                &format!("{NOISY_TENANT} is through, after {took} s.{}", others.unwrap_or_default()),
            );
        }
    }

    fn billing(&mut self, billing: &DestinationInfo) {
        if billing.failed > 0 && self.told.insert("billing") {
            self.tell("billing", "answers 500. Its jobs are retried, gently. The dashboard shows its reply.");
        }
    }

    fn legacy_erp(&mut self, erp: &DestinationInfo) {
        let config = self.config.display().to_string();
        if erp.failed > 0 && self.told.insert("refused") {
            self.tell("legacy-erp", "answers 401. Retrying cannot help, so its jobs go to the archive.");
        }
        if erp.succeeded > 0 && self.told.insert("fixed") {
            let replay = format!("centrifuge replay --destination legacy-erp --config {}", escape(&config));
            self.tell("legacy-erp", &format!("takes the new token. To send what it missed:\n{replay}"));
        } else if erp.failed > 0 && erp.succeeded == 0 && self.endpoints.second() >= 12 && self.told.insert("hint") {
            let text = format!("is yours to fix: change old-token to {ERP_TOKEN} in\n{}", escape(&config));
            self.tell("legacy-erp", &text);
        }
    }

    async fn lapsing_webhook(&mut self) {
        let second = self.endpoints.second();
        if ACCOUNTING_GONE.contains(&second) && !self.told.contains("lapsed") && self.webhooks.has_lapsed().await {
            self.told.insert("lapsed");
            let text =
                format!("{LINKED_TENANT}'s {LAPSING_WEBHOOK} answers 410, so it is disabled. Its events are kept.");
            self.tell("webhooks", &text);
        } else if second >= ACCOUNTING_GONE.end && self.told.contains("lapsed") && self.told.insert("renewed") {
            let text =
                format!("{LAPSING_WEBHOOK} is back. Enable it on {LINKED_TENANT}'s page, and send what it missed.");
            self.tell("webhooks", &text);
        }
    }

    pub async fn end(&self, produced: u64, jobs: u64) -> Result<()> {
        let (tally, destinations) = (self.tally().await?, self.destinations().await?);
        let waiting = destinations.iter().filter(|destination| destination.length > 0);
        let waiting: Vec<_> = waiting.map(|info| format!("{} for {}", count(info.length), info.destination)).collect();
        // The user's own jobs, replays, erasures and changes to the webhooks all move the count.
        let others = match tally.accepted == jobs {
            true => format!("; fan-out to webhooks added {}", count(jobs - produced)),
            false => format!("; with fan-out, the samples alone make {}", count(jobs)),
        };
        let rows = [
            (produced, "produced", "to Kafka by the sample tenants".to_owned()),
            (tally.accepted, "accepted", format!("and stored in the JobDB{others}")),
            (tally.succeeded, "succeeded", format!("{} of them after a retry", count(tally.succeeded_after_retry))),
            (tally.discarded, "discarded", "refused by the endpoint; kept for replay".to_owned()),
            (tally.archived, "archived", "expired, cancelled or for a disabled webhook; kept for replay".to_owned()),
            (tally.pending, "pending", waiting.join(", ")),
        ];
        let rows = rows.map(|(jobs, state, remark)| vec![format!("{:>7} {state}", count(jobs)), remark]);
        say!("\n{}", table(&[], rows.into()));
        Ok(())
    }
}
