//! Which partitions a run is about, and which of their rows.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use jiff::civil::Date;
use serde::Serialize;

use super::bounds::split_into_bounds;
use super::fragment::{Fragment, Reference};
use super::keys::PARTITION_DATE;
use crate::config::{FilterMeaning, Replication};
use crate::table::key::{Key, Rule, TABLE_SUFFIX};
use crate::table::period::Unit;
use crate::table::schema::{self, Kind, same_name};
use crate::table::source::{PARTITION_TIME, SourceTable};
use crate::table::sql;
use crate::table::value::SliceKey;

/// `--from` and `--to`, both inclusive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Window {
    pub from: Option<Date>,
    pub to: Option<Date>,
}

impl Window {
    pub fn is_set(self) -> bool {
        self != Self::default()
    }

    fn days(self) -> (Date, Date) {
        (self.from.unwrap_or(Date::constant(1, 1, 1)), self.to.unwrap_or(Date::MAX))
    }
}

/// What one term of a filter does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Chooses partitions, by their values alone.
    ChoosesByKey,
    /// Chooses the partitions in which any row satisfies it.
    ChoosesByRows,
    FiltersRows,
}

#[derive(Clone, Debug)]
pub struct Selection {
    pub keys: Vec<Key>,
    pub terms: Vec<(Role, Fragment)>,
    pub window: Window,
    pub limit: Option<usize>,
    names: Names,
}

/// What a name in a filter stands for.
#[derive(Clone, Debug)]
struct Names {
    table: SourceTable,
    /// For each key, the columns and fields that it is computed from.
    behind: Vec<Vec<Vec<String>>>,
}

impl Names {
    /// `path` without a leading table name.
    fn local<'a>(&self, path: &'a [String]) -> &'a [String] {
        let qualified = path.len() > 1
            && same_name(&path[0], &self.table.name.table_id)
            && !self.is_column(&path[0]);
        if qualified { &path[1..] } else { path }
    }

    fn is_column(&self, name: &str) -> bool {
        schema::find(&self.table.fields, &[name]).is_some()
    }
}

/// How a name in a filter relates to a key.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Link {
    /// The key's own name.
    Key,
    Behind,
    /// `_PARTITIONDATE`.
    DateOfBehind,
}

impl Selection {
    pub fn new(
        job: &Replication,
        table: &SourceTable,
        keys: Vec<Key>,
        window: Window,
    ) -> Result<Self> {
        let behind = |key: &Key| {
            Ok(Fragment::parse(&key.value_sql())?
                .references
                .into_iter()
                .map(|name| name.path)
                .collect())
        };
        let names =
            Names { table: table.clone(), behind: keys.iter().map(behind).collect::<Result<_>>()? };
        let mut selection =
            Self { keys, terms: Vec::new(), window, limit: job.options.partition_limit, names };
        if window.is_set() {
            selection.time_key().context(
                "--from and --to choose partitions by day, and this replica has no date or time key; \
                 leave it out with --table, or give it one with `partition-by`",
            )?;
        }
        if let Some(filter) = &job.options.partition_filter {
            let terms = Fragment::split(filter).context("`partition-filter` cannot be used")?;
            let only_chooses = job.options.filter_meaning == Some(FilterMeaning::Partitions);
            ensure!(
                !(only_chooses && selection.keys.is_empty()),
                "`filter-meaning: partitions` needs a partitioned replica; set `partition-by`, or remove the filter"
            );
            let strongest = if only_chooses { Role::ChoosesByRows } else { Role::FiltersRows };
            selection.terms = terms
                .into_iter()
                .map(|term| (selection.role(&term).min(strongest), term))
                .collect();
        }
        Ok(selection)
    }

    pub fn terms(&self, wanted: Role) -> impl Iterator<Item = &Fragment> {
        self.terms.iter().filter(move |(role, _)| *role == wanted).map(|(_, term)| term)
    }

    pub fn has(&self, role: Role) -> bool {
        self.terms(role).next().is_some()
    }

    pub fn choosing_terms(&self) -> impl Iterator<Item = &Fragment> {
        self.terms(Role::ChoosesByKey).chain(self.terms(Role::ChoosesByRows))
    }

    /// Every column and field that a key is computed from.
    pub fn key_inputs(&self) -> impl Iterator<Item = &[String]> {
        (0..self.keys.len()).flat_map(|index| self.inputs_of(index))
    }

    pub fn inputs_of(&self, key: usize) -> impl Iterator<Item = &[String]> {
        self.names.behind[key].iter().map(|path| self.names.local(path))
    }

    /// The position of the key that says how old a partition is.
    pub fn time_key(&self) -> Option<usize> {
        self.keys.iter().position(|key| key.unit().is_some())
    }

    pub fn in_window(&self, slice: &SliceKey) -> bool {
        let Some(index) = self.time_key().filter(|_| self.window.is_set()) else { return true };
        let (from, to) = self.window.days();
        let period = slice.value(index).and_then(|value| self.keys[index].period(value));
        period.is_some_and(|period| period.start.date() <= to && period.last().date() >= from)
    }

    pub fn window_sql(&self) -> Option<String> {
        let (from, to) = self.window.days();
        self.keys[self.time_key().filter(|_| self.window.is_set())?].days_sql(from, to)
    }

    /// SQL for a name in a filter that is a key's and not a column's.
    pub fn key_named(&self, path: &[String]) -> Option<&Key> {
        self.links(path).find(|(_, link)| *link == Link::Key).map(|(index, _)| &self.keys[index])
    }

    fn links(&self, path: &[String]) -> impl Iterator<Item = (usize, Link)> {
        let path = self.names.local(path);
        let is = |name: &str| matches!(path, [only] if same_name(only, name));
        let equal = |other: &Vec<String>| {
            other.len() == path.len() && other.iter().zip(path).all(|(a, b)| same_name(a, b))
        };
        let link = |(index, key): (usize, &Key)| {
            let link = if self.names.behind[index].iter().any(equal) {
                Link::Behind
            } else if is(&key.name) && !self.names.is_column(&key.name) {
                Link::Key
            } else if is(PARTITION_DATE) && key.column() == Some(PARTITION_TIME) {
                Link::DateOfBehind
            } else {
                return None;
            };
            Some((index, link))
        };
        self.keys.iter().enumerate().filter_map(link).collect_vec().into_iter()
    }

    /// The key that says the most about `name`, and whether it says everything.
    fn best_link(&self, name: &Reference) -> Option<(usize, Link, bool)> {
        let decides = |key: &Key, link: Link| {
            let within_a_day = matches!(key.rule, Rule::Period { unit, .. } if unit <= Unit::Day);
            let is_ingestion = key.column() == Some(PARTITION_TIME)
                && self
                    .names
                    .table
                    .partitioning
                    .as_ref()
                    .is_some_and(|native| key.is_native(native));
            link == Link::Key
                || key.is_its_column()
                || key.rule == Rule::Shard
                || is_ingestion
                || within_a_day && (name.only_its_date || link == Link::DateOfBehind)
        };
        let links = self
            .links(&name.path)
            .map(|(index, link)| (index, link, decides(&self.keys[index], link)));
        links.min_by_key(|(_, _, decides)| !decides)
    }

    fn role(&self, term: &Fragment) -> Role {
        let (inner, outer): (Vec<_>, Vec<_>) =
            term.references.iter().partition(|name| name.in_subquery);
        // Inside a subquery over another table, a name is taken to be that table's.
        let correlated = inner
            .into_iter()
            .filter(|name| !term.reads_a_table && self.names.is_column(&name.path[0]));
        let role_of = |name: &Reference| match self.best_link(name) {
            Some((_, _, true)) if !name.in_subquery => Role::ChoosesByKey,
            Some(_) => Role::ChoosesByRows,
            None => Role::FiltersRows,
        };
        let by_names = outer.iter().copied().chain(correlated).map(role_of).max();
        match by_names {
            _ if self.keys.is_empty() || term.is_random => Role::FiltersRows,
            None if term.reads_a_table => Role::FiltersRows,
            None | Some(Role::ChoosesByKey) if !self.can_probe(term) => Role::ChoosesByRows,
            role => role.unwrap_or(Role::ChoosesByKey),
        }
    }

    /// A query that reads no table and has one row for each of `slices`: its position, and
    /// whether the filter could choose it. `now` is SQL for the time at which to stop the clock.
    pub fn probe_sql(&self, slices: &[SliceKey], now: Option<&str>) -> String {
        let row = |(position, slice): (usize, &SliceKey)| {
            let cells = self.keys.iter().enumerate().flat_map(|(index, key)| {
                let value = slice.value(index);
                let bounds =
                    value.and_then(|value| key.column_bounds(value)).map(|(_, bounds)| bounds);
                let [first, last] =
                    [0, 1].map(|end| bounds.as_ref().map(|bounds| bounds[end].as_str()));
                [("key", value), ("first", first), ("last", last)]
                    .map(|(name, text)| format!("{} AS {name}{index}", sql::optional_string(text)))
            });
            format!("STRUCT({position} AS position, {})", cells.format(", "))
        };
        let at = |term: &Fragment, end: &str| {
            term.sql(now, |path| self.get_probed_value(term, path, end))
        };
        let by_key = self.terms(Role::ChoosesByKey).map(|term| at(term, "first"));
        // Any other term may hold for some row, whatever it says about the partition's ends.
        let bounds = self.terms(Role::ChoosesByRows).flat_map(split_into_bounds);
        let by_bounds = (bounds.filter(|bound| self.can_probe(bound)))
            .map(|bound| format!("({}) OR ({})", at(&bound, "first"), at(&bound, "last")));
        format!(
            "SELECT bqferry_slice.position, IFNULL({}, FALSE) FROM UNNEST([{}]) AS bqferry_slice",
            sql::all(by_key.chain(by_bounds)),
            slices.iter().enumerate().map(row).format(", ")
        )
    }

    /// Whether [`Self::probe_sql`] can evaluate `term`.
    fn can_probe(&self, term: &Fragment) -> bool {
        let is_known = |name: &Reference| match name.in_subquery {
            true => !self.names.is_column(&name.path[0]) && self.best_link(name).is_none(),
            false => self.get_probed_value(term, &name.path, "first").is_some(),
        };
        !term.reads_a_table && !term.is_random && term.references.iter().all(is_known)
    }

    /// SQL for the name at `path` in `term`, at the `first` or `last` end of a probed partition.
    fn get_probed_value(&self, term: &Fragment, path: &[String], end: &str) -> Option<String> {
        let name = term.references.iter().find(|name| name.path == path)?;
        let (index, link, _) = self.best_link(name)?;
        let (key, cell) = (&self.keys[index], format!("bqferry_slice.{end}{index}"));
        match (link, &key.rule) {
            (Link::Key, _) => typed(&key.kind, &format!("bqferry_slice.key{index}")),
            (_, Rule::Expression { .. }) => None,
            (_, Rule::Shard) => Some(format!("REPLACE({cell}, '-', '')")),
            (Link::DateOfBehind, _) => Some(format!("DATE({})", typed(&Kind::Timestamp, &cell)?)),
            (_, Rule::Period { column_kind, .. }) => typed(column_kind, &cell),
            _ => typed(&key.kind, &cell),
        }
    }
}

/// SQL that turns a partition value back into its type.
fn typed(kind: &Kind, text: &str) -> Option<String> {
    match kind {
        Kind::Bytes => Some(format!("FROM_HEX({text})")),
        Kind::Json | Kind::Geography | Kind::PicoTimestamp => None,
        kind => Some(format!("SAFE_CAST({text} AS {})", kind.unparameterized().sql())),
    }
}

/// The eight digits that end a shard's name.
pub fn shard_suffix<'a>(prefix: &str, table: &'a str) -> Option<&'a str> {
    let suffix = table.strip_prefix(prefix)?;
    let is_day = suffix.len() == 8 && suffix.bytes().all(|byte| byte.is_ascii_digit());
    (is_day && crate::table::period::Period::parse(Unit::Day, suffix).is_some()).then_some(suffix)
}

pub fn is_suffix(path: &[String]) -> bool {
    matches!(path, [name] if name.eq_ignore_ascii_case(TABLE_SUFFIX))
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::Role::{ChoosesByKey, ChoosesByRows, FiltersRows};
    use super::*;
    use crate::plan::testing::{by_time, job, selection, table};

    #[test]
    fn terms_over_key_columns_choose_and_the_rest_filter() {
        let cases = [
            // (partitioned by, unit, term, role)
            ("day", Unit::Day, "day >= DATE_SUB(CURRENT_DATE(), INTERVAL 7 DAY)", ChoosesByKey),
            ("day", Unit::Day, "t.DAY IS NULL", ChoosesByKey),
            ("day", Unit::Day, "day = '2024-01-01' OR id = 1", FiltersRows),
            ("day", Unit::Day, "day = (SELECT MAX(d) FROM x.marks WHERE id = 1)", ChoosesByRows),
            (
                "day",
                Unit::Day,
                "EXISTS(SELECT 1 FROM x.allowed a WHERE a.c = country)",
                FiltersRows,
            ),
            ("day", Unit::Day, "RAND() < 0.5", FiltersRows),
            ("day", Unit::Month, "day > '2024-01-15'", ChoosesByRows),
            ("ts", Unit::Day, "ts > '2024-01-01 12:00:00'", ChoosesByRows),
            ("ts", Unit::Day, "DATE(ts) > '2024-01-01'", ChoosesByKey),
            ("ts", Unit::Day, "DATE(ts, 'Asia/Tokyo') > '2024-01-01'", ChoosesByRows),
            ("ts", Unit::Day, "ts_day > '2024-01-01'", ChoosesByKey),
            ("ts", Unit::Day, "DATE_TRUNC(ts, DAY) > '2024-01-01'", ChoosesByRows),
            (PARTITION_TIME, Unit::Month, "_PARTITIONDATE = '2023-06-01'", ChoosesByKey),
        ];
        for (column, unit, term, role) in cases {
            let mut job = job();
            job.options.partition_filter = Some(term.into());
            assert_eq!(
                selection(&job, &by_time(column, unit), Window::default()).terms[0].0,
                role,
                "{term}"
            );
        }
    }

    #[test]
    fn without_keys_the_whole_filter_filters_rows() {
        let mut job = job();
        job.options.partition_filter = Some("TRUE AND day > '2024-01-01'".into());
        assert_eq!(selection(&job, &table(), Window::default()).terms(FiltersRows).count(), 2);
    }

    #[test]
    fn a_window_takes_every_partition_that_touches_it() {
        let window = Window { from: Some(date(2024, 1, 31)), to: Some(date(2024, 2, 1)) };
        let months = selection(&job(), &by_time("ts", Unit::Month), window);
        let taken = [Some("2023-12"), Some("2024-01"), Some("2024-02"), Some("2024-03"), None]
            .map(|value| months.in_window(&SliceKey::single(value.map(Into::into))));
        assert_eq!(taken, [false, true, true, false, false]);
    }

    #[test]
    fn only_days_are_shards() {
        let names =
            ["events_20240229", "events_intraday_20240229", "events_20241301", "events_202402290"];
        assert_eq!(
            names.map(|name| shard_suffix("events_", name)),
            [Some("20240229"), None, None, None]
        );
    }
}
