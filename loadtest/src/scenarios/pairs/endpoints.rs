//! Sources' own destinations in a cluster: the endpoints behind them, their settings, and their audit.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use base64::prelude::*;
use foldhash::HashSet;
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::{Method, StatusCode};
use serde_json::json;

use super::credentials::{Credentials, KEY_HEADER};
use super::inspector::{Inspector, Tally};
use super::layout::{Kind, Layout, ORIGINS, Pair, SOURCE_PREFIX};
use crate::scenarios::measure::{self, settle};
use crate::scenarios::{Part, Target};
use crate::{Api, Arrival, Audit, Cluster, Endpoint, Reply, Request, Verdict, secs, wait_for_value};

/// Concurrent changes share a commit.
const LOADING_AT_ONCE: usize = 256;

/// Cheap to clone.
#[derive(Clone)]
pub struct Pairs {
    pub layout: Layout,
    /// Gets each job once. The copies of events go to `mirrors`.
    pub endpoint: Arc<Endpoint>,
    mirrors: Arc<Endpoint>,
    inspector: Arc<Inspector>,
}

impl Pairs {
    /// Starts the endpoints and writes the config. The catalog has no pair yet.
    pub fn add_to(cluster: &mut Cluster, layout: Layout, script: fn(&Request) -> Reply) -> Result<Self> {
        let inspector = Arc::new(Inspector::new(layout));
        let start = |pair_of: fn(Layout, u64) -> Option<Pair>, script: fn(&Request) -> Reply| {
            let inspector = Arc::clone(&inspector);
            let inspect = move |request: &Request| {
                inspector.inspect(request, request.job().and_then(|job| pair_of(layout, job)));
                script(request)
            };
            measure::endpoint(ORIGINS as usize, inspect).map(Arc::new)
        };
        let endpoint = start(|layout, job| Some(layout.pair_of(job)), script)?;
        let mirrors = start(Layout::mirror_of, |_| Reply::ok())?;

        let key = BASE64_STANDARD.encode(rand::random::<[u8; 32]>());
        cluster.configure(&format!("[catalog]\nkeys = [{key:?}]\nallow_networks = ['127.0.0.0/8']"))?;
        for kind in layout.kinds.iter().filter(|kind| layout.configured || kind.types().is_none()) {
            for origin in 0..ORIGINS {
                // A shared destination has credentials too, which no pair's request may show.
                let own = Credentials::of_destination(*kind, origin);
                let settings =
                    format!("headers.{KEY_HEADER} = {:?}\nsigning_secrets = [{:?}]", own.key(), own.secret());
                let url = endpoint.origin_url(origin as usize, &format!("/{}", kind.name()));
                cluster.add_destination(&kind.destination(origin), &url, &settings)?;
            }
        }
        Ok(Self { layout, endpoint, mirrors, inspector })
    }

    /// Makes every pair.
    pub async fn load(&self, api: &Api) -> Result<()> {
        let puts = stream::iter(0..self.layout.pairs()).map(|number| self.put(api, self.layout.pair(number)));
        puts.buffer_unordered(LOADING_AT_ONCE).try_collect().await
    }

    /// Makes the pair, or gives it a new key and a new secret.
    pub async fn put(&self, api: &Api, pair: Pair) -> Result<()> {
        let (status, reply) = self.try_put(api, pair).await?;
        ensure!(status == StatusCode::OK, "the PUT of {pair:?} was answered with {status}: {reply}");
        Ok(())
    }

    pub(super) async fn try_put(&self, api: &Api, pair: Pair) -> Result<(StatusCode, String)> {
        let (credentials, queue) = (self.inspector.issue(pair), pair.queue());
        let mut body = json!({"headers": {KEY_HEADER: credentials.key()}, "signing_secrets": [credentials.secret()]});
        if let Some(types) = pair.kind.types() {
            let endpoint = if pair.kind == Kind::Mirror { &self.mirrors } else { &self.endpoint };
            body["url"] = endpoint.origin_url(pair.origin() as usize, &self.inspector.path(pair)).into();
            body["types"] = json!([types]);
        }
        let path = format!("/v1/sources/{}/destinations/{}", queue.source, queue.destination);
        let response = api.request(Method::PUT, &path).json(&body).send().await?;
        if response.status() == StatusCode::OK {
            self.inspector.acknowledge(credentials, Instant::now());
        }
        Ok((response.status(), response.text().await?))
    }

    /// Waits until jobs `0..jobs` and their copies are delivered, or deliveries have stopped.
    pub async fn settle(&self, jobs: u64) {
        settle(&[&self.endpoint, &self.mirrors], jobs + self.copied(jobs).count() as u64).await;
    }

    fn copied(&self, jobs: u64) -> impl Iterator<Item = u64> {
        (0..jobs).filter(|job| self.layout.mirror_of(*job).is_some())
    }

    /// A job is also lost if its copy is, and altered if its copy has another body or another idempotency key.
    pub async fn audit(&self, cluster: &Cluster, jobs: u64) -> Result<Verdict> {
        let read = async || Ok(Some(cluster.archive().lines().await?));
        let mut lines = wait_for_value("the archive", secs(60), read).await?;
        lines.retain(|line| line["source"].as_str().is_some_and(|source| source.starts_with(SOURCE_PREFIX)));
        let (mut audit, arrivals) = (Audit::new(&self.layout.traffic(), jobs), self.endpoint.arrivals());
        audit.arrivals(&arrivals);
        audit.archived(&lines)?;
        let mut verdict = audit.verdict();

        let identity = |arrival: &Arrival| (arrival.job, arrival.body_hash, arrival.key_hash);
        let (originals, mut seen): (HashSet<_>, _) = (arrivals.iter().map(identity).collect(), HashSet::default());
        for copy in self.mirrors.arrivals() {
            verdict.altered.extend(copy.job.filter(|_| !originals.contains(&identity(&copy))));
            verdict.duplicates.extend((!seen.insert(copy.job)).then_some(copy.at));
        }
        verdict.lost.extend(self.copied(jobs).filter(|job| !self.mirrors.has_delivered(*job)));
        Ok(verdict)
    }

    pub fn tally(&self) -> Tally {
        self.inspector.tally()
    }

    /// Every request must have had its own pair's credentials, of whichever age.
    pub fn judge_owners(&self, part: &mut Part) {
        let tally = self.tally();
        part.judge("requests whose key and signature were verified", tally.requests as f64, "", Target::Above(0.0));
        part.expect_none("requests with anything but their own pair's credentials", tally.foreign);
        if let Some(fault) = tally.first_foreign {
            part.remark(format!("The first with other credentials: {fault}"));
        }
    }

    /// Changes must have been seen to apply and, if `within_a_second`, as soon as is promised.
    pub fn judge_changes(&self, part: &mut Part, within_a_second: bool) {
        const STALE: &str = "requests with credentials that were replaced over a second before";
        let tally = self.tally();
        part.judge("requests with credentials that a change gave", tally.changed as f64, "", Target::Above(0.0));
        part.note("replaced credentials still arrived after", tally.longest_overlap.as_secs_f64(), "s");
        if within_a_second {
            part.expect_none(STALE, tally.stale);
        } else {
            part.note(STALE, tally.stale as f64, "");
        }
        part.note("of those, certainly signed that late", tally.signed_stale as f64, "");
    }
}
