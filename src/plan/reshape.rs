//! The SQL that reads a source's rows. It is the only place where values change or rows are left out.

use itertools::Itertools;

use super::blueprint::{Blueprint, Route};
use super::fragment::Fragment;
use super::keys::{PARTITION_DATE, native_key, shard_key};
use super::selection::{Role, is_suffix, shard_suffix};
use crate::table::key::{Key, Rule, column_sql, literal};
use crate::table::name::TableRef;
use crate::table::period::time_text;
use crate::table::schema::{self, ByName, Field, Kind};
use crate::table::source::{NULL_PARTITION, PARTITION_TIME, SourceTable, TableKind};
use crate::table::sql;

/// A frozen copy is cut into this many partitions, so that later queries can each read a part.
pub const BUCKETS: u64 = 1000;

/// How the queries of one run read one source.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// BigQuery's time in microseconds, at which every query reads the source and the clock.
    pub moment: Option<i64>,
    /// A predicate that spares the scan of partitions known not to be selected.
    pub within: Option<String>,
    /// A copy of the selected rows, to be read instead of the source.
    pub frozen: Option<TableRef>,
}

impl Reading {
    /// SQL for [`Self::moment`].
    pub fn get_time_sql(&self) -> Option<String> {
        let time = jiff::Timestamp::from_microsecond(self.moment?).ok()?;
        Some(literal(&Kind::Timestamp, &format!("{time:.6}")))
    }
}

/// A query's result, to be kept as a temporary table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Staged {
    pub fields: Vec<Field>,
    /// How many partitions the last field, an INT64, cuts the table into.
    pub partitions: Option<u64>,
    pub select: String,
}

impl Staged {
    /// Columns are declared because a query alone would lose each decimal's precision and scale.
    pub fn create_sql(&self, table: &TableRef, hours: u64) -> String {
        let partitioning = self.partitions.zip(self.fields.last()).map(|(count, field)| {
            format!(
                " PARTITION BY RANGE_BUCKET({}, GENERATE_ARRAY(0, {count}, 1))",
                sql::identifier(&field.name)
            )
        });
        format!(
            "CREATE TABLE {} ({}){} OPTIONS (expiration_timestamp = TIMESTAMP_ADD(CURRENT_TIMESTAMP(), INTERVAL {hours} HOUR)) AS {}",
            table.sql(),
            schema::declarations(&self.fields),
            partitioning.unwrap_or_default(),
            self.select
        )
    }
}

impl Blueprint {
    /// The replicated fields as a temporary table has them.
    pub fn staged_fields(&self) -> Vec<Field> {
        self.wanted.iter().map(|field| self.mapping.exported(field)).collect()
    }

    pub(super) fn staged_names(&self) -> String {
        self.staged_fields().iter().map(|field| sql::identifier(&field.name)).join(", ")
    }

    /// Whether two queries can be made to see the same rows without copying them first.
    pub fn can_be_read_twice(&self) -> bool {
        let has_history =
            |table: &SourceTable| table.kind.can_be_extracted() && !table.has_pending_changes;
        let is_fixed = |term: &Fragment| !term.reads_a_table && !term.is_random;
        !self.source.has_row_policies
            && self.source.tables().iter().all(has_history)
            && self.selection.terms.iter().all(|(_, term)| is_fixed(term))
    }

    /// A user's SQL, or a key's, as it applies to the rows of `table`.
    pub(super) fn bind(
        &self,
        fragment: &Fragment,
        table: &SourceTable,
        reading: &Reading,
    ) -> String {
        fragment.sql(reading.get_time_sql().as_deref(), |path| {
            if let Some(key) = self.selection.key_named(path) {
                return Some(format!("({})", self.bind_text(&key.value_sql(), table, reading)));
            }
            if self.is_shard_day(path) {
                return Some(self.bind_text(&shard_key().value_sql(), table, reading));
            }
            if is_suffix(path) {
                return Some(sql::string(shard_suffix(
                    self.job.source.shard_prefix()?,
                    &table.name.table_id,
                )?));
            }
            // BigQuery has this name only on tables partitioned by day.
            if matches!(path, [name] if name.eq_ignore_ascii_case(PARTITION_DATE)) {
                return Some(format!("DATE({PARTITION_TIME})"));
            }
            let in_another_shard = schema::find(&self.source_fields, path)
                .filter(|_| schema::find(&table.fields, path).is_none())?;
            Some(in_another_shard.null_sql())
        })
    }

    pub(super) fn bind_text(&self, text: &str, table: &SourceTable, reading: &Reading) -> String {
        Fragment::parse(text)
            .map_or_else(|_| text.to_owned(), |fragment| self.bind(&fragment, table, reading))
    }

    fn terms_sql(&self, role: Role, table: &SourceTable, reading: &Reading) -> Vec<String> {
        self.selection.terms(role).map(|term| self.bind(term, table, reading)).collect()
    }

    /// `FROM ... WHERE ...` for the rows of `table` that the run may be about and that satisfy `more`.
    pub(super) fn scan(&self, table: &SourceTable, reading: &Reading, more: Vec<String>) -> String {
        let in_the_past = table.kind == TableKind::Table && self.can_be_read_twice();
        let moment = reading.moment.filter(|_| in_the_past);
        let moment =
            moment.map(|micros| format!(" FOR SYSTEM_TIME AS OF TIMESTAMP_MICROS({micros})"));
        let window =
            self.selection.window_sql().map(|window| self.bind_text(&window, table, reading));
        // Slices that metadata found are picked by name, at a time when the clock has moved on.
        let by_key = self
            .selection
            .terms(Role::ChoosesByKey)
            .filter(|term| self.route != Route::Metadata || term.is_repeatable());
        let by_key = by_key.map(|term| self.bind(term, table, reading));
        let conditions = every_partition(table)
            .into_iter()
            .chain(window)
            .chain(by_key)
            .chain(reading.within.clone())
            .chain(more);
        let (from, moment) = (table_sql(table), moment.unwrap_or_default());
        format!("FROM {from}{moment} WHERE {}", sql::all(conditions))
    }

    /// The selected rows of `tables`: the replicated fields, then [`Self::bookkeeping`].
    pub(super) fn rows_sql(
        &self,
        tables: &[SourceTable],
        reading: &Reading,
        within: Option<&str>,
    ) -> String {
        if let Some(frozen) = &reading.frozen {
            return format!("SELECT * FROM {} WHERE {}", frozen.sql(), sql::all(within));
        }
        let staged = self.staged_fields();
        if tables.is_empty() {
            // An unpartitioned replica of date shards, of which none is left.
            let null =
                |field: &Field| format!("{} AS {}", field.null_sql(), sql::identifier(&field.name));
            return format!(
                "SELECT {} FROM UNNEST([1]) WHERE FALSE",
                staged.iter().map(null).format(", ")
            );
        }
        let branch = |table: &SourceTable| {
            let stored = ByName::new(&table.fields);
            let values =
                self.wanted.iter().map(|field| self.mapping.select(field, stored.get(&field.name)));
            let fields = staged.iter().cloned().zip(values).chain(self.bookkeeping(table, reading));
            let list = fields
                .map(|(field, value)| format!("{value} AS {}", sql::identifier(&field.name)))
                .join(", ");
            let mut conditions = self.terms_sql(Role::FiltersRows, table, reading);
            conditions.extend(within.map(str::to_owned));
            format!("SELECT {list} {}", self.scan(table, reading, conditions))
        };
        tables.iter().map(branch).join(" UNION ALL ")
    }

    /// What later steps need to know about each row, beside its values.
    fn bookkeeping(&self, table: &SourceTable, reading: &Reading) -> Vec<(Field, String)> {
        let value = |key: &Key| self.bind_text(&key.value_sql(), table, reading);
        let keys = self.selection.keys.iter().enumerate();
        let mut fields = keys
            .map(|(index, key)| {
                (Field::new(&key_column(index), key.kind.unparameterized()), value(key))
            })
            .collect_vec();
        if self.route != Route::Metadata && self.selection.has(Role::ChoosesByRows) {
            fields.push((
                Field::new("bqferry_chosen", Kind::Bool),
                sql::all(self.terms_sql(Role::ChoosesByRows, table, reading)),
            ));
        }
        if let Some(feed) = self.finer_native_key() {
            fields.push((Field::new("bqferry_feed", feed.kind.clone()), value(&feed)));
        }
        fields
    }

    /// The source's own time key, if several of its values may feed one slice.
    pub fn finer_native_key(&self) -> Option<Key> {
        let native = native_key(&self.job, &self.source.table).ok()??;
        let unit = native.unit()?;
        let is_native_input = |path: &[String]| match native.column() {
            Some(column) => {
                path[0].eq_ignore_ascii_case(column)
                    || column == PARTITION_TIME && path[0].eq_ignore_ascii_case(PARTITION_DATE)
            }
            None => is_suffix(path) || self.is_shard_day(path),
        };
        let keys = self.selection.keys.iter().enumerate();
        let mut derived = keys
            .filter(|(index, _)| self.selection.inputs_of(*index).any(is_native_input))
            .map(|(_, key)| key)
            .peekable();
        let is_coarser = |key: &Key| {
            matches!(key.rule, Rule::Expression { .. })
                || key.unit() > Some(unit) && !key.is_its_column()
        };
        (derived.peek().is_some() && derived.all(is_coarser)).then(|| native.clone())
    }

    fn is_shard_day(&self, path: &[String]) -> bool {
        self.source.shards.is_some() && is_shard_day(path, &self.source.table)
    }

    pub(super) fn key_texts(&self) -> impl Iterator<Item = String> {
        self.selection.keys.iter().enumerate().map(|(index, key)| key.text_sql(&key_column(index)))
    }

    /// SQL for [`super::slices::Slice::id`] over [`Self::rows_sql`]. Where a query counts the
    /// slices it is a hash, so that no value is written into SQL and no collation merges two.
    pub(super) fn id_sql(&self) -> String {
        if self.route == Route::Metadata {
            return format!("IFNULL({}, '{NULL_PARTITION}')", self.key_texts().join(""));
        }
        build_id_sql(self.key_texts())
    }

    /// A copy of the selected rows, for [`Reading::frozen`].
    pub fn freeze(&self, reading: &Reading) -> Staged {
        let rows = self.rows_sql(self.source.tables(), reading, None);
        let mut fields = self.staged_fields();
        if self.selection.keys.is_empty() {
            return Staged { fields, partitions: None, select: rows };
        }
        fields.extend(
            self.bookkeeping(&self.source.table, reading).into_iter().map(|(field, _)| field),
        );
        fields.push(Field::new("bqferry_bucket", Kind::Int64));
        let select =
            format!("SELECT *, {} AS bqferry_bucket FROM ({rows})", bucket_sql(&self.id_sql()));
        Staged { fields, partitions: Some(BUCKETS), select }
    }

    /// A chosen partition is read whole, so a term over its rows cannot prune the scan, and nor
    /// can one over a key's own name. This is the key, and the terms, with which to find first
    /// which stretches of the source matter.
    pub fn narrowing(&self) -> Option<(usize, Vec<&Fragment>)> {
        let keys = &self.selection.keys;
        let is_view = self.source.shards.is_none() && self.source.table.kind.is_view();
        let of_view =
            || keys.iter().position(|key| is_view && matches!(key.rule, Rule::Period { .. }));
        let index = self.pruning_key().or_else(of_view)?;
        let terms = self.selection.terms(Role::ChoosesByRows).collect_vec();
        let mut by_key = self.selection.terms(Role::ChoosesByKey).flat_map(|term| &term.references);
        let is_opaque = !is_view
            && keys[index].kind != Kind::Date
            && by_key.any(|name| self.selection.key_named(&name.path) == Some(&keys[index]));
        (is_opaque || !terms.is_empty()).then_some((index, terms))
    }

    /// The most that [`Self::narrowing`] can leave, for a price. A table under a view may demand it.
    pub fn widest_reading(&self) -> Reading {
        let within =
            self.narrowing().and_then(|(index, _)| match &self.selection.keys[index].rule {
                Rule::Period { column, column_kind, .. } => Some(any_value(column, column_kind)),
                _ => None,
            });
        Reading { within, ..Reading::default() }
    }
}

/// A query whose columns have the types of the keys that are expressions, if there are any.
pub fn key_types_sql(keys: &[Key], table: &SourceTable) -> Option<String> {
    let typed = |key: &Key| {
        let Rule::Expression { sql } = &key.rule else { return None };
        let value = Fragment::parse(sql).ok()?.sql(None, |path| {
            let day = is_shard_day(path, table).then(|| literal(&Kind::Date, "1970-01-01"));
            day.or_else(|| is_suffix(path).then(|| sql::string("19700101")))
        });
        Some(format!("{value} AS {}", sql::identifier(&key.name)))
    };
    let list = keys.iter().filter_map(typed).join(", ");
    let from = if table.kind == TableKind::View {
        // Its columns without the view, which may not be readable without the run's filter.
        let null =
            |field: &Field| format!("{} AS {}", field.null_sql(), sql::identifier(&field.name));
        let columns = table.fields.iter().map(null);
        format!("(SELECT {}) AS {}", columns.format(", "), alias(table))
    } else {
        every_row(table)
    };
    (!list.is_empty()).then(|| format!("SELECT {list} FROM {from}"))
}

/// A query that names `table` and none of its columns.
pub fn whole_table_sql(table: &SourceTable) -> String {
    format!("SELECT 1 FROM {}", every_row(table))
}

fn every_row(table: &SourceTable) -> String {
    format!("{} WHERE {}", table_sql(table), sql::all(every_partition(table)))
}

/// A table's name would hide a column of the same name, which would then read as the whole row.
fn alias(table: &SourceTable) -> String {
    let name = &table.name.table_id;
    let is_hiding = schema::find(&table.fields, &[name]).is_some();
    sql::identifier(if is_hiding { "bqferry_source" } else { name })
}

fn table_sql(table: &SourceTable) -> String {
    format!("{} AS {}", table.name.sql(), alias(table))
}

fn is_shard_day(path: &[String], table: &SourceTable) -> bool {
    matches!(path, [name] if name.eq_ignore_ascii_case(&shard_key().name))
        && schema::find(&table.fields, path).is_none()
}

pub(super) fn build_id_sql(key_texts: impl Iterator<Item = String>) -> String {
    let members = key_texts.enumerate().map(|(index, text)| format!("{text} AS k{index}"));
    format!("TO_HEX(MD5(TO_JSON_STRING(STRUCT({}))))", members.format(", "))
}

pub(super) fn key_column(index: usize) -> String {
    format!("bqferry_key{index}")
}

pub(super) fn bucket_sql(id: &str) -> String {
    format!("ABS(MOD(FARM_FINGERPRINT({id}), {BUCKETS}))")
}

/// A filter that every row passes, for a table that demands one.
pub fn every_partition(table: &SourceTable) -> Option<String> {
    let partitioning = table.partitioning.as_ref().filter(|_| table.requires_partition_filter)?;
    let column = partitioning.column();
    let kind = schema::find(&table.fields, &[column]).map_or(&Kind::Timestamp, |field| &field.kind);
    Some(any_value(column, kind))
}

fn any_value(column: &str, kind: &Kind) -> String {
    let least = match kind {
        Kind::Int64 => i64::MIN.to_string(),
        _ => literal(kind, &time_text(kind, jiff::civil::date(1, 1, 1).into())),
    };
    format!("{0} IS NULL OR {0} >= {least}", column_sql(column))
}
