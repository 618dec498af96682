//! Judges one partition from facts already gathered.

use std::collections::HashSet;

use itertools::Itertools;

use super::{Difference, Kind};
use crate::plan::fingerprint::Fingerprint;
use crate::replica::ledger::{data_file_index, data_file_name};
use crate::replicate::values::{Checksums, Tally};
use crate::table::mapping::Format;
use crate::table::state::{LiveSlice, Provenance};

/// More names than this are counted instead.
const NAMES_SHOWN: usize = 5;

/// What the store holds in one partition's folder.
#[derive(Default)]
pub struct Holding {
    /// Relative to the folder.
    pub names: Vec<String>,
    /// The table names its files, so what else is in the folder is no part of it.
    pub is_named: bool,
    pub bytes: u64,
    pub tally: Tally,
    /// Files that cannot be read as declared, which leave the tally incomplete.
    pub damage: Vec<Difference>,
    /// Columns in the files that are not replicated.
    pub leaks: Vec<Difference>,
}

pub fn files(held: &Holding, published: Option<&Provenance>, format: Format) -> Vec<Difference> {
    let mut problems = Vec::new();
    if let Some(published) = published.filter(|_| !held.is_named) {
        let name = |index| data_file_name(index as usize, format.extension());
        let wanted: HashSet<_> = (0..published.files).map(name).collect();
        // In Cloud Storage the names are BigQuery's, with longer numbers.
        let as_ours =
            |own: &String| data_file_index(own).map_or(own.clone(), |index| name(index as u64));
        let mut found = HashSet::new();
        for own in &held.names {
            if !found.insert(as_ours(own)) {
                problems.push(format!("never published: a second {}", as_ours(own)));
            }
        }
        problems.extend(list("missing", wanted.difference(&found)));
        problems.extend(list("never published", found.difference(&wanted)));
        if problems.is_empty() && held.bytes != published.bytes {
            problems.push(format!(
                "the files have {} bytes, and {} were published",
                held.bytes, published.bytes
            ));
        }
    }
    let problems = problems.into_iter().map(|detail| Difference::new(Kind::Files, detail));
    problems.chain(held.damage.iter().chain(&held.leaks).cloned()).collect()
}

fn list<'a>(label: &str, names: impl Iterator<Item = &'a String>) -> Option<String> {
    let names = names.sorted().collect_vec();
    let shown = names.iter().take(NAMES_SHOWN).join(", ");
    match names.len() {
        0 => None,
        1..=NAMES_SHOWN => Some(format!("{label}: {shown}")),
        count => Some(format!("{label}: {shown} and {} more", count - NAMES_SHOWN)),
    }
}

/// `fingerprint` is the source's now. With `is_drop_ambiguous`, a column dropped since the copy
/// was made may have given its values to another.
pub fn freshness(
    live: &LiveSlice,
    fingerprint: Option<&str>,
    is_drop_ambiguous: bool,
) -> Option<Difference> {
    let Some(stored) = &live.provenance else {
        let detail = format!("it points to {}, which bqferry did not publish", live.location);
        return Some(Difference::new(Kind::Stale, detail));
    };
    let cause = if stored.was_altered() {
        "another engine has changed it"
    } else {
        match Fingerprint::parse(&stored.fingerprint).zip(Fingerprint::parse(fingerprint?)) {
            // BigQuery frees a dropped column's bytes later.
            Some((old, now)) if old.rows == now.rows && old.dropped < now.dropped => {
                is_drop_ambiguous
                    .then_some("a column was dropped, or renamed to another's name,")?
            }
            Some((old, now)) if old.rows == now.rows && old.bytes == now.bytes => return None,
            _ => "the source or a setting has changed",
        }
    };
    Some(Difference::new(Kind::Stale, format!("{cause} since run {} copied it", stored.run_id)))
}

/// `whose` names where `wanted` comes from. Values are compared only if the rows agree, since
/// otherwise every column would differ.
pub fn contents(
    wanted: &Tally,
    whose: &str,
    held: &Holding,
    checksums: Option<&Checksums>,
) -> Vec<Difference> {
    let found = &held.tally;
    if !held.damage.is_empty() {
        return Vec::new();
    }
    if wanted.rows != found.rows {
        let detail = format!("{} in the files, {} {whose}", found.rows, wanted.rows);
        return vec![Difference::new(Kind::Rows, detail)];
    }
    let sum = |tally: &Tally, index: usize| tally.sums.get(index).copied().unwrap_or(0);
    let subjects = checksums.into_iter().flat_map(Checksums::subjects).enumerate();
    let unequal =
        subjects.filter(|(index, _)| sum(wanted, *index) != sum(found, *index)).collect_vec();
    let column = |(index, path): &(usize, Option<String>)| {
        let detail = format!(
            "checksum {:x} in the files, {:x} {whose}",
            sum(found, *index),
            sum(wanted, *index)
        );
        Some(Difference::new(Kind::Values, detail).in_column(path.as_ref()?))
    };
    let columns = unequal.iter().filter_map(column).collect_vec();
    if columns.is_empty() && !unequal.is_empty() {
        let detail = "each column has the right values, but not in the right rows";
        return vec![Difference::new(Kind::Values, detail)];
    }
    columns
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replicate::values::datum::Datum;
    use crate::table::schema::{self, Field};

    #[test]
    fn values_that_changed_rows_are_seen_and_rows_that_changed_places_are_not() {
        let checksums =
            Checksums::new(&["a", "b"].map(|name| Field::new(name, schema::Kind::Int64)));
        let tally = |rows: [(i64, i64); 2]| {
            let mut tally = Tally::default();
            for (a, b) in rows {
                let members =
                    vec![("a".into(), Datum::Integer(a)), ("b".into(), Datum::Integer(b))];
                checksums.add_row(&Datum::Record(members), &mut tally);
            }
            tally
        };
        for (rows, expected) in [
            ([(2, 20), (1, 10)], vec![]),
            ([(1, 20), (2, 10)], vec![None]),
            ([(1, 11), (2, 19)], vec![Some("b".to_owned())]),
        ] {
            let held = Holding { tally: tally(rows), ..Holding::default() };
            let found = contents(&tally([(1, 10), (2, 20)]), "", &held, Some(&checksums));
            assert_eq!(found.into_iter().map(|found| found.column).collect_vec(), expected);
        }
    }
}
