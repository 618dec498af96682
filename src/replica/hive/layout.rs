//! How a replica is spelled as a Hive table: its parameters, columns and storage.

use anyhow::{Result, ensure};

use super::{IsIceberg, inherited};
use crate::catalog::{
    HALF_ALTERED, HiveColumn, HivePartition, HiveTable, Parameters, Storage, hive_type,
};
pub use crate::replica::parameters::CREATED_BY;
use crate::replica::parameters::{self, UUID, set};
use crate::replica::{Declaration, FinishedSlice, PartitionUpdate, Target};
use crate::table::avro::schema_literal;
use crate::table::circus_train;
use crate::table::column::{Column, HiveType};
use crate::table::mapping::{Format, Mapping};
use crate::table::name::ReplicaName;
use crate::table::state::{Definition, FORMAT_VERSION, LiveSlice, Provenance, ReplicaState};
use crate::table::value::SliceKey;

pub const SETTLED: &str = "bqferry.settled";
/// Set on a table that Circus Train made, whose exports have no logical types.
const PLAIN_AVRO: &str = "bqferry.plain.avro";

const RUN: &str = "bqferry.run.id";
const READ_TIME: &str = "bqferry.read.time";
const FINGERPRINT: &str = "bqferry.fingerprint";
const SHAPE: &str = "bqferry.shape";
const FEEDS: &str = "bqferry.feeds";
const RETENTION: &str = "bqferry.retention";
/// Hive's own statistics can be recomputed by anyone, so `verify` has its own copy.
const TOTALS: &str = "bqferry.rows.files.bytes";

const EXTERNAL: &str = "EXTERNAL_TABLE";
pub const AVRO_SCHEMA: &str = "avro.schema.literal";

/// The input format, output format and SerDe.
fn classes(format: Format) -> [&'static str; 3] {
    match format {
        Format::Parquet => [
            "org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat",
            "org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat",
            "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe",
        ],
        Format::Avro | Format::PlainAvro => [
            "org.apache.hadoop.hive.ql.io.avro.AvroContainerInputFormat",
            "org.apache.hadoop.hive.ql.io.avro.AvroContainerOutputFormat",
            "org.apache.hadoop.hive.serde2.avro.AvroSerDe",
        ],
    }
}

/// What `table` says about itself, without its slices.
pub fn state(name: &ReplicaName, table: &HiveTable) -> Result<ReplicaState> {
    let parameters = &table.parameters;
    let kind = parameters.get("table_type");
    ensure!(
        !kind.is_some_and(|kind| kind.eq_ignore_ascii_case("iceberg")),
        IsIceberg(name.clone())
    );
    ensure!(
        parameters.contains_key(UUID) || inherited::is_circus_trains(table),
        parameters::not_ours(name)
    );
    ensure!(
        table.table_type == EXTERNAL,
        "the table {name} is no longer external, so the metastore could delete its files; \
         set its property EXTERNAL to TRUE"
    );
    if !parameters.contains_key(UUID) {
        return inherited::state(name, table);
    }
    Ok(ReplicaState {
        format: if parameters.contains_key(PLAIN_AVRO) {
            Format::PlainAvro
        } else if table.storage.serde == classes(Format::Avro)[2] {
            Format::Avro
        } else {
            Format::Parquet
        },
        settled: parameters
            .get(SETTLED)
            .filter(|_| !parameters.contains_key(HALF_ALTERED))
            .cloned(),
        ..parameters::state(name, parameters, FORMAT_VERSION)?
    })
}

pub fn declaration(table: &HiveTable, definition: &Definition) -> Declaration {
    let columns = definition.schema.columns.iter().map(|c| (c.name.clone(), c.declared_type()));
    let keys = definition.keys.iter().map(|key| (key.name.clone(), key.hive_type.to_string()));
    let found = table.storage.columns.iter().chain(&table.keys);
    let is_damaged = definition.format != Format::Parquet
        && table.parameters.get(AVRO_SCHEMA) != Some(&schema_literal(&definition.schema.columns));
    Declaration {
        wanted: columns.chain(keys).collect(),
        found: found.map(|column| (column.name.clone(), column.hive_type.clone())).collect(),
        damage: is_damaged.then_some("`avro.schema.literal` is not as it was published"),
    }
}

pub fn live_slice(key: SliceKey, storage: &Storage, parameters: &Parameters) -> LiveSlice {
    let provenance = || {
        let [rows, files, bytes] = serde_json::from_str(parameters.get(TOTALS)?).ok()?;
        let run_id = parameters.get(RUN)?.clone();
        // Someone may have pointed the slice elsewhere and left our parameters.
        storage.location.contains(&format!("/{run_id}-")).then_some(Provenance {
            run_id,
            read_ms: parameters.get(READ_TIME)?.parse().ok()?,
            fingerprint: parameters.get(FINGERPRINT)?.clone(),
            shape: parameters.get(SHAPE)?.clone(),
            feeds: parameters.get(FEEDS).cloned(),
            rows,
            files,
            bytes,
        })
    };
    let retention =
        parameters.get(RETENTION).and_then(|text| text.parse().ok()).unwrap_or_default();
    LiveSlice { key, location: storage.location.clone(), provenance: provenance(), retention }
}

pub fn apply_update(parameters: &mut Parameters, update: &PartitionUpdate) {
    parameters.insert(RETENTION.into(), update.retention.to_string());
    parameters.extend(update.fingerprint.clone().map(|text| (FINGERPRINT.into(), text)));
}

/// The columns of `table`, with empty BigQuery types.
pub fn get_declared_columns(table: &HiveTable) -> Result<Vec<Column>> {
    fn clear_source_types(columns: &mut [Column]) {
        for column in columns {
            column.source_type.clear();
            if let HiveType::Struct(fields) = &mut column.hive_type {
                clear_source_types(fields);
            }
        }
    }
    // Only the Avro schema has the case of each name, which Avro readers need.
    if let Some(schema) = table.parameters.get(AVRO_SCHEMA) {
        return circus_train::columns(schema);
    }
    let fields: Vec<_> =
        table.storage.columns.iter().map(hive_type::field).collect::<Result<_>>()?;
    let mut columns = Mapping::default().columns(&fields)?;
    clear_source_types(&mut columns);
    Ok(columns)
}

/// `current` as `target` wants it. What others have added to it stays.
pub fn table(target: &Target, current: Option<&HiveTable>) -> HiveTable {
    let definition = &target.definition;
    let mut table = current
        .cloned()
        .unwrap_or_else(|| HiveTable { owner: Some("bqferry".into()), ..HiveTable::default() });
    table.table_type = EXTERNAL.into();
    if table.keys.is_empty() {
        let keys = definition.keys.iter();
        table.keys = keys
            .map(|key| HiveColumn {
                name: key.name.clone(),
                hive_type: key.hive_type.to_string(),
                comment: None,
            })
            .collect();
    }
    let location = match current {
        Some(current) if definition.keys.is_empty() => current.storage.location.clone(),
        _ => target.location.to_string(),
    };
    table.storage =
        Storage { serde_parameters: table.storage.serde_parameters, ..storage(target, location) };

    // Circus Train's copy of the schema would win over ours.
    table.storage.serde_parameters.remove(AVRO_SCHEMA);

    let parameters = &mut table.parameters;
    parameters::describe(parameters, target, FORMAT_VERSION);
    let is_avro = definition.format != Format::Parquet;
    set(
        parameters,
        [
            // Without it the table is managed, and dropping it would delete its files.
            ("EXTERNAL", Some("TRUE".to_owned())),
            (PLAIN_AVRO, (definition.format == Format::PlainAvro).then(|| "true".to_owned())),
            (AVRO_SCHEMA, is_avro.then(|| schema_literal(&definition.schema.columns))),
        ],
    );
    if current.is_none() {
        // Otherwise the server lists the location to count what we have already counted.
        parameters.insert("DO_NOT_UPDATE_STATS".into(), "true".into());
    }
    table
}

pub fn partition(
    table: &HiveTable,
    slice: &FinishedSlice,
    current: Option<HivePartition>,
) -> HivePartition {
    let (created, parameters) =
        current.map(|current| (current.created, current.parameters)).unwrap_or_default();
    let mut partition = HivePartition {
        key: slice.key.clone(),
        created,
        storage: table.storage.clone(),
        parameters,
    };
    point_at(&mut partition.storage, &mut partition.parameters, slice);
    partition
}

/// Makes a partition, or an unpartitioned table, hold `slice`.
pub fn point_at(storage: &mut Storage, parameters: &mut Parameters, slice: &FinishedSlice) {
    let Provenance { run_id, read_ms, fingerprint, shape, feeds, rows, files, bytes } =
        &slice.provenance;
    storage.location = slice.folder.to_string();
    // Statistics that others gathered were about the old files.
    parameters.retain(|key, _| !is_statistic(key));
    set(
        parameters,
        [
            (RUN, Some(run_id.clone())),
            (READ_TIME, Some(read_ms.to_string())),
            (FINGERPRINT, Some(fingerprint.clone())),
            (SHAPE, Some(shape.clone())),
            (FEEDS, feeds.clone()),
            (RETENTION, Some(slice.retention.to_string())),
            (TOTALS, Some(format!("[{rows},{files},{bytes}]"))),
            ("numRows", Some(rows.to_string())),
            ("numFiles", Some(files.to_string())),
            ("totalSize", Some(bytes.to_string())),
            ("COLUMN_STATS_ACCURATE", Some(r#"{"BASIC_STATS":"true"}"#.to_owned())),
        ],
    );
}

fn storage(target: &Target, location: String) -> Storage {
    let [input_format, output_format, serde] = classes(target.definition.format).map(String::from);
    let columns = target.definition.schema.columns.iter().map(|column| HiveColumn {
        name: column.name.clone(),
        hive_type: column.declared_type(),
        comment: column.description.clone(),
    });
    Storage {
        location,
        columns: columns.collect(),
        input_format,
        output_format,
        serde,
        serde_parameters: Parameters::new(),
    }
}

/// Whether `wanted` differs from `current` in more than how the catalog shortened its comments.
pub fn differs(current: &HiveTable, wanted: &HiveTable) -> bool {
    let types = |table: &HiveTable| {
        table
            .storage
            .columns
            .iter()
            .map(|c| (c.name.clone(), c.hive_type.clone()))
            .collect::<Vec<_>>()
    };
    current.parameters != wanted.parameters
        || current.storage.location.trim_end_matches('/')
            != wanted.storage.location.trim_end_matches('/')
        || current.storage.serde != wanted.storage.serde
        || types(current) != types(wanted)
}

/// Whether a parameter describes the files that a table or partition points to.
pub fn is_statistic(key: &str) -> bool {
    key.starts_with("spark.sql.statistics.")
        || [
            "numRows",
            "numFiles",
            "totalSize",
            "rawDataSize",
            "COLUMN_STATS_ACCURATE",
            "transient_lastDdlTime",
        ]
        .contains(&key)
}
