//! Name collisions and oversized expressions fail only their own table.

use serde_json::json;

use crate::spine::helpers::{assert_has, each, ids, text, world_with};
use crate::support::World;

fn create_glob_entry(world: &World) -> serde_json::Value {
    world.entry("*", json!({"replica-table": {"table-location": format!("s3://{}", world.id)}}))
}

#[test]
fn colliding_newcomer_fails_and_the_owner_is_replicated() {
    let world = world_with(&["orders"]);
    let config = world.config_of(&[create_glob_entry(&world)], json!({}));
    world.run(&config).succeeds();
    world.sql("CREATE TABLE Orders AS SELECT 9 AS id; INSERT orders VALUES (3)");
    let outcome = world.run(&config);
    assert_eq!(each(&outcome, "status"), json!(["failed", "replicated"]));
    assert_has(text(&each(&outcome, "error")[0]), &["is also the replica of src.orders"]);
    assert_eq!((outcome.code, ids(&world, "orders")), (Some(254), json!([1, 2, 3])));
}

#[test]
fn table_of_a_glob_never_fails_an_explicit_entry() {
    let world = world_with(&["orders", "Orders"]);
    let entries = [create_glob_entry(&world), world.entry("orders", json!({}))];
    let outcome = world.run(&world.config_of(&entries, json!({})));
    assert_eq!(each(&outcome, "status"), json!(["failed", "replicated"]));
}

#[test]
fn oversized_expression_fails_only_its_table() {
    let world = world_with(&["filtered", "keyed", "plain"]);
    let create_sum = |term_count| "1+".repeat(term_count) + "id";
    let filter = format!("{} > 0", create_sum(600_000));
    let key = format!("{} AS k", create_sum(200_000));
    let entries = [
        world.entry("filtered", json!({"source-table": {"partition-filter": filter}})),
        world.entry("keyed", json!({"replica-table": {"partition-by": [key]}})),
        world.entry("plain", json!({})),
    ];
    let outcome = world.run(&world.config_of(&entries, json!({})));
    assert_eq!(each(&outcome, "status"), json!(["failed", "failed", "replicated"]));
    assert_has(text(&each(&outcome, "error")[0]), &["the limit is 512 KiB"]);
    assert_has(text(&each(&outcome, "error")[1]), &["the limit is 20000"]);
    assert!(outcome.stderr.len() < 10_000, "the log has {} bytes", outcome.stderr.len());
}
