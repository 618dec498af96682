//! A replica's columns as an Iceberg schema, and the names by which files without field ids are read.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Result, bail};
use iceberg::spec::{
    ListType, MappedField, NameMapping, NestedField, NestedFieldRef, PrimitiveType, Schema,
    StructType, Type,
};
use itertools::Itertools;

use crate::table::column::{Column, HiveType};
use crate::table::schema::{Decimal, Kind, Mode};
use crate::table::state::Definition;

/// Ids for what is in files and in no schema: above any real one, and below Iceberg's own.
const FIRST_SPARE_ID: i32 = 2_000_000_000;

/// A field keeps the id that it has in `before`, unless its type changes. New ids follow `last_id`.
pub fn schema(definition: &Definition, before: Option<&Schema>, last_id: i32) -> Result<Schema> {
    let mut columns = definition.schema.columns.clone();
    for key in definition.keys.iter().filter(|key| !key.is_hidden) {
        // It is in no file. Readers take its value from the manifest.
        if columns.iter().all(|column| column.name != key.name) {
            columns.push(Column {
                name: key.name.clone(),
                hive_type: key.hive_type.clone(),
                mode: Mode::Nullable,
                source_name: key.name.clone(),
                source_type: key.kind.sql(),
                description: None,
                dropped: false,
                withdrawn: false,
            });
        }
    }
    let before = before.map_or(&[][..], |schema| schema.as_struct().fields());
    Ok(Schema::builder().with_fields(Ids(last_id).fields(&columns, before)).build()?)
}

struct Ids(i32);

impl Ids {
    /// All are optional, since a later run may find the column relaxed or gone.
    fn fields(&mut self, columns: &[Column], before: &[NestedFieldRef]) -> Vec<NestedFieldRef> {
        let before: HashMap<_, _> = before.iter().map(|field| (&field.name, field)).collect();
        let field = |column: &Column| {
            let field = self.field(
                &column.name,
                column,
                column.is_repeated(),
                before.get(&column.name).copied(),
            );
            Arc::new(NestedField { doc: column.description.clone(), ..field })
        };
        columns.iter().map(field).collect()
    }

    fn field(
        &mut self,
        name: &str,
        column: &Column,
        is_list: bool,
        before: Option<&NestedFieldRef>,
    ) -> NestedField {
        let old_type = before.map(|field| &*field.field_type);
        let (new_type, is_same) = match (primitive(column), old_type) {
            _ if is_list => {
                let old = if let Some(Type::List(list)) = old_type {
                    Some(&list.element_field)
                } else {
                    None
                };
                (
                    Type::List(ListType::new(self.field("element", column, false, old).into())),
                    old.is_some(),
                )
            }
            (Some(new), old) => (new.clone().into(), old == Some(&new.into())),
            (None, Some(Type::Struct(old))) => {
                (StructType::new(self.fields(column.children(), old.fields())).into(), true)
            }
            (None, _) => (StructType::new(self.fields(column.children(), &[])).into(), false),
        };
        let id = before.filter(|_| is_same).map(|field| field.id).unwrap_or_else(|| {
            self.0 += 1;
            self.0
        });
        NestedField::optional(id, name, new_type)
    }
}

fn primitive(column: &Column) -> Option<PrimitiveType> {
    Some(match column.hive_type {
        HiveType::Bigint => PrimitiveType::Long,
        HiveType::Double => PrimitiveType::Double,
        HiveType::Boolean => PrimitiveType::Boolean,
        HiveType::String => PrimitiveType::String,
        HiveType::Binary => PrimitiveType::Binary,
        HiveType::Date => PrimitiveType::Date,
        HiveType::Timestamp if column.source_type == Kind::Datetime.sql() => {
            PrimitiveType::Timestamp
        }
        HiveType::Timestamp => PrimitiveType::Timestamptz,
        HiveType::Decimal(digits) => PrimitiveType::Decimal {
            precision: digits.precision.into(),
            scale: digits.scale.into(),
        },
        HiveType::Struct(_) => return None,
    })
}

/// The inverse of [`schema`]. Only a timestamp's BigQuery type is known.
pub fn to_columns(fields: &[NestedFieldRef]) -> Result<Vec<Column>> {
    use PrimitiveType as P;
    let to_column = |field: &NestedFieldRef| {
        let (element, mode) = match &*field.field_type {
            Type::List(list) => (&*list.element_field.field_type, Mode::Repeated),
            other => (other, Mode::Nullable),
        };
        let hive_type = match element {
            Type::Struct(inner) => HiveType::Struct(to_columns(inner.fields())?),
            Type::Primitive(P::Long) => HiveType::Bigint,
            Type::Primitive(P::Double) => HiveType::Double,
            Type::Primitive(P::Boolean) => HiveType::Boolean,
            Type::Primitive(P::String) => HiveType::String,
            Type::Primitive(P::Binary) => HiveType::Binary,
            Type::Primitive(P::Date) => HiveType::Date,
            Type::Primitive(P::Timestamp | P::Timestamptz) => HiveType::Timestamp,
            Type::Primitive(P::Decimal { precision, scale }) => {
                HiveType::Decimal(Decimal { precision: *precision as u8, scale: *scale as u8 })
            }
            other => bail!(
                "column `{}` has the type {other}, which bqferry does not write; drop that column",
                field.name
            ),
        };
        let source_type = match element {
            Type::Primitive(P::Timestamp) => Kind::Datetime.sql(),
            Type::Primitive(P::Timestamptz) => Kind::Timestamp.sql(),
            _ => String::new(),
        };
        Ok(Column {
            name: field.name.clone(),
            hive_type,
            mode,
            source_name: field.name.clone(),
            source_type,
            description: field.doc.clone(),
            dropped: false,
            withdrawn: false,
        })
    };
    fields.iter().map(to_column).collect()
}

/// Whether a name of `old` now stands for another field, so that its files would read as NULL.
pub fn is_misread(old: &Schema, now: &Schema) -> bool {
    let mut names = old.field_id_to_name_map().iter();
    names.any(|(id, name)| now.field_id_by_name(name).is_some_and(|other| other != *id))
}

/// Each column's name and type, for people.
pub fn declarations(fields: &[NestedFieldRef]) -> Vec<(String, String)> {
    fields.iter().map(|field| (field.name.clone(), type_name(&field.field_type))).collect()
}

fn type_name(kind: &Type) -> String {
    match kind {
        Type::List(list) => format!("list<{}>", type_name(&list.element_field.field_type)),
        Type::Struct(inner) => {
            let members = declarations(inner.fields()).into_iter();
            format!("struct<{}>", members.map(|(name, kind)| format!("{name}:{kind}")).join(","))
        }
        other => other.to_string().replace(' ', ""),
    }
}

/// Readers match names exactly, so it has every spelling that a file has had: those in `before`,
/// and those among `paths`, which are Parquet's.
pub fn name_mapping(
    schema: &Schema,
    before: Option<&NameMapping>,
    paths: &BTreeSet<&str>,
) -> NameMapping {
    let paths = paths.iter().map(|path| path.split('.').collect_vec()).collect_vec();
    let before = before.iter().flat_map(|mapping| mapping.fields()).collect_vec();
    let mut mapped =
        map(schema.as_struct().fields(), &before, paths.iter().map(Vec::as_slice).collect());
    // PyIceberg refuses a file with a column that the mapping lacks.
    for name in paths.iter().map(|path| path[0]).dedup() {
        if !mapped.iter().any(|field| field.names().iter().any(|known| known == name)) {
            let last = mapped.iter().filter_map(MappedField::field_id).max().unwrap_or(0);
            mapped.push(MappedField::new(
                Some(FIRST_SPARE_ID.max(last + 1)),
                vec![name.into()],
                Vec::new(),
            ));
        }
    }
    NameMapping::new(mapped)
}

fn map(
    fields: &[NestedFieldRef],
    before: &[&MappedField],
    paths: Vec<&[&str]>,
) -> Vec<MappedField> {
    let paths = paths.into_iter().filter_map(<[_]>::split_first);
    let mut paths = paths.into_group_map_by(|(first, _)| first.to_lowercase());
    let by_name: HashMap<_, _> = before
        .iter()
        .flat_map(|&old| old.names().iter().map(move |name| (name.to_lowercase(), old)))
        .collect();
    let one = |field: &NestedFieldRef| {
        let (old, own) = (by_name.get(&field.name), paths.remove(&field.name).unwrap_or_default());
        let spellings = old.iter().flat_map(|old| old.names()).map(String::as_str);
        let spellings = spellings.chain(own.iter().map(|(first, _)| **first));
        let spellings = spellings.filter(|name| name.eq_ignore_ascii_case(&field.name)).sorted();
        let names =
            [field.name.as_str()].into_iter().chain(spellings).unique().map(Into::into).collect();
        let old = old.iter().flat_map(|old| old.fields()).map(Arc::as_ref).collect_vec();
        let below = own.iter().map(|(_, rest)| *rest);
        let inner = match &*field.field_type {
            Type::Struct(inner) => map(inner.fields(), &old, below.collect()),
            // Parquet has a level between a list and its element.
            Type::List(list) => map(
                std::slice::from_ref(&list.element_field),
                &old,
                below.filter_map(|rest| rest.get(1..)).collect(),
            ),
            _ => Vec::new(),
        };
        MappedField::new(Some(field.id), names, inner)
    };
    let mut mapped = fields.iter().map(one).collect_vec();
    // Older snapshots still read the columns that are no longer declared.
    let declared: BTreeSet<_> = fields.iter().map(|field| &field.name).collect();
    // An id must not be there twice, even where another engine has taken its names away.
    let ids: BTreeSet<_> = fields.iter().map(|field| Some(field.id)).collect();
    let is_retired = |old: &&&MappedField| {
        !ids.contains(&old.field_id())
            && old.names().iter().all(|name| !declared.contains(&name.to_lowercase()))
    };
    mapped.extend(before.iter().filter(is_retired).map(|&old| old.clone()));
    mapped
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::replica::iceberg::testing::target;
    use crate::table::schema::Field;

    fn of(fields: &[Field], before: Option<&Schema>) -> Schema {
        let last_id = before.map_or(0, Schema::highest_field_id);
        schema(&target(fields, Vec::new()).definition, before, last_id).unwrap()
    }

    #[test]
    fn ids_stay_at_every_depth_unless_the_type_changes() {
        let [a, b] = ["a", "b"].map(|name| Field::new(name, Kind::Int64));
        let list = |fields| Field::new("l", Kind::Struct(fields)).repeated();
        let first = of(&[a.clone(), list(vec![b.clone()])], None);
        let second = of(&[list(vec![a, b]), Field::new("a", Kind::String)], Some(&first));
        let ids = |schema: &Schema| {
            ["a", "l", "l.element", "l.element.b", "l.element.a"]
                .map(|name| schema.field_id_by_name(name))
        };
        assert_eq!(ids(&first), [Some(1), Some(4), Some(3), Some(2), None]);
        assert_eq!(ids(&second), [Some(6), Some(4), Some(3), Some(2), Some(5)]);
        assert!(is_misread(&first, &second) && !is_misread(&second, &second));
    }

    #[test]
    fn the_mapping_keeps_every_spelling_and_knows_spare_columns() {
        let schema = of(
            &[Field::new("L", Kind::Struct(vec![Field::new("Ab", Kind::Int64)])).repeated()],
            None,
        );
        let first = name_mapping(&schema, None, &["L.list.element.Ab", "bqferry_slice"].into());
        let second = name_mapping(&schema, Some(&first), &["l.list.element.AB"].into());
        let leaf = json!({"field-id": 1, "names": ["ab", "AB", "Ab"]});
        assert_eq!(
            json!(second),
            json!([
                {"field-id": 3, "names": ["l", "L"], "fields": [{"field-id": 2, "names": ["element"], "fields": [leaf]}]},
                {"field-id": 2_000_000_000, "names": ["bqferry_slice"]},
            ])
        );
    }
}
