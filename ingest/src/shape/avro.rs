//! Avro records as values.

use std::collections::HashSet;

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Datum;
use apache_avro::util::{max_allocation_bytes, max_decode_recursion_depth};
use centrifuge_schemas::limits::NESTING;
use centrifuge_schemas::parse::{Invalid, refuse};
use minijinja::Value;

use super::avro_schema::{Named, Type, Types};
use super::logical::{self, Logical};
use super::value::{self, Budget, Members};

pub struct Avro {
    types: Types,
    root: Type,
    bare: Schema,
}

impl Avro {
    /// Each of `references` comes after those that it refers to.
    pub fn new<'a>(schema: &str, references: impl Iterator<Item = &'a str>) -> Result<Self, Invalid> {
        // A few bytes can claim a list of any length, and the crate's own bound is 512 MiB.
        max_allocation_bytes(Budget::BYTES);
        // It counts a union, and the use of a name, as levels too.
        max_decode_recursion_depth(NESTING);
        let mut types = Types::default();
        references.into_iter().try_for_each(|reference| types.add(reference).map(drop))?;
        let root = types.add(schema)?;
        let bare = Schema::parse(types.bare(&root, &mut HashSet::new())).map_err(invalid)?;
        Ok(Self { types, root, bare })
    }

    pub fn decode(&self, mut bytes: &[u8]) -> Result<Value, Invalid> {
        // Confluent's serializers write a value of this schema without its length.
        if let Type::Primitive("bytes", None) = self.root {
            return Ok(logical::base64(bytes));
        }
        let reader = GenericDatumReader::builder(&self.bare).build().map_err(invalid)?;
        let datum = reader.read_value(&mut bytes).map_err(invalid)?;
        if !bytes.is_empty() {
            refuse!("{} bytes are left after its end, so it may have been written with another schema", bytes.len());
        }
        self.value(datum, &self.root, &Budget::default())
    }

    fn value(&self, datum: Datum, of: &Type, budget: &Budget) -> Result<Value, Invalid> {
        let integer =
            |number: i64, logical: &Option<Logical>| logical.map_or(Ok(number.into()), |it| it.of_integer(number));
        budget.count(match (datum, of) {
            (Datum::Null, _) => ().into(),
            (Datum::Boolean(truth), _) => truth.into(),
            (Datum::Int(number), Type::Primitive(_, logical)) => integer(number.into(), logical)?,
            (Datum::Long(number), Type::Primitive(_, logical)) => integer(number, logical)?,
            (Datum::Float(number), _) => value::float(number),
            (Datum::Double(number), _) => value::double(number),
            (Datum::String(text), _) => text.into(),
            (Datum::Bytes(given), Type::Primitive(_, logical)) => bytes(&given, *logical)?,
            (Datum::BigDecimal(number), _) => logical::decimal(&number)?,
            (Datum::Union(index, datum), Type::Union(branches)) => {
                self.value(*datum, &branches[index as usize], budget)?
            }
            (Datum::Array(items), Type::Array(of)) => {
                items.into_iter().map(|item| self.value(item, of, budget)).collect::<Result<Vec<_>, _>>()?.into()
            }
            (Datum::Map(entries), Type::Map(of)) => {
                // So that a record that is read twice gives the same bytes.
                let mut entries = Vec::from_iter(entries);
                entries.sort_unstable_by(|one, other| one.0.cmp(&other.0));
                let members =
                    entries.into_iter().map(|(name, datum)| Ok((name.into(), self.value(datum, of, budget)?)));
                Members::value(members.collect::<Result<_, Invalid>>()?)
            }
            (datum, Type::Named(index)) => self.named(datum, &self.types.named[*index], budget)?,
            _ => refuse!("it does not fit its schema"),
        })
    }

    fn named(&self, datum: Datum, of: &Named, budget: &Budget) -> Result<Value, Invalid> {
        match (datum, of) {
            (Datum::Enum(index, _), Named::Enum(symbols)) => Ok(symbols[index as usize].clone()),
            (Datum::Fixed(_, given), Named::Fixed(_, logical)) => bytes(&given, *logical),
            (Datum::Record(data), Named::Record(fields, logical)) => {
                let mut members = Vec::with_capacity(fields.len());
                for ((_, datum), (name, of)) in data.into_iter().zip(fields) {
                    members.push((name.clone(), self.value(datum, of, budget).map_err(|cause| cause.of(name))?));
                }
                let record = Members::value(members);
                logical.map_or(Ok(record.clone()), |logical| logical.of_value(record))
            }
            _ => refuse!("it does not fit its schema"),
        }
    }
}

fn bytes(bytes: &[u8], logical: Option<Logical>) -> Result<Value, Invalid> {
    logical.map_or_else(|| Ok(logical::base64(bytes)), |logical| logical.of_bytes(bytes))
}

fn invalid(error: apache_avro::Error) -> Invalid {
    Invalid(error.to_string())
}
