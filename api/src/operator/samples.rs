//! Samples the fleet's rates, and serves them for the dashboard's charts.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Query, State};
use centrifuge_schemas::Timestamp;
use centrifuge_schemas::control::Phase;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, MissedTickBehavior};
use utoipa::{IntoParams, ToSchema};

use super::broadcast::{CALL_TIMEOUT, within};
use super::destinations::keep_health;
use super::rates::{INTERVAL, Sample};
use super::snapshot::{FleetSnapshot, Scope, reports};
use super::state::{Api, Operator};
use super::status::total_lag;

/// While every job is with a Director and no lock changes, the JobDB servers are asked only this often.
const INVENTORY_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Samples {
    /// Oldest first.
    pub samples: Vec<Sample>,
}

/// Never ends. What does not answer is left out here, and named by `/v1/status`.
pub async fn sample_rates(api: Arc<Operator>) {
    let mut ticks = tokio::time::interval(INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut settled, mut judged_at) = (None, 0);
    loop {
        ticks.tick().await;
        let (at, locks) = (Timestamp::now(), api.fleet.watch().borrow().locks());
        api.rates.lock().follow_clock(at, Instant::now());
        let jobs = async {
            if settled.as_ref().is_some_and(|(before, until)| *before == locks && Instant::now() < *until) {
                let reports = reports(&api, &[]).await;
                if reports.iter().all(|(_, report)| report.as_ref().is_ok_and(|it| it.phase != Phase::Recovering)) {
                    return (reports, (0, true));
                }
            }
            let found = FleetSnapshot::take(&api, Scope::Totals).await;
            let is_settled = found.between.is_empty() && found.unanswered.is_empty();
            settled = is_settled.then(|| (locks, Instant::now() + INVENTORY_INTERVAL));
            let moving = (found.jobs_between(), found.unanswered.is_empty());
            (found.reports, moving)
        };
        let ((reports, (moving, is_complete)), ingests) =
            tokio::join!(jobs, within(CALL_TIMEOUT, api.fleet.ingest_reports().read()));
        api.manager.show_moving_jobs(moving);
        let reports: HashMap<_, _> =
            reports.into_iter().filter_map(|(member, report)| Some((member.id, report.ok()?))).collect();
        let attempts = reports.values().map(|report| report.attempts).sum();
        api.rates.lock().record(
            at,
            reports,
            Some(moving).filter(|_| is_complete),
            ingests.ok().and_then(|ingests| total_lag(&ingests.lag)),
        );
        let leads = api.fleet.watch().borrow().leader().as_ref() == Some(&api.id);
        if leads && attempts != judged_at && within(CALL_TIMEOUT, keep_health(&api)).await.is_ok() {
            judged_at = attempts;
        }
    }
}

#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct HistoryQuery {
    /// Only samples later than this.
    after: Option<Timestamp>,
}

/// Show the last hour's rates
///
/// One sample every two seconds, since this Manager started.
#[utoipa::path(get, path = "/v1/history", params(HistoryQuery), responses((status = 200, body = Samples)))]
pub async fn show_history(State(api): Api, Query(query): Query<HistoryQuery>) -> Json<Samples> {
    let samples = api.rates.lock().samples.iter().filter(|sample| Some(sample.at) > query.after).copied().collect();
    Json(Samples { samples })
}
