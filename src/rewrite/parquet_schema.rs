//! Derives the schema of a rewritten Parquet file, and the source of each of its leaves.

use std::sync::Arc;

use anyhow::Result;
use num_bigint::BigInt;
use parquet::basic::{ConvertedType, LogicalType, Repetition, Type as Physical};
use parquet::schema::types::{Type, TypePtr};

use super::PLACEHOLDER_COLUMN;
use super::transform::{Cast, Conversion, SourceType, Transform, TransformError, join_path};
use crate::table::schema::Decimal;

pub struct OutputSchema {
    pub root: TypePtr,
    /// In schema order. Empty if `root` has only the placeholder column.
    pub leaves: Vec<OutputLeaf>,
}

pub struct OutputLeaf {
    pub source_index: usize,
    pub conversion: Option<Conversion>,
}

pub fn transform_schema(root: &Type, transform: &Transform) -> Result<OutputSchema> {
    let mut visitor = SchemaVisitor { transform, source_index: 0, leaves: Vec::new() };
    let mut fields = visitor.transform_fields(root, "")?;
    if fields.is_empty() {
        let placeholder = Type::primitive_type_builder(PLACEHOLDER_COLUMN, Physical::INT64);
        fields.push(Arc::new(placeholder.with_repetition(Repetition::OPTIONAL).build()?));
    }
    Ok(OutputSchema { root: replace_fields(root, fields), leaves: visitor.leaves })
}

struct SchemaVisitor<'a> {
    transform: &'a Transform,
    /// Of the next leaf in the source.
    source_index: usize,
    leaves: Vec<OutputLeaf>,
}

impl SchemaVisitor<'_> {
    fn transform_fields(&mut self, group: &Type, parent_path: &str) -> Result<Vec<TypePtr>> {
        let mut fields = Vec::new();
        for field in group.get_fields() {
            let path = join_path(parent_path, field.name());
            if self.transform.is_removed(&path) {
                self.source_index += count_leaves(field);
            } else {
                fields.extend(self.transform_type(field, &path)?);
            }
        }
        Ok(fields)
    }

    /// Returns `None` if no leaf of `node` remains.
    fn transform_type(&mut self, node: &TypePtr, path: &str) -> Result<Option<TypePtr>> {
        if node.is_primitive() {
            let conversion = self.transform.resolve_cast(path, classify_leaf(node))?;
            let output = match &conversion {
                Some(conversion) => build_cast_leaf(node, conversion.cast)?,
                None => node.clone(),
            };
            self.leaves.push(OutputLeaf { source_index: self.source_index, conversion });
            self.source_index += 1;
            return Ok(Some(output));
        }
        let fields = match (node.get_basic_info().converted_type(), node.get_fields()) {
            (ConvertedType::LIST, [repeated]) => {
                let element = get_list_element(repeated).ok_or_else(|| {
                    let layout = "a two-level Parquet list".into();
                    TransformError::UnsupportedLayout { path: path.into(), layout }
                })?;
                let element = self.transform_type(element, path)?;
                Vec::from_iter(element.map(|element| replace_fields(repeated, vec![element])))
            }
            _ => {
                self.transform.resolve_cast(path, SourceType::Other)?;
                self.transform_fields(node, path)?
            }
        };
        Ok((!fields.is_empty()).then(|| replace_fields(node, fields)))
    }
}

/// Returns `None` for the legacy layouts in which `repeated` is itself the element.
fn get_list_element(repeated: &Type) -> Option<&TypePtr> {
    let is_legacy = repeated.is_primitive()
        || repeated.name() == "array"
        || repeated.name().ends_with("_tuple");
    if !is_legacy && let [element] = repeated.get_fields() { Some(element) } else { None }
}

fn replace_fields(group: &Type, fields: Vec<TypePtr>) -> TypePtr {
    Arc::new(Type::GroupType { basic_info: group.get_basic_info().clone(), fields })
}

fn count_leaves(node: &Type) -> usize {
    if node.is_primitive() { 1 } else { node.get_fields().iter().map(|f| count_leaves(f)).sum() }
}

fn classify_leaf(leaf: &Type) -> SourceType {
    let info = leaf.get_basic_info();
    match (leaf.get_physical_type(), info.converted_type(), info.logical_type_ref()) {
        (_, ConvertedType::DECIMAL, _) => {
            match (leaf.get_precision().try_into(), leaf.get_scale().try_into()) {
                (Ok(precision), Ok(scale)) => SourceType::Decimal(Decimal { precision, scale }),
                _ => SourceType::Other,
            }
        }
        (Physical::INT64, ConvertedType::INT_64, _)
        | (Physical::INT64, ConvertedType::NONE, None) => SourceType::Int64,
        (Physical::DOUBLE, ..) => SourceType::Double,
        (_, ConvertedType::UTF8, _) => SourceType::Text,
        _ => SourceType::Other,
    }
}

/// Keeps the name, repetition and field id of `leaf`.
fn build_cast_leaf(leaf: &Type, cast: Cast) -> Result<TypePtr> {
    let new_builder = |physical_type| Type::primitive_type_builder(leaf.name(), physical_type);
    let builder = match cast {
        Cast::Double => new_builder(Physical::DOUBLE),
        Cast::Text => {
            new_builder(Physical::BYTE_ARRAY).with_logical_type(Some(LogicalType::String))
        }
        Cast::Decimal(Decimal { precision, scale }) => {
            // The shortest two's complement of `precision` digits: 16 bytes for NUMERIC.
            let length = (BigInt::from(10).pow(precision.into()).bits() + 1).div_ceil(8);
            new_builder(Physical::FIXED_LEN_BYTE_ARRAY)
                .with_length(length.try_into()?)
                .with_logical_type(Some(LogicalType::decimal(scale.into(), precision.into())))
                .with_precision(precision.into())
                .with_scale(scale.into())
        }
    };
    let info = leaf.get_basic_info();
    let id = info.has_id().then(|| info.id());
    Ok(Arc::new(builder.with_repetition(info.repetition()).with_id(id).build()?))
}
