//! A session's Arrow schema as the Parquet schema that an extract would have had.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use itertools::Itertools;
use parquet::basic::{self, LogicalType, Repetition, Type as Physical};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::band::Band;
use super::budget::open_columns;
use crate::bigquery::storage::Message;

const MICROS: basic::TimeUnit = basic::TimeUnit::MICROS;

pub struct Layout {
    /// Batches are decoded straight into this, so that no array is cast or rebuilt.
    pub arrow: SchemaRef,
    pub parquet: SchemaDescriptor,
    pub bands: Vec<Band>,
}

impl Layout {
    pub fn new(serialized: &[u8]) -> Result<Self> {
        let sent = arrow_ipc::convert::try_schema_from_ipc_buffer(serialized)
            .context("the schema of BigQuery's read session cannot be read")?;
        let fields = as_extracted(sent.fields());
        let Band { arrow, parquet } = band(fields.clone())?;
        let width = open_columns(parquet.num_columns());
        let nth = |index| band(fields.filter_leaves(|leaf, _| leaf / width == index));
        let bands = (0..parquet.num_columns().div_ceil(width)).map(nth).try_collect()?;
        Ok(Self { arrow, parquet, bands })
    }

    pub fn decode(&self, Message { rows, batch }: Message) -> Result<RecordBatch> {
        let decoded = || {
            // Arrow's older framing has no marker before the length.
            let framed = batch.strip_prefix(&[0xff; 4]).unwrap_or(&batch);
            let (length, rest) = framed.split_first_chunk().context("it is empty")?;
            let (header, body) = (rest.split_at_checked(u32::from_le_bytes(*length) as usize))
                .context("it is cut short")?;
            let message = arrow_ipc::root_as_message(header).ok().context("its header is bad")?;
            let decoded = arrow_ipc::reader::read_record_batch(
                &Buffer::from(batch.slice_ref(body)),
                message.header_as_record_batch().context("it holds no rows")?,
                self.arrow.clone(),
                &Default::default(),
                None,
                &message.version(),
            )?;
            // A broken stream is resumed by that count.
            ensure!(decoded.num_rows() == rows, "it has {} rows, not {rows}", decoded.num_rows());
            Ok(decoded)
        };
        decoded().context("a message from BigQuery cannot be read, so run again")
    }
}

/// BigQuery stores neither a NULL array nor a NULL element, and its extracts say so.
fn as_extracted(fields: &Fields) -> Fields {
    fn field(name: &str, sent: &DataType, is_nullable: bool) -> Field {
        match sent {
            DataType::List(item) => {
                Field::new_list(name, field("element", item.data_type(), false), false)
            }
            DataType::Struct(inner) => Field::new_struct(name, as_extracted(inner), is_nullable),
            other => Field::new(name, other.clone(), is_nullable),
        }
    }
    fields.iter().map(|sent| field(sent.name(), sent.data_type(), sent.is_nullable())).collect()
}

fn band(fields: Fields) -> Result<Band> {
    let root = Type::group_type_builder("schema").with_fields(nodes(&fields)?).build()?;
    Ok(Band { parquet: SchemaDescriptor::new(root.into()), arrow: Schema::new(fields).into() })
}

fn nodes(fields: &Fields) -> Result<Vec<TypePtr>> {
    fields.iter().map(|field| node(field)).collect()
}

fn node(field: &Field) -> Result<TypePtr> {
    let name = field.name();
    let repetition = if field.is_nullable() { Repetition::OPTIONAL } else { Repetition::REQUIRED };
    let group = || Type::group_type_builder(name).with_repetition(repetition);
    let leaf = |physical, logical| {
        Type::primitive_type_builder(name, physical)
            .with_repetition(repetition)
            .with_logical_type(logical)
    };
    let built = match field.data_type() {
        DataType::Struct(fields) => group().with_fields(nodes(fields)?).build(),
        DataType::List(element) => {
            let list = Type::group_type_builder("list").with_repetition(Repetition::REPEATED);
            let list = list.with_fields(vec![node(element)?]).build()?;
            group()
                .with_logical_type(Some(LogicalType::List))
                .with_fields(vec![list.into()])
                .build()
        }
        DataType::Int64 => leaf(Physical::INT64, None).build(),
        DataType::Float64 => leaf(Physical::DOUBLE, None).build(),
        DataType::Boolean => leaf(Physical::BOOLEAN, None).build(),
        DataType::Utf8 => leaf(Physical::BYTE_ARRAY, Some(LogicalType::String)).build(),
        DataType::Binary => leaf(Physical::BYTE_ARRAY, None).build(),
        DataType::Date32 => leaf(Physical::INT32, Some(LogicalType::Date)).build(),
        // Unadjusted, or readers would shift it into their own zone.
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            leaf(Physical::INT64, Some(LogicalType::timestamp(false, MICROS))).build()
        }
        DataType::Time64(TimeUnit::Microsecond) => {
            leaf(Physical::INT64, Some(LogicalType::time(true, MICROS))).build()
        }
        // Never an integer, however few its digits: Hive 2 could not read that.
        &(DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale)) => {
            let (precision, scale) = (precision.into(), scale.into());
            leaf(Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::decimal(scale, precision)))
                .with_length(decimal_bytes(precision))
                .with_precision(precision)
                .with_scale(scale)
                .build()
        }
        other => bail!(
            "BigQuery sends column `{name}` as {other}, which its table did not have; run again"
        ),
    };
    Ok(Arc::new(built?))
}

/// The fewest that hold so many digits and a sign, which is what the writer puts out.
fn decimal_bytes(precision: i32) -> i32 {
    ((f64::from(precision) * 10_f64.log2() + 1.0) / 8.0).ceil() as i32
}
