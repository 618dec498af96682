//! A value read from a file, whatever the file's format.

use anyhow::{Result, bail};
use apache_avro::types::Value as Avro;
use bytes::Bytes;
use num_bigint::{BigInt, Sign};
use parquet::record::{Field as Parquet, Row};

#[derive(Clone, Debug)]
pub enum Datum {
    Null,
    Bool(bool),
    /// Also a date in days, and a time in microseconds.
    Integer(i64),
    Double(f64),
    /// Also text.
    Bytes(Bytes),
    /// Without its decimal point.
    Decimal(BigInt),
    List(Vec<Datum>),
    Record(Vec<(String, Datum)>),
}

impl Datum {
    /// A record's field, which is probably at `position`. A file older than a column has NULL.
    pub fn member(&self, name: &str, position: usize) -> &Self {
        let Self::Record(members) = self else { return &Self::Null };
        let mut likeliest_first = members.iter().skip(position).chain(members);
        let found = likeliest_first.find(|(own, _)| own.eq_ignore_ascii_case(name));
        found.map_or(&Self::Null, |(_, value)| value)
    }

    pub fn from_parquet_row(row: &Row) -> Result<Self> {
        let members = row
            .get_column_iter()
            .map(|(name, value)| Ok((name.clone(), Self::from_parquet(value)?)));
        members.collect::<Result<_>>().map(Self::Record)
    }

    fn from_parquet(value: &Parquet) -> Result<Self> {
        Ok(match value {
            Parquet::Null => Self::Null,
            Parquet::Bool(value) => Self::Bool(*value),
            Parquet::Date(days) => Self::Integer((*days).into()),
            Parquet::Long(value) | Parquet::TimeMicros(value) | Parquet::TimestampMicros(value) => {
                Self::Integer(*value)
            }
            Parquet::Double(value) => Self::Double(*value),
            Parquet::Str(text) => Self::Bytes(Bytes::copy_from_slice(text.as_bytes())),
            Parquet::Bytes(bytes) => Self::Bytes(Bytes::copy_from_slice(bytes.data())),
            Parquet::Decimal(value) => Self::Decimal(BigInt::from_signed_bytes_be(value.data())),
            Parquet::Group(row) => Self::from_parquet_row(row)?,
            Parquet::ListInternal(list) => {
                Self::List(list.elements().iter().map(Self::from_parquet).collect::<Result<_>>()?)
            }
            _ => bail!(FOREIGN_TYPE),
        })
    }

    pub fn from_avro(value: Avro) -> Result<Self> {
        Ok(match value {
            Avro::Null => Self::Null,
            Avro::Boolean(value) => Self::Bool(value),
            Avro::Date(days) => Self::Integer(days.into()),
            Avro::Long(value) | Avro::TimeMicros(value) | Avro::TimestampMicros(value) => {
                Self::Integer(value)
            }
            Avro::Double(value) => Self::Double(value),
            Avro::String(text) => Self::Bytes(text.into()),
            Avro::Bytes(bytes) => Self::Bytes(bytes.into()),
            Avro::Decimal(value) => {
                Self::Decimal(BigInt::from_signed_bytes_be(&Vec::try_from(value)?))
            }
            Avro::Union(_, value) => Self::from_avro(*value)?,
            Avro::Array(items) => {
                Self::List(items.into_iter().map(Self::from_avro).collect::<Result<_>>()?)
            }
            Avro::Record(members) => {
                let member = |(name, value)| Ok((name, Self::from_avro(value)?));
                Self::Record(members.into_iter().map(member).collect::<Result<_>>()?)
            }
            _ => bail!(FOREIGN_TYPE),
        })
    }
}

/// Formats a decimal without trailing zeros, as BigQuery's `CAST(value AS STRING)` does.
pub fn format_decimal(unscaled: &BigInt, scale: u8) -> String {
    let scale = usize::from(scale);
    let digits = format!("{:0>width$}", unscaled.magnitude().to_string(), width = scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    let sign = if unscaled.sign() == Sign::Minus { "-" } else { "" };
    match fraction.trim_end_matches('0') {
        "" => format!("{sign}{whole}"),
        fraction => format!("{sign}{whole}.{fraction}"),
    }
}

const FOREIGN_TYPE: &str = "it holds a type that BigQuery does not export";
