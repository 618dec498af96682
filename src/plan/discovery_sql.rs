//! The queries that count and hash a source's rows by partition.

use itertools::Itertools;

use super::blueprint::Blueprint;
use super::fragment::Fragment;
use super::reshape::{Reading, bucket_sql, build_id_sql, key_column};
use super::selection::Role;
use crate::table::key::Key;
use crate::table::schema::{self, Field, Kind};
use crate::table::source::SourceTable;
use crate::table::sql;
use crate::table::value::SliceKey;

/// Keeps lists of values well under BigQuery's limit on the length of a query.
const MAX_LIST_BYTES: usize = 400_000;

/// Left out of a row's JSON before it is hashed, so that adding a column changes no hash.
/// It cannot match inside a string, where every quote is escaped.
const EMPTY_MEMBER: &str = r#","\w+":(null|\[\])"#;

impl Blueprint {
    /// One row for each selected slice, in the keys' order: its id, rows, content hash, bucket,
    /// feeds and key values. If the replica has `existing_count` partitions that the filter could
    /// select, the slices that its terms over rows do not choose follow, and a last column tells which.
    pub fn census_sql(&self, reading: &Reading, existing_count: usize) -> String {
        let rows = self.rows_sql(self.source.tables(), reading, None);
        let members = self
            .staged_fields()
            .into_iter()
            .map(|field| format!("{0} AS {0}", sql::identifier(&field.name)));
        let row = format!(
            "REGEXP_REPLACE(TO_JSON_STRING(STRUCT({})), {}, '')",
            members.format(", "),
            sql::string(EMPTY_MEMBER)
        );
        let row = match self.staged_fields().iter().filter_map(build_json_suffix_sql).join(", ") {
            suffixes if suffixes.is_empty() => row,
            suffixes => format!("CONCAT({row}, {suffixes})"),
        };
        // A sum, because XOR would not see a row that was doubled.
        let hash = format!("CAST(SUM(CAST(FARM_FINGERPRINT({row}) AS NUMERIC)) AS STRING)");
        if self.selection.keys.is_empty() {
            return format!("SELECT '', COUNT(*), {hash}, 0, CAST(NULL AS STRING) FROM ({rows})");
        }
        let feed = self.finer_native_key().map(|feed| {
            let [first, last] =
                ["MIN", "MAX"].map(|end| feed.text_sql(&format!("{end}(bqferry_feed)")));
            format!("CONCAT({first}, '/', {last})")
        });
        let order = self.selection.keys.iter().enumerate().map(|(index, key)| match key.kind {
            Kind::Json | Kind::Geography => {
                format!("ANY_VALUE({})", key.text_sql(&key_column(index)))
            }
            _ => format!("ANY_VALUE({})", key_column(index)),
        });
        let is_chosen = "IFNULL(LOGICAL_OR(bqferry_chosen), FALSE)";
        let (mut chosen, mut having, mut chosen_first) =
            (String::new(), String::new(), String::new());
        match (self.selection.has(Role::ChoosesByRows), existing_count) {
            (false, _) => {}
            (true, 0) => having = format!(" HAVING {is_chosen}"),
            (true, _) => {
                (chosen, chosen_first) = (format!(", {is_chosen}"), format!("{is_chosen} DESC, "))
            }
        }
        format!(
            "SELECT bqferry_id, COUNT(*), {hash}, {bucket}, {feed}, {values}{chosen} \
             FROM (SELECT *, {id} AS bqferry_id FROM ({rows})) GROUP BY bqferry_id{having} \
             ORDER BY {chosen_first}{order} LIMIT {limit}",
            bucket = bucket_sql("bqferry_id"),
            feed = feed.unwrap_or_else(|| sql::optional_string(None)),
            values = self.key_texts().map(|text| format!("ANY_VALUE({text})")).format(", "),
            id = self.id_sql(),
            order = order.format(", "),
            limit = self.get_result_limit(existing_count),
        )
    }

    /// The `LIMIT` of [`Self::census_sql`]. A result of this length may be incomplete.
    pub fn get_result_limit(&self, existing_count: usize) -> usize {
        let limit = self.selection.limit.filter(|_| existing_count == 0);
        limit.unwrap_or(usize::MAX).min(self.max_partitions()) + existing_count + 1
    }

    /// The row count and values for each value of `keys`, among the rows that satisfy `terms` and the
    /// terms over keys. It has at most `limit` rows, and may leave out keys that are not in `only`.
    pub fn build_key_count_sql(
        &self,
        (keys, only): (&[Key], &[&SliceKey]),
        terms: &[&Fragment],
        reading: &Reading,
        limit: usize,
    ) -> String {
        let branch = |table: &SourceTable| {
            let texts = keys.iter().enumerate().map(|(index, key)| {
                let text = key.text_sql(&self.bind_text(&key.value_sql(), table, reading));
                format!("{text} AS {}", key_column(index))
            });
            let terms = terms.iter().map(|term| self.bind(term, table, reading)).collect();
            format!("SELECT {} {}", texts.format(", "), self.scan(table, reading, terms))
        };
        let restrict = |(index, key): (usize, &Key)| {
            let values = only.iter().map(|slice| slice.value(index)).unique();
            let list = values.map(sql::optional_string).join(", ");
            let is_usable = !(key.has_raw_values || list.is_empty())
                && list.len() < MAX_LIST_BYTES / keys.len();
            is_usable.then(|| format!("{0} IS NULL OR {0} IN UNNEST([{list}])", key_column(index)))
        };
        let restrictions = keys.iter().enumerate().filter_map(restrict);
        let columns = || (0..keys.len()).map(key_column);
        format!(
            "SELECT COUNT(*), {} FROM (SELECT *, {} AS bqferry_id FROM ({}) WHERE {}) GROUP BY bqferry_id LIMIT {limit}",
            columns().map(|column| format!("ANY_VALUE({column})")).format(", "),
            build_id_sql(columns()),
            self.source.tables().iter().map(branch).format(" UNION ALL "),
            sql::all(restrictions),
        )
    }

    /// Rows by value of the key at `index`, reading only what the key and `terms` name.
    pub fn count_sql(&self, index: usize, terms: &[&Fragment], reading: &Reading) -> String {
        let key = &self.selection.keys[index];
        let branch = |table: &SourceTable| {
            let text = key.text_sql(&self.bind_text(&key.value_sql(), table, reading));
            let terms = terms.iter().map(|term| self.bind(term, table, reading)).collect();
            format!("SELECT {text} AS bqferry_value {}", self.scan(table, reading, terms))
        };
        format!(
            "SELECT bqferry_value, COUNT(*) FROM ({}) GROUP BY bqferry_value LIMIT {}",
            self.source.tables().iter().map(branch).format(" UNION ALL "),
            self.max_partitions() + 1
        )
    }
}

/// Text to hash with a row if [`EMPTY_MEMBER`] matches in the JSON values of `field`, where it
/// would hide a change. It is empty otherwise, so that other rows keep their stored hashes.
fn build_json_suffix_sql(field: &Field) -> Option<String> {
    let has_json =
        schema::walk(std::slice::from_ref(field)).iter().any(|(_, leaf)| leaf.kind == Kind::Json);
    let (name, pattern) = (sql::identifier(&field.name), sql::string(EMPTY_MEMBER));
    let has_value = if field.is_repeated() {
        format!("ARRAY_LENGTH({name}) > 0")
    } else {
        format!("{name} IS NOT NULL")
    };
    let member = format!(
        "CONCAT({}, TO_JSON_STRING({name}))",
        sql::string(&format!(",\"{}\":", field.name))
    );
    has_json
        .then(|| format!("IF({has_value} AND REGEXP_CONTAINS({member}, {pattern}), {member}, '')"))
}
