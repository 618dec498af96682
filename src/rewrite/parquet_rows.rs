//! Reads a stored Parquet file's footer, and its rows one row group at a time.

use std::sync::Arc;

use anyhow::{Context, Result};
use parquet::bloom_filter::Sbbf;
use parquet::column::page::PageReader;
use parquet::errors::ParquetError;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{
    FooterTail, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use parquet::file::reader::{Length, RowGroupReader, SerializedPageReader};
use parquet::record::reader::{RowIter, TreeBuilder};
use parquet::schema::types::Type;

use super::range_reader::RangeReader;
use crate::files::datum::Datum;

/// Most footers fit, and take one request.
const FOOTER_PREFETCH_BYTES: u64 = 64 << 10;
/// Enough for a page header.
const MIN_READ_AHEAD_BYTES: u64 = 4 << 10;
const BATCH_BYTES: u64 = 1 << 20;
const MAX_BATCH_ROWS: u64 = 1024;

/// The `buffer_bytes` of callers whose memory must not depend on the size of a row group.
pub const BOUNDED_BUFFER_BYTES: u64 = 16 << 20;

pub fn read_metadata(file: &RangeReader) -> Result<ParquetMetaData> {
    let size = file.len();
    let tail = file.read_range(size.saturating_sub(FOOTER_PREFETCH_BYTES)..size)?;
    let trailer = tail.last_chunk::<FOOTER_SIZE>().context("it is too short to be Parquet")?;
    let (length, end) =
        (FooterTail::try_new(trailer)?.metadata_length(), size - FOOTER_SIZE as u64);
    let start = end.checked_sub(length as u64).context("its footer is longer than the file")?;
    Ok(ParquetMetaDataReader::decode_metadata(&file.read_range(start..end)?)?)
}

/// Returns how many rows of `group` to decode at once, from their mean uncompressed size.
pub fn choose_batch_rows(group: &RowGroupMetaData) -> usize {
    let row_bytes = group.total_byte_size().checked_div(group.num_rows()).unwrap_or(0);
    (BATCH_BYTES / row_bytes.unsigned_abs().max(1)).clamp(1, MAX_BATCH_ROWS) as usize
}

/// Calls `visit` with each row of `group`, in order. A row group of at most `buffer_bytes` takes
/// one request. In a larger one, each column keeps its current page and its dictionary, and reads
/// ahead by an equal share of `buffer_bytes`.
pub fn visit_rows(
    file: &RangeReader,
    group: &RowGroupMetaData,
    buffer_bytes: u64,
    mut visit: impl FnMut(&Datum) -> Result<()>,
) -> Result<()> {
    if group.num_rows() == 0 {
        return Ok(());
    }
    let ranges = || group.columns().iter().map(|column| column.byte_range());
    let start = ranges().map(|(start, _)| start).min().unwrap_or(0);
    let end = ranges().map(|(start, length)| start + length).max().unwrap_or(0);
    let file = file.fork_until(end, 0);
    if end - start <= buffer_bytes {
        file.read_range(start..end)?;
    }
    let read_ahead_bytes =
        MIN_READ_AHEAD_BYTES.max(buffer_bytes / group.num_columns().max(1) as u64);
    let reader = StoredRowGroup { file, group, read_ahead_bytes };
    let builder = TreeBuilder::new().with_batch_size(choose_batch_rows(group));
    for row in builder.as_iter(group.schema_descr_ptr(), &reader)? {
        reader.file.check_cancelled()?;
        visit(&Datum::from_parquet_row(&row?)?)?;
    }
    Ok(())
}

/// Gives each column its own cache, since assembling rows alternates between the columns.
struct StoredRowGroup<'a> {
    file: RangeReader,
    group: &'a RowGroupMetaData,
    read_ahead_bytes: u64,
}

impl RowGroupReader for StoredRowGroup<'_> {
    fn metadata(&self) -> &RowGroupMetaData {
        self.group
    }

    fn num_columns(&self) -> usize {
        self.group.num_columns()
    }

    fn get_column_page_reader(&self, index: usize) -> Result<Box<dyn PageReader>, ParquetError> {
        let (chunk, row_count) = (self.group.column(index), self.group.num_rows().try_into()?);
        let (start, length) = chunk.byte_range();
        let file = Arc::new(self.file.fork_until(start + length, self.read_ahead_bytes));
        Ok(Box::new(SerializedPageReader::new(file, chunk, row_count, None)?))
    }

    fn get_column_bloom_filter(&self, _index: usize) -> Option<&Sbbf> {
        None
    }

    fn get_row_iter(&self, projection: Option<Type>) -> Result<RowIter<'_>, ParquetError> {
        RowIter::from_row_group(projection, self)
    }
}
