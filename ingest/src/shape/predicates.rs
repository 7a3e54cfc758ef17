//! Guards for MiniJinja's tests, as in `x is odd`. Left alone they are false for a missing value, take null for the text
//! "none", and find no number in text.

use minijinja::value::Rest;
use minijinja::{Environment, Error, State, Value, tests};

use super::arithmetic::unary;
use super::escape;
use super::value::failed;

pub fn add_to(environment: &mut Environment) {
    let number = |value: &Value| unary(value, |number| number);
    environment.add_test("odd", move |value: &Value| number(value).map(tests::is_odd));
    environment.add_test("even", move |value: &Value| number(value).map(tests::is_even));
    environment.add_test("divisibleby", move |value: &Value, by: &Value| {
        Ok::<_, Error>(tests::is_divisibleby(&number(value)?, &number(by)?))
    });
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
        let missing = values.iter().find(|it| it.is_undefined()).cloned();
        missing.map_or_else(|| state.perform_test(test, &values).map(Value::from), Ok)
    });
    Some(name)
}
