//! Numbers in templates. Decimals and headers are text, and a double would make 19.99 * 100 less than 1999.

use bigdecimal::{BigDecimal, RoundingMode, Signed, Zero};
use centrifuge_schemas::parse::Invalid;
use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, Error, State, Value};

use super::value::{LongNumber, failed};
use super::{filters, json};

/// Of a number, on either side of its point. Any double has fewer.
const DIGITS: u32 = 400;

pub fn add_to(environment: &mut Environment) {
    environment.add_filter("abs", |value: &Value| unary(value, |number| number.abs()));
    environment.add_filter("round", round);
    environment.add_filter("int", int);
    environment.add_filter("float", float);
    environment.add_filter("sum", sum);
}

/// Of a number, or of text that holds one.
pub fn decimal(value: &Value) -> Option<BigDecimal> {
    let parse =
        |text: &str| Some(text).filter(|text| text.len() <= DIGITS as usize && !text.contains('_'))?.parse().ok();
    let decimal: BigDecimal = match value.downcast_object_ref() {
        Some(LongNumber(digits)) => parse(digits)?,
        None if value.is_integer() => i128::try_from(value.clone()).ok()?.into(),
        None if value.is_number() => parse(&json::text(value).ok()?)?,
        None => parse(value.as_str()?)?,
    };
    (decimal.fractional_digit_count().unsigned_abs() <= DIGITS.into()).then_some(decimal)
}

pub fn is_number(value: &Value) -> bool {
    value.is_number() || value.downcast_object_ref::<LongNumber>().is_some()
}

fn operand(value: &Value) -> Result<BigDecimal, Error> {
    decimal(value).ok_or_else(|| {
        failed(Invalid(match value.kind() {
            ValueKind::None => "a number is null; write `(x or 0)` to allow that".to_owned(),
            _ => format!("arithmetic takes only numbers, of up to {DIGITS} digits"),
        }))
    })
}

fn to_value(number: &BigDecimal) -> Value {
    json::number(&number.normalized().to_plain_string())
}

pub fn binary(a: &Value, b: &Value, operation: fn(BigDecimal, BigDecimal) -> BigDecimal) -> Result<Value, Error> {
    Ok(to_value(&operation(operand(a)?, operand(b)?)))
}

/// To the nearest double.
pub fn divide(a: &Value, b: &Value) -> Result<Value, Error> {
    nearest(operand(a)? / divisor(b)?)
}

/// The quotient, rounded down, and what remains.
pub fn divide_whole(a: &Value, b: &Value) -> Result<[Value; 2], Error> {
    let (a, b) = (operand(a)?, divisor(b)?);
    let mut rest = &a % &b;
    if !rest.is_zero() && rest.is_negative() != b.is_negative() {
        rest += &b;
    }
    let scale = a.fractional_digit_count().max(b.fractional_digit_count());
    let [whole, b] = [a - &rest, b].map(|number| number.with_scale(scale).into_bigint_and_scale().0);
    Ok([to_value(&(whole / b).into()), to_value(&rest)])
}

fn divisor(value: &Value) -> Result<BigDecimal, Error> {
    Some(operand(value)?).filter(|it| !it.is_zero()).ok_or_else(|| failed(Invalid("it divides by zero".into())))
}

fn nearest(number: BigDecimal) -> Result<Value, Error> {
    let double = number.to_string().parse::<f64>().ok().filter(|it| it.is_finite());
    double.map(Value::from).ok_or_else(|| failed(Invalid("the number is too large for a float".into())))
}

/// MiniJinja works out `1 - 0.07` when it compiles, in doubles, and gets 0.9299999999999999.
pub fn without_noise(constant: &Value) -> Option<Value> {
    let double = f64::try_from(constant.clone()).ok().filter(|_| constant.is_number() && !constant.is_integer())?;
    format!("{double:.14e}").parse::<f64>().ok().map(Value::from)
}

/// A missing value is passed on. It fails where it is used, and is named there.
pub fn unary(value: &Value, operation: impl FnOnce(BigDecimal) -> BigDecimal) -> Result<Value, Error> {
    if value.is_undefined() { Ok(value.clone()) } else { Ok(to_value(&operation(operand(value)?))) }
}

fn round(value: &Value, precision: Option<i32>, method: Option<&str>, named: Kwargs) -> Result<Value, Error> {
    let precision = precision.or(named.get("precision")?).unwrap_or(0).clamp(-(DIGITS as i32), DIGITS as i32);
    let mode = match method.or(named.get("method")?).unwrap_or("common") {
        "common" => RoundingMode::HalfUp,
        "ceil" => RoundingMode::Ceiling,
        "floor" => RoundingMode::Floor,
        _ => return Err(failed(Invalid("round's method is 'common', 'ceil' or 'floor'".into()))),
    };
    named.assert_all_used()?;
    unary(value, |number| number.with_scale_round(precision.into(), mode))
}

fn int(value: &Value, default: Option<Value>, base: Option<u32>, named: Kwargs) -> Result<Value, Error> {
    let (default, base) = (default.or(named.get("default")?), base.or(named.get("base")?));
    named.assert_all_used()?;
    let whole = match (value.as_str(), base) {
        (_, Some(..2 | 37..)) => return Err(failed(Invalid("int's base is from 2 to 36".into()))),
        (Some(text), Some(base)) if base != 10 => {
            i128::from_str_radix(text, base).map(Value::from).map_err(|error| failed(Invalid(error.to_string())))
        }
        _ => unary(&counted(value), |number| number.with_scale_round(0, RoundingMode::Down)),
    };
    whole.or_else(|error| default.ok_or(error))
}

fn float(value: &Value, default: Option<Value>, named: Kwargs) -> Result<Value, Error> {
    let default = default.or(named.get("default")?);
    named.assert_all_used()?;
    if value.is_undefined() {
        return Ok(value.clone());
    }
    operand(&counted(value)).and_then(nearest).or_else(|error| default.ok_or(error))
}

/// True is one, as in MySQL's columns.
pub fn counted(value: &Value) -> Value {
    if value.kind() == ValueKind::Bool { u8::from(value.is_true()).into() } else { value.clone() }
}

fn sum(
    state: &mut State,
    list: Value,
    attribute: Option<&str>,
    start: Option<Value>,
    named: Kwargs,
) -> Result<Value, Error> {
    let (attribute, start) = (attribute.or(named.get("attribute")?), start.or(named.get("start")?));
    named.assert_all_used()?;
    let mut total = start.as_ref().map(operand).transpose()?.unwrap_or_default();
    for term in filters::members(state, &list, attribute)? {
        total += operand(&counted(&term))?;
    }
    Ok(to_value(&total))
}
