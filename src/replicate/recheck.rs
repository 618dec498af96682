//! Confirms that what a plan assumed about the source still holds.

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::Replan;
use super::queries::Queries;
use crate::google::found;
use crate::plan::blueprint::Blueprint;
use crate::plan::reshape::Reading;
use crate::plan::selection::Role;
use crate::plan::slices::Slice;
use crate::run::Run;
use crate::table::source::{NULL_PARTITION, SourcePartition, SourceTable};

/// Asks for a new plan unless `table` still has the schema that was read. What was listed or
/// queried since then belongs to the same version of the table.
pub async fn confirm_schema(run: &Run, table: &SourceTable) -> Result<()> {
    let now =
        run.unless_stopped(async { Ok(found(run.bigquery.table(&table.name).await)?) }).await?;
    ensure!(
        now.is_some_and(|now| (now.created_ms, &now.fields) == (table.created_ms, &table.fields)),
        Replan(format!("{} was redefined while it was read", table.name))
    );
    Ok(())
}

/// Asks for a new plan unless the source still has rows in each of `slices`. A query that found
/// none then shows that the row filter passes none, and not that the partition has just expired.
pub async fn confirm_presence(run: &Run, plan: &Blueprint, slices: &[&Slice]) -> Result<()> {
    let table = &plan.source.table;
    let mut is_present = plan.selection.has(Role::FiltersRows);
    if plan.source.shards.is_some() {
        for shard in slices.iter().filter_map(|slice| plan.source.tables().get(slice.table?)) {
            let now = found(run.bigquery.table(&shard.name).await)?;
            is_present &= now.is_some_and(|now| now.rows > 0 || now.buffered_since_ms.is_some());
        }
    } else if is_present {
        let mut partitions = run.partitions(&table.name, &table.location).await?;
        partitions.retain(|partition| partition.rows > 0);
        let get_id = |partition: &SourcePartition| {
            plan.selection.keys[0]
                .value_of_partition(&partition.id)
                .unwrap_or(NULL_PARTITION.into())
        };
        let ids: std::collections::HashSet<_> = partitions.iter().map(get_id).collect();
        // A slice without a size was counted by a query, since the listing does not show its rows.
        is_present = slices.iter().all(|slice| slice.bytes.is_none() || ids.contains(&slice.id));
    }
    ensure!(is_present, Replan("a partition lost all its rows while it was read".into()));
    Ok(())
}

/// Whether any selected row passes the row filter, also in other processes' partitions.
pub async fn has_matching_row(plan: &Blueprint, queries: &Queries<'_>) -> Result<bool> {
    let terms = plan.selection.terms.iter().map(|(_, term)| term).collect_vec();
    let query = plan.build_key_count_sql(&plan.selection.keys, &terms, &Reading::default(), 1);
    Ok(!queries.rows(&query, None).await?.is_empty())
}
