//! Publishes a [`Traffic`]'s jobs to Kafka, in the order of their numbers, and notes when.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use tokio::task::{JoinHandle, spawn_blocking};

use crate::{Form, Kafka, Traffic, millis, secs};

/// Paced jobs go out in steps of this length: waking for each one would cost more than sending it.
const STEP: Duration = millis(2);

#[derive(Clone, Copy, Debug)]
pub struct Sent {
    /// When the job was due. Latency counts from here, so that a stalled generator hides nothing.
    pub intended: Instant,
    /// When Kafka acknowledged it.
    pub acknowledged: Option<Instant>,
}

#[derive(Default)]
struct Ledger {
    sent: Mutex<Vec<Sent>>,
    failure: Mutex<Option<KafkaError>>,
}

impl ClientContext for Ledger {}

impl ProducerContext for Ledger {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        match result {
            Ok(_) => self.sent.lock()[number].acknowledged = Some(Instant::now()),
            Err((error, _)) => *self.failure.lock() = Some(error.clone()),
        }
    }
}

/// Clones share one sequence of numbers.
#[derive(Clone)]
pub struct Generator {
    producer: Arc<ThreadedProducer<Ledger>>,
    topic: String,
    traffic: Traffic,
}

impl Generator {
    pub fn new(kafka: &Kafka, topic: &str, traffic: &Traffic) -> Result<Self> {
        let mut config = kafka.client_config();
        // Idempotent, so that a restart of the broker makes no second record of a job.
        config.set("enable.idempotence", "true").set("queue.buffering.max.messages", "500000");
        config.set("queue.buffering.max.kbytes", "262144");
        let producer = Arc::new(config.create_with_context(Ledger::default())?);
        Ok(Self { producer, topic: topic.to_owned(), traffic: traffic.clone() })
    }

    /// How many jobs have been handed to the client.
    pub fn produced(&self) -> u64 {
        self.producer.context().sent.lock().len() as u64
    }

    /// The times of each job so far, by number.
    pub fn sent(&self) -> Vec<Sent> {
        self.producer.context().sent.lock().clone()
    }

    /// Publishes the next `count` jobs as fast as Kafka takes them, and waits until it has them all.
    pub async fn burst(&self, count: u64) -> Result<Range<u64>> {
        let this = self.clone();
        spawn_blocking(move || {
            let (first, now, mut buffer) = (this.produced(), Instant::now(), Vec::new());
            (0..count).try_for_each(|_| this.send(now, &mut buffer))?;
            this.flush(first, || false)
        })
        .await?
    }

    /// Publishes `rate` jobs a second in the background, until stopped or dropped.
    pub fn pace(&self, rate: f64) -> Paced {
        self.pace_up_to(rate, u64::MAX)
    }

    /// Like [`Self::pace`], but ends by itself after `count` jobs.
    pub fn pace_up_to(&self, rate: f64, count: u64) -> Paced {
        let (this, stopped) = (self.clone(), Arc::new(AtomicBool::new(false)));
        let stop = Arc::clone(&stopped);
        let task = spawn_blocking(move || {
            let (first, started, mut buffer) = (this.produced(), Instant::now(), Vec::new());
            for index in (0..count).take_while(|_| !stopped.load(Ordering::Relaxed)) {
                let due = started + Duration::from_secs_f64(index as f64 / rate);
                if let Some(early) = due.checked_duration_since(Instant::now()) {
                    std::thread::sleep(early.max(STEP));
                }
                this.send(due, &mut buffer)?;
            }
            this.flush(first, || Arc::strong_count(&stopped) == 1)
        });
        Paced { stop, task }
    }

    fn send(&self, intended: Instant, value: &mut Vec<u8>) -> Result<()> {
        let number = {
            let mut sent = self.producer.context().sent.lock();
            sent.push(Sent { intended, acknowledged: None });
            sent.len() - 1
        };
        let queue = self.traffic.queue(number as u64);
        let order_key = self.traffic.order_key(number as u64).map(|key| key.to_string());
        let mut record =
            BaseRecord::with_opaque_to(&self.topic, number).key(order_key.as_ref().unwrap_or(&queue.source));
        value.clear();
        match self.traffic.form() {
            Form::Json => self.traffic.write_json(number as u64, &queue, value),
            Form::Raw => {
                self.traffic.write_body(number as u64, &queue, value);
                record = record.headers(
                    OwnedHeaders::new_with_capacity(2)
                        .insert(Header { key: "centrifuge-source", value: Some(&queue.source) })
                        .insert(Header { key: "centrifuge-destination", value: Some(&queue.destination) }),
                );
            }
        }
        let mut record = record.payload(&value[..]);
        loop {
            match self.producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), refused)) => record = refused,
                Err((error, _)) => bail!("cannot publish job {number}: {error}"),
            }
            std::thread::sleep(millis(10));
        }
    }

    /// Ends early once `abandoned`, or a run that fails while Kafka is down could not exit.
    fn flush(&self, first: u64, abandoned: impl Fn() -> bool) -> Result<Range<u64>> {
        // The client gives each record up after five minutes, so this ends.
        while let Err(error) = self.producer.flush(secs(1)) {
            if abandoned() {
                return Err(error.into());
            }
        }
        match &*self.producer.context().failure.lock() {
            Some(error) => bail!("Kafka did not take a job: {error}"),
            None => Ok(first..self.produced()),
        }
    }
}

/// Steady traffic in the background.
pub struct Paced {
    stop: Arc<AtomicBool>,
    task: JoinHandle<Result<Range<u64>>>,
}

impl Paced {
    /// Stops now; returns the numbers sent, once Kafka has them all.
    pub async fn stop(self) -> Result<Range<u64>> {
        self.stop.store(true, Ordering::Relaxed);
        self.finish().await
    }

    /// Waits for the count given to [`Generator::pace_up_to`].
    pub async fn finish(mut self) -> Result<Range<u64>> {
        (&mut self.task).await?
    }
}

impl Drop for Paced {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}
