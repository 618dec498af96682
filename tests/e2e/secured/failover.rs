use std::net::TcpListener;

use serde_json::json;

use super::relay::Relay;
use super::servers::{Trial, catalog, port, uri};

#[test]
fn metastores_that_are_silent_or_of_another_kind_are_passed_over() {
    let trial = Trial::new();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let ports = [silent.local_addr().unwrap().port(), port("tls"), port("plain")];
    let mut catalog = catalog("plain", &[]);
    catalog["hive-metastore-uris"] = json!(ports.map(uri).join(","));
    trial.run("t", catalog).succeeds();
    trial.assert_readable(&["t"]);
}

#[test]
fn a_run_moves_on_when_its_metastore_goes_down() {
    let trial = Trial::new();
    let calls = ["get_table_req", "create_table", "add_partitions_req", "unlock"];
    let replicas = ["a", "b", "c", "d"];
    for (call, replica) in calls.into_iter().zip(replicas) {
        let first = Relay::start(port("plain"), Some(call));
        let uris = [uri(first.port), uri(port("plain"))];
        trial.run(replica, json!({"hive-metastore-uris": uris})).succeeds();
        assert!(first.has_seen(call), "{call}");
    }
    trial.assert_readable(&replicas);
}
