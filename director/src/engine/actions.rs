//! Retries and cancels that an operator asked for while some jobs were between Directors. They are applied to those
//! jobs as they arrive, from the drainer or from a JobDB that is being recovered.

use std::collections::HashMap;

use centrifuge_schemas::control::{Action, Verb};
use centrifuge_schemas::{Selector, Timestamp};
use centrifuge_storage::jobdb::JobSummary;

/// When each was asked for, and to how many jobs it has been applied here.
#[derive(Default)]
pub struct Actions(HashMap<(Verb, Selector), (Timestamp, u64)>);

impl Actions {
    pub fn set(&mut self, actions: Vec<Action>) {
        let counted = actions.into_iter().map(|action| {
            let jobs = self.applied(&action);
            ((action.verb, action.selector), (action.at, jobs))
        });
        self.0 = counted.collect();
    }

    pub fn applied(&self, action: &Action) -> u64 {
        self.0
            .get(&(action.verb, action.selector.clone()))
            .filter(|(at, _)| *at == action.at)
            .map_or(0, |(_, jobs)| *jobs)
    }

    /// What is to be done with a job that has arrived, which then counts as done.
    pub fn apply(&mut self, job: &JobSummary) -> Option<Verb> {
        if self.0.is_empty() {
            return None;
        }
        let selectors = Selector::covering(&job.queue);
        [Verb::Cancel, Verb::Retry].into_iter().find(|verb| {
            selectors.iter().any(|selector| match self.0.get_mut(&(*verb, selector.clone())) {
                Some((at, jobs)) if verb.reaches(*at, job.created_at, &job.last) => {
                    *jobs += 1;
                    true
                }
                _ => false,
            })
        })
    }
}
