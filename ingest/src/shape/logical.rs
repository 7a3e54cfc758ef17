//! Decimals, dates and times, from the numbers and bytes that formats store them as to text.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;
use centrifuge_schemas::form::framing::uuid_text;
use centrifuge_schemas::parse::{Invalid, refuse};
use jiff::SignedDuration;
use jiff::civil::{DateTime, datetime};
use minijinja::Value;

use super::value::Members;

/// A civil time, as jiff's timestamps end a day before the last of the year 9999, which databases use for "never".
const EPOCH: DateTime = datetime(1970, 1, 1, 0, 0, 0, 0);
/// More than any database's decimals have. Writing out a longer one takes quadratic time.
const DECIMAL_DIGITS: u64 = 2_000;

/// In nanoseconds.
pub type Unit = i64;
pub const NANOS: Unit = 1;
pub const MICROS: Unit = 1_000;
pub const MILLIS: Unit = 1_000_000;
const SECONDS: Unit = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logical {
    /// With its scale.
    Decimal(i64),
    /// Debezium's `{scale, value}`.
    VariableDecimal,
    Date,
    Time(Unit),
    Instant(Unit),
    /// A date and time in no time zone.
    Local(Unit),
    Uuid,
    /// Avro's months, days and milliseconds.
    Duration,
}

impl Logical {
    /// By an Avro `logicalType`, or by the name of a Connect schema.
    pub fn named(name: &str, scale: i64) -> Option<Self> {
        let name =
            ["org.apache.kafka.connect.", "io.debezium."].iter().find_map(|it| name.strip_prefix(it)).unwrap_or(name);
        Some(match name {
            "decimal" | "data.Decimal" => Self::Decimal(scale),
            "data.VariableScaleDecimal" => Self::VariableDecimal,
            "date" | "data.Date" | "time.Date" => Self::Date,
            "time-millis" | "data.Time" | "time.Time" => Self::Time(MILLIS),
            "time-micros" | "time.MicroTime" => Self::Time(MICROS),
            "time.NanoTime" => Self::Time(NANOS),
            "timestamp-millis" | "data.Timestamp" => Self::Instant(MILLIS),
            "timestamp-micros" => Self::Instant(MICROS),
            "timestamp-nanos" => Self::Instant(NANOS),
            "local-timestamp-millis" | "time.Timestamp" => Self::Local(MILLIS),
            "local-timestamp-micros" | "time.MicroTimestamp" => Self::Local(MICROS),
            "local-timestamp-nanos" | "time.NanoTimestamp" => Self::Local(NANOS),
            "uuid" => Self::Uuid,
            "duration" => Self::Duration,
            _ => return None,
        })
    }

    /// As Avro has it, a logical type on a type that it does not fit is ignored. So too in the next two.
    pub fn of_integer(self, count: i64) -> Result<Value, Invalid> {
        let span = |unit: Unit| {
            let nanos = i128::from(count) * i128::from(unit);
            let seconds = i64::try_from(nanos / i128::from(SECONDS)).unwrap_or(i64::MAX / 2);
            SignedDuration::new(seconds, (nanos % i128::from(SECONDS)) as i32)
        };
        Ok(match self {
            Self::Date => after_epoch(span(86_400 * SECONDS))?.date().to_string().into(),
            Self::Time(unit) => time(span(unit)).into(),
            Self::Instant(unit) => instant(span(unit))?,
            Self::Local(unit) => after_epoch(span(unit))?.to_string().into(),
            _ => count.into(),
        })
    }

    pub fn of_bytes(self, bytes: &[u8]) -> Result<Value, Invalid> {
        Ok(match (self, bytes.as_chunks()) {
            (Self::Decimal(scale), _) => decimal(&BigDecimal::new(BigInt::from_signed_bytes_be(bytes), scale))?,
            (Self::Duration, (&[months, days, millis], [])) => {
                let [months, days, millis] = [months, days, millis].map(u32::from_le_bytes);
                format!("P{months}M{days}DT{}.{:03}S", millis / 1000, millis % 1000).into()
            }
            (Self::Uuid, _) if let Ok(uuid) = bytes.try_into() => uuid_text(uuid).into(),
            _ => base64(bytes),
        })
    }

    /// For a value that was read already, and so has its bytes in base64.
    pub fn of_value(self, value: Value) -> Result<Value, Invalid> {
        let member = |name| Members::of(&value)?.get(name);
        match (self, value.as_str()) {
            (Self::Decimal(_), Some(text)) => match STANDARD.decode(text) {
                Ok(bytes) => self.of_bytes(&bytes),
                Err(_) => refuse!("a decimal is not in base64"),
            },
            // Connect's `decimal.format=NUMERIC`.
            (Self::Decimal(scale), None) if let Ok(number) = value.to_string().parse::<BigDecimal>() => {
                decimal(&number)?;
                decimal(&number.with_scale(number.normalized().fractional_digit_count().max(scale.clamp(0, 1000))))
            }
            (Self::VariableDecimal, _) => match member("scale").and_then(Value::as_i64).zip(member("value")) {
                Some((scale, unscaled)) => Self::Decimal(scale).of_value(unscaled.clone()),
                None => Ok(value),
            },
            _ => value.as_i64().filter(|_| value.is_integer()).map_or(Ok(value), |count| self.of_integer(count)),
        }
    }
}

pub fn base64(bytes: &[u8]) -> Value {
    STANDARD.encode(bytes).into()
}

pub fn decimal(number: &BigDecimal) -> Result<Value, Invalid> {
    let (unscaled, scale) = number.as_bigint_and_scale();
    if (unscaled.bits() * 3 / 10).max(scale.unsigned_abs()) > DECIMAL_DIGITS {
        refuse!("a decimal has more than {DECIMAL_DIGITS} digits, which is the limit");
    }
    Ok(number.to_plain_string().into())
}

pub fn instant(since_epoch: SignedDuration) -> Result<Value, Invalid> {
    Ok(format!("{}Z", after_epoch(since_epoch)?).into())
}

fn after_epoch(span: SignedDuration) -> Result<DateTime, Invalid> {
    EPOCH
        .checked_add(span)
        .map_err(|_| Invalid("a date or a timestamp lies beyond the year 9999, or as far back".into()))
}

/// MySQL's `TIME` may be negative, or longer than a day.
fn time(span: SignedDuration) -> String {
    let (sign, length) = (if span.is_negative() { "-" } else { "" }, span.unsigned_abs());
    let (seconds, fraction) = (length.as_secs(), format!(".{:09}", length.subsec_nanos()));
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    format!("{sign}{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}
