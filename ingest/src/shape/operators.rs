//! The operators that MiniJinja lets go wrong without a word. To it text times a number is that text repeated, and null
//! beside text is "None". But decimals and headers are text, and columns are null.

use centrifuge_schemas::parse::Invalid;
use minijinja::machinery::Instruction;
use minijinja::value::ValueKind;
use minijinja::{Environment, Error, State, Value};

use super::arithmetic::{binary, decimal, divide, divide_whole, unary};
use super::comparison::COMPARISONS;
use super::escape;
use super::value::{failed, required};

type Operator = fn(&State, &Value, &Value) -> Result<Value, Error>;

const OPERATORS: [(&str, Operator); 7] = [
    ("~", |_, a, b| Ok([escape::text(a).map_err(failed)?, escape::text(b).map_err(failed)?].concat().into())),
    ("+", plus),
    ("-", |_, a, b| binary(a, b, |a, b| a - b)),
    ("*", |_, a, b| binary(a, b, |a, b| a * b)),
    ("/", |_, a, b| divide(a, b)),
    ("//", |_, a, b| divide_whole(a, b).map(|[quotient, _]| quotient)),
    ("%", |_, a, b| divide_whole(a, b).map(|[_, rest]| rest)),
];
const NEGATION: &str = "0-";

/// As filters, under their signs.
pub fn add_to(environment: &mut Environment) {
    for (sign, operator) in OPERATORS {
        add(environment, sign, operator);
    }
    for (names, compare) in COMPARISONS {
        add(environment, names[0], move |state, a, b| compare(state, a, b).map(Value::from));
    }
    environment.add_filter(NEGATION, |value: &Value| unary(value, |number| -number));
}

fn add(
    environment: &mut Environment,
    sign: &'static str,
    operator: impl Fn(&State, &Value, &Value) -> Result<Value, Error> + Send + Sync + 'static,
) {
    environment.add_filter(sign, move |state: &State, a: &Value, b: &Value| {
        match (required(state, a), required(state, b)) {
            (Ok(a), Ok(b)) => operator(state, &a, &b),
            // Passed on, it fails where it is used, and is named there.
            (Err(_), _) => Ok(a.clone()),
            (_, Err(_)) => Ok(b.clone()),
        }
    });
}

/// The name of the filter that takes an instruction's place, and the number of its arguments.
pub fn filter_for(instruction: &Instruction) -> Option<(&'static str, u16)> {
    let sign = match instruction {
        Instruction::Neg => return Some((NEGATION, 1)),
        Instruction::Eq => "==",
        Instruction::Ne => "!=",
        Instruction::Lt => "<",
        Instruction::Lte => "<=",
        Instruction::Gt => ">",
        Instruction::Gte => ">=",
        Instruction::In => "in",
        Instruction::StringConcat => "~",
        Instruction::Add => "+",
        Instruction::Sub => "-",
        Instruction::Mul => "*",
        Instruction::Div => "/",
        Instruction::IntDiv => "//",
        Instruction::Rem => "%",
        _ => return None,
    };
    Some((sign, 2))
}

fn plus(state: &State, a: &Value, b: &Value) -> Result<Value, Error> {
    match a.as_str().zip(b.as_str()) {
        Some(_) if decimal(a).and(decimal(b)).is_some() => Err(failed(Invalid(
            "both sides of + are text that holds a number; write `a * 1 + b` to add them, or `a ~ b` to join them"
                .into(),
        ))),
        Some((a, b)) => Ok([a, b].concat().into()),
        None if [a.kind(), b.kind()] == [ValueKind::Seq; 2] => {
            a.try_iter()?.chain(b.try_iter()?).map(|item| state.consume_fuel(1).map(|()| item)).collect()
        }
        None => binary(a, b, |a, b| a + b),
    }
}
