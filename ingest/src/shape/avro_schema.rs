//! An Avro schema, as far as the JSON of its records depends on it.
//!
//! `apache-avro` decodes by a bare copy of it, with no logical types, defaults or names. That crate drops the
//! attributes that Debezium's types are named in, and refuses defaults and names that registries take.

use std::collections::{HashMap, HashSet};

use centrifuge_schemas::parse::{Invalid, quoted, refuse};
use minijinja::Value;
use serde_json::{Value as Json, json};

use super::logical::Logical;

const PRIMITIVES: [&str; 8] = ["null", "boolean", "int", "long", "float", "double", "bytes", "string"];

pub enum Type {
    Primitive(&'static str, Option<Logical>),
    BigDecimal,
    Array(Box<Type>),
    Map(Box<Type>),
    Union(Vec<Type>),
    /// Its place in `Types::named`.
    Named(usize),
}

pub enum Named {
    Record(Vec<(Value, Type)>, Option<Logical>),
    Enum(Vec<Value>),
    Fixed(u64, Option<Logical>),
}

#[derive(Default)]
pub struct Types {
    pub named: Vec<Named>,
    by_name: HashMap<String, usize>,
}

impl Types {
    /// The schemas that it refers to must have been added before.
    pub fn add(&mut self, schema: &str) -> Result<Type, Invalid> {
        self.read(&serde_json::from_str(schema).map_err(super::json::invalid)?, "")
    }

    fn read(&mut self, schema: &Json, namespace: &str) -> Result<Type, Invalid> {
        if let Some(branches) = schema.as_array() {
            return branches
                .iter()
                .map(|branch| self.read(branch, namespace))
                .collect::<Result<_, _>>()
                .map(Type::Union);
        }
        let kind = match schema.get("type").unwrap_or(schema) {
            Json::String(kind) => kind.as_str(),
            inner if inner != schema => return self.read(inner, namespace),
            _ => refuse!("a type is missing"),
        };
        let scale = schema["scale"].as_i64().or_else(|| schema["connect.parameters"]["scale"].as_str()?.parse().ok());
        let mut names = ["logicalType", "connect.name"].into_iter().filter_map(|key| schema[key].as_str());
        let logical = names.find_map(|name| Logical::named(name, scale.unwrap_or(0)));
        Ok(match kind {
            "array" => Type::Array(self.read(&schema["items"], namespace)?.into()),
            "map" => Type::Map(self.read(&schema["values"], namespace)?.into()),
            "record" | "error" | "enum" | "fixed" => Type::Named(self.define(kind, schema, logical, namespace)?),
            "bytes" if schema["logicalType"] == "big-decimal" => Type::BigDecimal,
            _ if let Some(kind) = PRIMITIVES.iter().find(|known| **known == kind) => Type::Primitive(kind, logical),
            name => match self.by_name.get(&full_name(name, namespace)).or_else(|| self.by_name.get(name)) {
                Some(index) => Type::Named(*index),
                None => refuse!("the type {} is not defined", quoted(name)),
            },
        })
    }

    fn define(&mut self, kind: &str, schema: &Json, logical: Option<Logical>, outer: &str) -> Result<usize, Invalid> {
        let name = |value: &Json| value.as_str().map(Value::from).ok_or_else(|| Invalid("a name is missing".into()));
        let list = |key| schema[key].as_array().ok_or_else(|| Invalid(format!("a {kind} has no {key}")));
        let full = full_name(&name(&schema["name"])?.to_string(), schema["namespace"].as_str().unwrap_or(outer));
        let (namespace, index) = (full.rsplit_once('.').unwrap_or_default().0, self.named.len());
        self.by_name.insert(full.clone(), index);
        // Its fields may name it.
        self.named.push(Named::Enum(Vec::new()));
        self.named[index] = match (kind, schema["size"].as_u64()) {
            ("enum", _) => Named::Enum(list("symbols")?.iter().map(name).collect::<Result<_, _>>()?),
            ("fixed", Some(size)) => Named::Fixed(size, logical),
            ("fixed", None) => refuse!("a fixed has no size"),
            _ => {
                let field = |field: &Json| Ok((name(&field["name"])?, self.read(&field["type"], namespace)?));
                Named::Record(list("fields")?.iter().map(field).collect::<Result<_, Invalid>>()?, logical)
            }
        };
        Ok(index)
    }

    /// The schema to decode by. `defined` has the named types that it has written out so far.
    pub fn bare(&self, of: &Type, defined: &mut HashSet<usize>) -> Json {
        let (index, name) = match of {
            Type::Primitive(kind, _) => return json!(kind),
            Type::BigDecimal => return json!({"type": "bytes", "logicalType": "big-decimal"}),
            Type::Array(items) => return json!({"type": "array", "items": self.bare(items, defined)}),
            Type::Map(values) => return json!({"type": "map", "values": self.bare(values, defined)}),
            Type::Union(branches) => return branches.iter().map(|branch| self.bare(branch, defined)).collect(),
            Type::Named(index) => (*index, format!("t{index}")),
        };
        match &self.named[index] {
            _ if !defined.insert(index) => json!(name),
            Named::Fixed(size, _) => json!({"type": "fixed", "name": name, "size": size}),
            Named::Enum(symbols) => {
                let symbols = Vec::from_iter((0..symbols.len()).map(|at| format!("s{at}")));
                json!({"type": "enum", "name": name, "symbols": symbols})
            }
            Named::Record(fields, _) => {
                let field = |(at, (_, of)): (usize, &(_, Type))| json!({"name": format!("f{at}"), "type": self.bare(of, defined)});
                json!({"type": "record", "name": name, "fields": Vec::from_iter(fields.iter().enumerate().map(field))})
            }
        }
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") }
}
