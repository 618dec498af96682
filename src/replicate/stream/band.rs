//! Neighbouring columns, which are encoded together, inside what is left of their records.

use std::io::sink;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, ListArray, RecordBatch, StructArray};
use arrow_schema::{DataType, Field, Fields, SchemaRef};
use itertools::Itertools;
use parquet::arrow::arrow_writer::{
    ArrowColumnWriter, ArrowLeafColumn, ArrowRowGroupWriterFactory, compute_leaves,
};
use parquet::file::properties::WriterPropertiesPtr;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;

pub struct Band {
    pub arrow: SchemaRef,
    pub parquet: SchemaDescriptor,
}

impl Band {
    /// Only a file hands out column writers, and the real one's columns and properties are fixed.
    pub fn writers(&self, properties: &WriterPropertiesPtr) -> Result<Vec<ArrowColumnWriter>> {
        let template =
            SerializedFileWriter::new(sink(), self.parquet.root_schema_ptr(), properties.clone())?;
        let factory = ArrowRowGroupWriterFactory::try_new(&template, self.arrow.clone())?;
        Ok(factory.create_column_writers(0)?)
    }

    /// What each of its columns holds in `batch`, and the bytes of it all in Arrow.
    pub fn values(&self, batch: &RecordBatch) -> Result<(Vec<ArrowLeafColumn>, usize)> {
        let fields = self.arrow.fields();
        let arrays = kept(batch.schema_ref().fields(), batch.columns(), fields)?;
        let leaves = fields.iter().zip(&arrays).map(|(field, array)| compute_leaves(field, array));
        Ok((leaves.flatten_ok().try_collect()?, used_bytes(&arrays)))
    }
}

/// Not their buffers' capacity, since arrays that came uncompressed all share the message's.
pub fn used_bytes(arrays: &[ArrayRef]) -> usize {
    arrays.iter().flat_map(|array| array.to_data().get_slice_memory_size()).sum()
}

/// `wanted` is a run of `fields`, whose first and last may lack some of their own.
fn kept(fields: &Fields, arrays: &[ArrayRef], wanted: &Fields) -> Result<Vec<ArrayRef>> {
    let (first, _) = fields.find(wanted[0].name()).context("a band is not of its table")?;
    wanted.iter().zip(&arrays[first..]).map(|(field, array)| pruned(array, field)).collect()
}

fn pruned(array: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    Ok(match field.data_type() {
        whole if whole == array.data_type() => array.clone(),
        DataType::Struct(wanted) => {
            let record = array.as_struct();
            let arrays = kept(record.fields(), record.columns(), wanted)?;
            Arc::new(StructArray::try_new(wanted.clone(), arrays, record.nulls().cloned())?)
        }
        DataType::List(element) => {
            let (_, offsets, values, nulls) = array.as_list().clone().into_parts();
            let values = pruned(&values, element)?;
            Arc::new(ListArray::try_new(element.clone(), offsets, values, nulls)?)
        }
        other => bail!("a band has {other} where its table has {}", array.data_type()),
    })
}
