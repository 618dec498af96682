//! What there is to load: files, and what a catalog says about them.

mod files;
mod hive;
mod replica;

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use jiff::civil::DateTime;

use super::shape::Shape;
use crate::config::loads::{FileFormat, Load, LoadConfig};
use crate::run::Stores;
use crate::store::Store;
use crate::table::location::Location;
use crate::table::period::Unit;
use crate::table::schema::Field;

pub const HIVE: &str = "hive:";

pub struct Source {
    pub files: Vec<SourceFile>,
    pub table: Option<LakeTable>,
}

#[derive(Clone)]
pub struct SourceFile {
    /// As the user would write it.
    pub name: String,
    pub location: Location,
    pub store: Arc<dyn Store>,
    pub size: u64,
    pub format: FileFormat,
    /// Its place in [`LakeTable::partitions`].
    pub partition: usize,
}

pub struct LakeTable {
    /// It has no fields if the catalog leaves them to the files.
    pub shape: Shape,
    /// bqferry wrote it, so its values are spelled as the type mapping says.
    pub is_replica: bool,
    /// The columns whose values come from the partitions.
    pub keys: Vec<Field>,
    pub partitions: Vec<Partition>,
    pub window: Option<Window>,
}

/// `--from` and `--to`, widened to whole partitions of the source.
pub struct Window {
    /// The column that the partitions are chosen by.
    pub column: String,
    /// It begins and ends with a period of this length.
    pub unit: Unit,
    pub ends: [DateTime; 2],
}

pub struct Partition {
    pub location: String,
    /// One for each of [`LakeTable::keys`].
    pub values: Vec<Option<String>>,
    /// How many bqferry wrote there.
    pub rows: Option<u64>,
}

impl Source {
    pub async fn find(load: &Load, config: &LoadConfig, stores: &Stores) -> Result<Self> {
        match load.source.strip_prefix(HIVE) {
            Some(name) => hive::find(name, &load.options, config, stores).await,
            None => Ok(Self { files: files::find(load, config, stores).await?, table: None }),
        }
    }

    pub fn keys(&self) -> &[Field] {
        self.table.as_ref().map_or(&[], |table| &table.keys)
    }

    pub fn values_of(&self, file: &SourceFile) -> &[Option<String>] {
        self.table.as_ref().map_or(&[], |table| &table.partitions[file.partition].values)
    }
}

impl SourceFile {
    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let bytes = self.store.get(&self.location.path, Some(range.clone())).await?;
        let bytes = bytes.context("it was deleted while it was read; run again")?;
        ensure!(
            bytes.len() as u64 == range.end - range.start,
            "it changed while it was read; run again"
        );
        Ok(bytes)
    }
}

/// Hive's readers pass over markers such as `_SUCCESS`, and over unfinished output.
fn is_hidden(relative_path: &str) -> bool {
    let is_marker = |part: &str| part.starts_with(['_', '.']) || part.ends_with("$folder$");
    relative_path.split('/').any(is_marker)
}
