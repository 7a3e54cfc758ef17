//! Typed access to a document's values. Every error names its key.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use centrifuge_schemas::parse;
use toml::{Table, Value};

use super::document::Document;
use super::expand::{Reference, expand};
use super::{ConfigError, keys};

type Result<T> = std::result::Result<T, ConfigError>;

/// A table, which may be absent.
pub struct Section<'a> {
    pub document: &'a Document<'a>,
    path: String,
    table: Option<&'a Table>,
}

/// A value and its full key.
pub struct Item<'a> {
    document: &'a Document<'a>,
    path: String,
    value: &'a Value,
}

impl<'a> Section<'a> {
    pub fn root(document: &'a Document<'a>) -> Self {
        Self { document, path: String::new(), table: Some(&document.table) }
    }

    pub fn is_empty(&self) -> bool {
        self.table.is_none_or(Table::is_empty)
    }

    pub fn item(&self, key: &str) -> Option<Item<'a>> {
        Some(Item { document: self.document, path: keys::join(&self.path, key), value: self.table?.get(key)? })
    }

    pub fn items(&self) -> impl Iterator<Item = (&'a str, Item<'a>)> {
        self.table.into_iter().flat_map(Table::keys).filter_map(|key| Some((key.as_str(), self.item(key)?)))
    }

    pub fn section(&self, key: &str) -> Result<Self> {
        let absent = || Ok(Self { document: self.document, path: keys::join(&self.path, key), table: None });
        self.item(key).map_or_else(absent, |item| item.section())
    }

    pub fn get<T>(&self, key: &str, read: impl FnOnce(&Item<'a>) -> Result<T>) -> Result<Option<T>> {
        self.item(key).as_ref().map(read).transpose()
    }

    pub fn parse<T, E: Display>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> std::result::Result<T, E>,
    ) -> Result<Option<T>> {
        self.get(key, |item| item.parse(parse))
    }

    pub fn list<T, E: Display>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> std::result::Result<T, E>,
    ) -> Result<Option<Vec<T>>> {
        self.get(key, |item| item.list(parse))
    }

    pub fn error(&self, key: &str, cause: impl Display) -> ConfigError {
        self.document.error(&keys::join(&self.path, key), cause)
    }

    /// For a fault of the table as a whole.
    pub fn invalid(&self, cause: impl Display) -> ConfigError {
        self.document.error(&self.path, cause)
    }
}

impl<'a> Item<'a> {
    pub fn error(&self, cause: impl Display) -> ConfigError {
        self.document.error(&self.path, cause)
    }

    pub fn is_table(&self) -> bool {
        self.value.is_table()
    }

    pub fn section(&self) -> Result<Section<'a>> {
        let table = self.value.as_table().ok_or_else(|| self.mismatch(&format!("a table, as in [{}]", self.path)))?;
        Ok(Section { document: self.document, path: self.path.clone(), table: Some(table) })
    }

    pub fn sections(&self) -> Result<Vec<Section<'a>>> {
        let items = self.elements().ok_or_else(|| self.mismatch(&format!("a list, as in [[{}]]", self.path)))?;
        items.iter().map(Item::section).collect()
    }

    fn elements(&self) -> Option<Vec<Self>> {
        let item = |(index, value)| Self { document: self.document, path: format!("{}[{index}]", self.path), value };
        Some(self.value.as_array()?.iter().enumerate().map(item).collect())
    }

    fn mismatch(&self, wanted: &str) -> ConfigError {
        self.error(format!("expected {wanted}, but found a TOML {}", self.value.type_str()))
    }

    /// Parses the value's text, whatever its TOML type, since the environment can give only text.
    pub fn parse<T, E: Display>(&self, parse: impl FnOnce(&str) -> std::result::Result<T, E>) -> Result<T> {
        let mut filled_in = Vec::new();
        let text = match self.value {
            Value::String(template) => {
                expand(template, |reference| self.look_up(&reference).inspect(|value| filled_in.push(value.clone())))
                    .map_err(|cause| self.error(cause))?
            }
            Value::Integer(number) => number.to_string(),
            Value::Float(number) => number.to_string(),
            Value::Boolean(truth) => truth.to_string(),
            _ => return Err(self.mismatch("a single value")),
        };
        self.document.record(&self.path, &text);
        parse(text.trim()).map_err(|cause| self.error(conceal(cause.to_string(), &filled_in)))
    }

    fn look_up(&self, reference: &Reference) -> std::result::Result<String, String> {
        match *reference {
            Reference::Variable(name) => match self.document.source.variables.get(name) {
                Some(value) if value.trim().is_empty() => Err(format!("the environment variable {name} is empty")),
                Some(value) => Ok(value.trim_end_matches(['\r', '\n']).to_owned()),
                None => Err(format!("the environment variable {name} is not set")),
            },
            Reference::File(path) => {
                let bytes = self.document.files.borrow_mut().read(&self.document.locate(path))?;
                match parse::text(&bytes).map_err(|cause| format!("{path}: {cause}"))?.trim() {
                    "" => Err(format!("the file {path} is empty")),
                    text => Ok(text.to_owned()),
                }
            }
        }
    }

    /// An array, or one string with commas between the elements.
    pub fn list<T, E: Display>(&self, parse: impl Fn(&str) -> std::result::Result<T, E>) -> Result<Vec<T>> {
        match self.elements() {
            Some(items) => items.iter().map(|item| item.parse(&parse)).collect(),
            None => self.parse(|text| {
                text.split([',', '\n']).map(str::trim).filter(|part| !part.is_empty()).map(&parse).collect()
            }),
        }
    }

    pub fn path(&self) -> Result<PathBuf> {
        self.parse(|text| filled(text).map(|path| self.document.locate(&path)))
    }

    /// The content of the file that the value names.
    pub fn file(&self) -> Result<Vec<u8>> {
        let path = self.path()?;
        let bytes = self.document.files.borrow_mut().read(&path).map_err(|cause| self.error(cause))?;
        self.document.record(&self.path, &bytes);
        Ok(bytes)
    }
}

/// A parser may quote what it was given, and what came from the environment or a file may be a secret.
fn conceal(message: String, filled_in: &[String]) -> String {
    /// Anything shorter is no secret, and would be found all over the message.
    const SHORTEST: usize = 6;
    let parts = filled_in.iter().flat_map(|value| value.split([',', '\n'])).map(str::trim);
    parts
        .filter(|part| part.len() >= SHORTEST)
        .fold(message, |message, part| message.replace(part, "…").replace(&part.escape_debug().to_string(), "…"))
}

pub fn filled(text: &str) -> std::result::Result<String, &'static str> {
    if text.is_empty() { Err("it is empty; give a value or leave the key out") } else { Ok(text.to_owned()) }
}

pub fn whole<T: TryFrom<u64>>(range: RangeInclusive<u64>) -> impl Fn(&str) -> std::result::Result<T, String> {
    move |text| {
        let number = text.replace('_', "").parse().ok().filter(|number| range.contains(number));
        let (least, most) = (range.start(), range.end());
        number
            .and_then(|number| T::try_from(number).ok())
            .ok_or_else(|| format!("{text:?} is not a whole number from {least} to {most}"))
    }
}

pub fn truth(text: &str) -> std::result::Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}

pub fn size(text: &str) -> std::result::Result<u64, String> {
    /// Less is a number whose unit was forgotten.
    const LEAST: u64 = 4 << 10;
    let size = text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64()).filter(|size| *size >= LEAST);
    size.ok_or_else(|| format!("{text:?} is not a size of 4KiB or more; write it like \"128MiB\""))
}
