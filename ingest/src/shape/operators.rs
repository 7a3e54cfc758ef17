//! The operators that MiniJinja lets go wrong without a word. To it any text is greater than any number, text times a
//! number is that text repeated, 19.99 * 100 is less than 1999, and null beside text is "None". But decimals and headers
//! are text, and columns are null.

use std::cmp::Ordering;

use bigdecimal::BigDecimal;
use centrifuge_schemas::parse::Invalid;
use minijinja::machinery::Instruction;
use minijinja::value::ValueKind;
use minijinja::{Environment, Error, ErrorKind, State, Value};

use super::value::LongNumber;
use super::{escape, json};

/// Of a number in arithmetic, on either side of its point. Any double has fewer.
const DIGITS: usize = 400;

type Operator = fn(&State, &Value, &Value) -> Result<Value, Error>;

/// As filters, under names that no template can write.
const OPERATORS: [(&str, Operator); 11] = [
    ("==", |_, a, b| Ok(equals(a, b).into())),
    ("!=", |_, a, b| Ok((!equals(a, b)).into())),
    ("<", |_, a, b| Ok(order(a, b)?.is_lt().into())),
    ("<=", |_, a, b| Ok(order(a, b)?.is_le().into())),
    (">", |_, a, b| Ok(order(a, b)?.is_gt().into())),
    (">=", |_, a, b| Ok(order(a, b)?.is_ge().into())),
    ("in?", |state, item, all| contains(state, all, item).map(Value::from)),
    ("~", |_, a, b| Ok([escape::text(a).map_err(failed)?, escape::text(b).map_err(failed)?].concat().into())),
    ("+", sum),
    ("-", |_, a, b| exactly(a, b, |a, b| a - b)),
    ("*", |_, a, b| exactly(a, b, |a, b| a * b)),
];

pub fn add_to(environment: &mut Environment) {
    for (name, operator) in OPERATORS {
        environment.add_filter(name, move |state: &State, a: &Value, b: &Value| {
            // Passed on, it fails where it is used, and is named there.
            [a, b].into_iter().find(|it| it.is_undefined()).map_or_else(|| operator(state, a, b), |it| Ok(it.clone()))
        });
    }
}

/// The name of the filter that takes an instruction's place.
pub fn filter_for(instruction: &Instruction) -> Option<&'static str> {
    Some(match instruction {
        Instruction::Eq => "==",
        Instruction::Ne => "!=",
        Instruction::Lt => "<",
        Instruction::Lte => "<=",
        Instruction::Gt => ">",
        Instruction::Gte => ">=",
        Instruction::In => "in?",
        Instruction::StringConcat => "~",
        Instruction::Add => "+",
        Instruction::Sub => "-",
        Instruction::Mul => "*",
        _ => return None,
    })
}

/// Also of text that is one.
pub fn number(value: &Value) -> Option<Value> {
    let Some(text) = value.as_str().or_else(|| value.downcast_object_ref().map(|LongNumber(digits)| &**digits)) else {
        return value.is_number().then(|| value.clone());
    };
    let fraction = || text.parse::<f64>().ok().filter(|number| number.is_finite()).map(Value::from);
    text.parse::<i128>().ok().map(Value::from).or_else(fraction)
}

fn equals(a: &Value, b: &Value) -> bool {
    match a.is_number() != b.is_number() {
        true => number(a).zip(number(b)).is_some_and(|(a, b)| a == b),
        false => a == b,
    }
}

fn order(a: &Value, b: &Value) -> Result<Ordering, Error> {
    match number(a).zip(number(b)) {
        Some((a, b)) => Ok(a.cmp(&b)),
        None if a.is_none() || b.is_none() => Err(Error::new(ErrorKind::UndefinedError, "null is compared by size")),
        None if a.kind() == b.kind() => Ok(a.cmp(b)),
        None => Err(failed(Invalid(format!("a {} cannot be compared with a {}", a.kind(), b.kind())))),
    }
}

fn contains(state: &State, all: &Value, item: &Value) -> Result<bool, Error> {
    if let Some(text) = all.as_str() {
        state.consume_fuel(text.len() as u64 / 64)?;
        return Ok(text.contains(&*escape::text(item).map_err(failed)?));
    } else if all.kind() == ValueKind::Map {
        return Ok(!all.get_item(item)?.is_undefined());
    }
    all.try_iter()?.try_fold(false, |found, other| state.consume_fuel(1).map(|()| found || equals(item, &other)))
}

fn sum(state: &State, a: &Value, b: &Value) -> Result<Value, Error> {
    match a.as_str().zip(b.as_str()) {
        Some(_) if number(a).and(number(b)).is_some() => Err(failed(Invalid(
            "both sides of + are text that holds a number; write `a * 1 + b` to add them, or `a ~ b` to join them"
                .into(),
        ))),
        Some((a, b)) => Ok([a, b].concat().into()),
        None if [a.kind(), b.kind()] == [ValueKind::Seq; 2] => {
            a.try_iter()?.chain(b.try_iter()?).map(|item| state.consume_fuel(1).map(|()| item)).collect()
        }
        None => exactly(a, b, |a, b| a + b),
    }
}

fn exactly(a: &Value, b: &Value, operation: fn(BigDecimal, BigDecimal) -> BigDecimal) -> Result<Value, Error> {
    Ok(json::number(&operation(decimal(a)?, decimal(b)?).normalized().to_plain_string()))
}

fn decimal(value: &Value) -> Result<BigDecimal, Error> {
    let text = escape::text(value).map_err(failed)?;
    let decimal = Some(&text).filter(|text| text.len() <= DIGITS).and_then(|text| text.parse::<BigDecimal>().ok());
    decimal
        .filter(|decimal| number(value).is_some() && decimal.fractional_digit_count().unsigned_abs() <= DIGITS as u64)
        .ok_or_else(|| failed(Invalid(format!("arithmetic takes only numbers, of up to {DIGITS} digits"))))
}

pub fn failed(cause: Invalid) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.0)
}
