//! BigQuery's JSON, in which 64-bit numbers are strings and types have their legacy names.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Value, json};
use serde_with::{DisplayFromStr, serde_as};

use crate::google::ErrorDetail;
use crate::table::name::TableRef;
use crate::table::period::Unit;
use crate::table::schema::{Decimal, Field, Kind, MaxLengths, Mode};
use crate::table::source::{PARTITION_TIME, Partitioning, SourceTable, TableKind};

#[serde_as]
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Number(#[serde_as(as = "DisplayFromStr")] pub i64);

impl Number {
    pub fn count(self) -> u64 {
        self.0.try_into().unwrap_or(0)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Schema {
    fields: Vec<SchemaField>,
}

impl Schema {
    pub fn into_fields(self) -> Vec<Field> {
        self.fields.into_iter().map(Field::from).collect()
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SchemaField {
    name: String,
    r#type: String,
    mode: Mode,
    description: Option<String>,
    fields: Vec<SchemaField>,
    precision: Option<Number>,
    scale: Number,
    max_length: Option<Number>,
    timestamp_precision: Number,
    range_element_type: Option<Box<SchemaField>>,
    policy_tags: Value,
    data_policies: Value,
    data_policy_list: Value,
}

fn max_lengths(parent: &str, fields: &[SchemaField]) -> MaxLengths {
    let mut lengths = MaxLengths::new();
    for field in fields {
        let path = format!("{parent}{}", field.name);
        lengths.extend(max_lengths(&format!("{path}."), &field.fields));
        lengths.extend(field.max_length.map(|length| (path, length.count())));
    }
    lengths
}

/// Gives the strings and bytes among the fields of `schema` their `lengths`.
pub fn set_max_lengths(schema: &mut Value, parent: &str, lengths: &MaxLengths) {
    for field in schema.get_mut("fields").and_then(Value::as_array_mut).into_iter().flatten() {
        let path = format!("{parent}{}", field["name"].as_str().unwrap_or_default());
        let has_length = field["type"] == "STRING" || field["type"] == "BYTES";
        if let Some(length) = lengths.get(&path).filter(|_| has_length) {
            field["maxLength"] = json!(length.to_string());
        }
        set_max_lengths(field, &format!("{path}."), lengths);
    }
}

impl From<SchemaField> for Field {
    fn from(wire: SchemaField) -> Self {
        let digits = wire
            .precision
            .map(|precision| Decimal { precision: precision.0 as u8, scale: wire.scale.0 as u8 });
        let kind = match (wire.r#type.as_str(), wire.range_element_type) {
            ("INTEGER" | "INT64", _) => Kind::Int64,
            ("FLOAT" | "FLOAT64", _) => Kind::Float64,
            ("BOOLEAN" | "BOOL", _) => Kind::Bool,
            ("STRING", _) => Kind::String,
            ("BYTES", _) => Kind::Bytes,
            ("DATE", _) => Kind::Date,
            ("TIMESTAMP", _) if wire.timestamp_precision.0 > 6 => Kind::PicoTimestamp,
            ("TIMESTAMP", _) => Kind::Timestamp,
            ("DATETIME", _) => Kind::Datetime,
            ("TIME", _) => Kind::Time,
            ("NUMERIC", _) => Kind::Numeric(digits),
            ("BIGNUMERIC", _) => Kind::BigNumeric(digits),
            ("JSON", _) => Kind::Json,
            ("GEOGRAPHY", _) => Kind::Geography,
            ("INTERVAL", _) => Kind::Interval,
            ("RANGE", Some(element)) => Kind::Range(Box::new(Field::from(*element).kind)),
            ("RECORD" | "STRUCT", _) => {
                Kind::Struct(wire.fields.into_iter().map(Field::from).collect())
            }
            (other, _) => Kind::Unknown(other.to_owned()),
        };
        let policies = [
            &wire.policy_tags["names"],
            &wire.data_policies,
            &wire.data_policy_list["dataPolicies"],
        ];
        Self {
            name: wire.name,
            kind,
            mode: wire.mode,
            description: wire.description.filter(|text| !text.is_empty()),
            protected: policies
                .iter()
                .any(|list| list.as_array().is_some_and(|list| !list.is_empty())),
        }
    }
}

/// A field that is among `known` keeps what a [`Field`] does not hold, such as its policy tags.
pub fn schema_json(fields: &[Field], known: &[&Value]) -> Value {
    let mut by_name = HashMap::<_, Vec<&Value>>::new();
    for field in known {
        by_name.entry(field["name"].as_str().map(str::to_lowercase)).or_default().push(field);
    }
    let spell = |field: &Field| {
        let known = by_name.get(&Some(field.name.to_lowercase())).map_or(&[][..], Vec::as_slice);
        field_json(field, known)
    };
    json!({"fields": fields.iter().map(spell).collect::<Vec<_>>()})
}

fn field_json(field: &Field, known: &[&Value]) -> Value {
    let mut json = known.first().map_or_else(|| json!({}), |first| (*first).clone());
    let kind = field.kind.sql();
    let name = match kind.split(['(', '<']).next().unwrap_or_default() {
        "INT64" => "INTEGER",
        "FLOAT64" => "FLOAT",
        "BOOL" => "BOOLEAN",
        "STRUCT" => "RECORD",
        other => other,
    };
    if let Some(members) =
        json.as_object_mut().filter(|members| members.get("type") != Some(&json!(name)))
    {
        members.retain(|key, _| !["precision", "scale", "maxLength"].contains(&key.as_str()));
    }
    (json["name"], json["type"], json["mode"]) =
        (json!(field.name), json!(name), json!(field.mode));
    if let Some(description) = &field.description {
        json["description"] = json!(description);
    }
    match &field.kind {
        Kind::Numeric(Some(digits)) | Kind::BigNumeric(Some(digits)) => {
            json["precision"] = json!(digits.precision.to_string());
            if digits.scale > 0 || json.get("scale").is_some() {
                json["scale"] = json!(digits.scale.to_string());
            }
        }
        Kind::PicoTimestamp => json["timestampPrecision"] = json!("12"),
        Kind::Range(element) => json["rangeElementType"] = json!({"type": element.sql()}),
        Kind::Struct(fields) => {
            let inner = known.iter().filter_map(|field| field["fields"].as_array()).flatten();
            json["fields"] = schema_json(fields, &inner.collect::<Vec<_>>())["fields"].take();
        }
        _ => {}
    }
    json
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Table {
    table_reference: TableRef,
    r#type: String,
    location: String,
    creation_time: Number,
    last_modified_time: Number,
    expiration_time: Option<Number>,
    description: Option<String>,
    #[serde(default)]
    schema: Schema,
    #[serde(default)]
    num_rows: Number,
    #[serde(default)]
    num_bytes: Number,
    time_partitioning: Option<TimePartitioning>,
    range_partitioning: Option<RangePartitioning>,
    require_partition_filter: Option<bool>,
    streaming_buffer: Option<StreamingBuffer>,
    biglake_configuration: Option<Value>,
    max_staleness: Option<String>,
    #[serde(default)]
    table_constraints: Value,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct TimePartitioning {
    r#type: Option<Unit>,
    field: Option<String>,
    expiration_ms: Option<Number>,
    require_partition_filter: Option<bool>,
}

#[derive(Debug, Deserialize)]
struct RangePartitioning {
    field: String,
    range: Range,
}

#[derive(Debug, Deserialize)]
struct Range {
    start: Number,
    end: Number,
    interval: Number,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StreamingBuffer {
    oldest_entry_time: Number,
}

impl From<Table> for SourceTable {
    fn from(wire: Table) -> Self {
        let kind = match wire.r#type.as_str() {
            "TABLE" if wire.biglake_configuration.is_none() => TableKind::Table,
            "SNAPSHOT" => TableKind::Snapshot,
            "VIEW" => TableKind::View,
            "MATERIALIZED_VIEW" => TableKind::MaterializedView,
            _ => TableKind::External,
        };
        let requires_partition_filter = wire.require_partition_filter == Some(true)
            || wire
                .time_partitioning
                .as_ref()
                .is_some_and(|time| time.require_partition_filter == Some(true));
        let partition_expiration_ms =
            wire.time_partitioning.as_ref().and_then(|time| time.expiration_ms).map(Number::count);
        let by_time = wire.time_partitioning.map(|time| Partitioning::Time {
            column: time.field.unwrap_or_else(|| PARTITION_TIME.to_owned()),
            unit: time.r#type.unwrap_or(Unit::Day),
        });
        let by_range =
            wire.range_partitioning.map(|RangePartitioning { field, range }| Partitioning::Range {
                column: field,
                start: range.start.0,
                end: range.end.0,
                interval: range.interval.0,
            });
        let has_key = !wire.table_constraints["primaryKey"].is_null();
        Self {
            name: wire.table_reference,
            kind,
            location: wire.location,
            description: wire.description.filter(|text| !text.is_empty()),
            max_lengths: max_lengths("", &wire.schema.fields),
            fields: wire.schema.into_fields(),
            partitioning: by_time.or(by_range),
            requires_partition_filter,
            partition_expiration_ms,
            expiry_ms: wire.expiration_time.map(Number::count),
            created_ms: wire.creation_time.count(),
            modified_ms: wire.last_modified_time.count(),
            rows: wire.num_rows.count(),
            bytes: wire.num_bytes.count(),
            has_pending_changes: has_key
                && (wire.streaming_buffer.is_some() || wire.max_staleness.is_some()),
            buffered_since_ms: wire.streaming_buffer.map(|buffer| buffer.oldest_entry_time.count()),
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Job {
    pub status: JobStatus,
    pub statistics: JobStatistics,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobStatus {
    pub state: String,
    pub error_result: Option<ErrorDetail>,
    /// Also those of a load that succeeded in spite of them.
    pub errors: Vec<JobError>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct JobError {
    pub message: String,
    /// For a load, the file.
    pub location: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobStatistics {
    pub creation_time: Number,
    pub start_time: Option<Number>,
    pub end_time: Number,
    pub total_bytes_processed: Number,
    row_level_security_statistics: Value,
    data_masking_statistics: Value,
    pub query: QueryStatistics,
    pub extract: ExtractStatistics,
    pub load: LoadStatistics,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LoadStatistics {
    pub output_rows: Number,
    pub bad_records: Number,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QueryStatistics {
    pub total_bytes_billed: Number,
    pub schema: Schema,
    pub referenced_tables: Vec<TableRef>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExtractStatistics {
    pub destination_uri_file_counts: Vec<Number>,
}

impl Job {
    /// When the job read its source, by BigQuery's clock.
    pub fn read_ms(&self) -> u64 {
        self.statistics.start_time.unwrap_or(self.statistics.creation_time).count()
    }

    /// From its creation to its end.
    pub fn took(&self) -> std::time::Duration {
        let [created, ended] =
            [self.statistics.creation_time, self.statistics.end_time].map(|time| time.count());
        std::time::Duration::from_millis(ended.saturating_sub(created))
    }

    /// Whether row policies or masking changed what the job read.
    pub fn met_protection(&self) -> bool {
        self.statistics.row_level_security_statistics["rowLevelSecurityApplied"] == true
            || self.statistics.data_masking_statistics["dataMaskingApplied"] == true
    }

    pub fn files_written(&self) -> u64 {
        self.statistics.extract.destination_uri_file_counts.iter().map(|files| files.count()).sum()
    }
}

/// A reply of `jobs.query` or `jobs.getQueryResults`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QueryPage {
    pub job_complete: bool,
    pub job_reference: Option<JobReference>,
    pub page_token: Option<String>,
    pub rows: Vec<TableRow>,
    pub total_rows: Option<Number>,
    pub total_bytes_billed: Number,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobReference {
    pub job_id: String,
}

#[derive(Debug, Deserialize)]
pub struct TableRow {
    pub f: Vec<Cell>,
}

#[derive(Debug, Deserialize)]
pub struct Cell {
    pub v: Option<String>,
}
