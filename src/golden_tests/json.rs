//! The JSON of stored types and of digest inputs. Member order matters, because it is hashed.

use std::io::Read;

use flate2::read::{GzDecoder, GzEncoder};
use itertools::Itertools;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::inputs::{build_key, parse_json};
use crate::config::{ColumnChoice, FilterMeaning, PartitionBy, ReplicationMode, Strategy};
use crate::plan::selection::Window;
use crate::replica::iceberg::index::Index;
use crate::replica::ownership::Owner;
use crate::replicate::queries::Note;
use crate::table::column::{Column, HiveType};
use crate::table::key::{Key, Rule};
use crate::table::mapping::{Format, TimeAs, TypeOptions};
use crate::table::name::{ReplicaName, TableRef};
use crate::table::period::Unit;
use crate::table::schema::{Decimal, Field, Kind, Mode};
use crate::table::source::Partitioning;
use crate::table::state::{Provenance, StoredSchema};
use crate::table::value::SliceKey;

/// `expected` may have line breaks and indentation between its tokens.
#[track_caller]
fn assert_json(value: &impl Serialize, expected: &str) {
    assert_eq!(serde_json::to_string(value).unwrap(), expected.lines().map(str::trim).join(""));
}

/// Asserts that `text` deserializes, and serializes to the same bytes.
#[track_caller]
fn assert_round_trip<T: Serialize + DeserializeOwned>(text: &str) -> T {
    let value = parse_json(text);
    assert_json(&value, text);
    value
}

#[test]
fn source_schema_json_is_stable() {
    assert_round_trip::<Vec<Kind>>(
        r#"["int64","float64","bool","string","bytes","date","timestamp","pico_timestamp",
            "datetime","time",{"numeric":null},{"numeric":{"precision":10,"scale":2}},
            {"big_numeric":null},{"big_numeric":{"precision":50,"scale":20}},"json","geography",
            "interval",{"range":"date"},{"struct":[]},{"unknown":"VECTOR"}]"#,
    );
    assert_round_trip::<Vec<Mode>>(r#"["NULLABLE","REQUIRED","REPEATED"]"#);
    assert_round_trip::<Field>(
        r#"{"name":"User","kind":{"struct":[
            {"name":"email","kind":"string","mode":"NULLABLE","description":null,"protected":true}
            ]},"mode":"REPEATED","description":"Buyers","protected":false}"#,
    );
    assert_round_trip::<Vec<Unit>>(r#"["HOUR","DAY","MONTH","YEAR"]"#);
    assert_round_trip::<Vec<Partitioning>>(
        r#"[{"time":{"column":"_PARTITIONTIME","unit":"DAY"}},
            {"range":{"column":"id","start":-10,"end":100,"interval":5}}]"#,
    );
}

#[test]
fn replica_column_json_is_stable() {
    assert_round_trip::<Vec<HiveType>>(
        r#"["bigint","double","boolean","string","binary","date","timestamp",
            {"decimal":{"precision":38,"scale":9}},{"struct":[]}]"#,
    );
    assert_round_trip::<Column>(
        r#"{"name":"user","hive_type":{"struct":[
            {"name":"age","hive_type":"bigint","mode":"NULLABLE","source_name":"Age",
             "source_type":"INT64","description":"Years","dropped":true,"withdrawn":true}
            ]},"mode":"REPEATED","source_name":"User","source_type":"STRUCT"}"#,
    );
}

#[test]
fn stored_schema_json_and_id_are_stable() {
    let minimal = assert_round_trip::<StoredSchema>(
        r#"{"columns":[],"description":null,"source_fields":[],"source_partitioning":null,"epoch":0}"#,
    );
    let complete = assert_round_trip::<StoredSchema>(
        r#"{"columns":[
            {"name":"a","hive_type":"string","mode":"NULLABLE","source_name":"A","source_type":"STRING"}
            ],"description":"Größe → \"size\"","source_fields":[
            {"name":"A","kind":"string","mode":"NULLABLE","description":null,"protected":false}
            ],"source_partitioning":{"time":{"column":"_PARTITIONTIME","unit":"HOUR"}},
            "epoch":2,"max_lengths":{"A":10}}"#,
    );
    assert_eq!(
        [minimal.id(), complete.id()],
        ["cca9b1b8284cffc441ff3df956706639", "a60034b411073245874c4d031395e161"]
    );
}

#[test]
fn partition_key_json_is_stable() {
    assert_round_trip::<Vec<Rule>>(
        r#"[{"period":{"column":"ts","column_kind":"timestamp","unit":"DAY"}},
            {"range":{"column":"id","start":0,"interval":10}},"shard",
            {"column":{"column":"Country"}},{"expression":{"sql":"MOD(id, 4)"}}]"#,
    );
    assert_round_trip::<Vec<Key>>(
        r#"[{"name":"shard_day","rule":"shard","kind":"date","hive_type":"date"},
            {"name":"a","rule":{"column":{"column":"A"}},"kind":"int64","hive_type":"string",
             "has_raw_values":true,"is_hidden":true}]"#,
    );
    assert_round_trip::<Vec<SliceKey>>(r#"[[],[null],["2024-01-01","GB"]]"#);
}

#[test]
fn metadata_record_json_is_stable() {
    assert_round_trip::<TableRef>(r#"{"projectId":"p","datasetId":"d","tableId":"t"}"#);
    assert_round_trip::<ReplicaName>(r#"{"database":"lake","table":"t"}"#);
    assert_round_trip::<Owner>(
        r#"{"format":1,"uuid":"u","table":{"database":"lake","table":"t"},"registered":true}"#,
    );
    assert_round_trip::<Vec<Note>>(
        r#"[{"job_id":"j1","table":null,"contents":[],"as_of_ms":null},
            {"job_id":"j2","table":{"projectId":"p","datasetId":"d","tableId":"t"},
             "contents":["c"],"as_of_ms":1700000000000}]"#,
    );
    assert_round_trip::<Provenance>(
        r#"{"run_id":"r","read_ms":1700000000000,"fingerprint":"f-80-0-0","shape":"s",
            "feeds":"2024-01-01/2024-01-31","rows":10,"files":2,"bytes":900}"#,
    );
}

#[test]
fn iceberg_index_is_gzipped_json_with_entries_as_pairs() {
    assert_round_trip::<Index>(r#"{"snapshot":null,"schema":0,"settled":null,"slices":[]}"#);
    let text = r#"{"snapshot":7,"schema":1,"settled":"m","slices":[
        [[null],{"folder":"s3://bucket/t/other","provenance":null,"paths":"p1"}],
        [["2024-01-01"],{"folder":"s3://bucket/t/r-0/day=2024-01-01","provenance":
            {"run_id":"r","read_ms":5,"fingerprint":"f-80-0-0","shape":"s","feeds":null,
             "rows":10,"files":2,"bytes":900},"paths":"p2"}]]}"#;
    let mut compressed = Vec::new();
    GzEncoder::new(text.as_bytes(), Default::default()).read_to_end(&mut compressed).unwrap();
    let index = Index::decode(&compressed).unwrap();
    let partition = index.slice(&build_key("2024-01-01")).unwrap();
    assert_eq!(partition.location, "s3://bucket/t/r-0/day=2024-01-01");
    assert_eq!(partition.provenance.unwrap().fingerprint, "f-80-0-0");

    let mut encoded_text = String::new();
    GzDecoder::new(&index.encode().unwrap()[..]).read_to_string(&mut encoded_text).unwrap();
    assert_eq!(encoded_text, text.lines().map(str::trim).join(""));
}

#[test]
fn type_setting_json_is_stable() {
    assert_json(
        &[Format::Parquet, Format::Avro, Format::PlainAvro],
        r#"["parquet","avro","plainavro"]"#,
    );
    assert_json(&TypeOptions::default(), "{}");
    let options = TypeOptions {
        timestamp: Some(TimeAs::String),
        datetime: Some(TimeAs::Timestamp),
        time: Some(TimeAs::Bigint),
        date_as_string: true,
        bignumeric: Some(Decimal { precision: 38, scale: 12 }),
        widens_numeric: true,
    };
    assert_json(
        &options,
        r#"{"timestamp":"string","datetime":"timestamp","time":"bigint","date_as_string":true,
            "bignumeric":{"precision":38,"scale":12},"widens_numeric":true}"#,
    );
}

#[test]
fn selection_setting_json_is_stable() {
    let names = vec!["a".to_owned()];
    assert_json(
        &[
            ColumnChoice::All,
            ColumnChoice::Only(names.clone()),
            ColumnChoice::Except(names.clone()),
        ],
        r#"["all",{"only":["a"]},{"except":["a"]}]"#,
    );
    assert_json(&[PartitionBy::Default, PartitionBy::Keys(names)], r#"["default",{"keys":["a"]}]"#);
    assert_json(&[FilterMeaning::Rows, FilterMeaning::Partitions], r#"["Rows","Partitions"]"#);
    assert_json(
        &[ReplicationMode::Full, ReplicationMode::FullOverwrite, ReplicationMode::MetadataUpdate],
        r#"["Full","FullOverwrite","MetadataUpdate"]"#,
    );
    assert_json(
        &[Strategy::Upsert, Strategy::PropagateDeletes],
        r#"["Upsert","PropagateDeletes"]"#,
    );
    assert_json(
        &Window { from: "2024-01-01".parse().ok(), to: None },
        r#"{"from":"2024-01-01","to":null}"#,
    );
}
