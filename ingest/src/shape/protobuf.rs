//! Protobuf messages as values. Unlike in Protobuf's own JSON, fields keep their names and their zero values, and
//! 64-bit integers stay numbers, so that a template reads the same as for Avro.

use centrifuge_schemas::parse::{Invalid, refuse};
use jiff::SignedDuration;
use minijinja::Value;
use prost_reflect::prost::encoding::decode_varint;
use prost_reflect::{
    DynamicMessage, FieldDescriptor, FileDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage, Value as Field,
};
use protox::Compiler;

use super::json;
use super::logical::{self, Logical};
use super::proto_files::ProtoFiles;
use super::value::{self, Budget, Members};

/// A registry does not keep a schema's own name.
const ROOT: &str = "(schema)";

pub struct Protobuf(FileDescriptor);

impl Protobuf {
    pub fn new(schema: String, references: impl Iterator<Item = (String, String)>) -> Result<Self, Invalid> {
        let mut compiler =
            Compiler::with_file_resolver(ProtoFiles(references.chain([(ROOT.into(), schema)]).collect()));
        let pool = compiler.open_file(ROOT).map_err(|error| Invalid(error.to_string()))?.descriptor_pool();
        pool.get_file_by_name(ROOT).map(Self).ok_or_else(|| Invalid("it was not compiled".to_owned()))
    }

    /// Takes the message indexes that follow the schema's id, and finds the message that they lead to.
    pub fn message(&self, indexes: &mut &[u8]) -> Result<MessageDescriptor, Invalid> {
        // In zigzag encoding, where the odd numbers are the negative ones.
        let mut next = || usize::try_from(decode_varint(indexes).ok().filter(|number| number % 2 == 0)? / 2).ok();
        let found = next().and_then(|count| {
            let first = self.0.messages().nth(if count == 0 { 0 } else { next()? })?;
            // Serializers count the messages as they are written, and so not those that are made for maps.
            (1..count).try_fold(first, |outer, _| outer.child_messages().filter(|it| !it.is_map_entry()).nth(next()?))
        });
        found.ok_or_else(|| Invalid("its message indexes name no message of the schema".to_owned()))
    }
}

pub fn decode(kind: MessageDescriptor, bytes: &[u8]) -> Result<Value, Invalid> {
    message(&DynamicMessage::decode(kind, bytes).map_err(|error| Invalid(error.to_string()))?, &Budget::default())
}

fn message(message: &DynamicMessage, budget: &Budget) -> Result<Value, Invalid> {
    let descriptor = message.descriptor();
    if let Some(known) = well_known(message, &descriptor, budget) {
        return known;
    }
    let mut members = Vec::with_capacity(descriptor.fields().len());
    for field in descriptor.fields() {
        let has_default = field.field_descriptor_proto().default_value.is_some();
        let value = if message.has_field(&field) || !field.supports_presence() || has_default {
            value(&message.get_field(&field), &field, budget).map_err(|cause| cause.of(field.name()))?
        } else if field.containing_oneof().is_some_and(|oneof| !oneof.is_synthetic()) {
            continue;
        } else {
            budget.count(().into())?
        };
        members.push((field.name().into(), value));
    }
    Ok(Members::value(members))
}

fn value(given: &Field, field: &FieldDescriptor, budget: &Budget) -> Result<Value, Invalid> {
    budget.count(match (given, field.kind()) {
        (Field::Bool(truth), _) => (*truth).into(),
        (Field::I32(number), _) => (*number).into(),
        (Field::I64(number), _) => (*number).into(),
        (Field::U32(number), _) => (*number).into(),
        (Field::U64(number), _) => (*number).into(),
        (Field::F32(number), _) => value::float(*number),
        (Field::F64(number), _) => value::double(*number),
        (Field::String(text), _) => text.into(),
        (Field::Bytes(bytes), _) => logical::base64(bytes),
        (Field::EnumNumber(number), Kind::Enum(kind)) => {
            kind.get_value(*number).map_or((*number).into(), |symbol| symbol.name().into())
        }
        (Field::Message(inner), _) => message(inner, budget)?,
        (Field::List(items), _) => {
            items.iter().map(|item| value(item, field, budget)).collect::<Result<Vec<_>, _>>()?.into()
        }
        (Field::Map(entries), Kind::Message(entry)) => {
            let (mut entries, [key, field]) =
                (Vec::from_iter(entries), [entry.map_entry_key_field(), entry.map_entry_value_field()]);
            entries.sort_unstable_by_key(|(name, _)| *name);
            let member = |(name, given): (&MapKey, &Field)| {
                let name = value(&name.clone().into(), &key, budget)?;
                Ok((
                    if name.as_str().is_some() { name } else { json::text(&name)?.into() },
                    value(given, &field, budget)?,
                ))
            };
            Members::value(entries.into_iter().map(member).collect::<Result<_, Invalid>>()?)
        }
        _ => refuse!("it does not fit its schema"),
    })
}

/// The types that stand for a single value.
fn well_known(
    message: &DynamicMessage,
    descriptor: &MessageDescriptor,
    budget: &Budget,
) -> Option<Result<Value, Invalid>> {
    let field = |number| message.get_field_by_number(number);
    let integer = |number| field(number).and_then(|it| it.as_i64().or(it.as_i32().map(i64::from))).unwrap_or(0);
    let only_field = || descriptor.get_field(1).map(|only| value(&message.get_field(&only), &only, budget));
    Some(match descriptor.full_name() {
        "confluent.type.Decimal" => Logical::Decimal(integer(3)).of_bytes(field(1)?.as_bytes()?),
        "google.type.Decimal" => only_field()?,
        "google.type.Date" => Ok(format!("{:04}-{:02}-{:02}", integer(1), integer(2), integer(3)).into()),
        "google.type.TimeOfDay" => {
            let seconds = (integer(1).saturating_mul(60).saturating_add(integer(2)))
                .saturating_mul(60)
                .saturating_add(integer(3));
            Logical::Time(logical::NANOS).of_integer(seconds.saturating_mul(1_000_000_000).saturating_add(integer(4)))
        }
        name => match name.strip_prefix("google.protobuf.")? {
            "Timestamp" => logical::instant(
                SignedDuration::from_secs(integer(1)).saturating_add(SignedDuration::from_nanos(integer(2))),
            ),
            "Struct" | "Value" | "ListValue" | "Duration" | "FieldMask" => {
                serde_json::to_string(message).map_err(json::invalid).and_then(|text| json::read(&text))
            }
            wrapper if wrapper.ends_with("Value") && descriptor.fields().len() == 1 => only_field()?,
            _ => return None,
        },
    })
}
