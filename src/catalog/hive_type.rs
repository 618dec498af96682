//! The BigQuery field for a column of a Hive table that someone else wrote.

use anyhow::{Context, Result, bail, ensure};

use crate::catalog::HiveColumn;
use crate::table::schema::{Decimal, Field, Kind};

pub fn field(column: &HiveColumn) -> Result<Field> {
    let field = typed(&column.name, &column.hive_type).with_context(|| {
        format!(
            "column `{}` is {}, which BigQuery cannot hold; load a table without it",
            column.name, column.hive_type
        )
    })?;
    let description =
        column.comment.clone().filter(|text| !["", "from deserializer"].contains(&text.as_str()));
    Ok(Field { description, ..field })
}

fn typed(name: &str, hive_type: &str) -> Result<Field> {
    let hive_type = hive_type.trim();
    let (outer, inner) = hive_type.split_once(['<', '(']).unwrap_or((hive_type, ""));
    let parts = split(inner.strip_suffix(['>', ')']).unwrap_or(inner));
    let kind = match (outer.trim().to_lowercase().as_str(), &parts[..]) {
        ("tinyint" | "smallint" | "int" | "integer" | "bigint", _) => Kind::Int64,
        ("float" | "double", _) => Kind::Float64,
        ("boolean", _) => Kind::Bool,
        ("string" | "varchar" | "char", _) => Kind::String,
        ("binary", _) => Kind::Bytes,
        ("date", _) => Kind::Date,
        ("timestamp" | "timestamp with local time zone", _) => Kind::Timestamp,
        ("timestamp_ntz", _) => Kind::Datetime,
        ("decimal", digits) => {
            let digit = |index: usize, default| {
                digits.get(index).map_or(Ok(default), |text| text.trim().parse())
            };
            let digits = Decimal { precision: digit(0, 10)?, scale: digit(1, 0)? };
            match digits.scale <= 9 && digits.precision <= 29 + digits.scale {
                true => Kind::Numeric(Some(digits)),
                false => Kind::BigNumeric(Some(digits)),
            }
        }
        ("array", [element]) => {
            let element = typed(name, element)?;
            ensure!(!element.is_repeated(), "an array cannot hold arrays or maps");
            return Ok(element.repeated());
        }
        ("map", [key, value]) => {
            let entry = Kind::Struct(vec![typed("key", key)?, typed("value", value)?]);
            return Ok(Field::new(name, entry).repeated());
        }
        ("struct", members) => {
            let member = |text: &&str| {
                let (name, hive_type) = text.split_once(':').context("a field has no type")?;
                typed(name.trim().trim_matches('`'), hive_type)
            };
            Kind::Struct(members.iter().map(member).collect::<Result<_>>()?)
        }
        _ => bail!("it has no type like {outer}"),
    };
    Ok(Field::new(name, kind))
}

/// At the commas outside brackets.
fn split(list: &str) -> Vec<&str> {
    let mut depth = 0;
    let ends_part = |character| {
        depth +=
            i32::from(matches!(character, '<' | '(')) - i32::from(matches!(character, '>' | ')'));
        character == ',' && depth == 0
    };
    list.split(ends_part).filter(|part| !part.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hive_types_become_bigquery_types() {
        let cases = [
            ("varchar(10)", Some("STRING")),
            ("decimal", Some("NUMERIC(10, 0)")),
            ("decimal(38,2)", Some("BIGNUMERIC(38, 2)")),
            (
                "array<struct<a:decimal(5,2),b:int>>",
                Some("ARRAY<STRUCT<`a` NUMERIC(5, 2), `b` INT64>>"),
            ),
            ("map<string,array<int>>", Some("ARRAY<STRUCT<`key` STRING, `value` ARRAY<INT64>>>")),
            ("array<array<int>>", None),
            ("uniontype<int,string>", None),
        ];
        for (hive_type, expected) in cases {
            let found = typed("c", hive_type).ok().map(|field| field.type_sql());
            assert_eq!(found.as_deref(), expected, "{hive_type}");
        }
    }
}
