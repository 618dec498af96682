//! A query whose status cannot be read.

use serde_json::{Value, json};

use crate::spine::helpers::{assert_has, each, fault, text, world_with};
use crate::support::Service;

#[test]
fn denied_poll_cancels_the_query_and_counts_against_max_cost() {
    for status in [401, 403] {
        let world = world_with(&["denied", "next_table"]);
        let id = &world.id;
        let inserts = format!("/{id}/jobs .*maximumBytesBilled");
        let _running = fault(Service::BigQuery, &inserts, json!({"action": "job-running"}));
        let denial = json!({"action": "error", "status": status, "message": "Poll denied"});
        let _denied = fault(Service::BigQuery, &format!("GET .*/{id}/jobs/"), denial);
        let filtered = json!({"source-table": {"partition-filter": "id > 1"}});
        let entries = ["denied", "next_table"].map(|table| world.entry(table, filtered.clone()));
        let settings = json!({"concurrency": {"tables": 1, "queries": 2}});
        let outcome = world.run(&world.config_of(&entries, settings));

        assert_eq!(each(&outcome, "status"), json!(["failed", "replicated"]), "{}", outcome.stderr);
        assert_has(text(&each(&outcome, "error")[0]), &["Poll denied"]);
        let jobs: Vec<Value> = (Service::BigQuery.requests(&inserts).iter())
            .map(|request| serde_json::from_str(text(&request["body"])).unwrap())
            .collect();
        let cancel = format!("/{}/cancel", text(&jobs[0]["jobReference"]["jobId"]));
        assert_eq!(Service::BigQuery.requests(&cancel).len(), 1);
        let [first_limit, second_limit] = [&jobs[0], &jobs[1]].map(|job| {
            text(&job["configuration"]["query"]["maximumBytesBilled"]).parse::<u64>().unwrap()
        });
        // Each query may bill half of the remaining budget.
        assert_eq!(second_limit, first_limit / 2);
    }
}
