//! Rewrites a Parquet file by row group. A column chunk whose values and rows are unchanged is
//! copied with its statistics and without being decoded, so corruption in its pages goes unnoticed.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::Int64Type;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};

use super::parquet_column::SourceChunk;
use super::parquet_rows::{BOUNDED_BUFFER_BYTES, read_metadata, visit_rows};
use super::parquet_schema::{OutputLeaf, transform_schema};
use super::range_reader::RangeReader;
use super::transform::Transform;
use crate::files::Contents;

/// The key-value metadata that is kept: it changes how Hive reads dates and times. Any other entry
/// may describe or quote removed data, as `ARROW:schema` and `pandas` do.
const RETAINED_METADATA_KEYS: [&str; 3] =
    ["writer.date.proleptic", "writer.time.zone", "writer.zone.conversion.legacy"];

/// The writer buffers a dictionary-encoded chunk whole, so a larger one is re-encoded as PLAIN.
const MAX_DICTIONARY_CHUNK_BYTES: i64 = 32 << 20;

pub fn rewrite_parquet(
    file: &RangeReader,
    transform: &Transform,
    output: impl Write + Send,
) -> Result<Contents> {
    let metadata = read_metadata(file)?;
    let schema = transform_schema(metadata.file_metadata().schema(), transform)?;
    let properties = Arc::new(build_properties(&metadata));
    let mut writer = SerializedFileWriter::new(output, schema.root, properties)?;
    let mut expected_rows = u64::try_from(metadata.file_metadata().num_rows())?;
    for group in metadata.row_groups() {
        let selection = select_rows(file, group, transform)?;
        let source_rows = usize::try_from(group.num_rows())?;
        let row_count = selection.as_ref().map_or(source_rows, BooleanBuffer::count_set_bits);
        expected_rows = expected_rows.saturating_sub((source_rows - row_count) as u64);
        if row_count == 0 {
            continue;
        }
        let selection = selection.as_ref().filter(|_| row_count < source_rows);
        let mut group_writer = writer.next_row_group()?;
        for leaf in &schema.leaves {
            let source =
                SourceChunk { file, group, chunk: group.column(leaf.source_index), selection };
            write_chunk(&source, leaf, &mut group_writer)?;
        }
        if schema.leaves.is_empty() {
            write_null_chunk(file, row_count, &mut group_writer)?;
        }
        group_writer.close()?;
    }
    let contents = Contents::of(&writer.close()?)?;
    ensure!(
        contents.rows == expected_rows,
        "the rewritten file has {} rows, expected {expected_rows} from the source's footer",
        contents.rows
    );
    Ok(contents)
}

/// Returns which rows of `group` pass the row filter, or `None` if there is no filter.
fn select_rows(
    file: &RangeReader,
    group: &RowGroupMetaData,
    transform: &Transform,
) -> Result<Option<BooleanBuffer>> {
    if !transform.has_row_filter() {
        return Ok(None);
    }
    let mut selection = BooleanBufferBuilder::new(0);
    visit_rows(file, group, BOUNDED_BUFFER_BYTES, |row| {
        selection.append(transform.keeps_row(row));
        Ok(())
    })?;
    Ok(Some(selection.finish()))
}

fn write_chunk(
    source: &SourceChunk<'_>,
    leaf: &OutputLeaf,
    group_writer: &mut SerializedRowGroupWriter<'_, impl Write + Send>,
) -> Result<()> {
    if source.selection.is_some() || leaf.conversion.is_some() {
        let mut writer = group_writer.next_column()?.context("the output schema lacks a leaf")?;
        source.reencode_into(&mut writer, leaf.conversion.as_ref())?;
        return Ok(writer.close()?);
    }
    let (chunk, row_count) = (source.chunk, source.group.num_rows());
    ensure!(
        chunk.column_descr().max_rep_level() > 0 || chunk.num_values() == row_count,
        "column {} has {} values in a row group of {row_count} rows",
        chunk.column_path(),
        chunk.num_values()
    );
    let description = ColumnCloseResult {
        bytes_written: chunk.compressed_size().try_into()?,
        rows_written: row_count.try_into()?,
        metadata: chunk.clone(),
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    };
    Ok(group_writer.append_column(source.file, description)?)
}

fn write_null_chunk(
    file: &RangeReader,
    row_count: usize,
    group_writer: &mut SerializedRowGroupWriter<'_, impl Write + Send>,
) -> Result<()> {
    let mut writer = group_writer.next_column()?.context("the output schema lacks a leaf")?;
    let definition_levels = [0; 4096];
    for start in (0..row_count).step_by(definition_levels.len()) {
        file.check_cancelled()?;
        let levels = &definition_levels[..definition_levels.len().min(row_count - start)];
        writer.typed::<Int64Type>().write_batch(&[], Some(levels), None)?;
    }
    Ok(writer.close()?)
}

fn build_properties(source: &ParquetMetaData) -> WriterProperties {
    let entries = source.file_metadata().key_value_metadata().into_iter().flatten();
    let retained: Vec<_> =
        entries.filter(|entry| RETAINED_METADATA_KEYS.contains(&&*entry.key)).cloned().collect();
    let mut builder = WriterProperties::builder()
        .set_key_value_metadata((!retained.is_empty()).then_some(retained))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true);
    // Readers choose workarounds by the writer's version, and copied chunks may still need them.
    if let Some(created_by) = source.file_metadata().created_by() {
        builder = builder.set_created_by(created_by.into());
    }
    for chunk in source.row_groups().iter().flat_map(RowGroupMetaData::columns) {
        let path = chunk.column_path();
        // The default applies only to the placeholder column.
        builder = builder
            .set_compression(chunk.compression())
            .set_column_compression(path.clone(), chunk.compression());
        if chunk.uncompressed_size() > MAX_DICTIONARY_CHUNK_BYTES {
            builder = builder.set_column_dictionary_enabled(path.clone(), false);
        }
    }
    builder.build()
}
