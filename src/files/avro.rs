//! An Avro file's header and the row counts of its blocks, which are skipped unread.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Contents, Leaves, decimal};
use crate::table::schema::{Decimal, Kind};

pub const MAGIC: &[u8] = b"Obj\x01";
const SYNC_BYTES: u64 = 16;

/// A schema of 10,000 columns is about a megabyte, so a longer header is damage.
const MAX_HEADER_BYTES: usize = 32 << 20;

#[derive(Clone, Default)]
pub struct Blocks {
    /// The beginning of the header or of a block, until it is whole.
    partial: Vec<u8>,
    schema: Option<Vec<u8>>,
    to_skip: u64,
    rows: u64,
}

impl Blocks {
    pub fn feed(&mut self, chunk: &[u8]) {
        let joined;
        let mut input = chunk;
        if !self.partial.is_empty() {
            if self.partial.len() > MAX_HEADER_BYTES {
                return;
            }
            joined = [&std::mem::take(&mut self.partial), chunk].concat();
            input = &joined;
        }
        loop {
            let skipped = self.to_skip.min(input.len() as u64);
            self.to_skip -= skipped;
            input = &input[skipped as usize..];
            match self.read_beginning(input) {
                Some(rest) => input = rest,
                None => return self.partial = input.to_vec(),
            }
        }
    }

    /// What follows the header or a block's counts, if `input` holds them whole.
    fn read_beginning<'a>(&mut self, mut input: &'a [u8]) -> Option<&'a [u8]> {
        let mut body = 0;
        if self.schema.is_none() {
            self.schema = Some(header_schema(&mut input)?.to_vec());
        } else {
            let rows = read_long(&mut input)?.unsigned_abs();
            body = read_long(&mut input)?.unsigned_abs();
            self.rows = self.rows.saturating_add(rows);
        }
        self.to_skip = body.saturating_add(SYNC_BYTES);
        Some(input)
    }

    pub fn finish(&self) -> Result<Contents> {
        let schema = self.schema.as_ref().context("it has no Avro header")?;
        ensure!(self.partial.is_empty() && self.to_skip == 0, "it ends inside an Avro block");
        let mut leaves = Leaves::new();
        collect(&serde_json::from_slice(schema)?, String::new(), &mut leaves);
        Ok(Contents { rows: self.rows, leaves, statistics: Default::default() })
    }
}

pub fn read_long(input: &mut &[u8]) -> Option<i64> {
    let length = input.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    let zigzag = input
        .split_off(..length)?
        .iter()
        .rev()
        .fold(0_u64, |sum, byte| sum << 7 | u64::from(byte & 0x7f));
    Some((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
}

pub fn read_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(read_long(input)?).ok()?;
    input.split_off(..length)
}

fn header_schema<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    *input = input.strip_prefix(MAGIC)?;
    let mut schema = None;
    loop {
        let entries = read_long(input)?;
        if entries == 0 {
            return schema;
        }
        if entries < 0 {
            read_long(input)?;
        }
        for _ in 0..entries.unsigned_abs() {
            if let (b"avro.schema", value) = (read_bytes(input)?, read_bytes(input)?) {
                schema = Some(value);
            }
        }
    }
}

fn collect(schema: &Value, path: String, leaves: &mut Leaves) {
    if let Some(union) = schema.as_array() {
        return union
            .iter()
            .filter(|branch| *branch != "null")
            .for_each(|branch| collect(branch, path.clone(), leaves));
    }
    let digit = |name: &str| schema[name].as_u64().unwrap_or(0) as u8;
    let name = schema.as_str().or(schema["type"].as_str()).unwrap_or_default();
    let stored = match (name, schema["logicalType"].as_str()) {
        ("record", _) => {
            for field in schema["fields"].as_array().into_iter().flatten() {
                let name = field["name"].as_str().unwrap_or_default().to_lowercase();
                collect(
                    &field["type"],
                    if path.is_empty() { name } else { format!("{path}.{name}") },
                    leaves,
                );
            }
            return;
        }
        ("array", _) => return collect(&schema["items"], format!("{path}[]"), leaves),
        ("bytes", Some("decimal")) => {
            decimal(Decimal { precision: digit("precision"), scale: digit("scale") })
        }
        ("long", Some("timestamp-micros")) => Kind::Timestamp.sql(),
        ("long", Some("time-micros")) => Kind::Time.sql(),
        ("int", Some("date")) => Kind::Date.sql(),
        ("long", None) => Kind::Int64.sql(),
        ("double", _) => Kind::Float64.sql(),
        ("boolean", _) => Kind::Bool.sql(),
        ("string", _) => Kind::String.sql(),
        ("bytes", _) => Kind::Bytes.sql(),
        _ => format!("Avro's {schema}"),
    };
    leaves.insert(path, stored);
}

#[cfg(test)]
mod tests {
    use apache_avro::types::Value;
    use apache_avro::{Schema, Writer};

    use super::*;

    fn file(rows: i64) -> Vec<u8> {
        let schema =
            r#"{"type": "record", "name": "Root", "fields": [{"name": "Id", "type": "long"}]}"#;
        let schema = Schema::parse_str(schema).unwrap();
        let mut writer = Writer::new(&schema, Vec::new()).unwrap();
        for id in 0..rows {
            writer.append_value(Value::Record(vec![("Id".into(), Value::Long(id))])).unwrap();
        }
        writer.into_inner().unwrap()
    }

    #[test]
    fn rows_are_counted_however_the_file_is_cut_into_chunks() {
        for (rows, chunk) in [(0, 7), (20_000, 1), (20_000, 4099), (20_000, usize::MAX)] {
            let mut blocks = Blocks::default();
            file(rows).chunks(chunk).for_each(|chunk| blocks.feed(chunk));
            let leaves = Leaves::from([("id".into(), "INT64".into())]);
            assert_eq!(
                blocks.finish().unwrap(),
                Contents { rows: rows.unsigned_abs(), leaves, statistics: Default::default() }
            );
        }
    }

    #[test]
    fn a_truncated_file_has_no_count() {
        let (mut blocks, file) = (Blocks::default(), file(10));
        blocks.feed(&file[..file.len() - 1]);
        assert!(blocks.finish().is_err());
    }
}
