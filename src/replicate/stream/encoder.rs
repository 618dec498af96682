//! Arrow batches into the bytes of one Parquet file. It blocks, and holds one row group.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Result, bail};
use arrow_array::RecordBatch;
use bytes::Bytes;
use itertools::Itertools;
use parquet::arrow::arrow_writer::ArrowColumnWriter;
use parquet::basic::{Compression, Encoding, PageType};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;

use super::band::{Band, used_bytes};
use super::budget::{WAITING_ROWS, row_group_bytes};
use super::cores::Cores;
use super::layout::Layout;
use crate::bigquery::storage::Message;
use crate::files::{Contents, Footer, read_footer};
use crate::table::mapping::Codec;

pub const CHUNK: usize = 1 << 20;
/// Of columns, over all row groups. Each takes about half a kilobyte until the footer is written.
const CHUNKS_PER_FILE: usize = 100_000;
/// What an array and its buffers take besides their values.
const ARRAY_OVERHEAD: usize = 400;

pub struct Encoder {
    layout: Arc<Layout>,
    properties: WriterPropertiesBuilder,
    file: SerializedFileWriter<Output>,
    /// Of a table that is one band. Empty between row groups.
    columns: Vec<ArrowColumnWriter>,
    /// Of a wider table, whose rows take less memory than writers for all its columns would.
    waiting: Vec<RecordBatch>,
    waiting_bytes: usize,
    cores: Cores,
}

impl Encoder {
    pub fn new(layout: Arc<Layout>, codec: Codec) -> Result<Self> {
        let properties = properties(&layout, codec);
        let root = layout.parquet.root_schema_ptr();
        let file =
            SerializedFileWriter::new(Output::default(), root, properties.clone().build().into())?;
        let (columns, waiting, waiting_bytes) = Default::default();
        Ok(Self {
            layout,
            properties,
            file,
            columns,
            waiting,
            waiting_bytes,
            cores: Cores::share(),
        })
    }

    /// Whether the file has `bytes`, or as long a footer as may be held.
    pub fn is_full(&self, bytes: usize) -> bool {
        let chunks = self.file.flushed_row_groups().len() * self.layout.parquet.num_columns();
        self.file.bytes_written() >= bytes || chunks >= CHUNKS_PER_FILE
    }

    /// Gives the bytes of the file that have become ready.
    pub fn write(&mut self, message: Message) -> Result<Vec<Bytes>> {
        let (sent, batch) = (message.batch.len(), self.layout.decode(message)?);
        let leaves = self.layout.parquet.num_columns();
        let is_group_full = if let [band] = self.layout.bands.as_slice() {
            if self.columns.is_empty() {
                self.columns = band.writers(&self.properties.clone().build().into())?;
            }
            encode(&mut self.columns, band, &batch, &self.cores)?;
            memory_size(&self.columns) >= row_group_bytes(leaves)
        } else {
            self.waiting_bytes += waiting_bytes(&batch, sent, leaves);
            self.waiting.push(batch);
            self.waiting_bytes >= WAITING_ROWS
        };
        if is_group_full {
            self.end_row_group()?;
        }
        Ok(self.file.inner_mut().take())
    }

    /// Gives the rest of the file, and what its footer says.
    pub fn finish(mut self) -> Result<(Vec<Bytes>, Contents)> {
        if !(self.columns.is_empty() && self.waiting.is_empty()) {
            self.end_row_group()?;
        }
        let mut rest = self.file.inner_mut().take();
        self.file.finish()?;
        let end = self.file.inner_mut().take().concat();
        drop(self);
        let Footer::Read(contents) = read_footer(&end)? else {
            bail!("a Parquet file was written without its whole footer; report this")
        };
        rest.push(end.into());
        Ok((rest, contents))
    }

    fn end_row_group(&mut self) -> Result<()> {
        let properties = self.properties.clone().build().into();
        let mut group = self.file.next_row_group()?;
        for band in &self.layout.bands {
            if !self.waiting.is_empty() {
                self.columns = band.writers(&properties)?;
            }
            // One at a time, since a value on its way to a writer takes up to twelve bytes more.
            for batch in &self.waiting {
                encode(&mut self.columns, band, batch, &self.cores)?;
            }
            let (bytes, columns) = (memory_size(&self.columns), std::mem::take(&mut self.columns));
            for chunk in self.cores.map(columns, bytes, ArrowColumnWriter::close) {
                let chunk = chunk?;
                let metadata = &chunk.close().metadata;
                // It would do so again, which costs both time and space.
                if has_outgrown_dictionary(metadata) {
                    self.properties = std::mem::take(&mut self.properties)
                        .set_column_dictionary_enabled(metadata.column_path().clone(), false);
                }
                chunk.append_to_row_group(&mut group)?;
            }
        }
        group.close()?;
        (self.waiting, self.waiting_bytes) = Default::default();
        Ok(())
    }
}

/// Only the encodings of Parquet 1.0, which extracts use and every reader has.
fn properties(layout: &Layout, codec: Codec) -> WriterPropertiesBuilder {
    let compression = match codec {
        Codec::Gzip => Compression::GZIP(Default::default()),
        Codec::Snappy => Compression::SNAPPY,
        Codec::Zstd => Compression::ZSTD(Default::default()),
    };
    let properties = WriterProperties::builder()
        .set_compression(compression)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_write_batch_size(4096);
    // No reader skips rows by the values inside an array.
    let repeated = layout.parquet.columns().iter().filter(|column| column.max_rep_level() > 0);
    repeated.fold(properties, |properties, column| {
        properties.set_column_statistics_enabled(column.path().clone(), EnabledStatistics::None)
    })
}

fn encode(
    columns: &mut [ArrowColumnWriter],
    band: &Band,
    batch: &RecordBatch,
    cores: &Cores,
) -> Result<()> {
    let (values, bytes) = band.values(batch)?;
    let columns = columns.iter_mut().zip_eq(values).collect();
    Ok(cores.map(columns, bytes, |(column, values)| column.write(&values)).try_collect()?)
}

fn memory_size(columns: &[ArrowColumnWriter]) -> usize {
    columns.iter().map(ArrowColumnWriter::memory_size).sum()
}

/// Any one buffer that came uncompressed keeps the `sent` bytes of the message alive.
fn waiting_bytes(batch: &RecordBatch, sent: usize, leaves: usize) -> usize {
    used_bytes(batch.columns()) + sent + leaves * ARRAY_OVERHEAD
}

fn has_outgrown_dictionary(chunk: &ColumnChunkMetaData) -> bool {
    let mut pages = chunk.page_encoding_stats().into_iter().flatten();
    pages.any(|pages| pages.page_type == PageType::DATA_PAGE && pages.encoding == Encoding::PLAIN)
}

/// In small pieces, so that each is freed as soon as it is uploaded.
#[derive(Default)]
struct Output(Vec<Vec<u8>>);

impl Output {
    fn take(&mut self) -> Vec<Bytes> {
        self.0.drain(..).map(Into::into).collect()
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        match self.0.last_mut() {
            Some(chunk) if chunk.len() + bytes.len() <= chunk.capacity() => {
                chunk.extend_from_slice(bytes);
            }
            last => {
                let room = last.map_or(0, |full| CHUNK.min(4 * full.capacity()));
                let mut chunk = Vec::with_capacity(room.max(bytes.len()));
                chunk.extend_from_slice(bytes);
                self.0.push(chunk);
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::{Array, ArrayRef, Int64Array, ListArray, StringArray, StructArray};
    use arrow_buffer::OffsetBuffer;
    use arrow_ipc::writer::StreamWriter;
    use arrow_schema::Field;
    use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

    use super::*;

    fn record(fields: impl Iterator<Item = ArrayRef>, is_there: Option<[bool; 2]>) -> ArrayRef {
        let named = |(index, array): (usize, ArrayRef)| {
            let is_nullable = !array.data_type().is_list();
            (Field::new(format!("f{index}"), array.data_type().clone(), is_nullable), array)
        };
        let (fields, arrays): (Vec<_>, _) = fields.enumerate().map(named).unzip();
        Arc::new(StructArray::new(
            fields.into(),
            arrays,
            is_there.map(|rows| Vec::from(rows).into()),
        ))
    }

    fn list(elements: ArrayRef) -> ArrayRef {
        let element = Field::new("element", elements.data_type().clone(), false);
        Arc::new(ListArray::new(element.into(), OffsetBuffer::from_lengths([0, 2]), elements, None))
    }

    /// Two rows, in 1,200 columns of which no two are alike. Bands begin inside small records,
    /// inside an array's long record, and inside a long record that is NULL in one row.
    fn wide_batch(first: i64) -> RecordBatch {
        let numbers = |index| Arc::new(Int64Array::from(vec![first, index])) as ArrayRef;
        let small = |index| {
            let texts = Arc::new(StringArray::from(vec![None, Some(format!("{first} {index}"))]));
            record([numbers(index), texts, list(numbers(index))].into_iter(), None)
        };
        let long = [
            list(record((100..250).map(small), None)),
            record((250..400).map(small), Some([false, true])),
        ];
        let whole = record((0..100).map(small).chain(long), None);
        whole.as_any().downcast_ref::<StructArray>().unwrap().into()
    }

    fn encoder_and_messages(batches: &[RecordBatch]) -> (Encoder, Vec<Message>) {
        let mut ipc = StreamWriter::try_new(Vec::new(), &batches[0].schema()).unwrap();
        let layout = Layout::new(&std::mem::take(ipc.get_mut())).unwrap();
        let message = |batch: &RecordBatch| {
            ipc.write(batch).unwrap();
            Message { rows: batch.num_rows(), batch: std::mem::take(ipc.get_mut()).into() }
        };
        (Encoder::new(layout.into(), Codec::Zstd).unwrap(), batches.iter().map(message).collect())
    }

    #[test]
    fn a_wide_table_has_few_columns_open_and_keeps_every_value_in_its_place() {
        let batches = [0, 1, 2].map(wide_batch);
        let (mut encoder, messages) = encoder_and_messages(&batches);
        let widths = encoder.layout.bands.iter().map(|band| band.parquet.num_columns());
        assert_eq!(widths.collect_vec(), [200; 6]);

        let mut file = Vec::new();
        for (index, message) in messages.into_iter().enumerate() {
            if index == 1 {
                encoder.waiting_bytes = WAITING_ROWS;
            }
            file.extend(encoder.write(message).unwrap());
            assert!(encoder.columns.is_empty());
        }
        let (rest, contents) = encoder.finish().unwrap();
        file.extend(rest);
        assert_eq!((contents.rows, contents.leaves.len()), (6, 1200));

        let reader = ParquetRecordBatchReaderBuilder::try_new(Bytes::from(file.concat())).unwrap();
        let groups = reader.metadata().row_groups().iter().map(|group| group.num_rows());
        assert_eq!(groups.collect_vec(), [4, 2]);
        let read: Vec<_> = reader.with_batch_size(2).build().unwrap().try_collect().unwrap();
        assert!(read == batches);
    }

    #[test]
    fn a_file_of_few_bytes_is_full_when_its_footer_is() {
        let (mut encoder, messages) = encoder_and_messages(&vec![wide_batch(0); 90]);
        let fills = |message| {
            encoder.waiting_bytes = WAITING_ROWS;
            encoder.write(message).unwrap();
            encoder.is_full(usize::MAX)
        };
        // Each row group has 1,200 chunks.
        assert_eq!(messages.into_iter().position(fills), Some(83));
    }
}
