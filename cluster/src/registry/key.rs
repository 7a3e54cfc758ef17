//! The registry's keys, and how names and values are written. Everything under `FLEET` is in a `View`.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

pub const FLEET: &str = "fleet/";
pub const FORMAT: &str = "fleet/format";
pub const LEADER: &str = "fleet/leader";
pub const PROBLEMS: &str = "fleet/problems/";
pub const RETIRING: &str = "fleet/retiring";
pub const MEMBERS: &str = "fleet/members/";
pub const JOBDBS: &str = "fleet/jobdbs/";
pub const DIRECTORS: &str = "fleet/directors/";
pub const IDENTITIES: &str = "fleet/identities/";
pub const PAUSES: &str = "pauses/";
pub const ACTIONS: &str = "actions/";
pub const PLACEMENTS: &str = "placements/";
/// It is there once the catalog has, or is about to have, a log of the sources' pairs.
pub const HAS_SOURCES: &str = "has-sources";
pub const NOTES: &str = "unsaved/";
pub const LAG: &str = "lag/";
pub const EVENTS: &str = "events";
pub const HEALTH_KEY: &str = "health";
pub const REPLAYS_KEY: &str = "replays/";

/// Values by their keys.
pub type Facts = BTreeMap<String, String>;

pub fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("the registry's values have only string keys")
}

/// Names are users' text, and a key is part of a URL's path.
pub fn key_for(prefix: &str, names: &impl serde::Serialize) -> String {
    format!("{prefix}{}", BASE64_URL_SAFE_NO_PAD.encode(to_json(names)))
}

/// The values under `prefix`. One that someone else wrote there is passed over.
pub fn values<T: serde::de::DeserializeOwned>(facts: &Facts, prefix: &str) -> Vec<T> {
    let under = facts.iter().filter(|(key, _)| key.starts_with(prefix));
    under.filter_map(|(_, value)| serde_json::from_str(value).ok()).collect()
}
