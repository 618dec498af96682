//! Reads the metadata of a source table, or of its date shards.

use std::collections::HashSet;

use anyhow::{Context, Result};
use futures::future::OptionFuture;
use futures::{StreamExt, TryStreamExt, stream};

use super::describe::read_stored_schema;
use super::survey::probe;
use super::{Replan, protection};
use crate::config::{Replication, ReplicationMode, Strategy};
use crate::google::GoogleError;
use crate::plan::reshape::Reading;
use crate::plan::selection::{Selection, shard_suffix};
use crate::run::Run;
use crate::table::key::Rule;
use crate::table::name::TableRef;
use crate::table::source::{SourceTable, TableKind};
use crate::table::state::ReplicaState;
use crate::table::value::SliceKey;

const CONCURRENT_SHARDS: usize = 16;

/// What can be learnt of the source without knowing the replica.
pub struct Found {
    /// Or the newest shard.
    pub table: SourceTable,
    /// Oldest first.
    pub shard_names: Option<Vec<TableRef>>,
    /// The outcome of [`protection::check`], unless a filter may need the request that it takes.
    pub protection: Option<Result<bool>>,
}

/// `None` for date shards of which there is none.
pub async fn find_source(run: &Run, job: &Replication) -> Result<Option<Found>> {
    let Some(prefix) = job.source.shard_prefix() else {
        let check = job
            .options
            .partition_filter
            .is_none()
            .then(|| protection::check_table(run, job, &job.source));
        let (table, protection) =
            tokio::join!(run.bigquery.table(&job.source), OptionFuture::from(check));
        let table = table?;
        let protection = protection.filter(|_| !table.kind.is_view());
        return Ok(Some(Found { table, shard_names: None, protection }));
    };
    let listed = run
        .bigquery
        .tables(&job.source)
        .await?
        .into_iter()
        .map(|table| table.table_reference.table_id);
    let mut names: Vec<_> = listed.filter(|name| shard_suffix(prefix, name).is_some()).collect();
    names.sort();
    let names: Vec<_> = names.iter().map(|name| job.source.sibling(name)).collect();
    let Some(newest) = names.last() else { return Ok(None) };
    Ok(Some(Found { table: shard(run, newest).await?, shard_names: Some(names), protection: None }))
}

/// An empty set of date shards, with the schema that the replica last saw.
pub async fn describe_no_shards(
    run: &Run,
    job: &Replication,
    state: Option<&ReplicaState>,
) -> Result<Found> {
    let stored = OptionFuture::from(state.map(|state| read_stored_schema(run, job, state))).await;
    let prefix = job.source.shard_prefix().unwrap_or_default();
    let message =
        || format!("no table of the dataset is named `{prefix}` and a date; check `table-name`");
    let stored = stored.transpose()?.flatten().with_context(message)?;
    let table = SourceTable {
        name: job.source.clone(),
        // No query may name it, and the types of a view's keys are found without naming it.
        kind: TableKind::View,
        location: run.bigquery.location_of(&job.source).await?.with_context(message)?,
        description: stored.description,
        fields: stored.source_fields,
        max_lengths: stored.max_lengths,
        partitioning: stored.source_partitioning,
        requires_partition_filter: false,
        partition_expiration_ms: None,
        expiry_ms: None,
        created_ms: 0,
        modified_ms: 0,
        rows: 0,
        bytes: 0,
        buffered_since_ms: None,
        has_pending_changes: false,
    };
    Ok(Found { table, shard_names: Some(Vec::new()), protection: None })
}

async fn shard(run: &Run, name: &TableRef) -> Result<SourceTable> {
    match run.bigquery.table(name).await {
        Err(error) if error.is_not_found() => {
            Err(Replan(format!("shard {} has just been dropped", name.table_id)).into())
        }
        found => Ok(found?),
    }
}

/// Only a dataset that can be listed, and lacks the table, proves that the table is gone.
pub async fn is_gone(run: &Run, job: &Replication, error: &anyhow::Error) -> Result<bool> {
    let options = &job.options;
    let is_about_all = options.partition_filter.is_none()
        && options.partition_limit.is_none()
        && !run.options.window.is_set();
    let propagates = options.strategy == Some(Strategy::PropagateDeletes)
        && options.mode != ReplicationMode::MetadataUpdate;
    let is_not_found = error.downcast_ref().is_some_and(GoogleError::is_not_found);
    // Expanding the glob has listed the dataset already.
    if options.has_left_glob || !(propagates && is_about_all && is_not_found) {
        return Ok(options.has_left_glob && is_not_found);
    }
    let listed = run.bigquery.tables(&job.source).await?;
    Ok(!listed
        .iter()
        .any(|table| table.table_reference.table_id.eq_ignore_ascii_case(&job.source.table_id)))
}

/// Describes the shards that the run may be about, and gives the days of the others.
pub async fn select_shards(
    run: &Run,
    job: &Replication,
    newest: &SourceTable,
    selection: &Selection,
    mut names: Vec<TableRef>,
) -> Result<(Vec<SourceTable>, Vec<SliceKey>)> {
    let mut left = Vec::new();
    if let [key] = selection.keys.as_slice()
        && key.rule == Rule::Shard
    {
        let prefix = job.source.shard_prefix().unwrap_or_default();
        let day = |name: &TableRef| {
            SliceKey::single(
                shard_suffix(prefix, &name.table_id).and_then(|id| key.value_of_partition(id)),
            )
        };
        let days: Vec<_> = names.iter().map(day).collect();
        let is_selectable =
            probe(run, selection, &newest.location, &days, &Reading::default()).await?;
        left = days
            .into_iter()
            .zip(is_selectable)
            .filter(|(_, is_selectable)| !is_selectable)
            .map(|(day, _)| day)
            .collect();
        let outside: HashSet<_> = left.iter().collect();
        names.retain(|name| !outside.contains(&day(name)));
    }
    let described = stream::iter(names).map(|name| async move {
        if name == newest.name { Ok(newest.clone()) } else { shard(run, &name).await }
    });
    Ok((described.buffered(CONCURRENT_SHARDS).try_collect().await?, left))
}
