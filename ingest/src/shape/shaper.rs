//! Takes a route's records through its steps.

use std::borrow::Cow;
use std::sync::Arc;

use centrifuge_schemas::Name;
use centrifuge_schemas::form::{self, Decoded, JSON, Record, Shaped};
use centrifuge_schemas::keys::{KeyError, at, ensure};
use centrifuge_schemas::parse::Invalid;
use centrifuge_schemas::route::{Envelope, Field, Format, RequestTemplate, Route};
use centrifuge_schemas::settings::Settings;
use http::Method;
use minijinja::Value;

use super::condition::Condition;
use super::debezium::Change;
use super::json;
use super::reading::Reading;
use super::registry::{SchemaRegistry, Unshaped};
use super::request::Request;
use super::template::unknown;
use super::value::Members;

/// The last two are Debezium's.
const VARIABLES: [&str; 9] = ["key", "value", "headers", "topic", "partition", "offset", "timestamp", "op", "before"];

pub struct Shaper {
    pub(super) route: Route,
    reading: Reading,
    when: Option<Condition>,
    request: Request,
    on_delete: Option<Request>,
    /// The variables that some template needs.
    uses: Vec<&'static str>,
}

impl Shaper {
    /// Checks a route's condition and templates.
    pub fn check(route: &Route, settings: &Settings) -> Result<(), KeyError> {
        Self::new(route, None, settings).map(drop)
    }

    pub(super) fn new(
        route: &Route,
        registry: Option<Arc<SchemaRegistry>>,
        settings: &Settings,
    ) -> Result<Self, KeyError> {
        let variables = if route.unwrap == Some(Envelope::Debezium) { &VARIABLES[..] } else { &VARIABLES[..7] };
        let compile =
            |name, given: &_| Request::new(name, given, route, settings, variables).map_err(|it| it.within(name));
        let given = route.request.clone().unwrap_or_default();
        let request = compile("request", &given)?;
        let on_delete = route.on_delete.clone().map(|own| {
            let path = own.path.clone().or(given.path);
            let says_what = path.is_some() || own.body.is_some() || !own.headers.is_empty();
            ensure(says_what, "on_delete", "it needs a path, a body or a header that says what is deleted")?;
            compile("on_delete", &RequestTemplate { method: own.method.clone().or(Some(Method::DELETE)), path, ..own })
        });
        let on_delete = on_delete.transpose()?;
        let needs_value = on_delete.iter().flat_map(Request::templates).any(|it| it.uses.contains(&"value"));
        let cause = "a tombstone has no value; give on_delete a path and a body that use only its key or its headers";
        ensure(!needs_value || route.unwrap == Some(Envelope::Debezium), "on_delete", cause)?;
        let when = route.when.as_deref().map(|when| Condition::new(when, variables)).transpose().map_err(at("when"))?;
        let templates = request
            .templates()
            .chain(on_delete.iter().flat_map(Request::templates))
            .chain(when.iter().map(|when| &when.template));
        let mut uses = Vec::from_iter(templates.flat_map(|template| template.uses.iter().copied()));
        uses.sort_unstable();
        uses.dedup();
        let reading = Reading::new(registry.filter(|_| route.format == Format::Registry), route);
        Ok(Self { route: route.clone(), reading, when, request, on_delete, uses })
    }

    pub fn topic(&self) -> &Name {
        &self.route.topic
    }

    pub fn uses_timestamp(&self) -> bool {
        self.uses.contains(&"timestamp")
    }

    pub(super) fn shape(&mut self, record: &Record, settings: &Settings) -> Result<Decoded, Unshaped> {
        let Self { route, reading, uses, .. } = self;
        if !route.decodes() && route.when.is_none() && route.request.is_none() && route.on_delete.is_none() {
            return Ok(form::decode(record, Some(route), settings)?);
        }
        let value = if route.decodes() || uses.contains(&"value") { reading.value(record)? } else { ().into() };
        let is_debezium = route.unwrap == Some(Envelope::Debezium);
        let is_tombstone = if route.decodes() {
            value.is_none()
        } else {
            record.value.is_none() && !form::is_binary_cloudevent(record)
        };
        // Debezium follows each delete with one.
        if is_tombstone && (is_debezium || self.on_delete.is_none()) {
            return Ok(Decoded::Tombstone);
        }
        let has_key_field = route.has_rows() || route.fields().any(|it| matches!(it, Field::Key | Field::InKey(_)));
        let reads_key = uses.contains(&"key") || (route.decodes() && has_key_field);
        let key = if reads_key { reading.key(record)? } else { Value::UNDEFINED };
        let change = is_debezium.then(|| Change::of(&value)).transpose()?;
        let is_delete = change.as_ref().map_or(is_tombstone, Change::is_delete);
        let value = change.as_ref().map_or(value, |change| change.row.clone());
        let variables = self.variables(record, &key, &value, change.as_ref());
        let on_delete = self.on_delete.as_ref().filter(|_| is_delete);
        let check_row = || change.iter().try_for_each(Change::check_row);
        let is_wanted = match (&self.when, on_delete) {
            (None, _) => Ok(true),
            (Some(when), None) => when.is_true(&variables),
            // What a delete has of its row is a part, or is made up, and the row may have been sent when it was otherwise.
            (Some(when), Some(_)) => when.may_be_true(&self.variables(record, &key, &unknown(), change.as_ref())),
        };
        match is_wanted {
            Ok(true) => {}
            Ok(false) => return Ok(Decoded::Filtered),
            // That there is no row at all says more than which of its fields is missing.
            Err(cause) => return Err(check_row().err().filter(|_| !is_delete).unwrap_or(cause.of("when")).into()),
        }
        let request = match on_delete {
            Some(on_delete) => on_delete,
            None => check_row().map(|()| &self.request)?,
        };
        Ok(self.jobs(record, request.fill(&variables)?, request, [&key, &value], is_delete, settings)?)
    }

    fn variables(&self, record: &Record, key: &Value, value: &Value, change: Option<&Change>) -> Value {
        let header = |(name, value): &form::Header| {
            Some((str::from_utf8(name).ok()?.into(), str::from_utf8((*value)?).ok()?.into()))
        };
        let variable = |name: &&str| match *name {
            "key" => key.clone(),
            "value" => value.clone(),
            "headers" => Members::value(record.headers.iter().filter_map(header).collect()),
            "topic" => (**record.topic).into(),
            "partition" => record.partition.into(),
            "offset" => record.offset.into(),
            "timestamp" => record.timestamp.into(),
            "op" => change.map(|change| &change.op).into(),
            _ => change.map(|change| &change.before).into(),
        };
        Members::value(self.uses.iter().map(|name| ((*name).into(), variable(name))).collect())
    }

    fn jobs(
        &self,
        record: &Record,
        (shaped, body): (Shaped, Option<String>),
        request: &Request,
        [key, value]: [&Value; 2],
        is_delete: bool,
        settings: &Settings,
    ) -> Result<Decoded, Invalid> {
        let route = &self.route;
        let sends_value = !request.has_body() && !is_delete;
        let needs_json = route.decodes() && (sends_value || route.fields().any(|it| matches!(it, Field::Json(_))));
        let json = needs_json.then(|| json::text(value)).transpose().map_err(|cause| cause.of("the value"))?;
        // Its bytes change with its schema, and its text does not.
        let key_text = match key.as_str() {
            _ if !route.decodes() || key.is_undefined() => record.key.map(Cow::Borrowed),
            _ if key.is_none() => None,
            Some(text) => Some(text.as_bytes().into()),
            None => Some(json::text(key).map_err(|cause| cause.of("the key"))?.into_bytes().into()),
        };
        let json = json.as_deref().map(str::as_bytes);
        let body = match &body {
            Some(body) => Some((body.as_bytes(), Some(&*request.content_type).filter(|_| !body.is_empty()))),
            None if is_delete => Some((&[][..], None)),
            None => json.map(|json| {
                (json, Some(route.content_type.as_deref().filter(|it| it.contains("json")).unwrap_or(JSON)))
            }),
        };
        let value = if route.decodes() { json } else { record.value };
        form::decode_shaped(record, &Shaped { key: key_text.as_deref(), value, body, ..shaped }, route, settings)
    }
}
