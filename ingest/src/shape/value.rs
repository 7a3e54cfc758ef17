//! What MiniJinja's own values lack.

use std::cell::Cell;
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use centrifuge_schemas::limits::PAYLOAD_BYTES;
use centrifuge_schemas::parse::{Invalid, refuse};
use minijinja::value::{Enumerator, Object, ObjectRepr};
use minijinja::{Error, ErrorKind, State, Value, filters};

/// Up to so many members, a search is quicker than an index.
const FEW: usize = 32;

/// The memory that one record's values take. A few bytes can stand for a message of many fields, or a long decimal.
#[derive(Default)]
pub struct Budget(Cell<usize>);

impl Budget {
    pub const BYTES: usize = 6 * PAYLOAD_BYTES;

    pub fn count(&self, value: Value) -> Result<Value, Invalid> {
        self.0.set(self.0.get() + size_of::<(Value, Value)>() + value.as_str().map_or(0, str::len));
        if self.0.get() > Self::BYTES {
            refuse!("decoded, it takes more than {} MiB, which is the limit", Self::BYTES >> 20);
        }
        Ok(value)
    }
}

/// An object that keeps the order of its members. Of two with one name, the later is found.
#[derive(Debug)]
pub struct Members {
    pub all: Vec<(Value, Value)>,
    index: OnceLock<HashMap<Arc<str>, usize>>,
}

impl Members {
    pub fn value(all: Vec<(Value, Value)>) -> Value {
        Value::from_object(Self { all, index: OnceLock::new() })
    }

    pub fn of(value: &Value) -> Option<&Self> {
        value.downcast_object_ref()
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        let index = || self.all.iter().enumerate().filter_map(|(at, (name, _))| Some((name.to_str()?, at))).collect();
        let at = match self.all.len() {
            ..=FEW => self.all.iter().rposition(|(other, _)| other.as_str() == Some(name)),
            _ => self.index.get_or_init(index).get(name).copied(),
        };
        Some(&self.all[at?].1)
    }
}

impl Object for Members {
    fn get_value(self: &Arc<Self>, name: &Value) -> Option<Value> {
        self.get(name.as_str()?).cloned()
    }

    fn get_value_by_str(self: &Arc<Self>, name: &str) -> Option<Value> {
        self.get(name).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let this = self.clone();
        Enumerator::RevKeyValueIter(Box::new((0..self.all.len()).map(move |at| this.all[at].clone())))
    }
}

/// A JSON number with more digits than any numeric type keeps. It is sent as it was written.
#[derive(Debug)]
pub struct LongNumber(pub String);

impl Object for LongNumber {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// JSON has no number for those that are not finite.
pub fn double(number: f64) -> Value {
    match number {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if number.is_nan() => "NaN".into(),
        _ => number.into(),
    }
}

/// By way of its shortest text, or 0.1 would go out as 0.10000000149011612.
pub fn float(number: f32) -> Value {
    double(number.to_string().parse().unwrap_or(number.into()))
}

pub fn failed(cause: Invalid) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.0)
}

/// Fails for a value that is missing. What `a if b` gives without `b` is not, and counts as empty text.
pub fn required(state: &State, value: &Value) -> Result<Value, Error> {
    if value.is_undefined() { filters::bool(state, value).map(|_| "".into()) } else { Ok(value.clone()) }
}
