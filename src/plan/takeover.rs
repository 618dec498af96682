//! Going on with a table that Circus Train made, so that no query over it has to change.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};

use super::blueprint::Blueprint;
use super::evolve::{Change, evolve};
use super::keys;
use super::selection::{Role, Selection};
use crate::config::{PartitionBy, Replication, Strategy};
use crate::table::circus_train::{self, Inheritance, raw_value, timestamp_of_raw};
use crate::table::column::{Column, HiveType};
use crate::table::key::Key;
use crate::table::mapping::{Format, TimeAs};
use crate::table::name::hive_column_name;
use crate::table::schema::Kind;
use crate::table::source::SourceTable;
use crate::table::state::{ReplicaState, StoredSchema};
use crate::table::value::SliceKey;

/// `job` with the defaults of the replica's kind: Iceberg's, or Circus Train's if it is or was that.
pub fn with_inherited_defaults(job: &Replication, state: Option<&ReplicaState>) -> Replication {
    let mut job = job.clone();
    if job.options.iceberg || state.is_some_and(|state| state.iceberg.is_some()) {
        (job.options.iceberg, job.options.format) = (true, Some(Format::Parquet));
        job.options.types.datetime.get_or_insert(TimeAs::Timestamp);
    }
    if state.is_some_and(|state| state.format == Format::PlainAvro)
        && job.options.format != Some(Format::Parquet)
    {
        job.options.format = Some(Format::PlainAvro);
        job.options.types.widens_numeric = state.is_some_and(ReplicaState::is_partitioned);
        job.options.is_strategy_inherited = job.options.strategy.is_none();
        job.options.strategy.get_or_insert(Strategy::Upsert);
    }
    job
}

/// The keys and the schema that bqferry would have recorded, had it made the table.
pub fn adopt(
    job: &Replication,
    inheritance: &Inheritance,
    table: &SourceTable,
) -> Result<(Vec<Key>, StoredSchema)> {
    let mut as_it_was = job.clone();
    as_it_was.options.partition_by = PartitionBy::Keys(Vec::from_iter(inheritance.key.clone()));
    let keys = keys::requested(&as_it_was, table, None)
        .context("Circus Train's table is partitioned by a column of the source")?;
    let keys = keys
        .into_iter()
        .map(|key| Key { hive_type: HiveType::String, has_raw_values: true, ..key })
        .collect();

    let mut columns = stored_columns(inheritance).context(
        "Circus Train's table cannot be taken over; drop the partitions that differ, or run once with --start-over to replace it",
    )?;
    columns.retain(|column| {
        inheritance.key.as_deref().is_none_or(|key| hive_column_name(key) != column.name)
    });
    let schema = StoredSchema {
        columns,
        description: None,
        source_fields: table.fields.clone(),
        source_partitioning: None,
        epoch: 0,
        max_lengths: Default::default(),
    };
    Ok((keys, schema))
}

/// The table's columns, with the types that its partitions' files really have. One schema will
/// be read over all of them, and a reader takes a decimal's scale from it without looking.
fn stored_columns(inheritance: &Inheritance) -> Result<Vec<Column>> {
    let mut in_files = Vec::new();
    for schema in &inheritance.partition_schemas {
        let (merged, changes) =
            evolve(&in_files, &circus_train::columns(schema)?, &[], Format::PlainAvro);
        if let Some(change) = changes.iter().find(|change| matches!(change, Change::Retyped { .. }))
        {
            bail!("from one of its partitions to another, {change}");
        }
        in_files = merged;
    }
    let declared = inheritance.avro_schema.as_deref().map(circus_train::columns).transpose()?;
    Ok(evolve(&declared.unwrap_or_default(), &in_files, &[], Format::PlainAvro).0)
}

/// Circus Train's documentation says that a filter filters rows, and its code did not.
pub fn refuse_unclear_filter(job: &Replication, selection: &Selection) -> Result<()> {
    let is_unsaid =
        job.options.format == Some(Format::PlainAvro) && job.options.filter_meaning.is_none();
    let Some(term) = selection.terms(Role::FiltersRows).next().filter(|_| is_unsaid) else {
        return Ok(());
    };
    if selection.keys.is_empty() {
        bail!(
            "Circus Train ignored the filter `{}` on this unpartitioned table and copied every row; remove \
             the filter to go on doing that, or set `source-table.filter-meaning: rows` to copy only the matching rows",
            term.text
        );
    }
    bail!(
        "the filter `{}` is not about the partition key. Circus Train copied whole every partition with a \
         matching row, although its documentation said otherwise; set `source-table.filter-meaning` to \
         `partitions` to go on doing that, or to `rows` to copy only the matching rows",
        term.text
    )
}

impl Blueprint {
    /// Spells a key that a query gave as Circus Train did; if `held` has that value, just as it has it.
    pub fn respeller<'a>(&'a self, held: &'a [SliceKey]) -> impl Fn(SliceKey) -> SliceKey + 'a {
        let kind =
            self.selection.keys.first().filter(|key| key.has_raw_values).map(|key| &key.kind);
        let tidy = move |raw: &str| match kind? {
            Kind::Timestamp => raw_value(&Kind::Timestamp, &timestamp_of_raw(raw)?),
            other => raw_value(other, raw),
        };
        let held: HashMap<_, _> =
            held.iter().filter_map(|slice| Some((tidy(slice.value(0)?)?, slice))).collect();
        move |key| match kind.zip(key.value(0)).and_then(|(kind, value)| raw_value(kind, value)) {
            Some(raw) => held
                .get(&raw)
                .map_or_else(|| SliceKey::single(Some(raw.clone())), |&own| own.clone()),
            None => key,
        }
    }
}
