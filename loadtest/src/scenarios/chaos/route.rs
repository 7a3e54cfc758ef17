//! A trickle of records on a route that starts at `latest`, which is where lost offsets would skip some. They pass
//! a template, and go out in batches, the larger of which are refused and so halved.

use anyhow::Result;

use crate::scenarios::measure::{self, settle};
use crate::{Cluster, Endpoint, Form, Generator, Paced, Reply, Traffic, secs};

const NAME: &str = "routed";
const RATE: f64 = 20.0;

pub struct Route {
    endpoint: Endpoint,
    generator: Generator,
}

impl Route {
    pub async fn add(cluster: &mut Cluster) -> Result<Self> {
        let (kafka, topic) = (cluster.stack.kafka(), format!("{}.{NAME}", cluster.name));
        kafka.create_topic(&topic, 1).await?;
        let endpoint =
            measure::endpoint(1, |request| Reply::status(if request.batch_size() > Some(8) { 413 } else { 200 }))?;
        cluster.add_destination(NAME, &endpoint.url("/"), "batch.format = 'lines'")?;
        let shape = "when = 'value.n >= 0'\nrequest = { path = '/{{ topic }}', body = '{{ value }}' }";
        cluster.configure(&format!(
            "[[routes]]\ntopic = {topic:?}\ndestinations = [{NAME:?}]\nstart = 'latest'\n{shape}"
        ))?;
        let generator = Generator::new(&kafka, &topic, &Traffic::spread(1, NAME, 200).in_form(Form::Raw))?;
        Ok(Self { endpoint, generator })
    }

    /// Returns once the route has found its start.
    pub async fn begin(&self) -> Result<Paced> {
        let paced = self.generator.pace(RATE);
        self.endpoint.wait_delivered(1, secs(60)).await?;
        Ok(paced)
    }

    /// How many records after its start never arrive.
    pub async fn skipped(&self) -> usize {
        let produced = self.generator.produced();
        let start = (0..produced).find(|job| self.endpoint.has_delivered(*job)).unwrap_or(0);
        settle(&[&self.endpoint], produced - start).await;
        (start..produced).filter(|job| !self.endpoint.has_delivered(*job)).count()
    }
}
