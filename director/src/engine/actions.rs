//! Retries and cancels that an operator asked for while some jobs were between Directors. They are applied to those
//! jobs as they arrive, from the drainer or from a JobDB that is being recovered.

use std::collections::HashMap;

use centrifuge_schemas::control::{Action, Verb};
use centrifuge_schemas::{Selector, Timestamp};
use centrifuge_storage::jobdb::JobSummary;

#[derive(Default)]
pub struct Actions(HashMap<(Verb, Selector), Pending>);

#[derive(Clone, Copy)]
struct Pending {
    /// By the Manager's clock.
    at: Timestamp,
    /// The same, unless that was still in the future here when the action came.
    until: Timestamp,
    /// To how many jobs it has been applied here.
    jobs: u64,
}

impl Actions {
    pub fn set(&mut self, actions: Vec<Action>, wall: Timestamp) {
        let pending = actions.into_iter().map(|action| {
            let pending = self.get(&action).unwrap_or(Pending { at: action.at, until: action.at.min(wall), jobs: 0 });
            ((action.verb, action.selector), pending)
        });
        self.0 = pending.collect();
    }

    pub fn applied(&self, action: &Action) -> u64 {
        self.get(action).map_or(0, |pending| pending.jobs)
    }

    fn get(&self, action: &Action) -> Option<Pending> {
        self.0.get(&(action.verb, action.selector.clone())).copied().filter(|pending| pending.at == action.at)
    }

    /// What is to be done with a job that has arrived, which then counts as done.
    pub fn apply(&mut self, job: &JobSummary) -> Option<Verb> {
        if self.0.is_empty() {
            return None;
        }
        let selectors = Selector::covering(&job.queue);
        [Verb::Cancel, Verb::Retry].into_iter().find(|verb| {
            selectors.iter().any(|selector| match self.0.get_mut(&(*verb, selector.clone())) {
                Some(Pending { until, jobs, .. }) if verb.reaches(*until, job.created_at, &job.last) => {
                    *jobs += 1;
                    true
                }
                _ => false,
            })
        })
    }
}
