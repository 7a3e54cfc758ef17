//! From outcomes to the bytes of an object.

use std::cmp::Reverse;
use std::sync::Arc;

use bytes::Bytes;
use centrifuge_schemas::outcome::rank;
use centrifuge_schemas::{JobOutcome, Origin, Reason, Timestamp, Transition};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::metadata::{KeyValue, SortingColumn};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnDescriptor;

use super::schema::{COLUMNS, Column, SCHEMA, VERSION, VERSION_KEY, WEIGHT_KEY};
use super::work::invalid;

/// A lookup asks every object's bloom filter, and reads each whole object that seems to have the value.
const FALSE_POSITIVES: f64 = 0.001;

/// Of a job that is there twice, the copy that ranks highest is kept.
pub fn encode(outcomes: &[Arc<JobOutcome>]) -> Result<Bytes> {
    let order = |outcome: &JobOutcome| (outcome.id, Reverse(rank(outcome.end.state, outcome.end.at)));
    let mut rows: Vec<_> = outcomes.iter().map(|outcome| (order(outcome), &**outcome)).collect();
    rows.sort_unstable_by_key(|(order, _)| *order);
    rows.dedup_by_key(|((id, _), _)| *id);
    let mut table = Table::default();
    rows.iter().for_each(|(_, outcome)| table.push(outcome));

    let properties = Arc::new(properties(rows.len(), table.weight)?);
    let mut file = SerializedFileWriter::new(Vec::new(), SCHEMA.root_schema_ptr(), properties)?;
    let mut group = file.next_row_group()?;
    for (values, column) in table.columns.into_iter().zip(SCHEMA.columns()) {
        let mut writer = group.next_column()?.ok_or_else(|| invalid("a column is missing"))?;
        values.write(writer.untyped(), column, &table.repetitions)?;
        writer.close()?;
    }
    group.close()?;
    Ok(file.into_inner()?.into())
}

fn properties(rows: usize, weight: usize) -> Result<WriterProperties> {
    use Column::*;
    let path = |column: Column| SCHEMA.column(column as usize).path().clone();
    let facts = [(VERSION_KEY, VERSION.to_string()), (WEIGHT_KEY, weight.to_string())];
    let by_id = SortingColumn { column_idx: Id as i32, descending: false, nulls_first: false };
    // Every lookup reads every footer, so it has only what is used.
    let mut builder = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(1)?))
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true)
        .set_sorting_columns(Some(vec![by_id]))
        .set_key_value_metadata(Some(facts.map(|(key, value)| KeyValue::new(key.into(), value)).into()));
    for column in [Id, CreatedAt, FinishedAt, ReplayOf] {
        builder = builder.set_column_statistics_enabled(path(column), EnabledStatistics::Chunk);
    }
    for column in [Key, Id] {
        builder = builder.set_column_bloom_filter_fpp(path(column), FALSE_POSITIVES);
        builder = builder.set_column_bloom_filter_max_ndv(path(column), rows.max(1) as u64);
    }
    let unique = [Key, Id, ReplayOf, Origin, TraceId].map(|column| (column, Encoding::DELTA_LENGTH_BYTE_ARRAY));
    let times = [CreatedAt, FinishedAt, StepAt, StepRetryAt, StepNotBefore];
    for (column, encoding) in unique.into_iter().chain(times.map(|column| (column, Encoding::DELTA_BINARY_PACKED))) {
        builder =
            builder.set_column_dictionary_enabled(path(column), false).set_column_encoding(path(column), encoding);
    }
    Ok(builder.build())
}

/// Filled in one pass over the outcomes, which lie all over memory.
#[derive(Default)]
struct Table {
    columns: [Values; COLUMNS],
    /// For each transition: 0 if it is its job's first, else 1.
    repetitions: Vec<i16>,
    weight: usize,
}

#[derive(Default)]
struct Values {
    /// The values that are there or, for text, where each ends in `text`.
    numbers: Vec<i64>,
    text: Vec<u8>,
    /// For an optional column: 1 for a value, and 0 for a null.
    present: Vec<i16>,
}

impl Table {
    fn push(&mut self, outcome: &JobOutcome) {
        let (id, end, last) = (outcome.id.to_ascii(), &outcome.end, outcome.last_attempt());
        self.weight += outcome.size();
        self.of(Column::Key).text(outcome.idempotency_key.as_ref().map_or(&id[..], String::as_bytes));
        self.of(Column::Id).text(id);
        self.of(Column::Source).text(&*outcome.source);
        self.of(Column::Destination).text(&*outcome.destination);
        self.of(Column::State).text(end.state.as_str());
        self.of(Column::Reason).optional(end.reason.map(Reason::as_str), Values::text);
        self.of(Column::Attempts).number(end.attempt);
        self.of(Column::CreatedAt).time(outcome.created_at);
        self.of(Column::FinishedAt).time(end.at);
        self.of(Column::ReplayOf).optional(outcome.replay_of.map(|id| id.to_ascii()), Values::text);
        self.of(Column::LastStatus).optional(last.and_then(|step| step.status), Values::number);
        self.of(Column::LastError).optional(last.and_then(|step| step.error.as_ref()), Values::text);
        self.of(Column::LastReply).optional(last.and_then(|step| step.excerpt.as_ref()), Values::text);
        self.of(Column::Origin).optional(outcome.origin.as_ref(), Values::origin);
        self.of(Column::TraceId).optional(outcome.trace_id.map(|id| format!("{id:032x}")), Values::text);
        self.of(Column::Type).optional(outcome.event_type.as_deref(), Values::text);
        self.of(Column::OrderKey).optional(outcome.order_key.as_deref(), Values::text);
        for (index, step) in outcome.transitions().enumerate() {
            self.repetitions.push((index > 0).into());
            self.push_step(step, last.is_some_and(|last| std::ptr::eq(last, step)));
        }
    }

    fn push_step(&mut self, step: &Transition, is_last_attempt: bool) {
        self.of(Column::StepState).text(step.state.as_str());
        self.of(Column::StepAt).time(step.at);
        self.of(Column::StepAttempt).number(step.attempt);
        self.of(Column::StepStatus).optional(step.status, Values::number);
        self.of(Column::StepError).optional(step.error.as_ref(), Values::text);
        // A reply can be most of a row, and that one is in `last_reply`.
        self.of(Column::StepExcerpt).optional(step.excerpt.as_ref().filter(|_| !is_last_attempt), Values::text);
        self.of(Column::StepReason).optional(step.reason.map(Reason::as_str), Values::text);
        self.of(Column::StepRetryAt).optional(step.retry_at, Values::time);
        self.of(Column::StepNotBefore).optional(step.not_before, Values::time);
        self.of(Column::StepTraced).number(step.traced);
    }

    fn of(&mut self, column: Column) -> &mut Values {
        &mut self.columns[column as usize]
    }
}

impl Values {
    fn number(&mut self, number: impl Into<i64>) {
        self.numbers.push(number.into());
    }

    fn time(&mut self, time: Timestamp) {
        self.number(time.as_micros());
    }

    fn text(&mut self, text: impl AsRef<[u8]>) {
        self.text.extend_from_slice(text.as_ref());
        self.number(self.text.len() as i64);
    }

    fn origin(&mut self, origin: &Origin) {
        for part in [&*origin.topic, "/", itoa::Buffer::new().format(origin.partition), "/"] {
            self.text.extend_from_slice(part.as_bytes());
        }
        self.text(itoa::Buffer::new().format(origin.offset));
    }

    fn optional<T>(&mut self, value: Option<T>, push: impl FnOnce(&mut Self, T)) {
        self.present.push(value.is_some().into());
        if let Some(value) = value {
            push(self, value);
        }
    }

    fn write(self, writer: &mut ColumnWriter, column: &ColumnDescriptor, repetitions: &[i16]) -> Result<usize> {
        let Self { numbers, text, present: mut levels } = self;
        let repetitions = (column.max_rep_level() > 0).then_some(repetitions);
        // No list is empty, so a transition's fields are all one level deeper.
        if let Some(repetitions) = repetitions {
            levels.resize(repetitions.len(), 0);
            levels.iter_mut().for_each(|level| *level += 1);
        }
        let (levels, each) = ((column.max_def_level() > 0).then_some(&levels[..]), numbers.iter().copied());
        match writer {
            ColumnWriter::Int64ColumnWriter(writer) => writer.write_batch(&numbers, levels, repetitions),
            ColumnWriter::Int32ColumnWriter(writer) => {
                writer.write_batch(&Vec::from_iter(each.map(|number| number as i32)), levels, repetitions)
            }
            ColumnWriter::BoolColumnWriter(writer) => {
                writer.write_batch(&Vec::from_iter(each.map(|number| number != 0)), levels, repetitions)
            }
            ColumnWriter::ByteArrayColumnWriter(writer) => {
                let (text, mut start) = (Bytes::from(text), 0);
                let slice =
                    |end| ByteArray::from(text.slice(std::mem::replace(&mut start, end as usize)..end as usize));
                writer.write_batch(&Vec::from_iter(each.map(slice)), levels, repetitions)
            }
            _ => Err(invalid("the schema has no such type")),
        }
    }
}
