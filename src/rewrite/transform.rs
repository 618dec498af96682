//! What a rewrite changes, independent of the file format.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Mutex;

use num_bigint::BigInt;

use crate::files::datum::{Datum, format_decimal};
use crate::table::schema::Decimal;

type RowPredicate = Box<dyn FnMut(&Datum) -> bool + Send>;

/// The default is the identity. A path is a dotted, case-insensitive list of the file's field
/// names, without list levels: `orders.items.price`. A path that the file lacks is ignored.
#[derive(Default)]
pub struct Transform {
    removed_paths: HashSet<String>,
    casts: HashMap<String, Cast>,
    row_predicate: Option<Mutex<RowPredicate>>,
}

impl Transform {
    /// Removes columns or nested fields, and any struct that thereby loses all its fields.
    pub fn remove_columns(mut self, paths: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.removed_paths.extend(paths.into_iter().map(|path| path.as_ref().to_lowercase()));
        self
    }

    /// Casts the leaf at `path`, unless the file already stores it as the target type.
    pub fn cast_column(mut self, path: &str, cast: Cast) -> Self {
        self.casts.insert(path.to_lowercase(), cast);
        self
    }

    /// Keeps the rows for which `predicate` returns true. It is called once for each row, in file
    /// order, with the source's values: before any column is removed or cast. Its state carries
    /// over between the files that share this transform, and a failed rewrite does not restore it.
    pub fn filter_rows(mut self, predicate: impl FnMut(&Datum) -> bool + Send + 'static) -> Self {
        self.row_predicate = Some(Mutex::new(Box::new(predicate)));
        self
    }

    pub(super) fn is_removed(&self, path: &str) -> bool {
        self.removed_paths.contains(path)
    }

    pub(super) fn has_row_filter(&self) -> bool {
        self.row_predicate.is_some()
    }

    pub(super) fn keeps_row(&self, row: &Datum) -> bool {
        let predicate = self.row_predicate.as_ref();
        predicate.is_none_or(|predicate| predicate.lock().expect("not poisoned")(row))
    }

    /// Returns the conversion for the field at `path`, or `None` if its values stay as they are.
    pub(super) fn resolve_cast(
        &self,
        path: &str,
        source_type: SourceType,
    ) -> Result<Option<Conversion>, TransformError> {
        let Some(&cast) = self.casts.get(path) else { return Ok(None) };
        let source_scale = match (source_type, cast) {
            (SourceType::Double, Cast::Double) | (SourceType::Text, Cast::Text) => return Ok(None),
            (SourceType::Decimal(source), Cast::Decimal(target)) if source == target => {
                return Ok(None);
            }
            (_, Cast::Decimal(Decimal { precision, scale })) if precision < scale.max(1) => {
                return Err(TransformError::UnsupportedCast { path: path.into(), cast });
            }
            (SourceType::Int64, _) => 0,
            (SourceType::Decimal(source), Cast::Decimal(_) | Cast::Text) => source.scale,
            _ => return Err(TransformError::UnsupportedCast { path: path.into(), cast }),
        };
        Ok(Some(Conversion { path: path.into(), source_scale, cast }))
    }
}

/// Returns the lower-case path of the field `name` in the struct at `parent`, empty for the root.
pub(super) fn join_path(parent: &str, name: &str) -> String {
    if parent.is_empty() {
        name.to_lowercase()
    } else {
        format!("{parent}.{}", name.to_lowercase())
    }
}

/// A target type. A value that it cannot represent exactly fails the rewrite.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cast {
    /// From INT64 or a decimal.
    Decimal(Decimal),
    /// From INT64.
    Double,
    /// From INT64 or a decimal, formatted as BigQuery's `CAST(value AS STRING)`.
    Text,
}

impl fmt::Display for Cast {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal(Decimal { precision, scale }) => {
                write!(formatter, "DECIMAL({precision}, {scale})")
            }
            Self::Double => formatter.write_str("FLOAT64"),
            Self::Text => formatter.write_str("STRING"),
        }
    }
}

/// The transform cannot be applied to a valid file, so a retry fails too.
#[derive(Debug, thiserror::Error)]
pub enum TransformError {
    #[error("column `{path}` has the value {value}, which {cast} cannot represent exactly")]
    InexactCast { path: String, value: String, cast: Cast },
    #[error("column `{path}` has a type that cannot be cast to {cast}")]
    UnsupportedCast { path: String, cast: Cast },
    #[error("column `{path}` is stored as {layout}, which BigQuery does not export")]
    UnsupportedLayout { path: String, layout: String },
}

#[derive(Clone, Copy)]
pub(super) enum SourceType {
    Int64,
    Decimal(Decimal),
    Double,
    Text,
    Other,
}

/// A cast that is resolved against one leaf of a file.
pub(super) struct Conversion {
    path: String,
    source_scale: u8,
    pub cast: Cast,
}

pub(super) enum CastValue {
    /// Unscaled.
    Decimal(BigInt),
    Double(f64),
    Text(String),
}

impl Conversion {
    /// `unscaled` is an integer, or a decimal without its point.
    pub fn convert_value(&self, unscaled: &BigInt) -> Result<CastValue, TransformError> {
        let power_of_ten = |exponent: u8| BigInt::from(10).pow(exponent.into());
        let converted = match self.cast {
            Cast::Text => Some(CastValue::Text(format_decimal(unscaled, self.source_scale))),
            // Compared as i128, since a cast back to i64 would saturate and accept i64::MAX.
            Cast::Double => (i64::try_from(unscaled).ok())
                .filter(|&integer| integer as f64 as i128 == i128::from(integer))
                .map(|integer| CastValue::Double(integer as f64)),
            Cast::Decimal(Decimal { precision, scale }) => {
                let (scaled, divisor) =
                    (unscaled * power_of_ten(scale), power_of_ten(self.source_scale));
                let quotient = &scaled / &divisor;
                let is_in_range = quotient.magnitude() < power_of_ten(precision).magnitude();
                (is_in_range && &quotient * divisor == scaled)
                    .then_some(CastValue::Decimal(quotient))
            }
        };
        converted.ok_or_else(|| TransformError::InexactCast {
            path: self.path.clone(),
            value: format_decimal(unscaled, self.source_scale),
            cast: self.cast,
        })
    }
}
