//! Kafka Connect's JSON envelope, `{"schema": …, "payload": …}`. The schema tells which values are decimals and dates.

use std::collections::HashMap;

use centrifuge_schemas::form::each_member;
use centrifuge_schemas::parse::Invalid;
use minijinja::Value;
use serde_json::Value as Json;

use super::json;
use super::logical::Logical;
use super::value::{Budget, Members};

/// A topic has a schema for its keys and one for its values, and a few more after changes.
const MAX_SCHEMAS: usize = 64;

/// What in a payload is to become text. Whatever has nothing of that kind within it has no `Conversion`.
enum Conversion {
    Logical(Logical),
    Struct(HashMap<String, Conversion>),
    /// Of an array, or the values of a map.
    Items(Box<Conversion>),
}

#[derive(Default)]
pub struct Envelopes {
    /// By the schema's text, which each record repeats.
    conversions: HashMap<String, Option<Conversion>>,
}

impl Envelopes {
    /// The payload; `None` if `document` is no envelope.
    pub fn open(&mut self, document: &str) -> Result<Option<Value>, Invalid> {
        let (mut schema, mut payload, mut others) = (None, None, false);
        let is_object = each_member(document, |name, member| match name {
            "schema" => schema = Some(member),
            "payload" => payload = Some(member),
            _ => others = true,
        });
        let Some((schema, payload)) = schema.zip(payload).filter(|_| is_object.is_ok() && !others) else {
            return Ok(None);
        };
        let payload = json::read(payload)?;
        if !self.conversions.contains_key(schema) {
            if self.conversions.len() == MAX_SCHEMAS {
                self.conversions.clear();
            }
            let parsed = serde_json::from_str(schema).map_err(json::invalid)?;
            self.conversions.insert(schema.to_owned(), Conversion::of(&parsed));
        }
        self.conversions[schema]
            .as_ref()
            .map_or(Ok(payload.clone()), |it| it.apply(payload, &Budget::default()))
            .map(Some)
    }
}

impl Conversion {
    fn of(schema: &Json) -> Option<Self> {
        let scale = schema["parameters"]["scale"].as_str().and_then(|scale| scale.parse().ok());
        // Connect's own names have dots. Without, it is a user's, which may equal one of Avro's.
        let name = schema["name"].as_str().filter(|name| name.contains('.'));
        if let Some(logical) = name.and_then(|name| Logical::named(name, scale.unwrap_or(0))) {
            return Some(Self::Logical(logical));
        }
        match schema["type"].as_str()? {
            "array" => Some(Self::Items(Self::of(&schema["items"])?.into())),
            // A map with other keys is written as a list of pairs.
            "map" if schema["keys"]["type"] == "string" => Some(Self::Items(Self::of(&schema["values"])?.into())),
            "struct" => {
                let field = |field: &Json| Some((field["field"].as_str()?.to_owned(), Self::of(field)?));
                let fields = HashMap::from_iter(schema["fields"].as_array()?.iter().filter_map(field));
                (!fields.is_empty()).then_some(Self::Struct(fields))
            }
            _ => None,
        }
    }

    fn apply(&self, value: Value, budget: &Budget) -> Result<Value, Invalid> {
        let members = |members: &Members| {
            let member = |(name, value): &(Value, Value)| {
                let conversion = match self {
                    Self::Struct(fields) => name.as_str().and_then(|name| fields.get(name)),
                    Self::Items(items) => Some(&**items),
                    Self::Logical(_) => None,
                };
                let value = conversion.map_or_else(|| Ok(value.clone()), |it| it.apply(value.clone(), budget));
                Ok((name.clone(), value.map_err(|cause| cause.of(name))?))
            };
            members.all.iter().map(member).collect::<Result<_, Invalid>>().map(Members::value)
        };
        match (self, Members::of(&value), value.downcast_object_ref::<Vec<Value>>()) {
            (Self::Logical(logical), ..) => budget.count(logical.of_value(value.clone())?),
            (_, Some(object), _) => members(object),
            (Self::Items(each), _, Some(items)) => items
                .iter()
                .map(|item| each.apply(item.clone(), budget))
                .collect::<Result<Vec<_>, _>>()
                .map(Value::from),
            _ => Ok(value),
        }
    }
}
