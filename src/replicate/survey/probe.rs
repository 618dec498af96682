//! Evaluates a filter on partition values, with queries that read no table.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use itertools::Itertools;

use crate::plan::reshape::Reading;
use crate::plan::selection::Selection;
use crate::run::Run;
use crate::table::value::SliceKey;

/// Keeps a probe well under BigQuery's limit on the length of a query.
const PROBE_BYTES: usize = 400_000;

/// For each of `keys`, whether the run could select it. False only if the key proves that it cannot.
pub async fn probe(
    run: &Run,
    selection: &Selection,
    location: &str,
    keys: &[SliceKey],
    reading: &Reading,
) -> Result<Vec<bool>> {
    let mut is_selectable = keys.iter().map(|key| selection.in_window(key)).collect_vec();
    let in_window = is_selectable.iter().positions(|is_in| *is_in).collect_vec();
    if selection.choosing_terms().next().is_none() || in_window.is_empty() {
        return Ok(is_selectable);
    }
    let get_size =
        |index: &usize| keys[*index].hive_values().map(|value| 3 * value.len() + 100).sum();
    let max_key_bytes: usize = in_window.iter().map(get_size).max().unwrap_or(1);
    let batches = in_window.chunks((PROBE_BYTES / max_key_bytes.max(1)).max(1));
    let run_batch = |batch: &[usize]| {
        let keys = batch.iter().map(|&index| keys[index].clone()).collect_vec();
        let query = selection.probe_sql(&keys, reading.get_time_sql().as_deref());
        async move {
            run.small_query(&query, location).await.context("`partition-filter` cannot be used")
        }
    };
    let results = try_join_all(batches.clone().map(run_batch).collect_vec()).await?;
    for (batch, rows) in batches.zip(results) {
        ensure!(
            rows.len() == batch.len(),
            "BigQuery evaluated the filter on {} of {} partitions; run again",
            rows.len(),
            batch.len()
        );
        for row in rows {
            let index = batch.get(row.count(0)? as usize);
            let index = index.context("BigQuery evaluated the filter on an unknown partition")?;
            is_selectable[*index] = row.text(1) == Some("true");
        }
    }
    Ok(is_selectable)
}
