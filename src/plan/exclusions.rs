//! What `exclude-columns` means for an existing replica: what is purged, and what must not leak.

use std::collections::BTreeSet;

use anyhow::Result;
use itertools::Itertools;

use super::blueprint::Source;
use super::evolve::Change;
use super::identity::{ExclusionRisk, find_exclusion_risks};
use super::selection::shard_suffix;
use crate::config::{ColumnChoice, Replication};
use crate::table::column::{Column, HiveType};
use crate::table::digest::digest;
use crate::table::name::hive_column_name;
use crate::table::schema::ByName;
use crate::table::state::{ReplicaState, StoredSchema};

fn get_exclusions(choice: &ColumnChoice) -> &[String] {
    if let ColumnChoice::Except(names) = choice { names } else { &[] }
}

/// A source column's dotted path in the replica.
pub fn to_replica_path(name: &str) -> String {
    name.split('.').map(hive_column_name).join(".")
}

/// Whether the replica replicates, or keeps the old values of, the column at `path`.
pub fn is_declared(columns: &[Column], path: &str) -> bool {
    let (first, rest) = path.split_once('.').map_or((path, None), |(a, b)| (a, Some(b)));
    let column = columns.iter().find(|column| column.name == first && !column.withdrawn);
    column.is_some_and(|column| rest.is_none_or(|rest| is_declared(column.children(), rest)))
}

/// An entry of [`crate::table::state::SettingsHistory::purged`].
pub fn get_purge_digest(name: &str) -> String {
    digest(&to_replica_path(name))
}

/// The exclusions that have purged a column, with those that name one of `stored` now.
pub fn collect_purged(
    choice: &ColumnChoice,
    state: Option<&ReplicaState>,
    stored: Option<&StoredSchema>,
) -> BTreeSet<String> {
    let is_stored = |name: &&String| {
        stored.is_some_and(|stored| is_declared(&stored.columns, &to_replica_path(name)))
    };
    let purged_now =
        get_exclusions(choice).iter().filter(is_stored).map(|name| get_purge_digest(name));
    state.iter().flat_map(|state| state.history.purged.clone()).chain(purged_now).collect()
}

/// Stops replicating the excluded columns that stay declared because the source has dropped them.
pub fn withdraw_dropped(
    choice: &ColumnChoice,
    columns: &mut Vec<Column>,
    changes: &mut Vec<Change>,
) {
    for name in get_exclusions(choice) {
        if let Some(path) = withdraw(columns, &to_replica_path(name)) {
            changes.retain(|change| *change != Change::Dropped(path.clone()));
            changes.push(Change::Withdrawn(path));
        }
    }
    // Only a field has neighbours whose positions must be kept.
    columns.retain(|column| !column.withdrawn);
}

/// Returns the path that was withdrawn: that of a parent, if `path` was its last field.
fn withdraw(columns: &mut [Column], path: &str) -> Option<String> {
    let (first, rest) = path.split_once('.').map_or((path, None), |(a, b)| (a, Some(b)));
    let column = columns.iter_mut().find(|column| column.name == first && !column.withdrawn)?;
    if let Some(rest) = rest {
        let HiveType::Struct(fields) = &mut column.hive_type else { return None };
        let inner = withdraw(fields, rest)?;
        if !fields.iter().all(|field| field.withdrawn) {
            return Some(format!("{first}.{inner}"));
        }
    }
    column.withdrawn = true;
    Some(first.to_owned())
}

/// Fails if an excluded column may have been renamed to a replicated name. Returns a risk that
/// only a comparison of values can rule out.
pub fn check_renames(
    job: &Replication,
    source: &Source,
    state: &ReplicaState,
    stored: &StoredSchema,
) -> Result<Option<ExclusionRisk>> {
    let choice = &job.options.columns;
    let mut risks = find_exclusion_risks(&stored.source_fields, &source.table.fields, choice);
    if let (Some(shards), Some(prefix)) = (&source.shards, job.source.shard_prefix()) {
        // A new shard that lacks a column has renamed nothing in place.
        risks.retain(|risk| !risk.may_be_plain_drop);
        let copied_days: BTreeSet<_> =
            state.slices.iter().filter_map(|key| Some(key.value(0)?.replace('-', ""))).collect();
        let copied = shards.iter().filter(|shard| {
            shard_suffix(prefix, &shard.name.table_id).is_some_and(|day| copied_days.contains(day))
        });
        let known = ByName::new(&stored.source_fields);
        for fields in copied.map(|shard| &shard.fields).dedup() {
            let found = find_exclusion_risks(&stored.source_fields, fields, choice);
            risks.extend(found.into_iter().filter(|risk| {
                known.at(&risk.replicated).is_none()
                    && !is_declared(&stored.columns, &to_replica_path(&risk.replicated))
            }));
        }
    }
    match risks.iter().find(|risk| !risk.may_be_plain_drop) {
        Some(risk) => Err(risk.to_error()),
        None => Ok(risks.pop()),
    }
}

/// Pairs of a column that is dropped or withdrawn and an added column of the same type.
pub fn find_possible_renames(
    old: &[Column],
    new: &[Column],
    changes: &[Change],
) -> Vec<(String, String)> {
    let find = |columns: &'_ [Column], path: &str| {
        columns.iter().find(|column| column.name == path).map(Column::declared_type)
    };
    let added = changes.iter().filter_map(|change| match change {
        Change::Added(path) => Some((find(new, path)?, path)),
        _ => None,
    });
    let added = added.into_group_map();
    let pair = |change: &Change| match change {
        Change::Dropped(path) | Change::Withdrawn(path) => {
            Some((path.clone(), added.get(&find(old, path)?)?[0].clone()))
        }
        _ => None,
    };
    changes.iter().filter_map(pair).collect()
}
