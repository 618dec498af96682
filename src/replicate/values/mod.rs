//! Checksums of every value, computed by BigQuery over the source and by us over a replica's files.

mod checksum;
mod find;
mod overlap;
mod partition_files;
mod read;

use std::collections::HashMap;

use anyhow::{Context, Result};
use itertools::Itertools;

use self::checksum::tally_sql;
pub use self::checksum::{Checksums, Tally};
pub use self::find::{Found, find_files, is_seen_by_readers};
pub use self::overlap::{RowOverlap, count_common_rows};
pub use self::partition_files::{FileIndex, PartitionFiles};
pub use self::read::inspect;
use super::queries::Queries;
pub use crate::files::datum;
use crate::plan::blueprint::Blueprint;
use crate::plan::reshape::Reading;
use crate::plan::slices::Slice;
use crate::plan::spread::ranges_sql;
use crate::table::value::SliceKey;

/// What the source's rows add up to for each of `slices`, in one scan. Without `checksums` it only counts.
pub async fn source_tallies(
    plan: &Blueprint,
    slices: &[&Slice],
    reading: &Reading,
    checksums: Option<&Checksums>,
    queries: &Queries<'_>,
) -> Result<HashMap<SliceKey, Tally>> {
    let keys = &plan.selection.keys;
    let within = plan.pruning_key().and_then(|index| {
        ranges_sql(
            &keys[index],
            slices.iter().map(|slice| (slice.key.value(index), slice.rank)).collect(),
        )
    });
    let source = plan.freeze(&Reading { within, ..reading.clone() }).select;
    let key_texts = keys
        .iter()
        .enumerate()
        .map(|(index, key)| key.text_sql(&format!("bqferry_key{index}")))
        .collect_vec();
    let count_only = [Vec::new()];
    let selected = slices.iter().map(|slice| slice.key.clone()).collect_vec();
    let respell = plan.respeller(&selected);
    let mut tallies: HashMap<_, Tally> = HashMap::new();
    for group in checksums.map_or(&count_only[..], |all| &all.groups) {
        for row in queries.rows(&tally_sql(&source, &key_texts, group), None).await? {
            let (key, numbers) =
                row.0.split_at_checked(keys.len()).context("BigQuery gave a short row")?;
            let tally = tallies.entry(respell(SliceKey(key.to_vec()))).or_default();
            tally.rows = row.count(keys.len())?;
            for sum in numbers.iter().skip(1) {
                let sum = sum.as_deref().and_then(|sum| sum.parse::<u128>().ok());
                tally.sums.push(sum.context("BigQuery gave no checksum")?);
            }
        }
    }
    Ok(tallies)
}
