//! The raw form: the record's value is the body, and its `centrifuge-*` headers are the fields.

use std::borrow::Cow;

use bytes::Bytes;

use super::builder::JobBuilder;
use super::field::Field;
use super::record::{ERROR_HEADER, OMITTED_HEADER, ORIGIN_HEADER, Record, after_prefix, header_text};
use crate::parse::{Invalid, quoted, refuse};
use crate::{Job, JobId};

/// The headers that have the prefix and a value: the whole name, what follows the prefix, and the value. Those that
/// the rejects topic adds are passed over, so that a mended copy can be produced as it is.
fn own_headers<'a>(record: &Record<'a>) -> impl Iterator<Item = (&'a [u8], &'a [u8], &'a [u8])> {
    let added = |name: &[u8]| [ERROR_HEADER, ORIGIN_HEADER].iter().any(|added| added.as_bytes() == name);
    let own =
        record.headers.iter().filter_map(|&(name, value)| Some((name, after_prefix("centrifuge", name)?, value?)));
    own.filter(move |(name, ..)| !added(name))
}

pub fn is_raw(record: &Record) -> bool {
    own_headers(record).any(|(_, field, _)| field.eq_ignore_ascii_case(b"source"))
}

/// A record that is no JSON job, but has headers of the raw form, was probably meant to be raw.
pub fn with_hint(record: &Record, cause: Invalid) -> Invalid {
    match own_headers(record).next() {
        Some(_) => Invalid(format!("{cause} (read as JSON, because there is no centrifuge-source header)")),
        None => cause,
    }
}

fn header_name(field: Field) -> String {
    format!("centrifuge-{}", field.name().replace('_', "-"))
}

pub fn job(record: &Record, id: JobId) -> Result<Job, Invalid> {
    let mut builder = JobBuilder::default();
    let mut seen = [None; Field::ALL.len()];
    for (name, rest, value) in own_headers(record) {
        let name = String::from_utf8_lossy(name);
        let value = header_text(&name, value)?;
        if let Some(request_header) = after_prefix("header", rest) {
            builder.add_header(&String::from_utf8_lossy(request_header), value)?;
            continue;
        }
        let field = field(&name, &String::from_utf8_lossy(rest))?;
        if seen[field as usize].replace(value).is_some_and(|earlier| earlier != value) {
            refuse!("{}: is given twice, with different values", header_name(field));
        }
        builder.set(field, value).map_err(|cause| cause.of(header_name(field)))?;
    }
    pass_content_type(record, &mut builder)?;
    builder.build(id, Bytes::copy_from_slice(record.value.unwrap_or_default()))
}

fn field(name: &str, rest: &str) -> Result<Field, Invalid> {
    if name == OMITTED_HEADER {
        refuse!("this is a copy from the rejects topic that lost its value");
    }
    match Field::named(rest).ok_or_else(|| Field::meant_by(rest)) {
        Ok(field) => Ok(field),
        Err(Some(field)) if field != Field::Headers => {
            refuse!("unknown header {}; did you mean \"{}\"?", quoted(name), header_name(field))
        }
        Err(_) => refuse!("unknown header {}; a request header is written centrifuge-header-NAME", quoted(name)),
    }
}

fn pass_content_type(record: &Record, builder: &mut JobBuilder) -> Result<(), Invalid> {
    const NAME: &str = "content-type";
    match record.header(NAME) {
        Some(value) if !value.is_empty() && builder.content_type().is_none() => {
            builder.add_header(NAME, header_text(NAME, value)?)
        }
        _ => Ok(()),
    }
}

/// The headers of the record that `send` and `replay` publish. Its value is the job's payload, so any body fits
/// without growing.
pub fn raw_headers(job: &Job) -> Vec<(String, Cow<'_, [u8]>)> {
    let bytes = |text| match text {
        Cow::Borrowed(text) => Cow::Borrowed(str::as_bytes(text)),
        Cow::Owned(text) => Cow::Owned(String::into_bytes(text)),
    };
    let fields =
        Field::ALL.iter().filter_map(|&field| field.text_in(job).map(|text| (header_name(field), bytes(text))));
    let headers =
        job.headers.iter().map(|(name, value)| (format!("centrifuge-header-{name}"), value.as_bytes().into()));
    fields.chain(headers).collect()
}
