//! What each key becomes.

use super::*;
use crate::table::mapping::{Format, TimeAs, TypeOptions};
use crate::table::schema::Decimal;

#[test]
fn defaults_follow_the_source() {
    let (config, table) = (config(&with("")), first(&with("")));
    assert_eq!(config.source.billing_project, "p");
    assert_eq!((config.grace.as_secs(), config.request_timeout.as_secs()), (259_200, 60));
    assert_eq!(table.replica.to_string(), "sales.orders");
    assert_eq!(format!("{:?}", table.options), format!("{:?}", TableOptions::default()));
    let shards = first(&entry_with(&[("source-table.table-name", "events_YYYYMMDD")]));
    assert_eq!(shards.replica.table, "events");
}

#[test]
fn metastores_keep_their_order_and_get_a_port() {
    for uris in ["thrift://b:1, thrift://[::1]/,", "['thrift://b:1', 'THRIFT://[::1]']"] {
        let inputs = inputs(&[BASE, &format!("replica-catalog.hive-metastore-uris: {uris}")]);
        let ReplicaCatalog::Thrift(metastore) = config(&inputs).replica else {
            panic!("not Thrift")
        };
        assert_eq!(metastore.addresses, ["b:1", "[::1]:9083"]);
    }
}

#[test]
fn durations_are_iso_or_have_a_unit() {
    let cases = [
        ("P3D", 259_200),
        ("3d", 259_200),
        ("P1W", 604_800),
        ("PT0S", 0),
        ("0s", 0),
        ("1h 30m", 5400),
    ];
    for (text, seconds) in cases {
        let inputs = with(&format!("housekeeping.expired-path-duration: {text}"));
        assert_eq!(config(&inputs).grace.as_secs(), seconds, "{text}");
    }
}

#[test]
fn partition_keys_split_only_at_outer_commas() {
    let cases: [(&str, &[&str]); _] = [
        ("day", &["day"]),
        ("None", &[]),
        ("[a, 'f(b, c) AS d']", &["a", "f(b, c) AS d"]),
        ("a, f(b, c) AS d", &["a", "f(b, c) AS d"]),
        (r"x = 'it\'s, )' AS y, `a,b`", &[r"x = 'it\'s, )' AS y", "`a,b`"]),
    ];
    for key in ["replica-table.partition-by", "copier-options.circus-train-bigquery-partition-by"] {
        for (written, keys) in cases {
            let expected = PartitionBy::Keys(keys.iter().map(|key| key.to_string()).collect());
            assert_eq!(first(&with(&format!("  {key}: {written}"))).options.partition_by, expected);
        }
    }
}

#[test]
fn types_that_are_the_default_in_both_formats_are_unset() {
    let unset = TypeOptions::default();
    let cases = [
        ("datetime: string, time: string, date: date, bignumeric: string", unset),
        ("timestamp: timestamp", TypeOptions { timestamp: Some(TimeAs::Timestamp), ..unset }),
        ("datetime: BIGINT", TypeOptions { datetime: Some(TimeAs::Bigint), ..unset }),
        (
            "time: bigint, date: string",
            TypeOptions { time: Some(TimeAs::Bigint), date_as_string: true, ..unset },
        ),
        (
            "bignumeric: 'DECIMAL(38, 9)'",
            TypeOptions { bignumeric: Some(Decimal { precision: 38, scale: 9 }), ..unset },
        ),
    ];
    for (types, expected) in cases {
        assert_eq!(
            first(&with(&format!("  replica-table.types: {{{types}}}"))).options.types,
            expected
        );
    }
}

#[test]
fn choices_ignore_case_and_separators() {
    let options = first(&entry_with(&[
        ("replication-mode", "full-overwrite"),
        ("replication-strategy", "propagateDeletes"),
        ("orphaned-data-strategy", "none"),
        ("source-table.protected-data", "AS_VISIBLE"),
        ("replica-table.format", "Avro"),
    ]))
    .options;
    assert_eq!(options.mode, ReplicationMode::FullOverwrite);
    assert_eq!(options.strategy, Some(Strategy::PropagateDeletes));
    assert_eq!(options.format, Some(Format::Avro));
    assert!(options.keep_orphans && options.protected_as_visible);
}

#[test]
fn copier_options_merge_by_key_and_table_properties_replace() {
    let global = "\
copier-options: {region: US_WEST_2, storage-class: standard, canned-acl: BucketOwnerFullControl,
  s3-server-side-encryption: true, multipart-upload-threshold: 5242880}
transform-options: {table-properties: {'[a.B]': 1, a_b: 2}}";
    assert_eq!(first(&with(global)).options.table_properties, owned(&[("a.B", "1"), ("a_b", "2")]));
    let own = "  copier-options: {storage-class: standard-ia, multipart-upload-chunk-size: 8 MiB}
  transform-options: {table-properties: {c.d: 007}}";
    let options = first(&with(&format!("{own}\n{global}"))).options;
    assert_eq!(options.table_properties, owned(&[("c.d", "007")]));
    let expected = UploadOptions {
        region: Some("us-west-2".into()),
        encrypt: true,
        storage_class: Some("STANDARD_IA".into()),
        canned_acl: Some("bucket-owner-full-control".into()),
        multipart_threshold: Some(5 << 20),
        multipart_chunk_size: Some(8 << 20),
        ..UploadOptions::default()
    };
    assert_eq!(options.upload, expected);
}

#[test]
fn a_glob_gives_each_table_a_name_and_a_folder() {
    let inputs =
        entry_with(&[("source-table.table-name", "Dim*"), ("source-table.exclude", "*_{a,b}, x")]);
    let Entry::Glob(glob) = config(&inputs).entries.remove(0) else { panic!("not a glob") };
    assert!(glob.include.is_match("Dim-1") && !glob.include.is_match("dim"));
    assert!(glob.exclude.is_match("Dim_b") && !glob.exclude.is_match("Dim_c"));
    let table = glob.replication("Dim-1").unwrap();
    assert_eq!(
        format!("{} {} {}", table.source, table.replica, table.location),
        "p.Sales.Dim-1 sales.dim_1 s3://b/orders/dim_1"
    );
    assert!(glob.replication(&"x".repeat(129)).is_err());
}

#[test]
fn keys_without_meaning_get_one_note_each() {
    let lines = "extension-packages: com.hotels.bdp.circustrain.aws.sns\nhousekeeping:\n  data-source:\n    url: ${instance.home}\n    password: ENC(x)";
    let expected = "a.yml:8: housekeeping.data-source: ignored: housekeeping keeps its records beside the data";
    assert_eq!(load(&with(lines)).unwrap().notes, [expected]);
}
