//! Where `send` and `replay` publish: Kafka when it is configured, else the HTTP intake.

use anyhow::Result;
use centrifuge_ingest::Publisher;
use url::Url;

use crate::config::Outlet;

pub fn api_url(outlet: &Outlet, given: Option<&Url>) -> String {
    given.map_or_else(|| outlet.api.url(), |url| url.as_str().trim_end_matches('/').to_owned())
}

/// The publisher, and where it publishes in words.
pub async fn open(outlet: &Outlet, url: Option<&Url>) -> Result<(Publisher, String)> {
    if let Some(kafka) = &outlet.kafka {
        return Ok((Publisher::kafka(kafka).await?, format!("the topic {}", kafka.topic)));
    }
    let place = url.map_or_else(|| outlet.api.url(), |url| url.origin().ascii_serialization());
    Ok((Publisher::intake(&api_url(outlet, url), outlet.api.token.as_deref(), &outlet.api.certificates)?, place))
}
