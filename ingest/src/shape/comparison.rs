//! Comparisons in templates: as operators, as tests and in sorting. To MiniJinja any text is greater than any number,
//! and "9.50" than "10.25".

use std::cmp::Ordering;

use bigdecimal::BigDecimal;
use centrifuge_schemas::parse::Invalid;
use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, Error, State, Value};

use super::arithmetic::{counted, decimal, is_number};
use super::value::{failed, required};
use super::{escape, filters};

pub type Comparison = fn(&State, &Value, &Value) -> Result<bool, Error>;

/// Each with its operator, and then its names as a test.
pub const COMPARISONS: [(&[&str], Comparison); 7] = [
    (&["==", "eq", "equalto"], |_, a, b| Ok(equals(a, b))),
    (&["!=", "ne"], |_, a, b| Ok(!equals(a, b))),
    (&["<", "lt", "lessthan"], |_, a, b| Ok(order(a, b)?.is_lt())),
    (&["<=", "le"], |_, a, b| Ok(order(a, b)?.is_le())),
    (&[">", "gt", "greaterthan"], |_, a, b| Ok(order(a, b)?.is_gt())),
    (&[">=", "ge"], |_, a, b| Ok(order(a, b)?.is_ge())),
    (&["in"], |state, item, all| contains(state, all, item)),
];

pub fn add_to(environment: &mut Environment) {
    for (names, compare) in COMPARISONS {
        for name in names {
            environment.add_test(*name, move |state: &State, a: &Value, b: &Value| {
                compare(state, &required(state, a)?, &required(state, b)?)
            });
        }
    }
    environment.add_filter("sort", |state: &mut State, list: Value, named: Kwargs| {
        sorted(state, &list, named.get::<Option<bool>>("reverse")?.unwrap_or(false), &named)
    });
    for (name, is_reversed) in [("min", false), ("max", true)] {
        environment.add_filter(name, move |state: &mut State, list: Value, named: Kwargs| {
            Ok::<_, Error>(sorted(state, &list, is_reversed, &named)?.into_iter().next().unwrap_or_default())
        });
    }
}

/// Two texts are compared as text, since they may be ids.
fn equals(a: &Value, b: &Value) -> bool {
    if is_number(a) || is_number(b) {
        decimal(&counted(a)).is_some_and(|a| Some(a) == decimal(&counted(b)))
    } else {
        a == b
    }
}

fn order(a: &Value, b: &Value) -> Result<Ordering, Error> {
    match decimal(a).zip(decimal(b)) {
        Some((a, b)) => Ok(a.cmp(&b)),
        None => check_comparable(a, b).map(|()| a.cmp(b)),
    }
}

fn check_comparable(a: &Value, b: &Value) -> Result<(), Error> {
    let cause = if a.is_none() || b.is_none() {
        "null is neither greater nor less than anything; write `(x or 0)`, or first test `x is not none`".to_owned()
    } else if [a, b].iter().any(|it| is_number(it) && decimal(it).is_none()) {
        "a number has too many digits to be compared".to_owned()
    } else if a.kind() != b.kind() {
        format!("a {} cannot be compared with a {}", a.kind(), b.kind())
    } else {
        return Ok(());
    };
    Err(failed(Invalid(cause)))
}

fn contains(state: &State, all: &Value, item: &Value) -> Result<bool, Error> {
    if let Some(text) = all.as_str() {
        state.consume_fuel(text.len() as u64 / 64)?;
        return Ok(text.contains(&*escape::text(item).map_err(failed)?));
    } else if all.kind() == ValueKind::Map {
        return Ok(!all.get_item(item)?.is_undefined());
    }
    all.try_iter()?.try_fold(false, |found, other| {
        state.consume_fuel(1)?;
        Ok(equals(item, &required(state, &other)?) || found)
    })
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SortKey {
    Number(BigDecimal),
    Other(Value),
}

/// By each of the attributes in turn. One counts as a number only if it is one in every item.
fn sorted(state: &mut State, list: &Value, is_reversed: bool, named: &Kwargs) -> Result<Vec<Value>, Error> {
    let (attributes, keeps_case): (Option<&str>, Option<bool>) =
        (named.get("attribute")?, named.get("case_sensitive")?);
    named.assert_all_used()?;
    let mut items = filters::members(state, list, None)?;
    for attribute in attributes.map_or(vec![None], |all| all.rsplit(',').map(|one| Some(one.trim())).collect()) {
        let values = filters::members(state, &items.clone().into(), attribute)?;
        let other = |value: &Value| {
            check_comparable(&values[0], value)?;
            let folded = value.as_str().filter(|_| keeps_case != Some(true)).map(str::to_lowercase);
            state.consume_fuel(folded.as_ref().map_or(0, String::len) as u64 / 64)?;
            Ok::<_, Error>(SortKey::Other(folded.map_or_else(|| value.clone(), Value::from)))
        };
        let numbers: Option<Vec<_>> = values.iter().map(|value| decimal(value).map(SortKey::Number)).collect();
        let keys = numbers.map_or_else(|| values.iter().map(other).collect(), Ok)?;
        let mut keyed = Vec::from_iter(keys.into_iter().zip(items));
        keyed.sort_by(|(a, _), (b, _)| if is_reversed { b.cmp(a) } else { a.cmp(b) });
        items = keyed.into_iter().map(|(_, item)| item).collect();
    }
    Ok(items)
}
