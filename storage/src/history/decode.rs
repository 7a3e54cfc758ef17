//! From some of an object's columns to values, for some of its rows.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use bytes::buf::Reader;
use bytes::{Buf, Bytes};
use centrifuge_schemas::{JobId, JobOutcome, Origin, Reason, State, Timestamp, Transition};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, Int32Type, Int64Type};
use parquet::errors::Result;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use super::schema::Column;
use super::work::invalid;

/// The bytes that hold these neighbouring columns.
pub fn extent(group: &RowGroupMetaData, columns: &RangeInclusive<Column>) -> Range<u64> {
    let [(start, _), (last, length)] =
        [columns.start(), columns.end()].map(|it| group.column(*it as usize).byte_range());
    start..last + length
}

/// The part of an object that has been read.
struct Piece {
    start: u64,
    bytes: Bytes,
}

impl Length for Piece {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for Piece {
    type T = Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        Ok(self.get_bytes(start, self.len().saturating_sub(start) as usize)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        let start = start.checked_sub(self.start).ok_or_else(|| invalid("a page is outside its column"))?;
        self.bytes.get_bytes(start, length)
    }
}

/// Chosen rows of an object. Each method decodes one column, and gives a value for each of those rows.
pub struct Rows {
    group: RowGroupMetaData,
    piece: Arc<Piece>,
    /// Ascending.
    chosen: Vec<usize>,
}

impl Rows {
    /// All of them. `bytes` are the object's from `start` on.
    pub fn new(group: RowGroupMetaData, start: u64, bytes: Bytes) -> Self {
        Self { chosen: (0..group.num_rows() as usize).collect(), group, piece: Arc::new(Piece { start, bytes }) }
    }

    pub fn len(&self) -> usize {
        self.chosen.len()
    }

    pub fn keep<T>(&mut self, values: Vec<T>, wanted: impl Fn(T) -> bool) {
        let mut keeps = values.into_iter().map(wanted);
        self.chosen.retain(|_| keeps.next() == Some(true));
    }

    /// Without a text, all stay.
    pub fn keep_equal(&mut self, column: Column, text: Option<&str>) -> Result<()> {
        let Some(text) = text else { return Ok(()) };
        self.keep(self.texts(column)?, |found| found.data() == text.as_bytes());
        Ok(())
    }

    pub fn keep_order_key(&mut self, key: &str) -> Result<()> {
        self.keep(self.parsed(Column::OrderKey, |text| Ok(text.data() == key.as_bytes()))?, |equal| {
            equal == Some(true)
        });
        Ok(())
    }

    pub fn keep_last(&mut self, count: usize) {
        self.chosen.drain(..self.len().saturating_sub(count));
    }

    pub fn texts(&self, column: Column) -> Result<Vec<ByteArray>> {
        self.required::<ByteArrayType>(column)
    }

    pub fn ids(&self) -> Result<Vec<JobId>> {
        self.texts(Column::Id)?.iter().map(id).collect()
    }

    pub fn replays_of(&self) -> Result<Vec<Option<JobId>>> {
        self.parsed(Column::ReplayOf, id)
    }

    pub fn states(&self, column: Column) -> Result<Vec<State>> {
        self.texts(column)?.iter().map(|text| among(text, State::ALL, State::as_str)).collect()
    }

    pub fn reasons(&self, column: Column) -> Result<Vec<Option<Reason>>> {
        self.parsed(column, |text| among(text, Reason::ALL, Reason::as_str))
    }

    pub fn counts(&self, column: Column) -> Result<Vec<u32>> {
        Ok(self.required::<Int32Type>(column)?.into_iter().map(i32::cast_unsigned).collect())
    }

    pub fn times(&self, column: Column) -> Result<Vec<Timestamp>> {
        Ok(self.required::<Int64Type>(column)?.into_iter().map(Timestamp::from_micros).collect())
    }

    pub fn outcomes(&self) -> Result<Vec<JobOutcome>> {
        let origin = |text: &ByteArray| Origin::parse(text.as_utf8()?).ok_or_else(|| invalid("an origin is invalid"));
        let trace_id = |text: &ByteArray| u128::from_str_radix(text.as_utf8()?, 16).map_err(invalid);
        let (keys, ids) = (self.texts(Column::Key)?, self.ids()?);
        let (sources, destinations) = (self.texts(Column::Source)?, self.texts(Column::Destination)?);
        let (created, replays_of) = (self.times(Column::CreatedAt)?, self.replays_of()?);
        let (mut origins, trace_ids) = (self.parsed(Column::Origin, origin)?, self.parsed(Column::TraceId, trace_id)?);
        let mut replies = self.parsed(Column::LastReply, string)?;
        let name = |text: &ByteArray| Ok(text.as_utf8()?.into());
        let (mut types, mut order_keys) = (self.parsed(Column::Type, name)?, self.parsed(Column::OrderKey, name)?);
        let outcome = |(row, mut before): (usize, Vec<Transition>)| {
            if let Some(last) = before.iter_mut().rfind(|step| step.ends_attempt()) {
                last.excerpt = replies[row].take();
            }
            Ok(JobOutcome {
                id: ids[row],
                source: sources[row].as_utf8()?.into(),
                destination: destinations[row].as_utf8()?.into(),
                idempotency_key: (keys[row].data() != ids[row].to_ascii()).then(|| string(&keys[row])).transpose()?,
                event_type: types[row].take(),
                order_key: order_keys[row].take(),
                created_at: created[row],
                replay_of: replays_of[row],
                origin: origins[row].take(),
                trace_id: trace_ids[row],
                end: before.pop().ok_or_else(|| invalid("a job has no transition"))?,
                before,
            })
        };
        self.transitions()?.into_iter().enumerate().map(outcome).collect()
    }

    fn transitions(&self) -> Result<Vec<Vec<Transition>>> {
        let (traced, _, repetitions) = self.read::<BoolType>(Column::StepTraced)?;
        let (states, times) = (self.states(Column::StepState)?, self.times(Column::StepAt)?);
        let (attempts, statuses) = (self.counts(Column::StepAttempt)?, self.optional::<Int32Type>(Column::StepStatus)?);
        let (mut errors, mut excerpts) =
            (self.parsed(Column::StepError, string)?, self.parsed(Column::StepExcerpt, string)?);
        let reasons = self.reasons(Column::StepReason)?;
        let dues = self.optional::<Int64Type>(Column::StepRetryAt)?;
        let floors = self.optional::<Int64Type>(Column::StepNotBefore)?;
        let mut steps = (0..traced.len()).map(|step| Transition {
            state: states[step],
            at: times[step],
            attempt: attempts[step],
            status: statuses[step].map(|status| status as u16),
            error: errors[step].take(),
            excerpt: excerpts[step].take(),
            reason: reasons[step],
            retry_at: dues[step].map(Timestamp::from_micros),
            not_before: floors[step].map(Timestamp::from_micros),
            traced: traced[step],
        });
        Ok(repetitions.chunk_by(|_, next| *next > 0).map(|job| steps.by_ref().take(job.len()).collect()).collect())
    }

    fn parsed<T>(&self, column: Column, parse: impl Fn(&ByteArray) -> Result<T>) -> Result<Vec<Option<T>>> {
        self.optional::<ByteArrayType>(column)?.iter().map(|text| text.as_ref().map(&parse).transpose()).collect()
    }

    fn required<T: DataType>(&self, column: Column) -> Result<Vec<T::T>> {
        Ok(self.read::<T>(column)?.0)
    }

    fn optional<T: DataType>(&self, column: Column) -> Result<Vec<Option<T::T>>> {
        if column as usize >= self.group.num_columns() {
            return Ok(vec![None; self.len()]);
        }
        let (values, levels, _) = self.read::<T>(column)?;
        let (mut values, present) =
            (values.into_iter(), self.group.column(column as usize).column_descr().max_def_level());
        Ok(levels.into_iter().map(|level| if level == present { values.next() } else { None }).collect())
    }

    /// The values that are not null, and the levels of definition and of repetition.
    fn read<T: DataType>(&self, column: Column) -> Result<Levelled<T::T>> {
        let chunk = self.group.column(column as usize);
        let pages = SerializedPageReader::new(self.piece.clone(), chunk, self.group.num_rows() as usize, None)?;
        let mut reader = ColumnReaderImpl::<T>::new(chunk.column_descr_ptr(), Box::new(pages));
        let (mut values, mut levels, mut repetitions, mut next) = (Vec::new(), Vec::new(), Vec::new(), 0);
        for run in self.chosen.chunk_by(|one, other| one + 1 == *other) {
            reader.skip_records(run[0] - next)?;
            let (read, ..) = reader.read_records(run.len(), Some(&mut levels), Some(&mut repetitions), &mut values)?;
            if read < run.len() {
                return Err(invalid("a column is cut short"));
            }
            next = run[0] + run.len();
        }
        Ok((values, levels, repetitions))
    }
}

type Levelled<T> = (Vec<T>, Vec<i16>, Vec<i16>);

fn id(text: &ByteArray) -> Result<JobId> {
    JobId::from_ascii(text.data()).map_err(invalid)
}

fn string(text: &ByteArray) -> Result<String> {
    text.as_utf8().map(str::to_owned)
}

fn among<T: Copy>(text: &ByteArray, all: &[T], name: fn(T) -> &'static str) -> Result<T> {
    all.iter().copied().find(|value| name(*value).as_bytes() == text.data()).ok_or_else(|| invalid("a name is unknown"))
}
