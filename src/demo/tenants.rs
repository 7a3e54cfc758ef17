//! Sample tenants, producing to the broker as any Kafka client would.

use std::time::Duration;

use anyhow::{Context, Result};
use centrifuge_schemas::Timestamp;
use futures_util::future::try_join_all;
use rand::seq::IndexedRandom;
use rdkafka::ClientConfig;
use rdkafka::producer::{FutureProducer, FutureRecord};
use serde_json::json;

use super::webhooks::{LINKED_TENANT, fan_out};

pub const TOPIC: &str = "centrifuge.jobs";
pub const NOISY_TENANT: &str = "megastore";
pub const TENANTS: [&str; 8] =
    [NOISY_TENANT, "bakery", "bike-shop", "bookshop", "florist", "garden-centre", "record-store", "tea-house"];

/// Each destination, the events that it gets, and about how many a second.
const TRAFFIC: [(&str, &str, f64); 5] = [
    ("warehouse", "order.placed", 40.0),
    ("crm", "customer.updated", 15.0),
    ("analytics", "page.viewed", 25.0),
    ("billing", "invoice.created", 2.0),
    ("legacy-erp", "stock.counted", 0.5),
];

/// Events that name no destination, and go to their tenant's own webhooks by their type.
const TYPED_TRAFFIC: [(&str, &str, f64); 3] =
    [(LINKED_TENANT, "order.paid", 1.0), (LINKED_TENANT, "order.shipped", 0.5), ("florist", "order.paid", 0.5)];

/// A tenant, a destination unless the type chooses it, and the type.
type Event = (&'static str, Option<&'static str>, &'static str);

pub struct Tenants {
    producer: FutureProducer,
    /// Events that the broker has acknowledged.
    pub produced: u64,
    /// The jobs that those become.
    pub jobs: u64,
}

impl Tenants {
    pub fn new(brokers: &str) -> Result<Self> {
        let producer = ClientConfig::new().set("bootstrap.servers", brokers).set("linger.ms", "1").create()?;
        Ok(Self { producer, produced: 0, jobs: 0 })
    }

    /// One job for each destination.
    pub async fn greet(&mut self) -> Result<()> {
        self.produce(TRAFFIC.iter().zip(TENANTS).map(|(&(to, event, _), tenant)| (tenant, Some(to), event)).collect())
            .await
    }

    /// The ordinary jobs of a stretch of time.
    pub async fn trade(&mut self, time: Duration) -> Result<()> {
        // The random part rounds up as often as the fraction says.
        let due = |rate: f64| 0..(rate * time.as_secs_f64() + rand::random::<f64>()) as usize;
        let mut events = Vec::new();
        for (to, event, rate) in TRAFFIC {
            events.extend(due(rate).filter_map(|_| Some((*TENANTS.choose(&mut rand::rng())?, Some(to), event))));
        }
        for (tenant, event, rate) in TYPED_TRAFFIC {
            events.extend(due(rate).map(|_| (tenant, None, event)));
        }
        self.produce(events).await
    }

    pub async fn flood(&mut self, jobs: usize) -> Result<()> {
        self.produce(vec![(NOISY_TENANT, Some("analytics"), "page.viewed"); jobs]).await
    }

    async fn produce(&mut self, events: Vec<Event>) -> Result<()> {
        let producer = &self.producer;
        let sends = events.iter().zip(self.produced + 1..).map(|(&(tenant, destination, event), number)| async move {
            let mut job = json!({
                "source": tenant,
                "type": event,
                "idempotency_key": format!("evt-{number}"),
                "payload": {"type": event, "tenant": tenant, "number": number, "at": Timestamp::now()},
            });
            if let Some(destination) = destination {
                job["destination"] = destination.into();
            }
            let job = job.to_string();
            let record = FutureRecord::to(TOPIC).key(tenant).payload(&job);
            producer.send(record, Duration::from_secs(10)).await.map_err(|(error, _)| error)
        });
        self.produced += try_join_all(sends).await.context("the demo's broker refused a job")?.len() as u64;
        self.jobs +=
            events.iter().map(|(tenant, to, event)| to.map_or_else(|| fan_out(tenant, event), |_| 1)).sum::<u64>();
        Ok(())
    }
}
