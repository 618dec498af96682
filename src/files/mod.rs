//! What an exported file says about itself, learnt from its bytes as they stream past.

pub(crate) mod avro;
pub mod datum;
mod parquet;
pub mod statistics;

use std::collections::BTreeMap;

use anyhow::Result;
use bytes::Bytes;

pub use self::parquet::Footer;
use self::statistics::Statistics;
use crate::table::location::Location;
use crate::table::mapping::Format;
use crate::table::schema::{Decimal, Field, Kind};

/// Each value's lower-cased path, with `[]` after an array, and how the file stores it.
pub type Leaves = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contents {
    pub rows: u64,
    pub leaves: Leaves,
    /// Empty for Avro.
    pub statistics: Statistics,
}

/// A file in a replica's store, with what Iceberg's manifests say about it.
#[derive(Clone, Debug)]
pub struct StoredFile {
    pub location: Location,
    pub bytes: u64,
    pub rows: u64,
    pub statistics: Statistics,
}

impl StoredFile {
    /// Roughly, in bytes, with the allocator's overhead.
    pub fn memory(&self) -> usize {
        let Statistics { columns, spellings } = &self.statistics;
        let columns = columns.iter().map(|column| 240 + column.path.len());
        1000 + columns.chain(spellings.iter().map(|path| 40 + path.len())).sum::<usize>()
    }
}

impl Contents {
    pub fn stored_at(self, location: Location, bytes: u64) -> StoredFile {
        StoredFile { location, bytes, rows: self.rows, statistics: self.statistics }
    }
}

/// Holds a bounded part of a file, whatever the file's size.
#[derive(Clone)]
pub enum Scanner {
    Parquet(parquet::Tail),
    Avro(avro::Blocks),
}

impl Scanner {
    pub fn new(format: Format) -> Self {
        match format {
            Format::Parquet => Self::Parquet(parquet::Tail::default()),
            Format::Avro | Format::PlainAvro => Self::Avro(avro::Blocks::default()),
        }
    }

    /// Whether it needs a chunk that so many bytes follow.
    pub fn needs(&self, following: u64) -> bool {
        matches!(self, Self::Avro(_)) || following < parquet::TAIL_BYTES as u64
    }

    pub fn feed(&mut self, chunk: &Bytes) {
        match self {
            Self::Parquet(tail) => tail.feed(chunk),
            Self::Avro(blocks) => blocks.feed(chunk),
        }
    }

    pub fn finish(&self) -> Result<Footer> {
        match self {
            Self::Parquet(tail) => tail.footer(),
            Self::Avro(blocks) => blocks.finish().map(Footer::Read),
        }
    }
}

pub use self::parquet::read_footer;

/// How a file of `format` must store `fields` for their declared types to read right.
pub fn expected_leaves(fields: &[Field], format: Format) -> Leaves {
    let mut leaves = Leaves::new();
    for field in fields {
        let path =
            format!("{}{}", field.name.to_lowercase(), if field.is_repeated() { "[]" } else { "" });
        let stored = match (&field.kind, field.kind.decimal()) {
            (Kind::Struct(inner), _) => {
                leaves.extend(
                    expected_leaves(inner, format)
                        .into_iter()
                        .map(|(name, stored)| (format!("{path}.{name}"), stored)),
                );
                continue;
            }
            (_, Some(digits)) => decimal(digits),
            (kind, _) if format.exports_as_text(kind) => Kind::String.sql(),
            (Kind::Datetime, _) => Kind::Timestamp.sql(),
            (kind, _) => kind.sql(),
        };
        leaves.insert(path, stored);
    }
    leaves
}

fn decimal(digits: Decimal) -> String {
    format!("DECIMAL({}, {})", digits.precision, digits.scale)
}

/// The first way in which `found` is not what was declared. Only `spare` columns may be extra.
pub fn mismatch(expected: &Leaves, found: &Leaves, spare: impl Fn(&str) -> bool) -> Option<String> {
    let wrong = expected.iter().find_map(|(path, declared)| match found.get(path) {
        None => Some(format!("the export lacks column `{path}`")),
        Some(stored) if stored != declared => {
            Some(format!("the export has column `{path}` as {stored}, not {declared}"))
        }
        Some(_) => None,
    });
    let extra = || found.keys().find(|path| !expected.contains_key(*path) && !spare(path));
    wrong.or_else(|| extra().map(|path| format!("the export has an unexpected column `{path}`")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_files_memory_includes_every_path_that_it_holds() {
        let path = "n".repeat(10_000);
        let column = statistics::ColumnStatistics {
            path: path.clone(),
            bytes: 0,
            nulls: None,
            lower: None,
            upper: None,
        };
        let statistics = Statistics { columns: vec![column; 2], spellings: vec![path; 3] };
        let contents = Contents { rows: 1, leaves: Leaves::new(), statistics };
        let memory = contents.stored_at("s3://bucket/file".parse().unwrap(), 1).memory();
        assert!((50_000..55_000).contains(&memory), "{memory}");
    }

    #[test]
    fn a_file_must_store_what_is_declared() {
        let leaves = |kind, extra: &[&str]| {
            let mut fields =
                vec![Field::new("S", Kind::Struct(vec![Field::new("n", kind)])).repeated()];
            fields.extend(extra.iter().map(|name| Field::new(name, Kind::Date)));
            expected_leaves(&fields, Format::Parquet)
        };
        let declared = leaves(Kind::Numeric(None), &[]);
        let check = |found| mismatch(&declared, &found, |path| path == "day");
        assert_eq!(check(leaves(Kind::Numeric(None), &["day"])), None);
        assert_eq!(
            check(leaves(Kind::Numeric(None), &["email"])).unwrap(),
            "the export has an unexpected column `email`"
        );
        assert_eq!(
            check(leaves(Kind::BigNumeric(None), &[])).unwrap(),
            "the export has column `s[].n` as DECIMAL(76, 38), not DECIMAL(38, 9)"
        );
    }
}
