//! Re-encodes one Parquet column chunk, to cast its values or to filter its rows.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use arrow_buffer::BooleanBuffer;
use itertools::Itertools;
use num_bigint::{BigInt, Sign};
use parquet::basic::Type as Physical;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{
    BoolType, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, FloatType, Int32Type,
    Int64Type, Int96Type,
};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::reader::SerializedPageReader;
use parquet::file::writer::SerializedColumnWriter;

use super::parquet_rows::choose_batch_rows;
use super::range_reader::RangeReader;
use super::transform::{Cast, CastValue, Conversion};

pub struct SourceChunk<'a> {
    pub file: &'a RangeReader,
    pub group: &'a RowGroupMetaData,
    pub chunk: &'a ColumnChunkMetaData,
    /// One bit for each row of `group`, set if the row is kept. `None` keeps all rows.
    pub selection: Option<&'a BooleanBuffer>,
}

/// Whole rows of one leaf. A level vector is empty if the leaf's maximum for that level is 0.
#[derive(Default)]
struct Batch<T> {
    /// Without NULLs.
    values: Vec<T>,
    definition_levels: Vec<i16>,
    repetition_levels: Vec<i16>,
}

impl<T> Batch<T> {
    /// Writes `values`, which are this batch's own or their conversions, with this batch's levels.
    fn write_values<D: DataType>(
        &self,
        values: &[D::T],
        writer: &mut SerializedColumnWriter<'_>,
    ) -> Result<()> {
        let [definition_levels, repetition_levels] =
            [&self.definition_levels, &self.repetition_levels]
                .map(|levels| (!levels.is_empty()).then_some(levels.as_slice()));
        writer.typed::<D>().write_batch(values, definition_levels, repetition_levels)?;
        Ok(())
    }

    /// Calls `keeps_next_row` once for each row, and removes the rows for which it returns false.
    fn retain_rows(&mut self, max_definition_level: i16, mut keeps_next_row: impl FnMut() -> bool) {
        let (mut is_kept, mut kept_levels, mut kept_values) = (false, Vec::new(), Vec::new());
        for index in 0..self.definition_levels.len().max(self.values.len()) {
            if self.repetition_levels.get(index).is_none_or(|&level| level == 0) {
                is_kept = keeps_next_row();
            }
            kept_levels.push(is_kept);
            if self.definition_levels.get(index).is_none_or(|&level| level == max_definition_level)
            {
                kept_values.push(is_kept);
            }
        }
        retain_by_mask(&mut self.values, &kept_values);
        retain_by_mask(&mut self.definition_levels, &kept_levels);
        retain_by_mask(&mut self.repetition_levels, &kept_levels);
    }
}

fn retain_by_mask<T>(items: &mut Vec<T>, mask: &[bool]) {
    let mut mask = mask.iter();
    items.retain(|_| mask.next() == Some(&true));
}

impl SourceChunk<'_> {
    pub fn reencode_into(
        &self,
        writer: &mut SerializedColumnWriter<'_>,
        conversion: Option<&Conversion>,
    ) -> Result<()> {
        let Some(conversion) = conversion else {
            return match self.chunk.column_type() {
                Physical::BOOLEAN => self.copy_values::<BoolType>(writer),
                Physical::INT32 => self.copy_values::<Int32Type>(writer),
                Physical::INT64 => self.copy_values::<Int64Type>(writer),
                Physical::INT96 => self.copy_values::<Int96Type>(writer),
                Physical::FLOAT => self.copy_values::<FloatType>(writer),
                Physical::DOUBLE => self.copy_values::<DoubleType>(writer),
                Physical::BYTE_ARRAY => self.copy_values::<ByteArrayType>(writer),
                Physical::FIXED_LEN_BYTE_ARRAY => self.copy_values::<FixedLenByteArrayType>(writer),
            };
        };
        let from_bytes = BigInt::from_signed_bytes_be;
        match self.chunk.column_type() {
            Physical::INT32 => self.cast_values::<Int32Type>(writer, conversion, |&v| v.into()),
            Physical::INT64 => self.cast_values::<Int64Type>(writer, conversion, |&v| v.into()),
            Physical::BYTE_ARRAY => {
                self.cast_values::<ByteArrayType>(writer, conversion, |v| from_bytes(v.data()))
            }
            Physical::FIXED_LEN_BYTE_ARRAY => {
                self.cast_values::<FixedLenByteArrayType>(writer, conversion, |v| {
                    from_bytes(v.data())
                })
            }
            other => bail!("decimal column {} has physical type {other}", self.chunk.column_path()),
        }
    }

    fn copy_values<D: DataType>(&self, writer: &mut SerializedColumnWriter<'_>) -> Result<()> {
        self.visit_batches::<D>(|batch| batch.write_values::<D>(&batch.values, writer))
    }

    fn cast_values<D: DataType>(
        &self,
        writer: &mut SerializedColumnWriter<'_>,
        conversion: &Conversion,
        to_unscaled: impl Fn(&D::T) -> BigInt,
    ) -> Result<()> {
        self.visit_batches::<D>(|batch| {
            let (mut decimals, mut doubles, mut texts) = (Vec::new(), Vec::new(), Vec::new());
            for value in &batch.values {
                match conversion.convert_value(&to_unscaled(value))? {
                    CastValue::Decimal(unscaled) => decimals.push(unscaled),
                    CastValue::Double(double) => doubles.push(double),
                    CastValue::Text(text) => texts.push(text.into_bytes().into()),
                }
            }
            match conversion.cast {
                Cast::Double => batch.write_values::<DoubleType>(&doubles, writer),
                Cast::Text => batch.write_values::<ByteArrayType>(&texts, writer),
                Cast::Decimal(_) => {
                    let leaf = writer.typed::<FixedLenByteArrayType>().get_descriptor();
                    let length = leaf.type_length().try_into()?;
                    let encoded = decimals.iter().map(|value| sign_extend(value, length).into());
                    batch.write_values::<FixedLenByteArrayType>(&encoded.collect_vec(), writer)
                }
            }
        })
    }

    /// Calls `visit` with batches of the selected rows.
    fn visit_batches<D: DataType>(
        &self,
        mut visit: impl FnMut(&Batch<D::T>) -> Result<()>,
    ) -> Result<()> {
        let (leaf, expected_rows) =
            (self.chunk.column_descr_ptr(), self.group.num_rows().try_into()?);
        let file = Arc::new(self.file.clone());
        let pages = SerializedPageReader::new(file, self.chunk, expected_rows, None)?;
        let mut reader = ColumnReaderImpl::<D>::new(leaf.clone(), Box::new(pages));
        let (mut selection, mut row_count) = (self.selection.map(BooleanBuffer::iter), 0);
        loop {
            self.file.check_cancelled()?;
            let mut batch = Batch::default();
            let (batch_rows, _, level_count) = reader.read_records(
                choose_batch_rows(self.group),
                Some(&mut batch.definition_levels),
                Some(&mut batch.repetition_levels),
                &mut batch.values,
            )?;
            row_count += batch_rows;
            if batch_rows == 0 && level_count == 0 {
                break;
            }
            if let Some(selection) = &mut selection {
                batch.retain_rows(leaf.max_def_level(), || selection.next() == Some(true));
            }
            if !batch.values.is_empty() || !batch.definition_levels.is_empty() {
                visit(&batch)?;
            }
        }
        ensure!(
            row_count == expected_rows,
            "column {} has {row_count} rows in a row group of {expected_rows}",
            leaf.path()
        );
        Ok(())
    }
}

/// Returns `value` as `length` bytes of big-endian two's complement.
fn sign_extend(value: &BigInt, length: usize) -> Vec<u8> {
    let mut bytes = value.to_signed_bytes_le();
    bytes.resize(length, if value.sign() == Sign::Minus { 0xff } else { 0 });
    bytes.reverse();
    bytes
}
