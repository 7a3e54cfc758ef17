//! Centrifuge's own filters, and guards for the built-in ones that would make text or a number of null or of an object.

use centrifuge_schemas::parse::Invalid;
use minijinja::value::{Rest, ValueOrKwargs};
use minijinja::{Environment, Error, State, Value};

use super::escape::{self, Escape};
use super::json;
use super::operators::{failed, number};

const OF_TEXT: [&str; 12] =
    ["capitalize", "e", "escape", "indent", "lines", "lower", "replace", "safe", "split", "title", "trim", "upper"];
const OF_NUMBERS: [&str; 4] = ["abs", "float", "int", "round"];
const OTHERS: [&str; 3] = ["format", "join", "string"];
/// The filter that a guarded one is called through. No template can write it.
const GUARD: &str = "guarded:";

pub fn add_to(environment: &mut Environment, escape: Escape) {
    environment.add_filter("tojson", move |value: &Value| {
        present(value, || {
            let text = json::text(value)?;
            Ok(if escape == Escape::Json { Value::from_safe_string(text) } else { text.into() })
        })
    });
    environment.add_filter("urlencode", move |value: &Value| match escape {
        Escape::Path | Escape::Form => Ok(value.clone()),
        _ => present(value, || Ok(escape::percent_encoded(&escape::text(value)?).into())),
    });
    for name in OF_TEXT.into_iter().chain(OF_NUMBERS).chain(OTHERS) {
        let guarded = move |state: &mut State, value: &Value, rest: Rest<ValueOrKwargs>| {
            let (value, rest) =
                (present(value, || input(name, value))?, Vec::from_iter(rest.0.into_iter().map(Value::from)));
            if matches!(name, "format" | "replace") {
                rest.iter().filter(|it| it.is_none()).try_for_each(|null| text(null).map(drop)).map_err(failed)?;
            }
            if value.is_undefined() {
                return Ok(value);
            }
            let made = state.apply_filter(name, &[vec![value], rest].concat())?;
            // What is escaped for markup is safe only there.
            Ok::<_, Error>(if matches!(name, "e" | "escape") && escape != Escape::Xml {
                made.to_string().into()
            } else {
                made
            })
        };
        environment.add_filter(format!("{GUARD}{name}"), guarded);
    }
}

/// The name under which a built-in filter is to be called, if it has a guard.
pub fn guard_for(name: &str) -> Option<String> {
    OF_TEXT.iter().chain(&OF_NUMBERS).chain(&OTHERS).any(|known| *known == name).then(|| format!("{GUARD}{name}"))
}

fn input(filter: &str, value: &Value) -> Result<Value, Invalid> {
    match filter {
        "join" => {
            let items = value.try_iter().map_err(|error| Invalid(error.to_string()))?;
            items.map(|item| text(&item)).collect::<Result<Vec<_>, _>>().map(Value::from)
        }
        // Text that is no number fails in the filter, unless that has a default.
        _ if OF_NUMBERS.contains(&filter) && !value.is_none() => Ok(number(value).unwrap_or_else(|| value.clone())),
        _ => text(value),
    }
}

fn text(value: &Value) -> Result<Value, Invalid> {
    if value.as_str().is_some() { Ok(value.clone()) } else { escape::text(value).map(Value::from) }
}

/// A missing value is passed on. It fails where it is used, and is named there.
fn present(value: &Value, filter: impl FnOnce() -> Result<Value, Invalid>) -> Result<Value, Error> {
    if value.is_undefined() { Ok(value.clone()) } else { filter().map_err(failed) }
}
