use centrifuge_cluster::registry::JobDbState;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

#[derive(Clone, Default)]
pub(crate) struct Metrics {
    pub leader: Gauge,
    pub problems: Gauge,
    pub jobdbs: Family<[(&'static str, String); 1], Gauge>,
    pub created: Counter,
    pub dropped: Counter,
    pub moving: Gauge,
    pub moved: Counter,
    pub drain_failures: Counter,
    pub share_failures: Counter,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        let Self { leader, problems, jobdbs, created, dropped, moving, moved, drain_failures, share_failures } =
            metrics.clone();
        registry.register("manager_leader", "Whether this Manager leads", leader);
        registry.register("manager_problems", "Problems that the leading Manager reports in the status", problems);
        registry.register("jobdbs", "JobDBs by state, as the leading Manager sees them", jobdbs);
        registry.register("jobdbs_created", "Spare JobDBs created", created);
        registry.register("jobdbs_dropped", "JobDBs dropped", dropped);
        registry.register("jobs_moving", "Live jobs that no Director answers for, as the leader counts them", moving);
        registry.register("jobs_moved", "Live jobs handed from a draining JobDB to the Directors", moved);
        registry.register("drain_failures", "Drains that failed and will be tried again", drain_failures);
        registry.register("share_failures", "Splits of the limits that a Director did not answer", share_failures);
        metrics
    }

    pub fn count_jobdbs(&self, states: &[JobDbState]) {
        for state in JobDbState::ALL {
            let count = states.iter().filter(|found| **found == state).count();
            self.jobdbs.get_or_create(&[("state", state.to_string())]).set(count as i64);
        }
    }
}
