//! Between our tables and partitions and Thrift's.

use hive_metastore as hms;
use pilota::{AHashMap, FastStr};

use crate::catalog::{HiveColumn, HivePartition, HiveTable, Parameters, Storage};
use crate::table::name::ReplicaName;
use crate::table::value::SliceKey;

/// The shortest comment column among the metastore's schemas.
const MAX_COMMENT_BYTES: usize = 255;

pub fn text(value: &str) -> FastStr {
    FastStr::new(value)
}

fn string(value: Option<FastStr>) -> String {
    value.map(String::from).unwrap_or_default()
}

pub fn to_map(parameters: &Parameters) -> Option<AHashMap<FastStr, FastStr>> {
    Some(parameters.iter().map(|(key, value)| (text(key), text(value))).collect())
}

fn from_map(map: Option<AHashMap<FastStr, FastStr>>) -> Parameters {
    map.into_iter().flatten().map(|(key, value)| (key.into(), value.into())).collect()
}

fn to_fields(columns: &[HiveColumn]) -> Option<Vec<hms::FieldSchema>> {
    let field = |column: &HiveColumn| hms::FieldSchema {
        name: Some(text(&column.name)),
        r#type: Some(text(&column.hive_type)),
        comment: (column.comment.as_deref())
            .map(|comment| text(&comment[..comment.floor_char_boundary(MAX_COMMENT_BYTES)])),
    };
    Some(columns.iter().map(field).collect())
}

fn from_fields(fields: Option<Vec<hms::FieldSchema>>) -> Vec<HiveColumn> {
    let column = |field: hms::FieldSchema| HiveColumn {
        name: string(field.name),
        hive_type: string(field.r#type),
        comment: field.comment.map(String::from),
    };
    fields.into_iter().flatten().map(column).collect()
}

fn to_descriptor(storage: &Storage) -> Option<hms::StorageDescriptor> {
    Some(hms::StorageDescriptor {
        cols: to_fields(&storage.columns),
        location: Some(text(&storage.location)),
        input_format: Some(text(&storage.input_format)),
        output_format: Some(text(&storage.output_format)),
        compressed: Some(false),
        num_buckets: Some(-1),
        serde_info: Some(hms::SerDeInfo {
            name: None,
            serialization_lib: Some(text(&storage.serde)),
            parameters: to_map(&storage.serde_parameters),
        }),
        bucket_cols: Some(Vec::new()),
        sort_cols: Some(Vec::new()),
        parameters: Some(AHashMap::default()),
        skewed_info: None,
        stored_as_sub_directories: Some(false),
    })
}

fn from_descriptor(descriptor: Option<hms::StorageDescriptor>) -> Storage {
    let descriptor = descriptor.unwrap_or_default();
    let serde = descriptor.serde_info.unwrap_or_default();
    Storage {
        location: string(descriptor.location),
        columns: from_fields(descriptor.cols),
        input_format: string(descriptor.input_format),
        output_format: string(descriptor.output_format),
        serde: string(serde.serialization_lib),
        serde_parameters: from_map(serde.parameters),
    }
}

pub fn to_table(name: &ReplicaName, table: &HiveTable) -> hms::Table {
    hms::Table {
        db_name: Some(text(&name.database)),
        table_name: Some(text(&name.table)),
        owner: table.owner.as_deref().map(text),
        create_time: Some(table.created),
        sd: to_descriptor(&table.storage),
        partition_keys: to_fields(&table.keys),
        parameters: to_map(&table.parameters),
        table_type: Some(text(&table.table_type)),
        ..Default::default()
    }
}

pub fn from_table(table: hms::Table) -> HiveTable {
    HiveTable {
        table_type: string(table.table_type),
        owner: table.owner.map(String::from),
        created: table.create_time.unwrap_or_default(),
        version: None,
        keys: from_fields(table.partition_keys),
        storage: from_descriptor(table.sd),
        parameters: from_map(table.parameters),
    }
}

pub fn to_partitions(name: &ReplicaName, partitions: &[HivePartition]) -> Vec<hms::Partition> {
    let convert = |partition: &HivePartition| hms::Partition {
        values: Some(partition.key.hive_values().map(text).collect()),
        db_name: Some(text(&name.database)),
        table_name: Some(text(&name.table)),
        create_time: Some(partition.created),
        sd: to_descriptor(&partition.storage),
        parameters: to_map(&partition.parameters),
        ..Default::default()
    };
    partitions.iter().map(convert).collect()
}

pub fn from_partition(partition: hms::Partition) -> HivePartition {
    HivePartition {
        key: SliceKey::from_hive_values(partition.values.unwrap_or_default()),
        created: partition.create_time.unwrap_or_default(),
        storage: from_descriptor(partition.sd),
        parameters: from_map(partition.parameters),
    }
}
