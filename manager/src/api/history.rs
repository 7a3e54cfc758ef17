//! The last hour of the fleet's rates, for charts. It lives in memory; Prometheus is for anything longer.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Query, State};
use centrifuge_schemas::Timestamp;
use centrifuge_schemas::control::{Phase, Report};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, MissedTickBehavior};
use utoipa::{IntoParams, ToSchema};

use super::gather::{PATIENCE, within};
use super::status::total_lag;
use super::whereabouts::{Scope, Whereabouts, reports};
use super::{Api, Shared};

/// Often enough to look live, and seldom enough to leave an idle process idle.
const INTERVAL: Duration = Duration::from_secs(2);
/// While every job is with a Director and no lock changes, the JobDB servers are asked only this often.
const SURVEY_EVERY: Duration = Duration::from_secs(30);
/// An hour.
pub(super) const SAMPLES: usize = 1_800;

/// Rates are per second, since the sample before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Sample {
    pub at: Timestamp,
    pub accepted: f32,
    pub attempts: f32,
    pub failed_attempts: f32,
    pub succeeded: f32,
    pub discarded: f32,
    pub archived: f32,
    pub pending: u64,
    pub kafka_lag: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Samples {
    /// Oldest first.
    pub samples: Vec<Sample>,
}

#[derive(Default)]
pub(super) struct History {
    pub(super) samples: VecDeque<Sample>,
    /// Rates are worked out for each Director, so one that joins or leaves with its counts makes no spike.
    previous: HashMap<String, Report>,
    /// What both clocks said last.
    clocks: Option<(Timestamp, Instant)>,
}

impl History {
    /// When the wall clock has been set, the earlier samples move with it, so that rates and order stay true.
    pub(super) fn follow_clock(&mut self, wall: Timestamp, steady: Instant) {
        let Some((last_wall, last_steady)) = self.clocks.replace((wall, steady)) else { return };
        let step = wall.as_micros() - (last_wall + (steady - last_steady)).as_micros();
        if Duration::from_micros(step.unsigned_abs()) > INTERVAL / 2 {
            self.samples.iter_mut().for_each(|sample| sample.at = Timestamp::from_micros(sample.at.as_micros() + step));
        }
    }

    /// When the latest run of samples without a Kafka lag began.
    pub(super) fn lag_unknown_since(&self) -> Option<Timestamp> {
        self.samples.iter().rev().take_while(|sample| sample.kafka_lag.is_none()).map(|sample| sample.at).min()
    }

    pub(super) fn record(
        &mut self,
        at: Timestamp,
        reports: HashMap<String, Report>,
        moving: u64,
        kafka_lag: Option<u64>,
    ) {
        let seconds = self.samples.back().map_or(INTERVAL, |last| at.since(last.at)).as_secs_f32().max(0.001);
        let rate = |count: fn(&Report) -> u64| {
            let rise = |(id, report): (&String, &Report)| {
                // While it recovers, its counts rise by what the JobDB already held.
                let counted = |old: &&Report| !matches!(old.phase, Phase::Starting | Phase::Recovering);
                Some(count(report).saturating_sub(count(self.previous.get(id).filter(counted)?)))
            };
            reports.iter().filter_map(rise).sum::<u64>() as f32 / seconds
        };
        let sample = Sample {
            at,
            accepted: rate(|report| report.jobs.accepted),
            attempts: rate(|report| report.attempts),
            failed_attempts: rate(|report| report.failed_attempts),
            succeeded: rate(|report| report.jobs.succeeded),
            discarded: rate(|report| report.jobs.discarded),
            archived: rate(|report| report.jobs.archived),
            pending: moving + reports.values().map(|report| report.jobs.pending).sum::<u64>(),
            kafka_lag,
        };
        if self.samples.len() == SAMPLES {
            self.samples.pop_front();
        }
        self.samples.push_back(sample);
        self.previous = reports;
    }
}

/// Never ends. What does not answer is left out here, and named by `/v1/status`.
pub(super) async fn sample(api: Arc<Shared>) {
    let mut ticks = tokio::time::interval(INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut settled = None;
    loop {
        ticks.tick().await;
        let (at, locks) = (Timestamp::now(), api.fleet.watch().borrow().locks());
        api.history.lock().follow_clock(at, Instant::now());
        let jobs = async {
            if settled.as_ref().is_some_and(|(before, until)| *before == locks && Instant::now() < *until) {
                let reports = reports(&api, &[]).await;
                if reports.iter().all(|(_, report)| report.is_ok()) {
                    return (reports, 0);
                }
            }
            let found = Whereabouts::find(&api, Scope::Totals).await;
            let is_settled = found.between.is_empty() && found.unanswered.is_empty();
            settled = is_settled.then(|| (locks, Instant::now() + SURVEY_EVERY));
            let moving = found.jobs_between();
            (found.reports, moving)
        };
        let ((reports, moving), lag) = tokio::join!(jobs, within(PATIENCE, api.fleet.ingest_reports().lag()));
        api.manager.show_moving_jobs(moving);
        let reports = reports.into_iter().filter_map(|(member, report)| Some((member.id, report.ok()?))).collect();
        api.history.lock().record(at, reports, moving, lag.ok().and_then(|partitions| total_lag(&partitions)));
    }
}

#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct HistoryQuery {
    /// Only samples later than this.
    after: Option<Timestamp>,
}

/// Show the last hour's rates
///
/// One sample every two seconds, since this Manager started.
#[utoipa::path(get, path = "/v1/history", params(HistoryQuery), responses((status = 200, body = Samples)))]
pub(super) async fn show_history(State(api): Api, Query(query): Query<HistoryQuery>) -> Json<Samples> {
    let samples = api.history.lock().samples.iter().filter(|sample| Some(sample.at) > query.after).copied().collect();
    Json(Samples { samples })
}
