//! The last hour of the fleet's rates, for charts. It lives in memory; Prometheus is for anything longer.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use centrifuge_schemas::Timestamp;
use centrifuge_schemas::control::{Phase, Report};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::ToSchema;

/// Often enough to look live, and seldom enough to leave an idle process idle.
pub const INTERVAL: Duration = Duration::from_secs(2);
/// An hour.
pub const SAMPLES: usize = 1_800;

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
    /// False if `pending` lacks some jobs, as while a Director recovers.
    pub is_complete: bool,
    pub kafka_lag: Option<u64>,
}

#[derive(Default)]
pub struct RateHistory {
    pub samples: VecDeque<Sample>,
    /// Rates are worked out for each Director, so one that joins or leaves with its counts makes no spike.
    previous: HashMap<String, Report>,
    /// What both clocks said last.
    clocks: Option<(Timestamp, Instant)>,
}

impl RateHistory {
    /// When the wall clock has been set, the earlier samples move with it, so that rates and order stay true.
    pub fn follow_clock(&mut self, wall: Timestamp, steady: Instant) {
        let Some((last_wall, last_steady)) = self.clocks.replace((wall, steady)) else { return };
        let step = wall.as_micros() - (last_wall + (steady - last_steady)).as_micros();
        if Duration::from_micros(step.unsigned_abs()) > INTERVAL / 2 {
            self.samples.iter_mut().for_each(|sample| sample.at = Timestamp::from_micros(sample.at.as_micros() + step));
        }
    }

    /// When the latest run of samples without a Kafka lag began.
    pub fn lag_unknown_since(&self) -> Option<Timestamp> {
        self.samples.iter().rev().take_while(|sample| sample.kafka_lag.is_none()).map(|sample| sample.at).min()
    }

    /// `moving` is `None` if not every job could be counted.
    pub fn record(
        &mut self,
        at: Timestamp,
        reports: HashMap<String, Report>,
        moving: Option<u64>,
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
            is_complete: moving.is_some(),
            pending: moving.unwrap_or(0) + reports.values().map(|report| report.jobs.pending).sum::<u64>(),
            kafka_lag,
        };
        if self.samples.len() == SAMPLES {
            self.samples.pop_front();
        }
        self.samples.push_back(sample);
        self.previous = reports;
    }
}
