//! The metrics that every Prometheus client gives about its process, under their usual names.

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use nix::unistd::{SysconfVar, sysconf};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;

#[derive(Debug)]
pub struct ProcessMetrics {
    started: f64,
    descriptors: u64,
}

impl ProcessMetrics {
    pub fn new(descriptors: u64) -> Self {
        Self { started: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64(), descriptors }
    }
}

/// A field of `/proc/self/stat`, numbered as in proc(5). Systems without that file go without the metric.
fn stat(field: usize) -> Option<f64> {
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    stat.rsplit_once(')')?.1.split_whitespace().nth(field - 3)?.parse().ok()
}

fn constant(name: SysconfVar) -> Option<f64> {
    Some(sysconf(name).ok()?? as f64)
}

fn cpu_seconds() -> Option<f64> {
    Some((stat(14)? + stat(15)?) / constant(SysconfVar::CLK_TCK)?)
}

fn resident_bytes() -> Option<f64> {
    Some(stat(24)? * constant(SysconfVar::PAGE_SIZE)?)
}

fn open_descriptors() -> Option<f64> {
    Some(std::fs::read_dir("/dev/fd").ok()?.count() as f64)
}

fn encode(encoder: &mut DescriptorEncoder, name: &str, help: &str, metric: impl EncodeMetric) -> fmt::Result {
    metric.encode(encoder.encode_descriptor(name, help, None, metric.metric_type())?)
}

impl Collector for ProcessMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        if let Some(seconds) = cpu_seconds() {
            encode(&mut encoder, "process_cpu_seconds", "User and system CPU time.", ConstCounter::new(seconds))?;
        }
        let gauges = [
            ("process_resident_memory_bytes", "Resident memory.", resident_bytes()),
            ("process_threads", "Operating system threads.", stat(20)),
            ("process_open_fds", "Open file descriptors.", open_descriptors()),
            ("process_max_fds", "The limit on open file descriptors.", Some(self.descriptors as f64)),
            ("process_start_time_seconds", "When the process started, in Unix time.", Some(self.started)),
        ];
        for (name, help, value) in gauges {
            value.map_or(Ok(()), |value| encode(&mut encoder, name, help, ConstGauge::new(value)))?;
        }
        Ok(())
    }
}
