//! The sample tenants' own webhooks, made through the API as a SaaS's backend would.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use centrifuge_api::Client;
use centrifuge_cluster::http::Proxy;
use centrifuge_schemas::pair::TypePattern;
use serde_json::{Value, json};

/// The tenant whose own page the demo links to, and its webhook that goes away for a while.
pub const LINKED_TENANT: &str = "bakery";
pub const LAPSING_WEBHOOK: &str = "accounting";

/// Each one's tenant, its name, and the types that it takes.
const WEBHOOKS: [(&str, &str, &str); 3] = [
    (LINKED_TENANT, "orders", "order.*"),
    (LINKED_TENANT, LAPSING_WEBHOOK, "order.paid"),
    ("florist", "orders", "order.*"),
];

/// How many jobs an event becomes, unless the user has changed the webhooks.
pub fn fan_out(tenant: &str, event: &str) -> u64 {
    let takes = |types| TypePattern::parse(types).is_ok_and(|pattern| pattern.matches(event));
    WEBHOOKS.iter().filter(|(owner, _, types)| *owner == tenant && takes(types)).count() as u64
}

pub struct Webhooks {
    api: Client,
    /// To the linked tenant's own page.
    pub link: String,
}

impl Webhooks {
    pub async fn make(address: SocketAddr, endpoints: &str) -> Result<Self> {
        let api = Client::new(format!("http://{address}").parse()?, Proxy::Never, None, &[])?;
        for (tenant, name, types) in WEBHOOKS {
            let pair = json!({"url": format!("{endpoints}/{tenant}/{name}"), "types": [types]});
            api.put::<Value>(&format!("sources/{tenant}/destinations/{name}"), &pair).await?;
        }
        let request = json!({"role": "edit", "expires_in": "7d"});
        let made: Value = api.post(&format!("sources/{LINKED_TENANT}/tokens"), &request).await?;
        let token = made["token"].as_str().context("the API made no token")?;
        Ok(Self { api, link: format!("http://{address}/#token={token}") })
    }

    /// The user may have removed it, which ends no demo.
    pub async fn has_lapsed(&self) -> bool {
        let path = format!("sources/{LINKED_TENANT}/destinations/{LAPSING_WEBHOOK}");
        self.api.get::<Value>(&path, &()).await.is_ok_and(|pair| pair["disabled_by"] == "gone")
    }
}
