//! One reading of a config: from the file and the environment to the values that serde takes, and from a key's error
//! to its message.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use centrifuge_schemas::keys::{self, KeyError, at, join};
use centrifuge_schemas::{Secrets, parse, parsed_types};
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use toml::{Table, Value};

use super::expand::{expand, look_up};
use super::files::Files;
use super::overrides;
use super::source::{ConfigError, DEFAULT_FILE, Source};

/// A digest of each key's value, to tell what a reload changed without keeping secrets twice.
pub type Digests = BTreeMap<String, u64>;

pub struct Document<'a> {
    pub source: &'a Source,
    /// Those that the outcome depends on, whether or not it is good.
    pub files: Files,
    pub digests: Digests,
    /// Whether there is a file, and it has only white space and comments.
    pub is_blank: bool,
    /// The variable that set each key.
    overridden: BTreeMap<String, &'a str>,
    /// Each key that has a `${…}`, and what that stood for.
    filled_in: Vec<(String, String)>,
}

impl<'a> Document<'a> {
    pub fn new(source: &'a Source) -> Self {
        let (files, digests, is_blank, overridden, filled_in) = Default::default();
        Self { source, files, digests, is_blank, overridden, filled_in }
    }

    /// Only the keys within `wanted` are read, so a command needs only the secrets that it uses. `""` is all keys.
    pub fn read<K: DeserializeOwned, T>(
        &mut self,
        wanted: &[&str],
        validate: impl FnOnce(K, &mut Self) -> Result<T, KeyError>,
    ) -> Result<T, ConfigError> {
        let root = self.load()?;
        let outcome = self.resolve("", &root, wanted).and_then(keys::read).and_then(|keys| validate(keys, self));
        outcome.map_err(|error| self.explain(advise::<K>(error)))
    }

    /// The content of the file at `path`, which is the value of `key`.
    pub fn file(&mut self, key: &str, path: &str) -> Result<Vec<u8>, String> {
        if path.contains("-----BEGIN") {
            return Err("it takes the path of a file, not the file's content".to_owned());
        }
        let bytes = self.files.read(&self.source.locate(&filled(path)?))?;
        self.digest(key, &bytes);
        Ok(bytes)
    }

    /// The file's TOML, with the environment's overrides.
    fn load(&mut self) -> Result<Value, ConfigError> {
        let mut root = Value::Table(Table::new());
        if let Some(path) = self.source.path() {
            let bytes = self.files.read(path).map_err(ConfigError)?;
            let table = parse_toml(&bytes).map_err(|cause| ConfigError(format!("{}: {cause}", path.display())))?;
            (self.is_blank, root) = (table.is_empty(), table.into());
        } else {
            self.files.watch(Path::new(DEFAULT_FILE));
        }
        for (variable, text) in &self.source.variables {
            let key = overrides::apply(&mut root, variable, text);
            let key = key.map_err(|cause| ConfigError(format!("{variable}: {cause}")))?;
            self.overridden.extend(key.map(|key| (key, variable.as_str())));
        }
        Ok(root)
    }

    /// Turns each single value into its final text. A key that is not wanted stays, as null, so that a misspelt
    /// section is still refused.
    fn resolve(&mut self, key: &str, value: &Value, wanted: &[&str]) -> Result<Json, KeyError> {
        let text = match value {
            _ if !wanted.iter().any(|other| overlap(key, other)) => return Ok(Json::Null),
            // These sections have required keys, but a heading alone is the same as no section.
            Value::Table(table) if table.is_empty() && matches!(key, "kafka" | "consul" | "schema_registry") => {
                return Ok(Json::Null);
            }
            Value::Table(_) if key == "routes" => return Err(KeyError::new(key, "expected a list, as in [[routes]]")),
            Value::Table(table) => {
                let entry =
                    |(name, value): (&String, _)| Ok((name.clone(), self.resolve(&join(key, name), value, wanted)?));
                return table.iter().map(entry).collect();
            }
            Value::Array(list) => {
                let element = |(index, value)| self.resolve(&format!("{key}[{index}]"), value, wanted);
                return list.iter().enumerate().map(element).collect();
            }
            Value::String(template) => {
                let mut remember = |value: &String| self.filled_in.push((key.to_owned(), value.clone()));
                let fill = |name: &str| look_up(name, self.source, &mut self.files).inspect(&mut remember);
                expand(template, fill).map_err(at(key))?
            }
            Value::Integer(number) => number.to_string(),
            Value::Float(number) => number.to_string(),
            Value::Boolean(truth) => truth.to_string(),
            Value::Datetime(_) => return Err(KeyError::new(key, "no key takes a TOML date or time; put it in quotes")),
        };
        self.digest(key, &text);
        Ok(text.into())
    }

    /// A list has one digest for all its elements.
    fn digest(&mut self, key: &str, value: impl Hash) {
        let digest = self.digests.entry(key.split('[').next().unwrap_or(key).to_owned()).or_default();
        let mut hasher = DefaultHasher::new();
        (*digest, value).hash(&mut hasher);
        *digest = hasher.finish();
    }

    /// Says where the key was given: in a variable or in the file.
    fn explain(&self, KeyError { key, cause, known }: KeyError) -> ConfigError {
        let cause = self.secrets_in(&key).cut_from(&cause);
        // A variable's name can lead through a key that does not exist, or through one that is no table.
        let is_bad_path = !known.is_empty() || cause == keys::NOT_SINGLE;
        let named_by = self.overridden.iter().find(|(inner, _)| is_bad_path && is_within(inner, &key));
        let set_by = self.overridden.iter().rfind(|(outer, _)| is_within(&key, outer));
        ConfigError(match (named_by, set_by, self.source.path()) {
            (Some((_, variable)), ..) => format!("{variable}: {cause}"),
            (_, Some((_, variable)), _) => format!("{key} (from {variable}): {cause}"),
            (.., Some(path)) => format!("{}: {key}: {cause}", path.display()),
            _ => format!("{key}: {cause}"),
        })
    }

    /// What came from the environment or a file may be a secret, and a parser may quote what it was given.
    pub fn secrets_in(&self, key: &str) -> Secrets {
        let related = self.filled_in.iter().filter(|(other, _)| overlap(key, other));
        let parts = related.flat_map(|(_, value)| value.split([',', '\n'])).map(str::trim);
        Secrets::among(parts)
    }
}

parsed_types! {
    pub Filled(String) = filled;
}

pub fn filled(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("it is empty; give a value or leave the key out") } else { Ok(text.to_owned()) }
}

/// Whether `key` is `outer`, or stands in that table or list.
fn is_within(key: &str, outer: &str) -> bool {
    outer.is_empty() || key.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

fn overlap(one: &str, other: &str) -> bool {
    is_within(one, other) || is_within(other, one)
}

/// The parser's own report quotes the line, which may hold a secret; this one gives its place.
fn parse_toml(bytes: &[u8]) -> Result<Table, String> {
    let text = parse::text(bytes).map_err(|error| error.to_string())?;
    text.parse().map_err(|error: toml::de::Error| {
        let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or(&text);
        let (line, column) = (before.matches('\n').count(), before.chars().rev().take_while(|c| *c != '\n').count());
        format!("line {}, column {}: {}", line + 1, column + 1, error.message().trim().replace('\n', "; "))
    })
}

/// Adds what serde cannot tell. An unknown key that is near none may belong at the top, in a section or in a
/// destination.
fn advise<K: DeserializeOwned>(mut error: KeyError) -> KeyError {
    if error.key.ends_with("].start") && error.cause == keys::REQUIRED {
        error.cause += ": \"latest\", \"earliest\" (the whole topic) or \"group:NAME\"";
    }
    if [".request.url", ".on_delete.url"].iter().any(|key| error.key.ends_with(key)) {
        error.cause = "unknown key; the URL is the destination's, and `path` is added to it".into();
        return error;
    }
    if error.known.is_empty() || error.near().is_some() {
        return error;
    }
    let name = error.key.rsplit('.').next().unwrap_or_default();
    let sections = keys::known::<K>(&[]).into_iter().map(|section| vec![section]);
    let tables = sections.chain([vec![], vec!["destinations", "NAME"]]);
    let homes = tables.filter(|table| keys::known::<K>(table).contains(&name));
    let homes: Vec<_> = homes.map(|table| join(&table.join("."), name)).collect();
    if !homes.is_empty() {
        error.cause = format!("unknown key here; did you mean {}?", homes.join(" or "));
    } else if error.known == keys::known::<K>(&["destinations", "NAME"]) {
        error.cause += " (A name with a dot in it needs quotes.)";
    }
    error
}
