//! How a replica's columns follow the source's, so that old partitions stay readable.
//!
//! Columns and fields keep their places and new ones go last, because some readers match
//! a partition's columns to the table's by position.

use std::collections::{HashMap, HashSet};
use std::fmt;

use crate::table::column::{Column, HiveType};
use crate::table::mapping::Format;
use crate::table::name::{file_column_name, hive_column_name};
use crate::table::schema::Field;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Added(String),
    /// Dropped and added again, so the values that the replica holds are another column's.
    Returned(String),
    /// Gone from the source; it stays declared.
    Dropped(String),
    /// Still at the source, and no longer chosen.
    Withdrawn(String),
    /// Old files cannot be read as the new type.
    Retyped {
        path: String,
        old: String,
        new: String,
    },
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Added(path) => write!(f, "column `{path}` is added"),
            Self::Returned(path) => write!(f, "column `{path}` is back at the source"),
            Self::Dropped(path) => {
                write!(f, "column `{path}` is gone from the source, and reads NULL in new data")
            }
            Self::Withdrawn(path) => {
                write!(f, "column `{path}` is no longer replicated")
            }
            Self::Retyped { path, old, new } => {
                write!(f, "column `{path}` changes from {old} to {new}")
            }
        }
    }
}

/// The columns that hold both `old` and `new` data. `source` has every field, chosen or not.
pub fn evolve(
    old: &[Column],
    new: &[Column],
    source: &[Field],
    format: Format,
) -> (Vec<Column>, Vec<Change>) {
    let mut evolution = Evolution { format, changes: Vec::new() };
    (evolution.merge("", old, new, source), evolution.changes)
}

struct Evolution {
    format: Format,
    changes: Vec<Change>,
}

impl Evolution {
    fn merge(
        &mut self,
        parent: &str,
        old: &[Column],
        new: &[Column],
        source: &[Field],
    ) -> Vec<Column> {
        let incoming: HashMap<_, _> = new.iter().map(|column| (&column.name, column)).collect();
        let at_source: HashMap<_, _> =
            source.iter().map(|field| (hive_column_name(&field.name), field)).collect();
        let mut merged = Vec::new();
        for column in old {
            let path = format!("{parent}{}", column.name);
            match (incoming.get(&column.name), at_source.get(&column.name)) {
                (Some(new), field) => {
                    merged.push(self.update(path, column, new, field.map_or(&[], |f| f.children())))
                }
                (None, _) if column.withdrawn => merged.push(column.clone()),
                (None, Some(_)) => {
                    self.changes.push(Change::Withdrawn(path));
                    let is_field = !parent.is_empty();
                    merged.extend(is_field.then(|| Column { withdrawn: true, ..column.clone() }));
                }
                (None, None) => {
                    self.changes.extend((!column.dropped).then_some(Change::Dropped(path)));
                    merged.push(Column { dropped: true, ..column.clone() });
                }
            }
        }
        let known: HashSet<_> = old.iter().map(|column| &column.name).collect();
        for column in new.iter().filter(|column| !known.contains(&column.name)) {
            self.changes.push(Change::Added(format!("{parent}{}", column.name)));
            merged.push(column.clone());
        }
        merged
    }

    fn update(&mut self, path: String, old: &Column, new: &Column, source: &[Field]) -> Column {
        self.changes.extend(
            (old.dropped && !new.dropped && !old.source_type.is_empty())
                .then(|| Change::Returned(path.clone())),
        );
        // Avro finds a field by its exact name.
        let same_name = self.format == Format::Parquet
            || file_column_name(&old.source_name) == file_column_name(&new.source_name);
        let same_frame = same_name && old.is_repeated() == new.is_repeated();
        match (&old.hive_type, &new.hive_type) {
            (HiveType::Struct(before), HiveType::Struct(after)) if same_frame => {
                let fields = self.merge(&format!("{path}."), before, after, source);
                return Column { hive_type: HiveType::Struct(fields), ..new.clone() };
            }
            (HiveType::Decimal(before), HiveType::Decimal(after))
                if same_frame && before == after => {}
            // An equal Hive type is not enough: microseconds and counts are both `bigint`.
            (before, after)
                if same_frame
                    && before == after
                    && ["", &new.source_type].contains(&old.source_type.as_str()) => {}
            _ => {
                let describe = |c: &Column| {
                    format!("`{}` {} as {}", c.source_name, c.source_type, c.declared_type())
                };
                self.changes.push(Change::Retyped { path, old: describe(old), new: describe(new) });
            }
        }
        new.clone()
    }
}

/// For a table whose structs can lose a field in one step.
pub fn remove_withdrawn(columns: &mut Vec<Column>) {
    columns.retain(|column| !column.withdrawn);
    for column in columns {
        if let HiveType::Struct(fields) = &mut column.hive_type {
            remove_withdrawn(fields);
        }
    }
}

/// Whether stored values may now go by other names. BigQuery renames a column without touching
/// any partition, so this is the only sign that they must be copied again.
pub fn may_be_renamed(old: &[Field], new: &[Field]) -> bool {
    let by_name = |fields: &'_ [Field]| -> HashSet<String> {
        fields.iter().map(|f| f.name.to_lowercase()).collect()
    };
    let (old_names, new_names) = (by_name(old), by_name(new));
    let (stayed, removed): (Vec<_>, Vec<_>) =
        old.iter().partition(|f| new_names.contains(&f.name.to_lowercase()));
    let (remaining, added): (Vec<_>, Vec<_>) =
        new.iter().partition(|f| old_names.contains(&f.name.to_lowercase()));
    let alike = |a: &Field, b: &Field| {
        a.kind == b.kind || !a.children().is_empty() && !b.children().is_empty()
    };
    let moved = |(a, b): (&&Field, &&Field)| {
        !a.is_named(&b.name) || !alike(a, b) || may_be_renamed(a.children(), b.children())
    };
    stayed.iter().zip(&remaining).any(moved)
        || removed.iter().any(|gone| added.iter().any(|come| alike(gone, come)))
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::table::mapping::Mapping;
    use crate::table::schema::Kind;

    /// Lower-case letters are INT64 and capitals STRING; after `:` come the fields of a struct `s`.
    fn fields(names: &str) -> Vec<Field> {
        let (top, nested) = names.split_once(':').unwrap_or((names, ""));
        let kind = |name: char| if name.is_lowercase() { Kind::Int64 } else { Kind::String };
        let mut all: Vec<_> =
            top.chars().map(|name| Field::new(&name.to_string(), kind(name))).collect();
        all.extend(
            (!nested.is_empty()).then(|| Field::new("s", Kind::Struct(fields(nested))).repeated()),
        );
        all
    }

    #[test]
    fn columns_keep_their_places() {
        let cases = [
            // (case, before, after, declared, copied again)
            ("added", "ab", "acb", "a b c", false),
            ("dropped", "abc", "ac", "a b c", false),
            ("dropped, and another type added", "ab", "aC", "a b c", false),
            ("reordered", "ab", "ba", "a b", true),
            ("renamed", "ab", "cb", "a b c", true),
            ("field added first", "a:xy", "a:zxy", "a s<x y z>", false),
            ("field renamed", "a:xy", "a:zy", "a s<x y z>", true),
        ];
        for (case, before, after, declared, again) in cases {
            let [old, new] =
                [before, after].map(|names| Mapping::default().columns(&fields(names)).unwrap());
            let (merged, changes) = evolve(&old, &new, &fields(after), Format::Parquet);
            let show = |c: &Column| match c.children() {
                [] => c.name.clone(),
                inner => format!("{}<{}>", c.name, inner.iter().map(|c| &c.name).join(" ")),
            };
            assert_eq!(merged.iter().map(show).join(" "), declared, "{case}");
            assert!(
                !changes.iter().any(|change| matches!(change, Change::Retyped { .. })),
                "{case}"
            );
            assert_eq!(may_be_renamed(&fields(before), &fields(after)), again, "{case}");
        }
    }

    #[test]
    fn another_meaning_under_the_same_hive_type_is_a_new_type() {
        let [old, new] = [Kind::Json, Kind::Datetime]
            .map(|kind| Mapping::default().columns(&[Field::new("a", kind)]).unwrap());
        let (_, changes) = evolve(&old, &new, &[], Format::Parquet);
        assert_eq!(
            changes[0].to_string(),
            "column `a` changes from `a` JSON as string to `a` DATETIME as string"
        );
    }
}
