//! Exports spans over OTLP from a thread of its own, so a slow collector costs spans and never deliveries.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use centrifuge_cluster::Tracer;
use centrifuge_schemas::mask;
use opentelemetry::KeyValue;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::EnvResourceDetector;
use opentelemetry_sdk::trace::{BatchConfigBuilder, BatchSpanProcessor, SpanProcessor};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;
use tracing::{info, warn};

use super::collector::Collector;
use crate::config::Tracing;

/// How long a collector that is down or slow can hold up the exit.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Spans {
    pub tracer: Tracer,
    processor: Option<Arc<BatchSpanProcessor>>,
}

impl Spans {
    /// `process` describes this process in every span, where `OTEL_RESOURCE_ATTRIBUTES` does not.
    pub fn start(config: &Tracing, process: Vec<KeyValue>, metrics: &mut Registry) -> Result<Self> {
        let (ended, exported) = (Counter::<u64>::default(), Counter::default());
        metrics.register("spans", "Spans made", ended.clone());
        metrics.register("spans_exported", "Spans that the collector took", exported.clone());
        config.warnings.iter().for_each(|warning| warn!("{warning}"));
        let Some(endpoint) = &config.endpoint else { return Ok(Self { tracer: Tracer::off(), processor: None }) };

        info!(collector = mask::origin(endpoint), sample_ratio = config.sample_ratio, "exporting spans");
        let batching = BatchConfigBuilder::default()
            .with_max_queue_size(config.queue_spans)
            .with_max_export_batch_size(config.batch_spans)
            .with_scheduled_delay(config.export_every);
        let exporter = Collector::new(endpoint, exported)?;
        let mut processor = BatchSpanProcessor::builder(exporter).with_batch_config(batching.build()).build();
        processor.set_resource(&resource(process));
        let processor = Arc::new(processor);
        let queue = processor.clone();
        let sink = Arc::new(move |span| {
            ended.inc();
            queue.on_end(span);
        });
        Ok(Self { tracer: Tracer::new(sink, config.sample_ratio), processor: Some(processor) })
    }

    pub async fn flush(self) {
        let Some(processor) = self.processor else { return };
        let flushed = tokio::task::spawn_blocking(move || processor.shutdown_with_timeout(FLUSH_TIMEOUT)).await;
        if !matches!(flushed, Ok(Ok(()))) {
            warn!("the collector did not take the last spans");
        }
    }
}

fn resource(process: Vec<KeyValue>) -> Resource {
    let resource = Resource::builder_empty()
        .with_service_name("centrifuge")
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_attributes(process)
        .with_detector(Box::new(EnvResourceDetector::new()));
    match std::env::var("OTEL_SERVICE_NAME") {
        Ok(name) if !name.is_empty() => resource.with_service_name(name).build(),
        _ => resource.build(),
    }
}
