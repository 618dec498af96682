//! Which of the source's columns are replicated.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::exclusions::{get_purge_digest, is_declared, to_replica_path};
use crate::config::ColumnChoice;
use crate::table::column::Column;
use crate::table::schema::{self, ByName, Field, Kind};

/// The chosen fields of `fields`, in the source's order.
pub fn choose(fields: &[Field], choice: &ColumnChoice) -> Vec<Field> {
    let (names, listed_stay) = match choice {
        ColumnChoice::All => return fields.to_vec(),
        ColumnChoice::Only(names) => (names, true),
        ColumnChoice::Except(names) => (names, false),
    };
    let paths: Vec<Vec<&str>> = names.iter().map(|name| name.split('.').collect()).collect();
    prune(fields, &paths.iter().map(Vec::as_slice).collect::<Vec<_>>(), listed_stay)
}

/// Rejects a listed name that is not among `known`, unless it is an exclusion among `purged`.
pub fn check_names(
    choice: &ColumnChoice,
    known: &[Field],
    purged: &BTreeSet<String>,
) -> Result<()> {
    let (names, setting) = match choice {
        ColumnChoice::All => return Ok(()),
        ColumnChoice::Only(names) => (names, "columns"),
        ColumnChoice::Except(names) => (names, "exclude-columns"),
    };
    let (by_name, is_exclusion) = (ByName::new(known), matches!(choice, ColumnChoice::Except(_)));
    for name in names {
        ensure!(
            by_name.at(name).is_some() || is_exclusion && purged.contains(&get_purge_digest(name)),
            "`{setting}` lists `{name}`, which the source does not have{}; if the column was \
             renamed list its new name, and if no table or shard to be copied has it take it off the list",
            suggestion(name, known)
        );
    }
    Ok(())
}

fn prune(fields: &[Field], paths: &[&[&str]], listed_stay: bool) -> Vec<Field> {
    let below = paths.iter().map(|path| (path[0].to_lowercase(), &path[1..])).into_group_map();
    let keep = |field: &Field| {
        let inner = below.get(&field.name.to_lowercase()).map_or(&[][..], Vec::as_slice);
        let is_listed = inner.iter().any(|rest| rest.is_empty());
        if is_listed || inner.is_empty() {
            return (is_listed == listed_stay).then(|| field.clone());
        }
        let children = prune(field.children(), inner, listed_stay);
        (!children.is_empty()).then(|| Field { kind: Kind::Struct(children), ..field.clone() })
    };
    fields.iter().filter_map(keep).collect()
}

/// Every field of both; where they differ, as `newer` has it.
pub fn union(older: &[Field], newer: &[Field]) -> Vec<Field> {
    if older == newer {
        return newer.to_vec();
    }
    let (in_older, in_newer) = (ByName::new(older), ByName::new(newer));
    let merge = |field: &Field| {
        let Some(old) = in_older.get(&field.name) else {
            return field.clone();
        };
        let kind = match (&old.kind, &field.kind) {
            (Kind::Struct(old), Kind::Struct(new)) => Kind::Struct(union(old, new)),
            _ => field.kind.clone(),
        };
        Field { kind, protected: field.protected || old.protected, ..field.clone() }
    };
    let dropped = older.iter().filter(|old| in_newer.get(&old.name).is_none());
    newer.iter().map(merge).chain(dropped.cloned()).collect()
}

/// The fields of `wanted` that `stored` has too.
pub fn present(wanted: &[Field], stored: &[Field]) -> Vec<Field> {
    if wanted == stored {
        return wanted.to_vec();
    }
    let stored = ByName::new(stored);
    let keep = |field: &Field| {
        let found = stored.get(&field.name)?;
        match &field.kind {
            Kind::Struct(children) => Some(Field {
                kind: Kind::Struct(present(children, found.children())),
                ..field.clone()
            }),
            _ => Some(field.clone()),
        }
    };
    wanted.iter().filter_map(keep).collect()
}

/// `declared` are the columns that the replica has already.
pub fn refuse_protected(fields: &[Field], declared: &[Column]) -> Result<()> {
    let mut all = schema::walk(fields).into_iter();
    let Some((path, _)) = all.find(|(_, field)| field.protected) else { return Ok(()) };
    if is_declared(declared, &to_replica_path(&path)) {
        bail!(
            "column `{path}` now has a policy tag or a data policy, and the values that were copied \
             earlier are still readable in the replica; list it under `exclude-columns` to purge \
             them, or say `protected-data: as-visible` to go on copying what these credentials see"
        );
    }
    bail!(
        "column `{path}` has a policy tag or a data policy, so the replica would hold it masked \
         or in the clear; list it under `exclude-columns`, or say `protected-data: as-visible` \
         to copy what these credentials see"
    )
}

/// ` (did you mean ...?)`, or nothing.
pub fn suggestion(name: &str, fields: &[Field]) -> String {
    let name = name.to_lowercase();
    let scored = schema::walk(fields)
        .into_iter()
        .map(|(path, _)| (strsim::jaro(&name, &path.to_lowercase()), path));
    let best = scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0));
    best.map(|(_, path)| format!(" (did you mean `{path}`?)")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::testing::table;

    fn chosen(choice: &ColumnChoice) -> Result<Vec<String>> {
        let fields = table().fields;
        check_names(choice, &fields, &BTreeSet::new())?;
        Ok(schema::walk(&choose(&fields, choice)).into_iter().map(|(path, _)| path).collect())
    }

    #[test]
    fn fields_are_chosen_at_any_depth_and_in_any_case() {
        let names = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
        assert_eq!(
            chosen(&ColumnChoice::Only(names(&["USER.age", "id"]))).unwrap(),
            ["id", "user", "user.age"]
        );
        assert_eq!(
            chosen(&ColumnChoice::Except(names(&["user.email", "user.age", "ts"]))).unwrap(),
            ["id", "day", "country"]
        );
    }

    #[test]
    fn an_exclusion_that_matches_nothing_fails() {
        let error =
            chosen(&ColumnChoice::Except(vec!["user.emial".into()])).unwrap_err().to_string();
        assert!(error.contains("did you mean `user.email`"), "{error}");
    }
}
