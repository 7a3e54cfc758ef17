//! Centrifuge's own filters, and guards for the built-in ones that would make text of null or of an object.

use centrifuge_schemas::parse::Invalid;
use minijinja::value::{Kwargs, Rest, ValueOrKwargs};
use minijinja::{Environment, Error, ErrorKind, State, Value};

use super::escape::{self, Escape};
use super::json;
use super::value::{failed, required};

const OF_TEXT: [&str; 12] =
    ["capitalize", "e", "escape", "indent", "lines", "lower", "replace", "safe", "split", "title", "trim", "upper"];
const OTHERS: [&str; 3] = ["format", "join", "string"];
/// These take their input as it is.
const WITH_ARGUMENTS: [&str; 4] = ["map", "rejectattr", "round", "selectattr"];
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
    for name in OF_TEXT.into_iter().chain(OTHERS).chain(WITH_ARGUMENTS) {
        let guarded = move |state: &mut State, value: &Value, rest: Rest<ValueOrKwargs>| {
            let (value, mut rest) =
                (present(value, || input(name, value))?, Vec::from_iter(rest.0.into_iter().map(Value::from)));
            if matches!(name, "format" | "replace") {
                rest.iter().filter(|it| it.is_none()).try_for_each(|null| text(null).map(drop)).map_err(failed)?;
            }
            if let ("map", Some(filter)) = (name, rest.first_mut())
                && let Some(guard) = filter.as_str().and_then(guard_for)
            {
                *filter = guard.into();
            }
            if value.is_undefined() {
                return Ok(value);
            }
            rest.iter().try_for_each(|argument| required(state, argument).map(drop))?;
            let word = |at: usize| rest.get(at).and_then(Value::as_str);
            if name.ends_with("attr") && !matches!(word(1), Some("defined" | "undefined")) {
                members(state, &value, word(0))?;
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
    OF_TEXT.iter().chain(&OTHERS).chain(&WITH_ARGUMENTS).any(|known| *known == name).then(|| format!("{GUARD}{name}"))
}

/// A list's items, or an attribute of each. None may be missing.
pub fn members(state: &mut State, list: &Value, attribute: Option<&str>) -> Result<Vec<Value>, Error> {
    let named = attribute.map(|path| Kwargs::from_iter([("attribute", Value::from(path))]).into());
    let arguments = Vec::from_iter([list.clone()].into_iter().chain(named));
    let all = state.apply_filter(if attribute.is_some() { "map" } else { "list" }, &arguments)?;
    all.try_iter()?.map(|it| if it.is_undefined() { Err(ErrorKind::UndefinedError.into()) } else { Ok(it) }).collect()
}

fn input(filter: &str, value: &Value) -> Result<Value, Invalid> {
    match filter {
        "join" => {
            let items = value.try_iter().map_err(|error| Invalid(error.to_string()))?;
            items.map(|item| text(&item)).collect::<Result<Vec<_>, _>>().map(Value::from)
        }
        _ if WITH_ARGUMENTS.contains(&filter) => Ok(value.clone()),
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
