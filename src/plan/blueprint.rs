//! Everything about one table's replication that its schemas and settings decide.

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::declared::{columns_of, wanted_fields};
use super::evolve::{Change, evolve, may_be_renamed, remove_withdrawn};
use super::identity::{ExclusionRisk, has_ambiguous_drop, may_hide_rename};
use super::selection::{Role, Selection};
use super::{columns, exclusions, keys};
use crate::config::{ColumnChoice, Replication, ReplicationMode, TransferBy};
use crate::table::digest::digest;
use crate::table::key::{Key, Rule};
use crate::table::location::Location;
use crate::table::mapping::{Format, Mapping, TimeAs};
use crate::table::schema::{self, ByName, Field};
use crate::table::source::{SourceTable, TableKind};
use crate::table::state::{Definition, ReplicaState, SettingsHistory, StoredSchema};

/// The most partitions that one run takes of one table, unless `max-partitions` says otherwise.
pub const DEFAULT_MAX_PARTITIONS: usize = 100_000;

#[derive(Clone, Debug)]
pub struct Source {
    /// For date shards, the newest.
    pub table: SourceTable,
    /// The selected date shards, oldest first.
    pub shards: Option<Vec<SourceTable>>,
    /// Whether rows are hidden from these credentials, or may be.
    pub has_row_policies: bool,
}

impl Source {
    /// The tables that hold the rows.
    pub fn tables(&self) -> &[SourceTable] {
        self.shards.as_deref().unwrap_or(std::slice::from_ref(&self.table))
    }

    /// Equal as long as the rows are; `None` if metadata cannot tell.
    pub fn stamp(&self) -> Option<String> {
        let tables = || self.tables().iter().chain([&self.table]);
        let is_complete = !self.has_row_policies && tables().all(SourceTable::stamp_is_complete);
        is_complete.then(|| {
            digest(&tables().map(|table| (table.stamp(), &table.description)).collect_vec())
        })
    }
}

/// How a change in the source is noticed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    /// Each slice is one table, shard or partition, whose metadata says whether it changed.
    Metadata,
    /// A query must count and hash each slice's rows, for this reason.
    Content(String),
}

#[derive(Clone, Debug)]
pub struct Blueprint {
    pub job: Replication,
    pub source: Source,
    pub selection: Selection,
    pub mapping: Mapping,
    /// Every field that any of the source's tables has.
    pub source_fields: Vec<Field>,
    /// The fields that the replica declares as columns.
    pub wanted: Vec<Field>,
    pub definition: Definition,
    pub changes: Vec<Change>,
    pub route: Route,
    /// A digest of every setting that shapes the data.
    pub shape: String,
    /// The replica ends up holding the selected slices and nothing else.
    pub overwrites: bool,
    /// Its old partitions cannot stay beside new ones even for a moment.
    pub recreates: bool,
    /// The keys that the replica's partitions have now.
    pub replica_keys: Vec<Key>,
    /// Whether `replica_keys` are those of `selection`.
    pub has_same_keys: bool,
    /// The table is Circus Train's, and this run is the first to publish to it.
    pub is_takeover: bool,
    /// The replica's `table-location`, if this run changes it.
    pub previous_location: Option<Location>,
    /// False if the catalog has chosen where the files go.
    pub writes_to_table_location: bool,
    /// See [`has_ambiguous_drop`].
    pub has_ambiguous_drop: bool,
    /// Nothing may be copied until a comparison of values has ruled this out.
    pub exclusion_risk: Option<ExclusionRisk>,
    /// See [`exclusions::find_possible_renames`].
    pub possible_renames: Vec<(String, String)>,
}

/// The existing replica. Its schema is left out when starting over.
#[derive(Clone, Copy)]
pub struct Existing<'a> {
    pub state: &'a ReplicaState,
    pub schema: Option<&'a StoredSchema>,
}

impl Blueprint {
    pub fn new(
        job: Replication,
        source: Source,
        selection: Selection,
        existing: Option<Existing>,
        start_over: bool,
    ) -> Result<Self> {
        let options = &job.options;
        let overwrites = start_over || options.mode == ReplicationMode::FullOverwrite;
        ensure!(
            !(overwrites && selection.window.is_set()),
            "FULL_OVERWRITE and --start-over would drop every day outside --from and --to; use one or the other"
        );
        let times = [options.types.timestamp, options.types.datetime, options.types.time];
        ensure!(
            !(options.iceberg && times.contains(&Some(TimeAs::Bigint))),
            "Spark and PyIceberg refuse to read a time in an Iceberg table as `bigint`; \
             under `types`, remove that choice, or write `string`"
        );
        let inherited = existing.filter(|_| !start_over).map(|existing| existing.state.format);
        let mapping = Mapping {
            format: options.format.or(inherited).unwrap_or_default(),
            types: options.types,
        };
        ensure!(
            options.transfer != TransferBy::Stream || mapping.format == Format::Parquet,
            "the replica's files are Avro, and `transfer: stream` writes Parquet; remove `transfer`, \
             or run once with --start-over, which copies everything again as Parquet"
        );
        let source_fields = source
            .tables()
            .iter()
            .chain([&source.table])
            .fold(Vec::new(), |all, table| columns::union(&all, &table.fields));
        let state = existing.map(|existing| existing.state);
        let stored = existing.and_then(|existing| existing.schema);
        let declared = stored.map_or(&[][..], |stored| &stored.columns);
        let purged = exclusions::collect_purged(&options.columns, state, stored);
        let wanted = wanted_fields(&job, &source, &selection, &source_fields, (declared, &purged))?;
        let exclusion_risk = match state.zip(stored) {
            Some((state, stored)) => exclusions::check_renames(&job, &source, state, stored)?,
            None => None,
        };
        let fresh = columns_of(&mapping, &source, &wanted, &source_fields)?;

        let (mut merged, mut changes) = match stored {
            Some(stored) => evolve(&stored.columns, &fresh, &source_fields, mapping.format),
            None => (fresh.clone(), Vec::new()),
        };
        exclusions::withdraw_dropped(&options.columns, &mut merged, &mut changes);
        let possible_renames = exclusions::find_possible_renames(declared, &merged, &changes);
        // Each Parquet partition declares its own structs, Trino refuses one whose fields have other
        // places than the table's, and no call changes the table together with its partitions.
        let has_own_structs = mapping.format == Format::Parquet && !options.iceberg;
        if !has_own_structs || selection.keys.is_empty() {
            remove_withdrawn(&mut merged);
        } else if options.mode == ReplicationMode::MetadataUpdate
            && let Some(Change::Withdrawn(field)) = (changes.iter())
                .find(|change| matches!(change, Change::Withdrawn(path) if path.contains('.')))
        {
            bail!(
                "column `{field}` is no longer replicated, but its values could be read until the \
                 partitions are replaced, which METADATA_UPDATE does not do; run once with `replication-mode: FULL`"
            );
        }
        let obstacle = existing
            .and_then(|existing| obstacle(&job, existing.state, &selection, &mapping, &changes));
        if let Some(obstacle) = obstacle.as_ref().filter(|_| !overwrites) {
            bail!(
                "{obstacle}; undo that, replicate to another table and location, or run once with \
                 --start-over, which replaces everything in the replica with what the source has now"
            );
        }
        let recreates = existing.is_some_and(|existing| {
            let is_partitioned = !selection.keys.is_empty() || existing.state.is_partitioned();
            is_partitioned && (start_over || obstacle.is_some() || overwrites && merged != fresh)
        });

        if source.shards.is_some() {
            // Only the newest shard says what is dropped, so that runs over other days agree.
            let newest = mapping.columns(&columns::present(&wanted, &source.table.fields))?;
            merged = evolve(&merged, &newest, &[], mapping.format).0;
            changes.retain(|change| !matches!(change, Change::Returned(_)));
        }
        // BigQuery neither drops nor renames the partition column.
        let partition_column = source.table.partitioning.as_ref().map(|native| native.column());
        let renamable = (wanted.iter())
            .filter(|field| partition_column.is_none_or(|name| !field.is_named(name)))
            .cloned()
            .collect_vec();
        // A shard's own modification time shows a change in its schema.
        let renamed = source.shards.is_none()
            && stored.is_some_and(|stored| {
                may_be_renamed(&stored.source_fields, &source_fields)
                    || may_hide_rename(&stored.source_fields, &source_fields, &renamable)
                    || changes.iter().any(|change| matches!(change, Change::Returned(_)))
            })
            || changes.iter().any(|change| matches!(change, Change::Retyped { .. }));
        let mut schema = StoredSchema {
            columns: if overwrites { fresh } else { merged },
            description: source.table.description.clone(),
            source_fields: source.table.fields.clone(),
            source_partitioning: source.table.partitioning.clone(),
            epoch: stored.map_or(0, |stored| stored.epoch) + u32::from(renamed),
            max_lengths: Default::default(),
        };
        // A schema that was stored without lengths keeps its id. Older shards may hold longer values.
        if stored != Some(&schema) && source.shards.is_none() {
            schema.max_lengths = source.table.max_lengths.clone();
        }
        let withdrawn_now = changes.iter().filter_map(|change| match change {
            Change::Withdrawn(path) => Some(path),
            _ => None,
        });
        let withdrawn = state.iter().flat_map(|state| &state.withdrawn).chain(withdrawn_now);
        // A column that is replicated again has nothing to purge.
        let withdrawn = withdrawn.filter(|path| !exclusions::is_declared(&schema.columns, path));
        let row_filter = state.and_then(|state| state.history.row_filter.clone());
        let definition = Definition {
            format: mapping.format,
            keys: selection.keys.clone(),
            withdrawn: withdrawn.unique().cloned().collect(),
            schema,
            history: SettingsHistory { purged, row_filter },
            properties: options.table_properties.clone(),
        };
        let row_terms = selection.terms(Role::FiltersRows).map(|term| &term.text).collect_vec();
        let shape = digest(&(
            (job.source.to_string(), job.location.to_string()),
            (mapping.format, mapping.types, &selection.keys),
            (normalised(&options.columns), row_terms),
        ));
        let route = route(&source, &selection);
        let replica_keys = state.map_or(&selection.keys, |state| &state.keys).clone();
        let previous_location = state.map(|state| state.location.clone());
        Ok(Self {
            has_same_keys: replica_keys == selection.keys,
            replica_keys,
            is_takeover: state.is_some_and(|state| state.inheritance.is_some()),
            previous_location: previous_location
                .filter(|old| old.relative(&job.location) != Some("")),
            writes_to_table_location: state.is_none_or(|state| state.chosen_location().is_none()),
            has_ambiguous_drop: has_ambiguous_drop(&definition.schema.columns),
            exclusion_risk,
            possible_renames,
            job,
            source,
            selection,
            mapping,
            source_fields,
            wanted,
            definition,
            changes,
            route,
            shape,
            overwrites,
            recreates,
        })
    }

    pub fn max_partitions(&self) -> usize {
        self.job.options.max_partitions.unwrap_or(DEFAULT_MAX_PARTITIONS)
    }

    /// The fields that files exported straight from `table` must have.
    pub fn exported_fields(&self, table: &SourceTable) -> Vec<Field> {
        columns::present(&self.wanted, &table.fields)
            .iter()
            .map(|field| self.mapping.exported(field))
            .collect()
    }

    /// Why `table` cannot be exported as it is, for free; empty if it can.
    pub fn query_reasons(&self, table: &SourceTable) -> Vec<String> {
        let mut reasons = Vec::new();
        if let Route::Content(reason) = &self.route {
            reasons.push(reason.clone());
        }
        let filters = self.selection.terms(Role::FiltersRows);
        reasons.extend(filters.map(|term| format!("`{}` filters rows", term.text)));
        if columns::choose(&table.fields, &self.job.options.columns) != table.fields {
            reasons.push("some columns are left out, and must not leave BigQuery".to_owned());
        }
        // A key's column is in the files too, so it must be one that BigQuery can export.
        let stored = schema::walk(&table.fields).into_iter();
        let wanted = ByName::new(&self.wanted);
        let chosen = stored.filter(|(path, _)| reasons.is_empty() || wanted.at(path).is_some());
        let casts = chosen
            .filter_map(|(path, field)| {
                self.mapping.query_reason(&path, field, self.job.options.iceberg)
            })
            .collect_vec();
        reasons.extend(casts);
        reasons
    }
}

/// A digest of the source and of every setting that decides what a run does; `None` if the
/// same digest could still mean other work.
pub fn basis(job: &Replication, source: &Source, selection: &Selection) -> Option<String> {
    let options = &job.options;
    selection.terms.iter().all(|(_, term)| term.is_repeatable()).then_some(())?;
    Some(digest(&(
        (source.stamp()?, job.source.to_string(), job.location.to_string()),
        (
            &options.partition_by,
            &options.partition_filter,
            options.partition_limit,
            selection.window,
        ),
        (&options.columns, options.format, options.types, options.protected_as_visible),
        (options.filter_meaning, options.mode, options.strategy, &options.table_properties),
    )))
}

/// The order and case of listed names shape nothing.
fn normalised(choice: &ColumnChoice) -> ColumnChoice {
    let tidy =
        |names: &[String]| names.iter().map(|name| name.to_lowercase()).sorted().dedup().collect();
    match choice {
        ColumnChoice::All => ColumnChoice::All,
        ColumnChoice::Only(names) => ColumnChoice::Only(tidy(names)),
        ColumnChoice::Except(names) => ColumnChoice::Except(tidy(names)),
    }
}

/// Why what the replica holds cannot stay beside what this run would add.
fn obstacle(
    job: &Replication,
    state: &ReplicaState,
    selection: &Selection,
    mapping: &Mapping,
    changes: &[Change],
) -> Option<String> {
    if let Some(obstacle) = state.iceberg.as_ref().and_then(|table| table.obstacle.clone()) {
        return Some(obstacle);
    }
    if state.keys != selection.keys {
        let (old, new) = (keys::describe(&state.keys), keys::describe(&selection.keys));
        return Some(format!(
            "the replica's partition keys are {old}, and they cannot change to {new}"
        ));
    }
    // An unpartitioned table's data and definition change in one step.
    let replaced_whole =
        state.keys.is_empty() && job.options.mode != ReplicationMode::MetadataUpdate;
    if replaced_whole || state.slices.is_empty() {
        return None;
    }
    if state.format != mapping.format {
        return Some(format!(
            "the replica's files are {}, and `format` asks for {}",
            state.format.extension(),
            mapping.format.extension()
        ));
    }
    let retyped = changes.iter().find(|change| matches!(change, Change::Retyped { .. }))?;
    Some(format!("{retyped}, which would make the data that the replica holds unreadable or wrong"))
}

fn route(source: &Source, selection: &Selection) -> Route {
    let tables = source.tables();
    let is_native = match (selection.keys.as_slice(), &source.shards) {
        ([], None) => true,
        ([key], None) => {
            source.table.partitioning.as_ref().is_some_and(|native| key.is_native(native))
        }
        ([key], Some(_)) => key.rule == Rule::Shard,
        _ => false,
    };
    let reason = if let Some(table) = tables.iter().find(|table| !table.kind.can_be_extracted()) {
        format!("the source is {}, which BigQuery cannot extract", TableKind::describe(table.kind))
    } else if !is_native {
        "the partition keys are not the source's own; removing `partition-by` avoids it".to_owned()
    } else if source.has_row_policies {
        "row policies decide which rows there are".to_owned()
    } else if tables.iter().any(|table| table.has_pending_changes) {
        "changes may be waiting that only a query applies".to_owned()
    } else if let Some(term) = selection.terms(Role::FiltersRows).find(|term| !term.is_repeatable())
    {
        format!("`{}` may keep other rows each time", term.text)
    } else {
        return Route::Metadata;
    };
    Route::Content(reason)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::PartitionBy;
    use crate::plan::testing::{blueprint, by_time, job, try_blueprint};
    use crate::table::period::Unit;
    use crate::table::schema::Kind;

    #[test]
    fn a_key_that_is_a_column_is_declared_once_and_costs_no_query() {
        let table = by_time("day", Unit::Day);
        let plan = blueprint(&job(), &table);
        assert!(plan.definition.schema.columns.iter().all(|column| column.name != "day"));
        assert_eq!((plan.query_reasons(&table), plan.route), (vec![], Route::Metadata));
    }

    #[test]
    fn the_column_that_forces_a_query_is_named_with_the_way_out() {
        let mut table = by_time("day", Unit::Day);
        table.fields.push(Field::new("seen", Kind::Datetime));
        assert_eq!(
            blueprint(&job(), &table).query_reasons(&table),
            [
                "column `seen` is DATETIME, which needs a cast; `types: {datetime: bigint}` avoids it"
            ]
        );
    }

    #[test]
    fn choosing_terms_do_not_shape_the_data() {
        let shape = |filter: &str| {
            let mut job = job();
            job.options.partition_filter = Some(filter.into());
            blueprint(&job, &by_time("day", Unit::Day)).shape
        };
        assert_eq!(shape("id > 1 AND day > '2024-01-01'"), shape("day < '2020-01-01' AND id > 1"));
        assert_ne!(shape("id > 1"), shape("id > 2"));
    }

    #[test]
    fn protected_values_do_not_leave_through_a_key() {
        let mut table = by_time("day", Unit::Day);
        table.fields.iter_mut().find(|field| field.name == "country").unwrap().protected = true;
        let mut job = job();
        job.options.columns = ColumnChoice::Except(vec!["country".into()]);
        assert!(try_blueprint(&job, &table).is_ok());
        job.options.partition_by = PartitionBy::Keys(vec!["country AS c".into()]);
        assert!(try_blueprint(&job, &table).unwrap_err().to_string().contains("policy tag"));
        job.options.protected_as_visible = true;
        assert!(try_blueprint(&job, &table).unwrap_err().to_string().contains("is excluded"));
    }
}
