//! Between JSON text and values, with no digit lost on the way.

use std::borrow::Cow;

use centrifuge_schemas::form::each_member;
use centrifuge_schemas::limits::{NESTING, PAYLOAD_BYTES};
use centrifuge_schemas::parse::{Invalid, refuse};
use minijinja::Value;
use minijinja::value::ValueKind;
use serde::Serialize;
use serde_json::value::RawValue;

use super::value::{Budget, LongNumber, Members};

/// `text` is valid JSON, without space around it. Each level is scanned by itself, as serde_json gives a number's
/// digits only in its raw text.
pub fn read(text: &str) -> Result<Value, Invalid> {
    read_within(text, NESTING, &Budget::default())
}

fn read_within(text: &str, depth: usize, budget: &Budget) -> Result<Value, Invalid> {
    let inner = |text| match depth.checked_sub(1) {
        Some(depth) => read_within(text, depth, budget),
        None => refuse!("it is nested more than {NESTING} deep, which is the limit"),
    };
    budget.count(match text.as_bytes().first() {
        Some(b'{') => {
            let mut members = Vec::new();
            each_member(text, |name, member| members.push((Value::from(name), member))).map_err(invalid)?;
            let read = members.into_iter().map(|(name, member)| Ok((name, inner(member)?)));
            Members::value(read.collect::<Result<_, Invalid>>()?)
        }
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_str(text).map_err(invalid)?;
            items.into_iter().map(|item| inner(item.get())).collect::<Result<Vec<_>, _>>()?.into()
        }
        Some(b'"') if !text.contains('\\') => text.trim_matches('"').into(),
        Some(b'"') => serde_json::from_str::<String>(text).map_err(invalid)?.into(),
        Some(b'n') => ().into(),
        Some(first @ (b't' | b'f')) => (*first == b't').into(),
        _ => number(text),
    })
}

pub fn invalid(error: serde_json::Error) -> Invalid {
    Invalid(format!("it is not valid JSON: {error}"))
}

pub fn number(text: &str) -> Value {
    let digits = |text: &str| text.split(['e', 'E']).next().unwrap_or_default().replace(['-', '.'], "");
    let is_exact = |number: &f64| {
        number.is_finite() && digits(&format!("{number:e}")).trim_matches('0') == digits(text).trim_matches('0')
    };
    let fraction = || text.contains(['.', 'e', 'E']).then(|| text.parse().ok().filter(is_exact)).flatten();
    let integer = text.parse::<i64>().map(Value::from).or_else(|_| text.parse::<i128>().map(Value::from));
    integer.ok().or_else(|| fraction().map(Value::from)).unwrap_or_else(|| Value::from_object(LongNumber(text.into())))
}

pub fn text(value: &Value) -> Result<String, Invalid> {
    let mut text = Vec::with_capacity(if value.as_object().is_some() { 512 } else { 0 });
    // A template may wrap a value that is as deep as any may be.
    write(value, 2 * NESTING, &mut text)?;
    String::from_utf8(text).map_err(|error| Invalid(error.to_string()))
}

fn write(value: &Value, depth: usize, to: &mut Vec<u8>) -> Result<(), Invalid> {
    if to.len() > PAYLOAD_BYTES {
        refuse!("as JSON it has more than {PAYLOAD_BYTES} bytes (10 MiB), which is the limit");
    }
    let Some(depth) = depth.checked_sub(1) else { refuse!("it is nested too deep") };
    let member = |name: &Value, value: &Value, to: &mut Vec<u8>| {
        scalar(name.as_str().map_or_else(|| name.to_string().into(), Cow::Borrowed), to)?;
        to.push(b':');
        write(value, depth, to)
    };
    let items = || value.try_iter().map_err(|error| Invalid(error.to_string()));
    match value.kind() {
        ValueKind::Undefined => refuse!("a value in it is missing"),
        ValueKind::None => scalar((), to),
        ValueKind::Bool => scalar(value.is_true(), to),
        ValueKind::String => scalar(value.as_str(), to),
        ValueKind::Number if value.is_integer() => scalar(i128::try_from(value.clone()).ok(), to),
        ValueKind::Number => scalar(f64::try_from(value.clone()).ok(), to),
        ValueKind::Seq | ValueKind::Iterable => list(*b"[]", items()?, |item, to| write(&item, depth, to), to),
        ValueKind::Map => match Members::of(value) {
            Some(members) => list(*b"{}", &members.all, |(name, value), to| member(name, value, to), to),
            None => {
                list(*b"{}", items()?, |name, to| member(&name, &value.get_item(&name).unwrap_or_default(), to), to)
            }
        },
        kind => match value.downcast_object_ref() {
            Some(LongNumber(digits)) => {
                to.extend(digits.as_bytes());
                Ok(())
            }
            None => refuse!("JSON has no {kind}"),
        },
    }
}

fn scalar(value: impl Serialize, to: &mut Vec<u8>) -> Result<(), Invalid> {
    serde_json::to_writer(to, &value).map_err(invalid)
}

fn list<T>(
    [open, close]: [u8; 2],
    items: impl IntoIterator<Item = T>,
    write: impl Fn(T, &mut Vec<u8>) -> Result<(), Invalid>,
    to: &mut Vec<u8>,
) -> Result<(), Invalid> {
    to.push(open);
    for (index, item) in items.into_iter().enumerate() {
        to.extend((index > 0).then_some(b','));
        write(item, to)?;
    }
    to.push(close);
    Ok(())
}
