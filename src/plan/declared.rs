//! The columns that a replica declares: the chosen ones, without its keys, fit for every shard.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::blueprint::Source;
use super::columns;
use super::evolve::{Change, evolve, may_be_renamed};
use super::selection::Selection;
use crate::config::{ColumnChoice, Replication};
use crate::table::column::Column;
use crate::table::key::Rule;
use crate::table::mapping::Mapping;
use crate::table::name::hive_column_name;
use crate::table::schema::{self, Field};

/// `declared` and `purged` are the existing replica's columns and purged exclusions.
pub fn wanted_fields(
    job: &Replication,
    source: &Source,
    selection: &Selection,
    all: &[Field],
    (declared, purged): (&[Column], &BTreeSet<String>),
) -> Result<Vec<Field>> {
    let options = &job.options;
    // An older shard vouches for a name only if the newest cannot have it under another.
    let newest = &source.table.fields;
    let older = source
        .tables()
        .iter()
        .map(|table| &table.fields)
        .dedup()
        .filter(|older| !may_be_renamed(older, newest));
    columns::check_names(
        &options.columns,
        &older.fold(newest.clone(), |known, older| columns::union(older, &known)),
        purged,
    )?;
    let mut wanted = columns::choose(all, &options.columns);
    if !options.protected_as_visible {
        columns::refuse_protected(&wanted, declared)?;
        columns::refuse_protected(
            &selection
                .key_inputs()
                .filter_map(|path| schema::find(all, path))
                .cloned()
                .collect_vec(),
            declared,
        )?;
    }
    if matches!(options.columns, ColumnChoice::Except(_)) {
        refuse_excluded_keys(selection, &wanted, all)?;
    }
    for key in &selection.keys {
        let own_column = key.column().filter(|_| key.is_its_column());
        if let Some(position) =
            wanted.iter().position(|field| hive_column_name(&field.name) == key.name)
        {
            ensure!(
                own_column.is_some_and(|column| wanted[position].is_named(column)),
                "partition key `{0}` has the name of a column; give it another, as in \
                 `partition-by: [\"{1} AS {0}_key\"]`",
                key.name,
                if key.rule == Rule::Shard {
                    key.name.clone()
                } else {
                    key.value_sql().replace('`', "")
                }
            );
            // Iceberg partitions by a column that stays in its place, and in the files.
            if !options.iceberg {
                wanted.remove(position);
            }
        }
    }
    ensure!(
        !wanted.is_empty(),
        "no column is left beside the partition keys, and a Hive table needs one; \
         choose more columns, or set `partition-by: none`"
    );
    Ok(wanted)
}

/// A period or a range says less than its column does. Any other key may say as much.
fn refuse_excluded_keys(selection: &Selection, kept: &[Field], all: &[Field]) -> Result<()> {
    for (index, key) in selection.keys.iter().enumerate() {
        let may_reveal = key.is_its_column() || matches!(key.rule, Rule::Expression { .. });
        let mut inputs = selection.inputs_of(index).filter(|_| may_reveal);
        if let Some(path) = inputs.find(|path| schema::find(kept, path) != schema::find(all, path))
        {
            bail!(
                "column `{}` is excluded, but its values could be in the replica as partition key \
                 `{}`; set another `partition-by`, or list what to keep under `columns` instead",
                path.join("."),
                key.name
            );
        }
    }
    Ok(())
}

/// The columns for `wanted`, which every shard's files must fit.
pub fn columns_of(
    mapping: &Mapping,
    source: &Source,
    wanted: &[Field],
    all: &[Field],
) -> Result<Vec<Column>> {
    let fresh = mapping.columns(wanted)?;
    for shard in source.shards.iter().flatten().dedup_by(|a, b| a.fields == b.fields) {
        let own = columns::present(&shard.fields, wanted);
        let own =
            mapping.columns(&own).with_context(|| format!("shard {}", shard.name.table_id))?;
        if let Some(change) = evolve(&own, &fresh, all, mapping.format)
            .1
            .iter()
            .find(|c| matches!(c, Change::Retyped { .. }))
        {
            bail!(
                "after shard {}, {change}, and one table cannot hold both; list the column under \
                 `exclude-columns`, or choose only shards of one kind with `partition-filter`",
                shard.name.table_id
            );
        }
    }
    Ok(fresh)
}
