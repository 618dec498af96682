//! Rewrites an Avro container file by block. Unchanged values are copied in their encoded form.

use std::io::{BufRead, BufReader, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value;
use apache_avro::{Codec, Schema};
use bytes::Bytes;
use num_bigint::BigInt;

use super::avro_schema::{Layout, transform_schema};
use super::range_reader::RangeReader;
use super::transform::{CastValue, Transform};
use crate::files::avro::{MAGIC, read_bytes, read_long};
use crate::files::datum::Datum;
use crate::files::{Contents, Footer, Scanner};
use crate::table::mapping::Format;

const INVALID_ROW: &str = "an Avro block ends inside a row";

type SyncMarker = [u8; 16];

/// Other header metadata is dropped, since it may describe or quote removed data.
struct Header {
    schema: serde_json::Value,
    codec: Codec,
    sync_marker: SyncMarker,
}

pub fn rewrite_avro(
    file: &RangeReader,
    transform: &Transform,
    mut output: impl Write,
) -> Result<Contents> {
    let mut input = BufReader::new(file.open_at(0));
    let mut header = read_header(&mut input)?;
    let source_schema =
        transform.has_row_filter().then(|| Schema::parse(header.schema.clone())).transpose()?;
    let row_decoder =
        source_schema.as_ref().map(|schema| GenericDatumReader::builder(schema).build());
    let row_decoder = row_decoder.transpose()?;
    let layout = transform_schema(&mut header.schema, transform)?;

    let (mut scanner, mut expected_rows) = (Scanner::new(Format::Avro), 0);
    let mut write_output = |bytes: Vec<u8>| {
        let bytes = Bytes::from(bytes);
        scanner.feed(&bytes);
        output.write_all(&bytes)
    };
    write_output(encode_header(&header))?;
    while !input.fill_buf()?.is_empty() {
        let (source_rows, block) = read_block(&mut input, &header)?;
        let (mut remaining, mut rows, mut row_count) = (&block[..], Vec::new(), 0);
        for _ in 0..source_rows {
            file.check_cancelled()?;
            if let Some(decoder) = &row_decoder {
                let mut after_row = remaining;
                if !transform.keeps_row(&Datum::from_avro(decoder.read_value(&mut after_row)?)?) {
                    remaining = after_row;
                    continue;
                }
            }
            transcode_value(&layout, &mut remaining, &mut rows)?;
            row_count += 1;
        }
        ensure!(remaining.is_empty(), "an Avro block has data after its {source_rows} rows");
        if row_count > 0 {
            write_output(encode_block(row_count, rows, &header)?)?;
        }
        expected_rows += row_count.unsigned_abs();
    }
    let Footer::Read(contents) = scanner.finish()? else { bail!("the rewritten file is not Avro") };
    ensure!(
        contents.rows == expected_rows,
        "the rewritten file has {} rows, expected {expected_rows}",
        contents.rows
    );
    Ok(contents)
}

fn read_header(input: &mut impl Read) -> Result<Header> {
    let mut magic = [0; MAGIC.len()];
    ensure!(input.read_exact(&mut magic).is_ok() && magic == MAGIC, "it has no Avro header");
    let schema = Schema::parse_str(r#"{"type": "map", "values": "bytes"}"#)?;
    let metadata = GenericDatumReader::builder(&schema).build()?.read_value(input)?;
    let get_entry = |key: &str| match &metadata {
        Value::Map(entries) if let Some(Value::Bytes(bytes)) = entries.get(key) => Some(&bytes[..]),
        _ => None,
    };
    let schema = get_entry("avro.schema").context("its Avro header has no schema")?;
    let codec = str::from_utf8(get_entry("avro.codec").unwrap_or(b"null"))?;
    Ok(Header {
        schema: serde_json::from_slice(schema)?,
        codec: codec.parse().ok().with_context(|| format!("unknown Avro codec `{codec}`"))?,
        sync_marker: read_sync_marker(input)?,
    })
}

fn read_sync_marker(input: &mut impl Read) -> Result<SyncMarker> {
    let mut marker = SyncMarker::default();
    input.read_exact(&mut marker).context("it ends before an Avro sync marker")?;
    Ok(marker)
}

/// Returns the block's row count and its decompressed rows.
fn read_block(input: &mut impl Read, header: &Header) -> Result<(u64, Vec<u8>)> {
    let decoder = GenericDatumReader::builder(&Schema::Long).build()?;
    let (Value::Long(row_count @ 0..), Value::Long(length @ 0..)) =
        (decoder.read_value(input)?, decoder.read_value(input)?)
    else {
        bail!("an Avro block has a negative row count or length");
    };
    let mut block = Vec::new();
    input.by_ref().take(length.unsigned_abs()).read_to_end(&mut block)?;
    ensure!(
        read_sync_marker(input)? == header.sync_marker,
        "an Avro block has a wrong sync marker"
    );
    header.codec.decompress(&mut block)?;
    Ok((row_count.unsigned_abs(), block))
}

fn encode_header(header: &Header) -> Vec<u8> {
    let (mut output, schema) = (MAGIC.to_vec(), header.schema.to_string());
    let entries = [["avro.schema", &schema], ["avro.codec", header.codec.into()]];
    write_long(entries.len() as i64, &mut output);
    entries.as_flattened().iter().for_each(|text| write_bytes(text.as_bytes(), &mut output));
    write_long(0, &mut output);
    output.extend(header.sync_marker);
    output
}

fn encode_block(row_count: i64, mut rows: Vec<u8>, header: &Header) -> Result<Vec<u8>> {
    header.codec.compress(&mut rows)?;
    let mut output = Vec::new();
    write_long(row_count, &mut output);
    write_bytes(&rows, &mut output);
    output.extend(header.sync_marker);
    Ok(output)
}

/// Consumes one value from `input`, and appends its transformed encoding to `output`.
fn transcode_value(layout: &Layout, input: &mut &[u8], output: &mut Vec<u8>) -> Result<()> {
    match layout {
        Layout::Fixed(length) => output.extend(input.split_off(..*length).context(INVALID_ROW)?),
        Layout::Varint => write_long(read_long(input).context(INVALID_ROW)?, output),
        Layout::LengthPrefixed => write_bytes(read_bytes(input).context(INVALID_ROW)?, output),
        Layout::CastLong(conversion) => {
            let integer = read_long(input).context(INVALID_ROW)?;
            write_cast_value(conversion.convert_value(&integer.into())?, output);
        }
        Layout::CastDecimal(conversion) => {
            let unscaled = BigInt::from_signed_bytes_be(read_bytes(input).context(INVALID_ROW)?);
            write_cast_value(conversion.convert_value(&unscaled)?, output);
        }
        Layout::Array(items) => loop {
            let count = read_long(input).context(INVALID_ROW)?;
            // A negative count precedes the items' size in bytes, which the output omits.
            if count < 0 {
                read_long(input).context(INVALID_ROW)?;
            }
            write_long(count.saturating_abs(), output);
            if count == 0 {
                break;
            }
            (0..count.unsigned_abs()).try_for_each(|_| transcode_value(items, input, output))?;
        },
        Layout::Union(branches) => {
            let index = read_long(input).context(INVALID_ROW)?;
            let branch = usize::try_from(index).ok().and_then(|index| branches.get(index));
            let branch = branch.with_context(|| format!("an Avro union has no branch {index}"))?;
            write_long(index, output);
            transcode_value(branch, input, output)?;
        }
        Layout::Record(fields) => {
            fields.iter().try_for_each(|field| transcode_value(field, input, output))?;
        }
        Layout::Removed(layout) => {
            let length = output.len();
            transcode_value(layout, input, output)?;
            output.truncate(length);
        }
        Layout::Placeholder => write_long(0, output),
    }
    Ok(())
}

fn write_cast_value(value: CastValue, output: &mut Vec<u8>) {
    match value {
        CastValue::Decimal(unscaled) => write_bytes(&unscaled.to_signed_bytes_be(), output),
        CastValue::Double(double) => output.extend(double.to_le_bytes()),
        CastValue::Text(text) => write_bytes(text.as_bytes(), output),
    }
}

fn write_long(value: i64, output: &mut Vec<u8>) {
    let mut zigzag = ((value << 1) ^ (value >> 63)).cast_unsigned();
    while zigzag >= 0x80 {
        output.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    output.push(zigzag as u8);
}

fn write_bytes(bytes: &[u8], output: &mut Vec<u8>) {
    write_long(bytes.len() as i64, output);
    output.extend(bytes);
}
