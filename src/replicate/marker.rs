//! What a finished run leaves on a table, so that the next can tell cheaply that it has no work.
//! It is only a cache.

use std::fmt;

use itertools::Itertools;

use crate::config::Replication;
use crate::plan::blueprint::Source;
use crate::table::digest::digest;
use crate::table::state::settled_mark;
use crate::table::value::SliceKey;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UpToDateMarker {
    /// See [`hash_inputs`].
    pub input_hash: String,
    /// The sum of [`super::integrity::hash_files`] over the partitions; zero if it is unknown.
    pub file_hash: u128,
    /// Archived and kept partitions.
    pub archived_count: u64,
}

/// Equal while the source, the settings and the replica's list of partitions stay the same.
pub fn hash_inputs(basis: &str, job: &Replication, source: &Source, keys: &[SliceKey]) -> String {
    let expiry =
        source.tables().iter().map(|table| (table.partition_expiration_ms, table.expiry_ms));
    settled_mark(&digest(&(basis, expiry.collect_vec(), &job.options.filter_template)), keys)
}

impl UpToDateMarker {
    /// `None` for the marker of a release that did not record archives, which proves nothing.
    pub fn parse(text: &str) -> Option<Self> {
        let (input_hash, file_hash, archived_count) = text.split('/').collect_tuple()?;
        Some(Self {
            input_hash: input_hash.to_owned(),
            file_hash: u128::from_str_radix(file_hash, 16).ok()?,
            archived_count: archived_count.parse().ok()?,
        })
    }
}

impl fmt::Display for UpToDateMarker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{:x}/{}", self.input_hash, self.file_hash, self.archived_count)
    }
}
