//! BigQuery's columns have no identity. These functions tell, from two versions of a schema, where
//! values may have changed names. A renamed column keeps its position, and an added one goes last.

use std::collections::HashMap;

use super::columns::choose;
use crate::config::ColumnChoice;
use crate::table::column::Column;
use crate::table::schema::{ByName, Field, Kind};

/// Whether values of `old` could now be in `new`, perhaps after a widening of the type.
fn is_compatible(old: &Field, new: &Field) -> bool {
    let get_rank = |kind: &Kind| match kind {
        Kind::Int64 => Some(0),
        Kind::Numeric(_) => Some(1),
        Kind::BigNumeric(_) => Some(2),
        Kind::Float64 => Some(3),
        _ => None,
    };
    match (&old.kind, &new.kind) {
        (Kind::Struct(_), Kind::Struct(_)) => true,
        (old, new) => old == new || get_rank(old).zip(get_rank(new)).is_some_and(|(a, b)| a <= b),
    }
}

/// Whether a change that looks like a drop or an insertion may have put other values under a
/// replicated name. Dropping `price` and renaming `price_v2` to it looks like dropping `price_v2`.
pub fn may_hide_rename(old: &[Field], new: &[Field], replicated: &[Field]) -> bool {
    let (in_old, in_new) = (ByName::new(old), ByName::new(new));
    let replicated = ByName::new(replicated);
    // A column that follows an added one was itself dropped and added again.
    let mut after_first_added = new.iter().skip_while(|field| in_old.get(&field.name).is_some());
    let is_dropped = |field: &Field| in_new.get(&field.name).is_none();
    let may_replace = |dropped: &Field, neighbour: &Field| {
        replicated.get(&neighbour.name).is_some_and(|now| is_compatible(dropped, now))
    };
    after_first_added.any(|field| in_old.get(&field.name).is_some())
        || has_replaceable_neighbour(old, is_dropped, may_replace)
}

/// As [`may_hide_rename`], for drops that the replica's own columns record.
pub fn has_ambiguous_drop(columns: &[Column]) -> bool {
    has_replaceable_neighbour(columns, |column| column.dropped, |a, b| a.hive_type == b.hive_type)
}

/// Whether a dropped column may have taken the name of the nearest remaining one on either side.
fn has_replaceable_neighbour<T>(
    columns: &[T],
    is_dropped: impl Fn(&T) -> bool,
    may_replace: impl Fn(&T, &T) -> bool,
) -> bool {
    let scan = |columns: &mut dyn Iterator<Item = &T>| {
        let mut neighbour = None;
        for column in columns {
            if !is_dropped(column) {
                neighbour = Some(column);
            } else if neighbour.is_some_and(|neighbour| may_replace(column, neighbour)) {
                return true;
            }
        }
        false
    };
    scan(&mut columns.iter()) || scan(&mut columns.iter().rev())
}

/// An excluded column whose values may now be in a replicated one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExclusionRisk {
    pub excluded: String,
    pub replicated: String,
    /// The change also reads as a plain drop, which equal values in `replicated` would confirm.
    pub may_be_plain_drop: bool,
}

impl ExclusionRisk {
    pub fn to_error(&self) -> anyhow::Error {
        let Self { excluded, replicated, may_be_plain_drop } = self;
        let remedy = match may_be_plain_drop {
            true => format!("if `{excluded}` was only dropped, run once without it in that list"),
            false => {
                "if it holds other data, run once with `columns` listing what to copy".to_owned()
            }
        };
        anyhow::anyhow!(
            "the source's schema has changed in a way that may have renamed the excluded column \
             `{excluded}` to `{replicated}`, so nothing is copied; add `{replicated}` to \
             `exclude-columns`, or, {remedy}"
        )
    }
}

pub fn find_exclusion_risks(
    old: &[Field],
    new: &[Field],
    choice: &ColumnChoice,
) -> Vec<ExclusionRisk> {
    let mut risks = Vec::new();
    if matches!(choice, ColumnChoice::Except(_)) && old != new {
        collect_risks("", (old, &choose(old, choice)), (new, &choose(new, choice)), &mut risks);
    }
    risks
}

/// `old` and `new` are each all fields at one level, and those of them that are replicated.
fn collect_risks(
    parent: &str,
    (old, old_replicated): (&[Field], &[Field]),
    (new, new_replicated): (&[Field], &[Field]),
    risks: &mut Vec<ExclusionRisk>,
) {
    let old_indexes: HashMap<_, _> =
        old.iter().enumerate().map(|(index, field)| (field.name.to_lowercase(), index)).collect();
    let (old_replicated, new_replicated) =
        (ByName::new(old_replicated), ByName::new(new_replicated));
    for (index, excluded) in old.iter().enumerate() {
        let replicated_part = old_replicated.get(&excluded.name);
        if replicated_part == Some(excluded) {
            continue;
        }
        let current = new.iter().find(|field| field.is_named(&excluded.name));
        let earlier = find_candidates(index, current, new, &old_indexes, parent.is_empty());
        let later = find_later_candidates(&old[..index], excluded, new, &old_indexes);
        for (candidate, may_be_plain_drop) in
            earlier.into_iter().chain(later.into_iter().map(|field| (field, false)))
        {
            let may_leak = new_replicated.get(&candidate.name).is_some_and(|replicated| {
                is_compatible(excluded, candidate)
                    && has_excluded_part(excluded, replicated_part, replicated)
            });
            risks.extend(may_leak.then(|| ExclusionRisk {
                excluded: format!("{parent}{}", excluded.name),
                replicated: format!("{parent}{}", candidate.name),
                may_be_plain_drop,
            }));
        }
        if let (Some(part), Some(current), Some(current_part)) =
            (replicated_part, current, new_replicated.get(&excluded.name))
        {
            collect_risks(
                &format!("{parent}{}.", excluded.name),
                (excluded.children(), part.children()),
                (current.children(), current_part.children()),
                risks,
            );
        }
    }
}

/// Whether `candidate` has a field with the name of one that is excluded from the struct `excluded`.
fn has_excluded_part(excluded: &Field, replicated_part: Option<&Field>, candidate: &Field) -> bool {
    let in_part = ByName::new(replicated_part.map_or(&[], Field::children));
    let in_candidate = ByName::new(candidate.children());
    excluded.children().is_empty()
        || excluded.children().iter().any(|field| {
            let part = in_part.get(&field.name);
            part != Some(field)
                && (in_candidate.get(&field.name))
                    .is_some_and(|now| has_excluded_part(field, part, now))
        })
}

/// The fields of `new` that the old field at `old_index` may have become, each with
/// [`ExclusionRisk::may_be_plain_drop`]. `current` is the field that has its name now.
fn find_candidates<'a>(
    old_index: usize,
    current: Option<&Field>,
    new: &'a [Field],
    old_indexes: &HashMap<String, usize>,
    is_top_level: bool,
) -> Vec<(&'a Field, bool)> {
    let is_gone = current.is_none();
    let (mut candidates, mut predecessor, mut has_successor) = (Vec::new(), None, false);
    let before_current = new.iter().take_while(|field| Some(*field) != current);
    // A column that was added again would follow all the old ones. Nested fields are added at any
    // position, so theirs says nothing.
    let mut after_current = new.iter().skip_while(|field| Some(*field) != current).skip(1);
    let may_be_added_again = is_top_level
        && !after_current
            .any(|field| old_indexes.get(&field.name.to_lowercase()) > Some(&old_index));
    for (index, field) in before_current.enumerate() {
        match old_indexes.get(&field.name.to_lowercase()) {
            Some(other) if *other < old_index => predecessor = Some(field),
            Some(_) if has_successor => {}
            Some(_) => {
                has_successor = true;
                candidates.push((field, is_gone));
            }
            None if is_gone || may_be_added_again || index == old_index => {
                candidates.push((field, false))
            }
            None => {}
        }
    }
    candidates
        .extend(predecessor.filter(|_| is_gone || has_successor).map(|field| (field, is_gone)));
    candidates
}

/// The fields of `new` that `excluded` may have become if one of its `predecessors` has taken its
/// name. They follow that name, and precede every field that followed `excluded`.
fn find_later_candidates<'a>(
    predecessors: &[Field],
    excluded: &Field,
    new: &'a [Field],
    old_indexes: &HashMap<String, usize>,
) -> Vec<&'a Field> {
    let Some(position) = new.iter().position(|field| field.is_named(&excluded.name)) else {
        return Vec::new();
    };
    let before = ByName::new(&new[..position]);
    let mut displaced =
        predecessors.iter().rev().take_while(|field| before.get(&field.name).is_none());
    // A predecessor that was renamed in place leaves the excluded column at its index.
    if position >= predecessors.len()
        || !displaced.any(|field| is_compatible(field, &new[position]))
    {
        return Vec::new();
    }
    let is_successor =
        |field: &Field| old_indexes.get(&field.name.to_lowercase()) > Some(&predecessors.len());
    new[position + 1..].iter().take_while(|field| !is_successor(field)).collect()
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    /// Lower-case letters are INT64 columns, and capitals STRING.
    fn build_fields(names: &str) -> Vec<Field> {
        let get_kind = |name: char| if name.is_lowercase() { Kind::Int64 } else { Kind::String };
        names.chars().map(|name| Field::new(&name.to_string(), get_kind(name))).collect()
    }

    #[test]
    fn a_drop_is_ambiguous_beside_a_replicated_column_of_its_type() {
        let cases = [
            // (old, new, replicated, expected)
            ("aB", "aBc", "aBc", false),
            ("aBc", "aB", "aB", false),
            ("abc", "ab", "ab", true),
            ("abC", "bC", "bC", true),
            ("abC", "aC", "C", false),
            ("ab", "aCb", "aCb", true),
        ];
        for (old, new, replicated, expected) in cases {
            let [old_fields, new_fields, replicated] = [old, new, replicated].map(build_fields);
            assert_eq!(
                may_hide_rename(&old_fields, &new_fields, &replicated),
                expected,
                "{old} {new}"
            );
        }
    }

    #[test]
    fn an_excluded_column_is_followed_through_renames() {
        let cases = [
            // (case, old, new, names that may hold E; `?` if a plain drop explains the change too)
            ("appended", "aE", "aEN", ""),
            ("renamed, and its name reused", "aEb", "aNbE", "N"),
            ("swapped", "aEN", "aNE", "N"),
            ("swapped with an earlier column", "aNE", "aEN", "N"),
            ("renamed, and its name given to an earlier column", "aME", "aEN", "N"),
            ("an earlier column dropped, and another appended", "aMEb", "aEbN", ""),
            ("renamed", "aEb", "abN", "N"),
            ("dropped", "ANEb", "ANb", "N?"),
            ("an earlier column renamed", "aMEb", "aNEb", ""),
            ("another type inserted", "aE", "anE", ""),
            ("another column dropped", "aNME", "aNE", ""),
        ];
        let choice = ColumnChoice::Except(vec!["e".into()]);
        for (case, old, new, expected) in cases {
            let risks = find_exclusion_risks(&build_fields(old), &build_fields(new), &choice);
            let format = |risk: &ExclusionRisk| {
                format!("{}{}", risk.replicated, if risk.may_be_plain_drop { "?" } else { "" })
            };
            assert_eq!(risks.iter().map(format).join(" "), expected, "{case}");
        }
    }

    #[test]
    fn a_struct_with_an_excluded_field_is_followed_too() {
        let build_struct = |name, fields| Field::new(name, Kind::Struct(build_fields(fields)));
        let choice = ColumnChoice::Except(vec!["s.e".into()]);
        let find = |new: &[Field]| {
            let risks = find_exclusion_risks(&[build_struct("s", "aE")], new, &choice);
            risks.into_iter().map(|risk| risk.replicated).collect_vec()
        };
        assert_eq!(find(&[build_struct("t", "aE"), build_struct("s", "aE")]), ["t"]);
        assert_eq!(find(&[build_struct("s", "aNE")]), ["s.N"]);
        assert!(find(&[build_struct("t", "b"), build_struct("s", "NaE")]).is_empty());
    }
}
