//! Fifty tables against a service that is down or never answers.

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use crate::spine::helpers::{each, text, world_with};
use crate::support::Running;

const TABLE_COUNT: usize = 50;

/// The attempts of one request that exhausts its retries.
const ATTEMPT_COUNT: usize = 9;

#[derive(Clone, Copy, Debug)]
enum Outage {
    CloudStorageDown,
    MetastoreDown,
    BigQuerySilent,
    GlueSilent,
    RestCatalogSilent,
    S3Silent,
}

/// Starts a server that never answers. Returns its address and its count of connections.
fn start_dead_server(keeps_connections_open: bool) -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let connection_count = Arc::new(AtomicUsize::new(0));
    let counter = connection_count.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            counter.fetch_add(1, Ordering::Relaxed);
            std::thread::spawn(move || {
                // Reading the request first makes every client see the same error.
                let _ = std::io::Read::read(&mut stream, &mut [0; 1 << 16]);
                if keeps_connections_open {
                    let _ = std::io::copy(&mut stream, &mut std::io::sink());
                }
            });
        }
    });
    (address, connection_count)
}

fn assert_outage_is_shared(outage: Outage) {
    let is_silent = !matches!(outage, Outage::CloudStorageDown | Outage::MetastoreDown);
    let (address, connection_count) = start_dead_server(is_silent);
    let (world, url) = (world_with(&["t"]), format!("http://{address}"));
    let mut command = world.command();
    let mut settings = json!({"request-timeout": if is_silent { "2s" } else { "60s" }});
    let mut options = json!({});
    let cause = match outage {
        Outage::CloudStorageDown => {
            command.env("STORAGE_EMULATOR_HOST", url);
            "no usable reply from Cloud Storage"
        }
        Outage::MetastoreDown => {
            command.env("REPLICA_CATALOG_HIVE_METASTORE_URIS", format!("thrift://{address}"));
            "cannot connect to the metastore"
        }
        Outage::BigQuerySilent => {
            command.env("BIGQUERY_EMULATOR_HOST", url);
            "no usable reply from BigQuery"
        }
        Outage::GlueSilent => {
            settings["replica-catalog"] = json!({"hive-metastore-uris": "glue://us-east-1"});
            command.env("AWS_ENDPOINT_URL_GLUE", url);
            "Glue did not answer"
        }
        Outage::RestCatalogSilent => {
            settings["replica-catalog"] =
                json!({"hive-metastore-uris": null, "rest-catalog": {"uri": url}});
            options["format"] = json!("iceberg");
            "the REST catalog did not answer"
        }
        Outage::S3Silent => {
            command.env("AWS_ENDPOINT_URL_S3", url);
            "the transfer with S3 broke off"
        }
    };
    let create_entry = |index| {
        let mut replica = options.clone();
        replica["table-name"] = json!(format!("t{index}"));
        replica["table-location"] = json!(format!("s3://{}/t{index}", world.id));
        world.entry("t", json!({"replica-table": replica}))
    };
    let entries: Vec<_> = (0..TABLE_COUNT).map(create_entry).collect();
    command.args(["run", "--json", "--config"]).arg(world.config_of(&entries, settings));
    let outcome = Running::start(&mut command).wait();

    outcome.fails_with(&[]);
    let errors = each(&outcome, "error");
    let has_cause = errors.as_array().unwrap().iter().filter(|error| text(error).contains(cause));
    assert_eq!(has_cause.count(), TABLE_COUNT, "{outage:?}: {errors:#}");
    assert_eq!(outcome.stderr.matches(cause).count(), 1, "{outage:?}: {}", outcome.stderr);
    let max_connection_count = match outage {
        // All tables retry concurrently, and housekeeping must not repeat that.
        Outage::BigQuerySilent | Outage::S3Silent => TABLE_COUNT * ATTEMPT_COUNT * 5 / 2,
        // Requests wait for a permit or for a shared setup step, and so must not retry in turn.
        _ => TABLE_COUNT * ATTEMPT_COUNT * 2 / 3,
    };
    let connection_count = connection_count.load(Ordering::Relaxed);
    assert!(connection_count < max_connection_count, "{outage:?}: {connection_count} connections");
}

/// One test, because each case spends its time in the same backoff.
#[test]
fn outage_fails_all_tables_together_and_is_logged_once() {
    use Outage::*;
    std::thread::scope(|scope| {
        for outage in [
            CloudStorageDown,
            MetastoreDown,
            BigQuerySilent,
            GlueSilent,
            RestCatalogSilent,
            S3Silent,
        ] {
            scope.spawn(move || assert_outage_is_shared(outage));
        }
    });
}
