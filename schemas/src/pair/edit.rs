//! A PUT or a PATCH of a pair, and what a source's own token may change with one.

use std::time::Duration;

use serde_json::{Map, Value};

use super::text::{PairKeys, PairSettings, PairText};
use super::{Disabled, DisabledBy, Pair};
use crate::keys::{self, KeyError, at, ensure, join};
use crate::mask::MASK;
use crate::parse::{self, duration_text};
use crate::settings::{DestinationSettings, Settings};
use crate::{Name, Timestamp, guard};

/// What a reply adds to the settings. They are passed over, so that a reply can be changed and sent back.
const REPLY_FIELDS: [&str; 13] = [
    "source",
    "name",
    "shared",
    "source_headers",
    "updated_at",
    "health",
    "failing_since",
    "disabled_at",
    "disabled_by",
    "former_secrets_until",
    "queue",
    "signing_secret",
    "replay",
];
const CONFIG_ONLY: [&str; 3] = ["allow_networks", "ca_file", "sources"];
const LIMITS: [&str; 2] = ["rate_limit", "max_concurrency"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Editor {
    Operator,
    Source,
}

#[derive(Debug, PartialEq, derive_more::From)]
pub enum Refusal {
    #[from]
    Invalid(KeyError),
    /// An operator could do it.
    Forbidden(KeyError),
}

/// A pair with its settings decrypted.
#[derive(Clone, PartialEq)]
pub struct Draft {
    pub pair: Pair,
    pub text: PairText,
}

pub struct Edit<'a> {
    pub source: &'a Name,
    pub name: &'a Name,
    pub editor: Editor,
    /// A PUT, which drops what the body lacks. Otherwise the body is a JSON Merge Patch.
    pub replaces: bool,
    pub config: &'a Settings,
    /// For a pair that has a `url` and no secret.
    pub spare_secret: &'a str,
    pub now: Timestamp,
}

impl Draft {
    /// All of its settings, as a reply shows them.
    pub fn shown(&self) -> Map<String, Value> {
        let mut shown = self.text.shown();
        shown.insert("types".to_owned(), serde_json::json!(self.pair.types));
        shown.insert("disabled".to_owned(), self.pair.disabled.is_some().into());
        shown
    }
}

impl Edit<'_> {
    /// Returns the pair, and whether it has taken the spare secret.
    pub fn apply(&self, old: Option<&Draft>, body: Map<String, Value>) -> Result<(Draft, bool), Refusal> {
        let mut body = tidy(body)?;
        let has_url = body.get("url").is_some_and(|url| !url.is_null());
        let own = old.map_or(has_url, |old| old.pair.own);
        let shared = self.config.destinations.get(self.name).map(AsRef::as_ref);
        self.check_kind(old.is_none(), own, has_url, shared)?;
        let blank = Pair { source: self.source.clone(), name: self.name.clone(), own, ..Pair::default() };
        let old = old.cloned().unwrap_or(Draft { pair: blank, text: PairText::default() });
        let mut text = old.text.clone();
        let is_guest = self.editor == Editor::Source && !own;
        if is_guest {
            body = self.as_guest(body, &old, shared, &mut text)?;
        } else {
            text.lowered.retain(|key, _| !self.replaces && !body.contains_key(key));
        }
        let replaces = self.replaces && !is_guest;
        text.keys = merged(&old, body, replaces)?;
        let needs_secret = own && !text.keys.contains_key("signing_secrets");
        if needs_secret {
            text.keys.insert("signing_secrets".to_owned(), vec![self.spare_secret].into());
        }
        if text.keys.get("signing_secrets") != old.text.keys.get("signing_secrets") {
            text.former_secrets.clear();
        }
        text.former_secrets.retain(|(_, until)| *until > self.now);

        let PairKeys { types, disabled, .. } = PairKeys::read(text.keys.clone())?;
        text.keys.retain(|key, _| key != "types" && key != "disabled");
        let settings = text.clone().validate()?;
        let is_changed = |key: &str| text.keys.get(key) != old.text.keys.get(key);
        if own {
            self.check_own(&settings, is_changed)?;
        } else {
            check_shared(&settings, shared)?;
        }
        let requested = Disabled { at: self.now, cause: DisabledBy::Request };
        let disabled = disabled.is_some_and(|flag| flag.0).then(|| old.pair.disabled.unwrap_or(requested));
        // While it is disabled, that says how far back the replay must go.
        let starts_afresh = disabled.is_none() && (is_changed("url") || old.pair.disabled.is_some());
        let pair = Pair {
            types: types.into_iter().map(|pattern| pattern.0).collect(),
            updated_at: self.now,
            failing_since: old.pair.failing_since.filter(|_| !starts_afresh),
            disabled,
            ..old.pair
        };
        Ok((Draft { pair, text }, needs_secret))
    }

    fn check_kind(
        &self,
        is_new: bool,
        own: bool,
        has_url: bool,
        shared: Option<&DestinationSettings>,
    ) -> Result<(), Refusal> {
        let name = self.name;
        if self.editor == Editor::Source && has_url && (!own || (is_new && shared.is_some())) {
            return Err(forbidden(
                if is_new { "name" } else { "url" },
                format!("{name:?} is a shared destination; give your own another name"),
            ));
        }
        let cause = "this pair lies over a shared destination; to give it a url, remove it and make it again";
        ensure(own || !has_url, "url", cause)?;
        let cause = format_args!("it is required, because no shared destination is called {name:?}");
        Ok(ensure(own || !is_new || shared.is_some(), "url", cause)?)
    }

    /// A source on a shared destination. Takes its limits into `text`, and returns the patch of its headers.
    fn as_guest(
        &self,
        mut body: Map<String, Value>,
        old: &Draft,
        shared: Option<&DestinationSettings>,
        text: &mut PairText,
    ) -> Result<Map<String, Value>, Refusal> {
        let open = shared.map_or(&[][..], |shared| &shared.source_headers);
        let is_open = |name: &str| open.iter().any(|open| name.eq_ignore_ascii_case(open));
        let (given, mut headers) = (body.remove("headers"), Map::new());
        if self.replaces || given == Some(Value::Null) {
            headers.extend(open.iter().map(|name| (name.clone(), Value::Null)));
        }
        for (name, value) in given.into_iter().filter_map(into_object).flatten() {
            if !is_open(&name) && value != MASK {
                let cause = match open.join(", ").as_str() {
                    "" => "a source may set no header on this destination".to_owned(),
                    names => format!("on this destination a source may set only {names}"),
                };
                return Err(forbidden(&header_key(&name), cause));
            }
            headers.retain(|other, _| !other.eq_ignore_ascii_case(&name));
            headers.insert(name, value);
        }
        for key in LIMITS {
            match body.remove(key) {
                None if !self.replaces => {}
                None | Some(Value::Null) => _ = text.lowered.remove(key),
                Some(value) => {
                    self.check_lowered(key, &value, old, shared)?;
                    text.lowered.insert(key.to_owned(), value);
                }
            }
        }
        let shown = old.shown();
        if let Some((key, _)) = body.iter().find(|(key, value)| shown.get(*key).unwrap_or(&Value::Null) != *value) {
            PairKeys::read(body.clone())?;
            return Err(forbidden(key, "on a shared destination a source may set only its headers and lower a limit"));
        }
        Ok(Map::from_iter([("headers".to_owned(), headers.into())]))
    }

    fn check_lowered(
        &self,
        key: &str,
        value: &Value,
        old: &Draft,
        shared: Option<&DestinationSettings>,
    ) -> Result<(), Refusal> {
        let asked = PairKeys::read(Map::from_iter([(key.to_owned(), value.clone())]))?.validate()?;
        let granted = PairKeys::read(old.text.keys.clone())?.validate()?;
        let rate = granted.rate.or_else(|| shared?.limits.rate_for(self.source));
        if let Some((_, limit)) = asked.rate.zip(rate).filter(|(asked, limit)| asked > limit) {
            return Err(forbidden(key, format!("a source may only lower it, and it is {}/s", limit.0)));
        }
        match asked.max_concurrency.zip(granted.max_concurrency).filter(|(asked, limit)| asked > limit) {
            Some((_, limit)) => Err(forbidden(key, format!("a source may only lower it, and it is {limit}"))),
            None => Ok(()),
        }
    }

    fn check_own(&self, settings: &PairSettings, is_changed: impl Fn(&str) -> bool) -> Result<(), KeyError> {
        let cause = "it is required, because this pair was made with one; remove the pair to do without";
        let url = parse::endpoint(settings.url.as_ref().ok_or(cause).map_err(at("url"))?).map_err(at("url"))?;
        if is_changed("url") {
            let blocked = guard::check_literal(&url, &self.config.source_networks);
            blocked.map_err(|_| KeyError::new("url", guard::BLOCKED_FOR_SOURCES))?;
        }
        let capped = |key: &str, asked: Option<Duration>, most: Duration| {
            let is_allowed = self.editor == Editor::Operator || !is_changed(key) || asked <= Some(most);
            ensure(is_allowed, key, format!("must be at most {}", duration_text(most)))
        };
        let config = &self.config.delivery.timing;
        capped("timeout", settings.overrides.timeout, config.timeout)?;
        capped("expire_after", settings.overrides.expire_after, config.expire_after)
    }
}

fn check_shared(settings: &PairSettings, shared: Option<&DestinationSettings>) -> Result<(), KeyError> {
    let is_open = shared.is_some_and(|shared| shared.url.is_none());
    let cause = "the config's destination has no url, so any job could have them sent to its own endpoint";
    ensure(!is_open || settings.headers.is_empty(), "headers", cause)?;
    ensure(!is_open || settings.signing_keys.is_empty(), "signing_secrets", cause)
}

fn forbidden(key: &str, cause: impl std::fmt::Display) -> Refusal {
    Refusal::Forbidden(KeyError::new(key, cause))
}

/// A whole line may have been given as the name, with its secret after the colon.
fn header_key(name: &str) -> String {
    join("headers", name.split(':').next().unwrap_or_default())
}

fn into_object(value: Value) -> Option<Map<String, Value>> {
    if let Value::Object(object) = value { Some(object) } else { None }
}

/// Leaves only settings, each in one spelling.
fn tidy(mut body: Map<String, Value>) -> Result<Map<String, Value>, KeyError> {
    body.retain(|key, _| !REPLY_FIELDS.contains(&key.as_str()));
    if let Some(key) = CONFIG_ONLY.iter().find(|key| body.contains_key(**key)) {
        return Err(KeyError::new(key, "only the config can set this"));
    }
    // A pair has one source, so the two are the same.
    if let Some(rate) = body.remove("rate_limit_per_source") {
        ensure(body.insert("rate_limit".to_owned(), rate).is_none(), "rate_limit_per_source", "give only rate_limit")?;
    }
    for (key, value) in body.iter_mut().filter(|(_, value)| !value.is_null()) {
        match (key.as_str(), &*value) {
            ("url", Value::String(url)) => *value = url.trim().into(),
            ("signing_secrets", _) => {
                let secrets: Vec<String> = keys::read(value.take()).map_err(|error| error.within(key))?;
                *value = if secrets.is_empty() { Value::Null } else { secrets.into() };
            }
            // PHP and Lua write an empty map as an empty array.
            ("headers", Value::Array(none)) if none.is_empty() => *value = Map::new().into(),
            ("headers", headers) => {
                ensure(headers.is_object(), key, r#"must be an object such as {"X-Name": "value"}"#)?
            }
            _ => {}
        }
    }
    Ok(body)
}

/// The keys after the edit, with `types` and `disabled`. A value that is masked as in a reply stays what it was.
fn merged(old: &Draft, mut body: Map<String, Value>, replaces: bool) -> Result<Map<String, Value>, KeyError> {
    let mut keys = old.shown();
    let masked = ["url", "signing_secrets"].map(|key| (key, keys.get(key).cloned()));
    keys.retain(|key, _| key == "types" || key == "disabled");
    keys.extend(old.text.keys.clone());
    for (key, shown) in masked {
        match (body.get(key), old.text.keys.get(key)) {
            (given, Some(kept)) if given == shown.as_ref() => _ = body.insert(key.to_owned(), kept.clone()),
            (Some(given), _) => {
                let cause = format_args!("it has {MASK} where a reply hides something; give it in full");
                ensure(!given.to_string().contains(MASK), key, cause)?;
            }
            _ => {}
        }
    }
    let before = keys.remove("headers").and_then(into_object).unwrap_or_default();
    let given = body.remove("headers");
    let mut headers = if replaces || given == Some(Value::Null) { Map::new() } else { before.clone() };
    let given = given.and_then(into_object).unwrap_or_default();
    headers.retain(|name, _| !given.keys().any(|other| other.eq_ignore_ascii_case(name)));
    for (name, mut value) in given.into_iter().filter(|(_, value)| !value.is_null()) {
        if value == MASK {
            let kept = before.iter().find(|(other, _)| other.eq_ignore_ascii_case(&name)).map(|(_, kept)| kept.clone());
            value = kept.ok_or("there is no earlier value to keep").map_err(at(&header_key(&name)))?;
        }
        headers.insert(name, value);
    }
    // Receivers verify with the secret, so only naming it changes it.
    keys.retain(|key, _| !replaces || key == "signing_secrets");
    keys.extend(body);
    keys.extend((!headers.is_empty()).then(|| ("headers".to_owned(), headers.into())));
    // A key that is unknown is refused even with no value.
    PairKeys::read(keys.clone())?;
    keys.retain(|_, value| !value.is_null());
    Ok(keys)
}
