//! An event that is produced the moment its pair's PUT is answered must reach that pair.

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use rdkafka::producer::{FutureProducer, FutureRecord};

use crate::scenarios::fleet::Fleet;
use crate::scenarios::pairs::{Kind, Layout, Pairs};
use crate::scenarios::{Harness, Part, Target};
use crate::{Reply, secs};

const SIDE_BY_SIDE: usize = 4;

pub async fn run(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    // Half of the pairs are a source's first, and half join one that is known.
    let events = harness.count(1_000);
    let layout = Layout::new(events.div_ceil(2), events, &[Kind::Orders, Kind::Invoices]);
    let mut cluster = harness.mysql_cluster(4).await?;
    cluster.use_consul()?;
    let pairs = Pairs::add_to(&mut cluster, layout, |_| Reply::ok())?;
    part.say(format!("the logs are in target/clusters/{}", cluster.name));
    let fleet = Fleet::start(&cluster, 2, 2, 2).await?;

    // An ingest that has yet to get its partitions would give every change time to spread.
    let topic = cluster.topic();
    let producer: FutureProducer = cluster.stack.kafka().client_config().set("linger.ms", "0").create()?;
    let offsets = cluster.offsets()?;
    for partition in 0..offsets.ends().await?.len() {
        let record = FutureRecord::<(), _>::to(&topic).partition(partition as i32).payload("no job");
        producer.send(record, secs(30)).await.map_err(|(error, _)| error)?;
    }
    offsets.wait_caught_up(secs(60)).await?;

    let traffic = layout.traffic();
    let put_and_produce = async |job: u64| -> Result<()> {
        let (queue, event) = (traffic.queue(job), traffic.json(job));
        pairs.put(&fleet.managers[job as usize % fleet.managers.len()].api, layout.pair_of(job)).await?;
        let record = FutureRecord::to(&topic).key(&queue.source).payload(&event);
        producer.send(record, secs(30)).await.map_err(|(error, _)| error)?;
        Ok(())
    };
    stream::iter(0..events).map(put_and_produce).buffer_unordered(SIDE_BY_SIDE).try_collect::<()>().await?;
    pairs.settle(events).await;

    let reached = pairs.endpoint.delivered() as f64;
    part.judge("events that reached their new pair", reached, "", Target::AtLeast(events as f64));
    let lines = cluster.archive().lines().await?;
    part.expect_none("archived as unmatched", lines.iter().filter(|line| line["reason"] == "unmatched").count());
    pairs.judge_owners(part);
    part.audit(&pairs.audit(&cluster, events).await?);
    Ok(())
}
