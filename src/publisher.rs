//! Where `send` and `replay` publish: Kafka when it is configured, else the HTTP intake.

use anyhow::Result;
use centrifuge_cluster::http::Proxy;
use centrifuge_ingest::{Publisher, TopicPublisher};
use url::Url;

use crate::config::Publishing;
use crate::operate;

/// The publisher, and where it publishes in words.
pub async fn open(publishing: &Publishing, url: Option<&Url>) -> Result<(Box<dyn Publisher>, String)> {
    if let Some(kafka) = &publishing.kafka {
        return Ok((Box::new(TopicPublisher::open(kafka).await?), format!("the topic {}", kafka.topic)));
    }
    let client = operate::client(&publishing.api, url, Proxy::Never)?;
    let origin = client.origin();
    Ok((Box::new(client), origin))
}
