//! Guards for MiniJinja's tests, as in `x is odd`. Left alone they are false for a missing value, take null for the text
//! "none", and find no number in text.

use minijinja::value::Rest;
use minijinja::{Environment, Error, State, Value};

use super::arithmetic::{divide_whole, is_number};
use super::escape;
use super::value::{failed, required};

pub fn add_to(environment: &mut Environment) {
    let leaves = |value: &Value, by: &Value, rest: u8| divide_whole(value, by).map(|[_, left]| left == rest.into());
    environment.add_test("odd", move |value: &Value| leaves(value, &2.into(), 1));
    environment.add_test("even", move |value: &Value| leaves(value, &2.into(), 0));
    environment.add_test("divisibleby", move |value: &Value, by: &Value| leaves(value, by, 0));
    environment.add_test("number", is_number);
    for (name, test) in [
        ("startingwith", (|text, part| text.starts_with(part)) as fn(&str, &str) -> bool),
        ("endingwith", |text, part| text.ends_with(part)),
    ] {
        environment.add_test(name, move |value: &Value, part: &Value| {
            let part = escape::text(part).map_err(failed)?;
            Ok::<_, Error>(!value.is_none() && test(&escape::text(value).map_err(failed)?, &part))
        });
    }
}

/// Adds the filter that a test is called through, unless it is one for missing values. No template can write its name.
pub fn guard(environment: &mut Environment, test: &'static str) -> Option<String> {
    let name = (!matches!(test, "defined" | "undefined")).then(|| format!("is:{test}"))?;
    environment.add_filter(name.clone(), move |state: &mut State, Rest(values): Rest<Value>| {
        // Passed on, it fails where it is used, and is named there.
        let missing = values.iter().find(|it| required(state, it).is_err()).cloned();
        missing.map_or_else(|| state.perform_test(test, &values).map(Value::from), Ok)
    });
    Some(name)
}
