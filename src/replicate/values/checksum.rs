//! Checksums that BigQuery and a file reader compute alike, whatever the order of the rows.
//!
//! In each row, each leaf (a column, or a field inside one) is spelled as text, with its arrays
//! in order and a mark for the level at which it is NULL. A leaf's checksum is the sum of 60 bits
//! of those texts' SHA-256. A further sum over whole rows sees values that have changed rows.
//! Each spelling is here twice, in SQL and in Rust, side by side.

use std::fmt::Write;

use anyhow::{Result, ensure};
use itertools::Itertools;
use jiff::civil::DateTime;
use sha2::{Digest, Sha256};

use crate::files::datum::{Datum, format_decimal};
use crate::table::mapping::text_sql;
use crate::table::period::EPOCH;
use crate::table::schema::{Field, Kind};
use crate::table::sql;

/// Keeps a query far from BigQuery's limits on its length, its columns and its subqueries.
const STEPS_PER_QUERY: usize = 500;

/// The first 128 bits of a SHA-256. Unlike `u128`, it needs no padding beside a `u64`.
pub type RowDigest = [u64; 2];

/// One level of the way down to a leaf.
#[derive(Clone, Debug)]
struct Step {
    name: String,
    position: usize,
    is_repeated: bool,
}

#[derive(Clone, Debug)]
pub struct Leaf {
    steps: Vec<Step>,
    kind: Kind,
}

/// The leaves of a table, in the groups that each take one query.
#[derive(Clone, Debug, Default)]
pub struct Checksums {
    pub groups: Vec<Vec<Leaf>>,
}

/// What a partition or a file adds up to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub rows: u64,
    /// For each group, the sum of each leaf and then that of whole rows.
    pub sums: Vec<u128>,
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        self.rows += other.rows;
        self.sums.resize(self.sums.len().max(other.sums.len()), 0);
        self.sums.iter_mut().zip(&other.sums).for_each(|(sum, more)| *sum += more);
    }
}

impl Checksums {
    /// `fields` are as the files have them.
    pub fn new(fields: &[Field]) -> Self {
        let (mut groups, mut steps) = (vec![Vec::new()], 0);
        for leaf in leaves(fields, &[]) {
            steps += leaf.steps.len();
            if steps > STEPS_PER_QUERY {
                groups.push(Vec::new());
                steps = leaf.steps.len();
            }
            groups.last_mut().expect("there is a first").push(leaf);
        }
        Self { groups }
    }

    pub fn leaf_count(&self) -> usize {
        self.groups.iter().map(Vec::len).sum()
    }

    /// What each of [`Tally::sums`] is about: a leaf's path, or `None` for whole rows.
    pub fn subjects(&self) -> impl Iterator<Item = Option<String>> {
        let path = |leaf: &Leaf| Some(leaf.steps.iter().map(|step| &step.name).join("."));
        self.groups.iter().flat_map(move |group| group.iter().map(path).chain([None]))
    }

    pub fn add_row(&self, row: &Datum, tally: &mut Tally) {
        tally.sums.resize(self.leaf_count() + self.groups.len(), 0);
        let mut sums = tally.sums.iter_mut();
        let mut add = |hash: u64| *sums.next().expect("it was sized") += u128::from(hash);
        let (mut text, mut whole) = (String::new(), String::new());
        for group in &self.groups {
            whole.clear();
            for leaf in group {
                text.clear();
                spell(row, &leaf.steps, &leaf.kind, &mut text);
                let hash = hash(&text);
                let _ = write!(whole, "{hash},");
                add(hash);
            }
            add(hash(&whole));
        }
        tally.rows += 1;
    }

    /// Hashes the encodings of all leaves of `row` together. Fails on a value that does not match
    /// its field's type, since all such values share the encoding `?` and would compare as equal.
    pub fn digest_row(&self, row: &Datum) -> Result<RowDigest> {
        let mut text = String::new();
        for leaf in self.groups.iter().flatten() {
            let start = text.len();
            spell(row, &leaf.steps, &leaf.kind, &mut text);
            ensure!(
                !text[start..].contains('?'),
                "column `{}` has a value that is not of type {}",
                leaf.steps.iter().map(|step| &step.name).join("."),
                leaf.kind.sql()
            );
            // No leaf's encoding contains this separator.
            text.push(';');
        }
        let digest = Sha256::digest(text);
        let (words, _) = digest.as_chunks();
        Ok([words[0], words[1]].map(u64::from_be_bytes))
    }
}

/// For each value of `keys` among `rows`: the keys, the count of rows, and the sums of `group`.
/// With no leaves it only counts.
pub fn tally_sql(rows: &str, keys: &[String], group: &[Leaf]) -> String {
    let names =
        |letter: char, count| (0..count).map(|n| format!("bqferry_{letter}{n}")).collect_vec();
    let (key_names, hash_names) = (names('k', keys.len()), names('h', group.len()));
    let hashes =
        group.iter().map(|leaf| hash_sql(&spell_sql("bqferry_row", &leaf.steps, &leaf.kind)));
    let values = keys.iter().cloned().chain(hashes).zip(key_names.iter().chain(&hash_names));
    let mut inner = values.map(|(value, name)| format!("{value} AS {name}")).collect_vec();
    // Grouping by the keys themselves would let a collation merge two.
    inner.push(match keys {
        [] => "'' AS bqferry_group".to_owned(),
        _ => {
            let members = keys.iter().zip(&key_names).map(|(key, name)| format!("{key} AS {name}"));
            format!(
                "TO_HEX(MD5(TO_JSON_STRING(STRUCT({})))) AS bqferry_group",
                members.format(", ")
            )
        }
    });
    let parts = hash_names.iter().map(|name| format!("CAST({name} AS STRING)")).join(", ");
    let whole = (!group.is_empty())
        .then(|| hash_sql(&format!("CONCAT(ARRAY_TO_STRING([{parts}], ','), ',')")));
    let sums = hash_names.iter().chain(&whole);
    let outer = (key_names.iter().map(|name| format!("ANY_VALUE({name})")))
        .chain(["COUNT(*)".to_owned()])
        .chain(sums.map(|hash| format!("CAST(SUM(CAST({hash} AS NUMERIC)) AS STRING)")));
    format!(
        "SELECT {} FROM (SELECT {} FROM ({rows}) AS bqferry_row) GROUP BY bqferry_group",
        outer.format(", "),
        inner.join(", ")
    )
}

fn leaves(fields: &[Field], above: &[Step]) -> Vec<Leaf> {
    let below = |(position, field): (usize, &Field)| {
        let step = Step { name: field.name.clone(), position, is_repeated: field.is_repeated() };
        let steps = [above, &[step]].concat();
        match &field.kind {
            Kind::Struct(inner) => leaves(inner, &steps),
            kind => vec![Leaf { steps, kind: kind.clone() }],
        }
    };
    fields.iter().enumerate().flat_map(below).collect()
}

fn hash_sql(text: &str) -> String {
    format!("CAST(CONCAT('0x', SUBSTR(TO_HEX(SHA256({text})), 1, 15)) AS INT64)")
}

fn hash(text: &str) -> u64 {
    u64::from_be_bytes(*Sha256::digest(text).first_chunk().expect("it has 32 bytes")) >> 4
}

/// A NULL array is spelled as an empty one, since BigQuery stores and exports it so.
fn spell_sql(parent: &str, steps: &[Step], kind: &Kind) -> String {
    let [step, rest @ ..] = steps else { return scalar_sql(parent, kind) };
    let (value, level) = (format!("{parent}.{}", sql::identifier(&step.name)), rest.len());
    let one =
        |value: &str| format!("IF({value} IS NULL, '~{level}', {})", spell_sql(value, rest, kind));
    if !step.is_repeated {
        return one(&value);
    }
    let (item, place) = (format!("bqferry_item{level}"), format!("bqferry_place{level}"));
    format!(
        "CONCAT('[', ARRAY_TO_STRING(ARRAY(SELECT {} FROM UNNEST({value}) AS {item} \
         WITH OFFSET AS {place} ORDER BY {place}), ','), ']')",
        one(&item)
    )
}

fn spell(parent: &Datum, steps: &[Step], kind: &Kind, text: &mut String) {
    let [step, rest @ ..] = steps else { return scalar(parent, kind, text) };
    let one = |value: &Datum, text: &mut String| match value {
        Datum::Null => drop(write!(text, "~{}", rest.len())),
        value => spell(value, rest, kind, text),
    };
    match (parent.member(&step.name, step.position), step.is_repeated) {
        (Datum::List(items), true) => {
            text.push('[');
            for (place, item) in items.iter().enumerate() {
                text.extend((place > 0).then_some(','));
                one(item, text);
            }
            text.push(']');
        }
        (Datum::Null, true) => text.push_str("[]"),
        (value, _) => one(value, text),
    }
}

fn scalar_sql(value: &str, kind: &Kind) -> String {
    let printable = match kind {
        Kind::String | Kind::Bytes => return format!("TO_HEX(SHA256({value}))"),
        Kind::Json | Kind::Geography => return scalar_sql(&text_sql(kind, value), &Kind::String),
        // Seventeen digits tell any two doubles apart. FORMAT may drop the sign of a zero.
        Kind::Float64 => {
            return format!(
                "CASE WHEN IS_NAN({value}) THEN 'nan' WHEN {value} = 0 THEN '0' \
                 WHEN IS_INF({value}) THEN IF({value} > 0, 'inf', '-inf') \
                 ELSE FORMAT('%.16e', {value}) END"
            );
        }
        Kind::Date => format!("UNIX_DATE({value})"),
        Kind::Timestamp => format!("UNIX_MICROS({value})"),
        Kind::Datetime => format!("UNIX_MICROS(TIMESTAMP({value}))"),
        Kind::Time => format!("TIME_DIFF({value}, TIME '00:00:00', MICROSECOND)"),
        _ => value.to_owned(),
    };
    format!("CAST({printable} AS STRING)")
}

fn scalar(value: &Datum, kind: &Kind, text: &mut String) {
    let _ = match (value, kind.decimal()) {
        (Datum::Bool(value), _) => write!(text, "{value}"),
        (Datum::Integer(value), _) => write!(text, "{value}"),
        (Datum::Double(value), _) => text.write_str(&double(*value)),
        (Datum::Decimal(value), Some(digits)) => {
            text.write_str(&format_decimal(value, digits.scale))
        }
        (Datum::Bytes(iso), _) if matches!(kind, Kind::Date | Kind::Time | Kind::Datetime) => {
            match time_number(kind, iso) {
                Some(number) => write!(text, "{number}"),
                None => text.write_char('?'),
            }
        }
        (Datum::Bytes(bytes), _) => {
            Sha256::digest(bytes).iter().try_for_each(|byte| write!(text, "{byte:02x}"))
        }
        _ => text.write_char('?'),
    };
}

/// As C's `%.16e`, whose exponent has a sign and at least two digits.
fn double(value: f64) -> String {
    if value == 0.0 {
        return "0".to_owned();
    }
    let text = format!("{value:.16e}").to_lowercase();
    let Some((digits, exponent)) = text.split_once('e') else { return text };
    format!("{digits}e{:+03}", exponent.parse::<i32>().expect("it was just printed"))
}

/// Avro holds a DATETIME as text, with as many decimals as it needs.
fn time_number(kind: &Kind, iso: &[u8]) -> Option<i128> {
    let iso = str::from_utf8(iso).ok()?;
    let time = if *kind == Kind::Time {
        EPOCH.date().to_datetime(iso.parse().ok()?)
    } else {
        iso.parse().ok()?
    };
    let since = DateTime::duration_since(time, EPOCH);
    Some(if *kind == Kind::Date { (since.as_hours() / 24).into() } else { since.as_micros() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_are_spelled_as_c_spells_them() {
        for (value, expected) in [
            (0.1, "1.0000000000000001e-01"),
            (-1e308, "-1.0000000000000000e+308"),
            (5e-324, "4.9406564584124654e-324"),
            // Exactly half way between two spellings.
            (1.0 / 33_554_432.0, "2.9802322387695312e-08"),
            (-0.0, "0"),
            (f64::NAN, "nan"),
            (f64::NEG_INFINITY, "-inf"),
        ] {
            assert_eq!(double(value), expected);
        }
    }

    #[test]
    fn nulls_at_each_level_and_empty_values_all_differ() {
        let inner = vec![Field::new("s", Kind::String).repeated()];
        let checksums = Checksums::new(&[Field::new("r", Kind::Struct(inner))]);
        let record = |name: &str, value| Datum::Record(vec![(name.to_owned(), value)]);
        let list = |items| record("s", Datum::List(items));
        let text = |text: &'static str| Datum::Bytes(text.into());
        let values = [
            Datum::Null,
            list(vec![]),
            list(vec![Datum::Null]),
            list(vec![text("")]),
            list(vec![text("a,b")]),
            list(vec![text("a"), text("b")]),
            list(vec![text("b"), text("a")]),
        ];
        let sums = values.map(|value| {
            let mut tally = Tally::default();
            checksums.add_row(&record("R", value), &mut tally);
            tally.sums[0]
        });
        assert!(sums.iter().all_unique());
    }

    #[test]
    fn the_widest_table_is_cut_into_queries_that_bigquery_accepts() {
        let fields =
            (0..10_000).map(|n| Field::new(&format!("column_{n}"), Kind::Float64).repeated());
        let checksums = Checksums::new(&fields.collect_vec());
        assert_eq!((checksums.groups.len(), checksums.leaf_count()), (20, 10_000));
        assert!(checksums.groups.iter().all(|group| tally_sql("t", &[], group).len() < 400_000));
    }
}
