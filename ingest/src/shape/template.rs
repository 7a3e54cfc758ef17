//! One MiniJinja template or condition of a route.

use centrifuge_schemas::limits::PAYLOAD_BYTES;
use centrifuge_schemas::parse::{Invalid, quoted, refuse};
use minijinja::machinery::parse_expr;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior, Value};

use super::escape::{self, Escape, MARK};
use super::json;
use super::lint::{self, NUMBER, NUMBER_IF_ANY};
use super::value::LongNumber;

const NAME: &str = "template";
/// One for each instruction, and for each 64 bytes that are made. The largest body fits a few times.
const FUEL: u64 = 3 * PAYLOAD_BYTES as u64 / 64;

pub struct Template {
    environment: Environment<'static>,
    source: String,
    escape: Escape,
    /// The variables that it needs.
    pub uses: Vec<&'static str>,
}

/// Why a template gave nothing.
pub struct Unfilled {
    pub cause: Invalid,
    pub lacks_value: bool,
}

impl Template {
    pub fn new(source: &str, escape: Escape, variables: &[&'static str]) -> Result<Self, Invalid> {
        if source.contains(MARK) {
            refuse!("it has a NUL character");
        }
        let (mut environment, source) = (environment(escape), lint::with_numbers(source)?);
        let compiled =
            environment.add_template_owned(NAME, source.clone()).and_then(|()| environment.get_template(NAME));
        let uses = lint::check(&compiled.map_err(|error| Invalid(words(&error)))?, variables)?;
        Ok(Self { environment, source, escape, uses })
    }

    /// A template that gives some text only where the expression is true.
    pub fn condition(expression: &str, variables: &[&'static str]) -> Result<Self, Invalid> {
        let expression = expression.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}")).unwrap_or(expression);
        parse_expr(expression)
            .map_err(|error| Invalid(words(&error) + "; a condition is like `value.a == 'x' and not value.b`"))?;
        Self::new(&format!("{{% if ({expression}) %}}true{{% endif %}}"), Escape::Plain, variables)
    }

    pub fn fill(&self, variables: &Value) -> Result<String, Unfilled> {
        match self.environment.get_template(NAME).and_then(|template| template.render(variables)) {
            Ok(output) => self.escape.finish(output).map_err(|cause| Unfilled { cause, lacks_value: false }),
            Err(error) => Err(self.explain(&error)),
        }
    }

    fn explain(&self, error: &Error) -> Unfilled {
        let place = error.range().and_then(|range| self.source.get(range)).filter(|place| !place.starts_with('_'));
        let place = place.map(|place| format!(", at {}", quoted(place))).unwrap_or_default();
        let cause = match error.kind() {
            ErrorKind::OutOfFuel => "it takes more work or makes more text than a template may".to_owned(),
            ErrorKind::UndefinedError if error.detail().is_some() => words(error),
            _ => words(error) + &place,
        };
        Unfilled { cause: Invalid(cause), lacks_value: error.kind() == ErrorKind::UndefinedError }
    }
}

fn words(error: &Error) -> String {
    match (error.kind(), error.detail()) {
        (ErrorKind::UndefinedError, detail) => {
            format!("a value is missing{}", detail.map(|it| format!(": {it}")).unwrap_or_default())
        }
        (ErrorKind::InvalidOperation, Some(detail)) => detail.to_owned(),
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    }
}

fn environment(escape: Escape) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(FUEL));
    // For the name of a value that is missing.
    environment.set_debug(true);
    environment.set_formatter(move |output, _, value| {
        let mut written = Ok(());
        escape.value(value, |text| written = written.and_then(|()| output.write_str(text))).map_err(failed)?;
        written.map_err(Error::from)
    });
    environment.add_global("null", ());
    environment.add_filter("tojson", move |value: &Value| {
        let text = json::text(present(value)?).map_err(failed)?;
        Ok::<_, Error>(if escape == Escape::Json { Value::from_safe_string(text) } else { text.into() })
    });
    environment.add_filter("urlencode", move |value: &Value| match escape {
        Escape::Path | Escape::Form => present(value).cloned(),
        _ => Ok(escape::percent_encoded(&escape::text(present(value)?).map_err(failed)?).into()),
    });
    environment.add_filter(NUMBER_IF_ANY, |value: &Value| number(value).unwrap_or_else(|| value.clone()));
    environment.add_filter(NUMBER, |value: &Value| match number(value) {
        Some(number) => Ok(number),
        None if value.is_undefined() => Ok(value.clone()),
        None if value.is_none() => Err(Error::new(ErrorKind::UndefinedError, "null is compared with a number")),
        None => Err(failed(Invalid(format!("a {} that is no number is compared with one", value.kind())))),
    });
    environment
}

fn number(value: &Value) -> Option<Value> {
    let Some(text) = value.as_str().or_else(|| value.downcast_object_ref().map(|LongNumber(digits)| &**digits)) else {
        return value.is_number().then(|| value.clone());
    };
    let fraction = || text.parse::<f64>().ok().filter(|number| number.is_finite()).map(Value::from);
    text.parse::<i128>().ok().map(Value::from).or_else(fraction)
}

fn present(value: &Value) -> Result<&Value, Error> {
    if value.is_undefined() { Err(ErrorKind::UndefinedError.into()) } else { Ok(value) }
}

fn failed(cause: Invalid) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.0)
}
