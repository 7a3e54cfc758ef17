//! The operators that MiniJinja lets go wrong without a word. To it any text is greater than any number, text times a
//! number is that text repeated, and null beside text is "None". But decimals and headers are text, and columns are null.

use std::cmp::Ordering;

use centrifuge_schemas::parse::Invalid;
use minijinja::machinery::Instruction;
use minijinja::value::ValueKind;
use minijinja::{Environment, Error, ErrorKind, State, Value};

use super::escape;
use super::value::LongNumber;

type Operator = fn(&State, &Value, &Value) -> Result<Value, Error>;

/// As filters, under names that no template can write.
const OPERATORS: [(&str, Operator); 9] = [
    ("==", |_, a, b| Ok(equals(a, b).into())),
    ("!=", |_, a, b| Ok((!equals(a, b)).into())),
    ("<", |_, a, b| Ok(order(a, b)?.is_lt().into())),
    ("<=", |_, a, b| Ok(order(a, b)?.is_le().into())),
    (">", |_, a, b| Ok(order(a, b)?.is_gt().into())),
    (">=", |_, a, b| Ok(order(a, b)?.is_ge().into())),
    ("in?", |state, item, all| contains(state, all, item).map(Value::from)),
    ("~", |_, a, b| Ok([escape::text(a).map_err(failed)?, escape::text(b).map_err(failed)?].concat().into())),
    ("*", |_, a, b| product(a, b)),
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

fn product(a: &Value, b: &Value) -> Result<Value, Error> {
    let (a, b) = number(a).zip(number(b)).ok_or_else(|| failed(Invalid("only numbers can be multiplied".into())))?;
    if a.is_integer() && b.is_integer() {
        let product = i128::try_from(a)?.checked_mul(b.try_into()?);
        return product.map(Value::from).ok_or_else(|| failed(Invalid("the product is too large".into())));
    }
    Ok((f64::try_from(a)? * f64::try_from(b)?).into())
}

pub fn failed(cause: Invalid) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.0)
}
