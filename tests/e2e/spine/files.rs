//! Files of any size and number, streamed.

use aws_sdk_s3::types::ChecksumMode;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::helpers::*;
use crate::support::{Fault, S3, Service, World};

/// Writes rows of a mebibyte of noise each, and prints the sum of their CRC-32s.
const WRITE_EXPORT: &str = r#"
import random, sys, zlib
kind, count, padding = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
rows = [{"id": n, "b": random.Random(n).randbytes(1 << 20)} for n in range(count)]
if kind == "avro":
    import fastavro
    fields = [{"name": "id", "type": ["null", "long"]}, {"name": "b", "type": ["null", "bytes"]}]
    with open("export", "wb") as file:
        fastavro.writer(file, {"type": "record", "name": "Root", "fields": fields}, rows)
else:
    import pyarrow, pyarrow.parquet
    table = pyarrow.Table.from_pylist(rows)
    with pyarrow.parquet.ParquetWriter("export", table.schema, compression="none", use_dictionary=False, write_statistics=False) as writer:
        writer.write_table(table, row_group_size=4)
        writer.add_key_value_metadata({"padding": "x" * padding})
print(sum(zlib.crc32(row["b"]) for row in rows))
"#;

/// The table `t`, whose extracts give one large file.
struct Large {
    world: World,
    format: &'static str,
    checksum: Value,
    _export: Fault,
}

impl Large {
    fn new(format: &'static str, mebibytes: u32, footer_padding: u32) -> Self {
        let world = World::new();
        world.sql(&format!("CREATE TABLE t AS SELECT id, b'' AS b FROM UNNEST(GENERATE_ARRAY(1, {mebibytes})) AS id"));
        let checksum = python(
            &world,
            WRITE_EXPORT,
            &[format, &mebibytes.to_string(), &footer_padding.to_string()],
        )
        .json;
        let files = [world.folder.path().join("export")];
        let _export = extract_fault(
            &world,
            "t",
            json!({"action": "extract-files", "files": files, "times": null}),
        );
        Self { world, format, checksum, _export }
    }

    fn run_in_parts(&self) {
        let entry = self.world.entry("t", json!({"replica-table": {"format": self.format}}));
        let options =
            json!({"multipart-upload-threshold": "5MiB", "multipart-upload-chunk-size": "5MiB"});
        let settings = json!({"copier-options": options, "request-timeout": "5s"});
        self.world.run(&self.world.config_of(&[entry], settings)).succeeds();
        assert_eq!(self.world.column("SELECT sum(crc32(b)) FROM t")[0], self.checksum);
        assert_crc32c_is_stored(&self.world);
        // MinIO lists uploads rightly only by their whole key.
        let key = &self.world.s3.data_files("t/")[0];
        let uploads =
            S3::with(|s3| s3.list_multipart_uploads().bucket(&self.world.id).prefix(key).send());
        assert_eq!(uploads.unwrap().uploads(), []);
    }

    fn uploads_of_part(&self, number: u32) -> usize {
        Service::S3.requests(&format!("/{}/.*partNumber={number}", self.world.id)).len()
    }
}

fn assert_crc32c_is_stored(world: &World) {
    let [key] = &world.s3.data_files("t/")[..] else { panic!("not one file") };
    let head = S3::with(|s3| {
        s3.head_object().bucket(&world.id).key(key).checksum_mode(ChecksumMode::Enabled).send()
    });
    let whole = BASE64_STANDARD.encode(crc_fast::crc32_iscsi(&world.s3.get(key)).to_be_bytes());
    assert_eq!(head.unwrap().checksum_crc32_c, Some(whole));
}

#[test]
pub fn a_small_file_carries_its_crc32c_to_s3() {
    let world = world_with(&["t"]);
    run(&world, &["t"]).succeeds();
    assert_crc32c_is_stored(&world);
}

#[test]
pub fn a_part_that_is_cut_or_damaged_on_its_way_to_s3_is_sent_again_alone() {
    for format in ["parquet", "avro"] {
        let large = Large::new(format, 12, 0);
        let cut = download_fault(&large.world, json!({"action": "cut", "skip": 1}));
        let pattern = format!("PUT /{}/.*partNumber=3", large.world.id);
        let damage = fault(Service::S3, &pattern, json!({"action": "corrupt"}));
        large.run_in_parts();
        assert_eq!((cut.fired(), damage.fired()), (1, 1));
        assert_eq!([1, 2, 3, 4].map(|part| large.uploads_of_part(part)), [1, 2, 2, 0]);
    }
}

#[test]
pub fn a_part_that_is_damaged_on_its_way_from_staging_restarts_the_file() {
    for format in ["parquet", "avro"] {
        let large = Large::new(format, 6, 0);
        let _damage = download_fault(&large.world, json!({"action": "corrupt"}));
        large.run_in_parts();
        assert_eq!([1, 2].map(|part| large.uploads_of_part(part)), [2, 2]);
    }
}

#[test]
pub fn a_part_and_a_completion_that_are_never_answered_are_asked_again() {
    let large = Large::new("parquet", 6, 0);
    let stalls = ["PUT", "POST"].map(|method| {
        let pattern = format!("{method} /{}/.*uploadId=", large.world.id);
        // Longer than any test may take, so that only `request-timeout` can end it.
        fault(Service::S3, &pattern, json!({"action": "stall", "seconds": 3600}))
    });
    large.run_in_parts();
    assert_eq!(stalls.map(|stall| stall.fired()), [1, 1]);
}

#[test]
pub fn a_footer_larger_than_the_retained_tail_is_read_back() {
    let large = Large::new("parquet", 1, 3 << 20);
    assert_eq!(run(&large.world, &["t"]).succeeds()["rows"], 1);
    let requests = Service::S3.requests(&format!("/{}/.*/part-", large.world.id));
    // One read finds the length of the footer, and the next reads it.
    assert_eq!(
        requests.iter().map(|request| text(&request["method"])).collect::<Vec<_>>(),
        ["PUT", "GET", "GET"]
    );
    assert_eq!(large.world.column("SELECT sum(crc32(b)) FROM t")[0], large.checksum);
}

#[test]
pub fn every_one_of_many_small_files_is_published() {
    let world = World::new();
    world.sql("CREATE TABLE t AS SELECT id FROM UNNEST(GENERATE_ARRAY(1, 100)) AS id");
    let _many = extract_fault(&world, "t", json!({"action": "extract-file-count", "count": 120}));
    let delete = format!("/{}/o/", staging_bucket(&world, "us"));
    let _once = fault(
        Service::Gcs,
        &format!("DELETE .*{delete}.*119\\.parquet"),
        json!({"action": "error", "status": 503}),
    );
    run(&world, &["t"]).succeeds();
    // They go in batches of 100 and 20, and a batch that partly fails is repeated call by call.
    let deletes = Service::Gcs.requests(&delete).into_iter().filter(|r| r["method"] == "DELETE");
    assert_eq!(deletes.count(), 140);
    assert_eq!(world.trino("SELECT count(*), sum(id) FROM t"), json!([[100, 5050]]));
    assert_eq!(world.s3.data_files("t/").len(), 120);
    assert_eq!(staged(&staging_bucket(&world, "us")), [""; 0]);
}

#[test]
pub fn every_extract_may_be_sharded_so_that_none_fails_at_a_gigabyte() {
    let world = world_with(&["whole"]);
    world.sql("CREATE TABLE daily (id INT64, day DATE) PARTITION BY day; INSERT daily VALUES (1, '2024-01-01')");
    run(&world, &["whole", "daily"]).succeeds();
    let name = |job: &Value| {
        text(&job["configuration"]["extract"]["destinationUris"][0])
            .rsplit('/')
            .next()
            .unwrap()
            .to_owned()
    };
    assert_eq!(world.jobs("extract").iter().map(name).collect::<Vec<_>>(), ["part-*.parquet"; 2]);
}

#[test]
pub fn memory_does_not_grow_with_a_file_and_no_file_is_written() {
    let peak_of = |format, size| {
        let large = Large::new(format, size, 0);
        let config = large.world.config("t", json!({"replica-table": {"format": format}}));
        let peak = peak_mebibytes(&large.world, &config);
        large.world.s3.data_files("t/").iter().for_each(|key| large.world.s3.delete(key));
        peak
    };
    let small = peak_of("parquet", 1);
    for format in ["parquet", "avro"] {
        let large = peak_of(format, 96);
        assert!(large < small + 24, "{format}: {small} MiB grew to {large} MiB");
    }
}

#[test]
fn a_hive_table_does_not_hold_what_its_files_say_of_their_columns() {
    let [few, many] = [10, 70].map(|files| {
        let world = long_paths();
        let _split = split_into(&world, "20240101", files);
        peak_mebibytes(
            &world,
            &world.config_of(&[world.entry("t", json!({}))], json!({"concurrency": {"copies": 2}})),
        )
    });
    assert!(many < few + 24, "{few} MiB grew to {many} MiB");
}
