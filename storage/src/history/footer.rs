//! What an object's footer tells without its pages.

use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use centrifuge_schemas::{JobId, Timestamp};
use parquet::errors::Result;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FooterTail, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::statistics::Statistics;

use super::schema::{Column, LEAST_COLUMNS, SCHEMA, VERSION, VERSION_KEY, WEIGHT_KEY};
use super::work::invalid;

/// A bloom filter is made of such blocks, and each value concerns one.
const BLOCK_BYTES: u64 = 32;

pub struct Footer {
    /// Decoded, it would take four times the memory, and thousands are cached.
    encoded: Bytes,
    pub rows: usize,
    pub columns: usize,
    /// About the bytes that its rows take in memory.
    pub weight: usize,
    pub ids: RangeInclusive<JobId>,
    /// Covers `ids`, and the ids that its replays' events first had.
    pub events: RangeInclusive<JobId>,
    pub finished: RangeInclusive<Timestamp>,
    /// The blocks of the bloom filters of `Key` and `Id`.
    blooms: [Option<Range<u64>>; 2],
}

impl Footer {
    /// How many of an object's last bytes are its footer, from some of them.
    pub fn length(tail: &[u8]) -> Result<u64> {
        let last = tail.last_chunk::<FOOTER_SIZE>().ok_or_else(|| invalid("it is too short"))?;
        Ok((FooterTail::try_new(last)?.metadata_length() + FOOTER_SIZE) as u64)
    }

    /// `tail` ends where the object does.
    pub fn parse(tail: &[u8]) -> Result<Self> {
        let start = tail.len().checked_sub(Self::length(tail)? as usize).ok_or_else(|| invalid("it is cut short"))?;
        let encoded = Bytes::copy_from_slice(&tail[start..tail.len() - FOOTER_SIZE]);
        let metadata = ParquetMetaDataReader::decode_metadata(&encoded)?;
        match number(&metadata, VERSION_KEY)? {
            version if version == VERSION as usize => {}
            version => {
                return Err(invalid(format!(
                    "it has format {version}, and this release knows formats up to {VERSION}; run a newer release"
                )));
            }
        }
        let group = only_group(&metadata)?;
        let ids = id_range(group, Column::Id).ok_or_else(|| invalid("it has no range of ids"))?;
        let replayed = id_range(group, Column::ReplayOf).unwrap_or(ids.clone());
        Ok(Self {
            rows: usize::try_from(group.num_rows())?,
            columns: group.num_columns(),
            weight: number(&metadata, WEIGHT_KEY)?,
            events: *ids.start().min(replayed.start())..=*ids.end().max(replayed.end()),
            finished: time_range(group, Column::FinishedAt).ok_or_else(|| invalid("it has no range of times"))?,
            blooms: [Column::Key, Column::Id].map(|column| bloom(group, column)),
            ids,
            encoded,
        })
    }

    pub fn row_group(&self) -> Result<RowGroupMetaData> {
        only_group(&ParquetMetaDataReader::decode_metadata(&self.encoded)?).cloned()
    }

    /// The one block of a column's bloom filter that would have the value, as Parquet's specification chooses it.
    pub fn bloom_block(&self, column: Column, value: &str) -> Option<Range<u64>> {
        let blocks = self.blooms.get(column as usize)?.as_ref()?;
        let hash = xxhash_rust::xxh64::xxh64(value.as_bytes(), 0);
        let start = blocks.start + (((hash >> 32) * ((blocks.end - blocks.start) / BLOCK_BYTES)) >> 32) * BLOCK_BYTES;
        Some(start..start + BLOCK_BYTES)
    }

    pub fn overlaps(&self, window: &Range<Timestamp>) -> bool {
        *self.finished.start() < window.end && window.start <= *self.finished.end()
    }
}

fn only_group(metadata: &ParquetMetaData) -> Result<&RowGroupMetaData> {
    match metadata.row_groups() {
        [group]
            if group.num_columns() >= LEAST_COLUMNS && SCHEMA.columns().starts_with(group.schema_descr().columns()) =>
        {
            Ok(group)
        }
        _ => Err(invalid("it is not one row group of outcomes")),
    }
}

fn number(metadata: &ParquetMetaData, key: &str) -> Result<usize> {
    let fact = metadata.file_metadata().key_value_metadata().into_iter().flatten().find(|fact| fact.key == key);
    fact.and_then(|fact| fact.value.as_ref()?.parse().ok()).ok_or_else(|| invalid(format!("it has no {key}")))
}

fn id_range(group: &RowGroupMetaData, column: Column) -> Option<RangeInclusive<JobId>> {
    let statistics = group.column(column as usize).statistics()?;
    Some(JobId::from_ascii(statistics.min_bytes_opt()?).ok()?..=JobId::from_ascii(statistics.max_bytes_opt()?).ok()?)
}

fn time_range(group: &RowGroupMetaData, column: Column) -> Option<RangeInclusive<Timestamp>> {
    let Statistics::Int64(statistics) = group.column(column as usize).statistics()? else { return None };
    Some(Timestamp::from_micros(*statistics.min_opt()?)..=Timestamp::from_micros(*statistics.max_opt()?))
}

/// A filter is a header, which is shorter than a block, and then its blocks.
fn bloom(group: &RowGroupMetaData, column: Column) -> Option<Range<u64>> {
    let chunk = group.column(column as usize);
    let (start, length) = (u64::try_from(chunk.bloom_filter_offset()?).ok()?, chunk.bloom_filter_length()?);
    let length = u64::try_from(length).ok().filter(|length| *length > BLOCK_BYTES)?;
    Some(start + length % BLOCK_BYTES..start + length)
}
