//! The Avro schema that readers of an Avro replica resolve its files against.

use serde_json::{Value, json};

use super::column::{Column, HiveType};
use super::name::file_column_name;

pub fn schema_literal(columns: &[Column]) -> String {
    json!({"type": "record", "name": "Root", "fields": fields(columns, "root")}).to_string()
}

fn fields(columns: &[Column], namespace: &str) -> Vec<Value> {
    let field = |column: &Column| {
        let name = file_column_name(&column.source_name);
        let mut element = element(column, &name, namespace);
        // Spark 4.0 rounds an array of plain doubles to floats, and leaves optional ones alone.
        if column.is_repeated() && column.hive_type == HiveType::Double {
            element = json!(["null", element]);
        }
        let kind =
            if column.is_repeated() { json!({"type": "array", "items": element}) } else { element };
        // Everything is optional, since a partition may be older or newer than a column.
        json!({"name": name, "type": ["null", kind], "default": null})
    };
    columns.iter().map(field).collect()
}

fn element(column: &Column, name: &str, namespace: &str) -> Value {
    match &column.hive_type {
        HiveType::Bigint | HiveType::Timestamp => json!("long"),
        HiveType::Double => json!("double"),
        HiveType::Boolean => json!("boolean"),
        HiveType::String => json!("string"),
        HiveType::Binary => json!("bytes"),
        HiveType::Date => json!({"type": "int", "logicalType": "date"}),
        HiveType::Decimal(digits) => json!({
            "type": "bytes", "logicalType": "decimal",
            "precision": digits.precision, "scale": digits.scale,
        }),
        // Records are named as BigQuery names them.
        HiveType::Struct(columns) => json!({
            "type": "record",
            "name": name[..1].to_uppercase() + &name[1..],
            "namespace": namespace,
            "fields": fields(columns, &format!("{namespace}.{}", name.to_lowercase())),
        }),
    }
}
