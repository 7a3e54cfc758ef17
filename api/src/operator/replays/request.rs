//! The body of `POST /v1/replays`.

use std::fmt::Display;
use std::str::FromStr;

use centrifuge_ingest::replay::{Filter, Options};
use centrifuge_schemas::{Name, Timestamp, keys, parse};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;
use utoipa::ToSchema;

use crate::caller::Caller;
use crate::problem::Problem;

/// The filters of `centrifuge replay`. A job must meet each one that is given, and any one value of a list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ReplayRequest {
    /// Archived at or after this: a date, a timestamp, or an age such as `2h`.
    since: Option<String>,
    /// Archived before this.
    until: Option<String>,
    /// This and the next six each take one value or a list.
    #[serde(deserialize_with = "values")]
    source: Vec<String>,
    #[serde(deserialize_with = "values")]
    destination: Vec<String>,
    #[serde(deserialize_with = "values")]
    reason: Vec<String>,
    #[serde(deserialize_with = "values")]
    http_status: Vec<String>,
    #[serde(deserialize_with = "values")]
    id: Vec<String>,
    #[serde(deserialize_with = "values")]
    idempotency_key: Vec<String>,
    #[serde(deserialize_with = "values")]
    order_key: Vec<String>,
    /// Needed when there is no filter.
    all: bool,
    /// Also the jobs that an earlier replay has delivered, or still has waiting.
    again: bool,
    /// Such as `500/s`.
    rate: Option<String>,
    /// Only count.
    pub dry_run: bool,
}

fn values<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let text = |value| match value {
        Value::String(text) if !text.is_empty() => Ok(text),
        Value::Number(number) => Ok(number.to_string()),
        _ => Err(de::Error::custom("expected a text that is not empty, or a list of those")),
    };
    match Value::deserialize(from)? {
        Value::Null => Ok(Vec::new()),
        Value::Array(values) => values.into_iter().map(text).collect(),
        value => text(value).map(|text| vec![text]),
    }
}

/// As on the command line, commas may stand between them.
fn parsed<T: FromStr<Err: Display>>(field: &str, texts: &[String]) -> Result<Vec<T>, keys::KeyError> {
    texts.iter().flat_map(|text| text.split(',')).map(|text| text.trim().parse().map_err(keys::at(field))).collect()
}

impl ReplayRequest {
    pub fn read(body: &[u8], caller: &Caller) -> Result<(Self, Options), Problem> {
        let text = parse::text(body).map_err(Problem::bad_request)?;
        let fields: serde_json::Map<String, Value> = serde_json::from_str(&text).map_err(|_| {
            Problem::bad_request(
                r#"the body is no JSON object; send one such as {"destination": "crm", "since": "2h"}"#,
            )
        })?;
        // An empty list is what is left of a selection of nothing, and leaving it out would widen the replay.
        if let Some((name, _)) = fields.iter().find(|(_, value)| value.as_array().is_some_and(Vec::is_empty)) {
            return Err(Problem::bad_request(format!(
                "{} is an empty list; leave it out to mean any",
                parse::quoted(name)
            )));
        }
        let mut request: Self =
            serde_path_to_error::deserialize(Value::Object(fields)).map_err(Problem::bad_request)?;
        let mut options = request.options().map_err(Problem::bad_request)?;
        if options.filter.is_empty() && !request.all {
            return Err(Problem::bad_request(r#"give a filter, such as "since" or "destination", or "all": true"#));
        }
        if options.filter.window(Timestamp::now()).is_err() {
            return Err(Problem::bad_request("since must be before until"));
        }
        if let Some(own) = caller.source() {
            options.filter.sources.drain(..).try_for_each(|named| caller.narrow(Some(named)).map(drop))?;
            (request.source, options.filter.sources) = (vec![own.to_string()], vec![own.clone()]);
            options.honours_cancels = true;
            if options.rate.is_some() {
                return Err(Problem::forbidden(
                    "rate: a source's token cannot set it; give the destination a rate_limit",
                ));
            }
        }
        Ok((request, options))
    }

    fn options(&self) -> Result<Options, keys::KeyError> {
        let moment =
            |field, text: &Option<String>| text.as_deref().map(str::parse).transpose().map_err(keys::at(field));
        let names = |texts: &[String]| texts.iter().map(|text| Name::from(text.as_str())).collect();
        let status = |text: &String| parse::whole(100..=999)(text.trim()).map_err(keys::at("http_status"));
        let filter = Filter {
            since: moment("since", &self.since)?,
            until: moment("until", &self.until)?,
            sources: names(&self.source),
            destinations: names(&self.destination),
            reasons: parsed("reason", &self.reason)?,
            statuses: parsed("http_status", &self.http_status)?.iter().map(status).collect::<Result<_, _>>()?,
            ids: parsed("id", &self.id)?,
            keys: self.idempotency_key.iter().map(|key| key.trim().to_owned()).collect(),
            order_keys: names(&self.order_key),
        };
        let rate = self.rate.as_deref().map(parse::rate).transpose().map_err(keys::at("rate"))?;
        Ok(Options { filter, rate, again: self.again, ..Options::default() })
    }
}
