//! A partition listing that is inconsistent with the table's other metadata.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, Uri};
use axum::response::IntoResponse;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use super::entry::Entry;
use super::fixture::Fixture;
use crate::nightly::fixtures::daily;
use crate::support::{Running, Service};

const LISTING_SQL: &str = "INFORMATION_SCHEMA.PARTITIONS WHERE";

/// Forwards a request to the BigQuery emulator, and omits 2024-01-02 from partition listings.
async fn forward_request(
    State(listing_count): State<Arc<AtomicUsize>>,
    method: Method,
    uri: Uri,
    body: String,
) -> impl IntoResponse {
    listing_count.fetch_add(body.matches(LISTING_SQL).count(), Ordering::SeqCst);
    let body = body.replace(LISTING_SQL, &format!("{LISTING_SQL} partition_id != '20240102' AND"));
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let mut request = client.request(method, Service::BigQuery.url(&uri.to_string()));
    if !body.is_empty() {
        request = request.header(CONTENT_TYPE, "application/json").body(body);
    }
    let response = request.send().await.unwrap();
    (response.status(), [(CONTENT_TYPE, "application/json")], response.bytes().await.unwrap())
}

#[test]
fn partition_omitted_from_the_listing_is_neither_dropped_nor_archived() {
    let fixture = Fixture::new(&daily("t"));
    let entries = [
        Entry::from_source("t", "mirror").with_propagate_deletes(),
        Entry::from_source("t", "upsert").with_upsert(),
    ];
    fixture.run_entries(&entries).assert_success();
    fixture.execute_sql("UPDATE t SET v = 'x' WHERE id = 3");

    let (runtime, listing_count) = (Runtime::new().unwrap(), Arc::new(AtomicUsize::new(0)));
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let proxy_url = format!("http://{}", listener.local_addr().unwrap());
    let proxy = Router::new().fallback(forward_request).with_state(listing_count.clone());
    runtime.spawn(async { axum::serve(listener, proxy).await.unwrap() });
    let mut command = fixture.world.command();
    command.env("BIGQUERY_EMULATOR_HOST", proxy_url);
    command.args(["run", "--json", "--config"]).arg(fixture.write_config(&entries));
    // The run may fail, or count the rows with a query.
    let report = fixture.wait_for_report(Running::start(&mut command));
    assert!(listing_count.load(Ordering::SeqCst) > 0, "no query contained `{LISTING_SQL}`");
    fixture.assert_columns(&["id"], &[("mirror", "1 2 3"), ("upsert", "1 2 3")]);
    report.assert_fields_match("mirror", json!({"partitions_dropped": 0}));

    // An archive mark would reject this change.
    fixture.execute_sql("UPDATE t SET v = 'y' WHERE id = 2");
    fixture.run_entries(&entries).assert_success();
    fixture.assert_rows(&[("mirror", "1:a 2:y 3:x"), ("upsert", "1:a 2:y 3:x")]);
}

#[test]
fn column_added_between_the_schema_read_and_the_listing_gets_its_values() {
    // One format at a time, because the fault fires once.
    for formats in [&["parquet"], &["iceberg"]] {
        let fixture = Fixture::with_formats(
            formats,
            "CREATE TABLE t (id INT64, seen DATETIME, clock TIME, day DATE) PARTITION BY day;
             INSERT t (id, day) VALUES (1, '2024-01-01'), (2, '2024-01-02')",
        );
        let (entries, id) = ([Entry::new("t")], &fixture.world.id);
        fixture.run_entries(&entries).assert_success();
        fixture.execute_sql("INSERT t (id, day) VALUES (3, '2024-01-03')");
        let schema_change = Service::BigQuery.fault(json!({
            "match": format!(r"POST \S*/projects/{id}/.*INFORMATION_SCHEMA\.PARTITIONS"),
            "action": "sql-before",
            "sql": format!(
                "ALTER TABLE `{id}`.src.t ADD COLUMN v STRING; UPDATE `{id}`.src.t SET v = 'new' WHERE TRUE"
            ),
        }));
        fixture.run_entries(&entries).assert_success();
        assert_eq!(schema_change.fired(), 1);

        fixture.run_entries(&entries).assert_success();
        fixture.assert_rows(&[("t", "1:new 2:new 3:new")]);
        fixture.assert_converged(&entries);
    }
}
