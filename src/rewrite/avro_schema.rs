//! Edits an Avro schema as JSON, which preserves every attribute, and derives the layout by which
//! the encoded rows are edited to match.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::PLACEHOLDER_COLUMN;
use super::transform::{Cast, Conversion, SourceType, Transform, TransformError, join_path};
use crate::table::schema::Decimal;

/// The binary encoding of a source value, and what to do with it.
pub enum Layout {
    Fixed(usize),
    Varint,
    LengthPrefixed,
    CastLong(Conversion),
    CastDecimal(Conversion),
    Array(Box<Layout>),
    Union(Vec<Layout>),
    Record(Vec<Layout>),
    /// Parsed, and left out of the output.
    Removed(Box<Layout>),
    /// Not in the source: the NULL of the placeholder column.
    Placeholder,
}

impl Layout {
    /// Whether the output has no field for this value.
    fn is_removed(&self) -> bool {
        match self {
            Self::Removed(_) => true,
            Self::Array(items) => items.is_removed(),
            Self::Union(branches) => branches.iter().any(Self::is_removed),
            Self::Record(fields) => fields.iter().all(Self::is_removed),
            _ => false,
        }
    }
}

/// Changes `schema` into the output's, and returns the layout of a source row.
pub fn transform_schema(schema: &mut Value, transform: &Transform) -> Result<Layout> {
    let mut layouts = transform_fields(schema, "", transform)?;
    if layouts.iter().all(Layout::is_removed) {
        schema["fields"] =
            json!([{"name": PLACEHOLDER_COLUMN, "type": ["null", "long"], "default": null}]);
        layouts.push(Layout::Placeholder);
    }
    Ok(Layout::Record(layouts))
}

fn transform_fields(
    record: &mut Value,
    parent: &str,
    transform: &Transform,
) -> Result<Vec<Layout>> {
    let fields = record.get_mut("fields").and_then(Value::as_array_mut);
    let fields = fields.filter(|fields| !fields.is_empty());
    let fields = fields.context("its Avro schema has a record without fields")?;
    let mut layouts = Vec::new();
    for mut field in std::mem::take(fields) {
        let name = field["name"].as_str().context("its Avro schema has a field without a name")?;
        let path = join_path(parent, name);
        let mut schema = field["type"].clone();
        let is_removed = transform.is_removed(&path);
        let identity = Transform::default();
        let layout =
            transform_type(&mut schema, &path, if is_removed { &identity } else { transform })?;
        if is_removed || layout.is_removed() {
            layouts.push(Layout::Removed(Box::new(layout)));
            continue;
        }
        // A default of the old type would make the schema invalid.
        if schema != field["type"] && !field["default"].is_null() && field["default"] != json!([]) {
            field.as_object_mut().expect("it has a name").remove("default");
        }
        field["type"] = schema;
        fields.push(field);
        layouts.push(layout);
    }
    Ok(layouts)
}

fn transform_type(schema: &mut Value, path: &str, transform: &Transform) -> Result<Layout> {
    if let Some(branches) = schema.as_array_mut()
        && branches.iter().filter(|branch| **branch != "null").count() == 1
    {
        let layouts = branches.iter_mut().map(|branch| match branch.as_str() {
            Some("null") => Ok(Layout::Fixed(0)),
            _ => transform_type(branch, path, transform),
        });
        return layouts.collect::<Result<_>>().map(Layout::Union);
    }
    let type_name = schema.as_str().or(schema["type"].as_str()).unwrap_or_default();
    let (layout, source_type) = match (type_name, schema["logicalType"].as_str()) {
        ("array", _) => {
            let items = transform_type(&mut schema["items"], path, transform)?;
            return Ok(Layout::Array(Box::new(items)));
        }
        ("record", _) => {
            (Layout::Record(transform_fields(schema, path, transform)?), SourceType::Other)
        }
        ("long", None) => (Layout::Varint, SourceType::Int64),
        ("int" | "long", _) => (Layout::Varint, SourceType::Other),
        ("boolean", _) => (Layout::Fixed(1), SourceType::Other),
        ("float", _) => (Layout::Fixed(4), SourceType::Other),
        ("double", _) => (Layout::Fixed(8), SourceType::Double),
        ("bytes", Some("decimal")) => {
            let get_attribute = |name: &str| u8::try_from(schema[name].as_u64().unwrap_or(0));
            let (precision, scale) = (get_attribute("precision")?, get_attribute("scale")?);
            (Layout::LengthPrefixed, SourceType::Decimal(Decimal { precision, scale }))
        }
        ("bytes", _) => (Layout::LengthPrefixed, SourceType::Other),
        ("string", _) => (Layout::LengthPrefixed, SourceType::Text),
        _ => bail!(TransformError::UnsupportedLayout {
            path: path.into(),
            layout: format!("the Avro type {schema}")
        }),
    };
    let Some(conversion) = transform.resolve_cast(path, source_type)? else { return Ok(layout) };
    *schema = match conversion.cast {
        Cast::Double => json!("double"),
        Cast::Text => json!("string"),
        Cast::Decimal(Decimal { precision, scale }) => {
            json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
        }
    };
    Ok(match source_type {
        SourceType::Int64 => Layout::CastLong(conversion),
        _ => Layout::CastDecimal(conversion),
    })
}
