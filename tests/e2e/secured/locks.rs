use serde_json::json;

use super::servers::Trial;
use crate::support::Service;

/// Waiting out a silent lock takes more than twenty looks.
fn looks_at_locks(trial: &Trial) -> usize {
    Service::Metastore.requests(&format!("^show_locks .*{}", trial.0.id)).len()
}

#[test]
fn the_lock_of_a_killed_process_on_this_machine_goes_at_the_first_look() {
    let trial = Trial::new();
    let (world, config) = (&trial.0, trial.0.config("t", json!({})));
    let pattern = format!("THRIFT create_table .*{}", world.id);
    let stuck =
        Service::Metastore.fault(json!({"match": pattern, "action": "delay", "seconds": 600}));
    let first = world.start(&["run"], &config);
    stuck.wait_until_fired();
    first.signal("KILL");
    assert_eq!(first.wait().code, None);
    drop(stuck);
    world.run(&config).succeeds();
    assert_eq!(looks_at_locks(&trial), 1);
    trial.assert_readable(&["t"]);
}

#[test]
fn a_lock_whose_grant_was_lost_goes_at_the_first_look() {
    let trial = Trial::new();
    let pattern = format!("THRIFT lock .*{}", trial.0.id);
    let lost = Service::Metastore.fault(json!({"match": pattern, "action": "lose-reply"}));
    trial.0.run(&trial.0.config("t", json!({}))).succeeds();
    assert_eq!((lost.fired(), looks_at_locks(&trial)), (1, 1));
    trial.assert_readable(&["t"]);
}
