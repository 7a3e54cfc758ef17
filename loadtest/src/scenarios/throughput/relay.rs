//! The limit: Kafka to HTTP, storing nothing and never retrying.

use std::sync::Arc;

use anyhow::Result;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message};
use reqwest::{Client, Method, Request, Url};
use tokio::sync::{Semaphore, mpsc};

use crate::{millis, secs};

/// Records cross from the polling thread in batches of up to this many, which spares a wake-up for each.
const BATCH: usize = 512;

#[derive(clap::Args)]
pub struct Relay {
    brokers: String,
    topic: String,
    group: String,
    url: Url,
    threads: usize,
    in_flight: usize,
}

impl Relay {
    /// Runs until it is killed, or Kafka's client reports an error.
    pub fn run(self) -> Result<()> {
        let consumer: BaseConsumer = ClientConfig::new()
            .set("bootstrap.servers", &self.brokers)
            .set("group.id", &self.group)
            .set("auto.offset.reset", "earliest")
            .set("fetch.queue.backoff.ms", "10")
            .create()?;
        consumer.subscribe(&[&self.topic])?;
        let (batches, incoming) = mpsc::channel(4);
        std::thread::spawn(move || while batches.blocking_send(poll(&consumer)).is_ok() {});

        let mut runtime = match self.threads {
            1 => tokio::runtime::Builder::new_current_thread(),
            _ => tokio::runtime::Builder::new_multi_thread(),
        };
        let runtime = runtime.worker_threads(self.threads).enable_all().build()?;
        runtime.block_on(runtime.spawn(self.send(incoming)))?
    }

    async fn send(self, mut incoming: mpsc::Receiver<Result<Vec<Vec<u8>>>>) -> Result<()> {
        let client =
            Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).retry(reqwest::retry::never());
        let client = client.tls_certs_only([]).build()?;
        let slots = Arc::new(Semaphore::new(self.in_flight));
        while let Some(batch) = incoming.recv().await {
            for body in batch? {
                let slot = Arc::clone(&slots).acquire_owned().await?;
                let mut request = Request::new(Method::POST, self.url.clone());
                *request.body_mut() = Some(body.into());
                let response = client.execute(request);
                tokio::spawn(async move {
                    if let Err(error) = response.await {
                        eprintln!("a job is lost: {error:?}");
                    }
                    drop(slot);
                });
            }
        }
        Ok(())
    }
}

/// Waits for a record, and takes those that are ready behind it.
fn poll(consumer: &BaseConsumer) -> Result<Vec<Vec<u8>>> {
    let mut batch = Vec::new();
    while batch.len() < BATCH {
        let Some(message) = consumer.poll(if batch.is_empty() { secs(1) } else { millis(0) }) else { break };
        batch.push(message?.payload().unwrap_or_default().to_vec());
    }
    Ok(batch)
}
