use serde_json::{Value, json};

use super::relay::Relay;
use super::servers::{KERBEROS, TLS, Trial, catalog, file, servers};
use crate::support::Service;

fn ssh_port(hop: usize) -> u16 {
    servers()["ssh"]["ports"][hop].as_u64().unwrap().try_into().unwrap()
}

fn first_hop() -> String {
    format!("{}@127.0.0.1", servers()["ssh"]["user"].as_str().unwrap())
}

/// `catalog` behind one hop, but for `changes`.
fn tunnelled(mut catalog: Value, changes: Value) -> Value {
    let mut tunnel = json!({
        "route": first_hop(),
        "port": ssh_port(0),
        "private-keys": file("id_ed25519"),
        "known-hosts": file("known_hosts"),
    });
    tunnel.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    catalog["metastore-tunnel"] = tunnel;
    catalog
}

fn plain(changes: Value) -> Value {
    tunnelled(catalog("plain", &[]), changes)
}

#[test]
fn a_tunnel_carries_any_transport_over_several_hops() {
    let trial = Trial::new();
    let two_hops = json!({
        "route": format!("{} -> 127.0.0.1:{}", first_hop(), ssh_port(1)),
        "private-keys": format!("{},{}", file("id_stranger"), file("id_rsa")),
        "known-hosts": file("known_hosts_hashed"),
        "localhost": "localhost",
        "timeout": 60000,
    });
    trial.run("layered", tunnelled(catalog("tls-privacy", &[TLS, KERBEROS]), two_hops)).succeeds();
    trial.run("rsa", plain(json!({"known-hosts": file("known_hosts_rsa")}))).succeeds();
    trial.run("ecdsa", plain(json!({"known-hosts": file("known_hosts_ecdsa")}))).succeeds();
    let lax = json!({"known-hosts": file("known_hosts_changed"), "strict-host-key-checking": "no"});
    let outcome = trial.run("lax", plain(lax));
    outcome.succeeds();
    assert!(outcome.stderr.contains("host keys are not checked"), "{}", outcome.stderr);
    trial.assert_readable(&["layered", "rsa", "ecdsa", "lax"]);
}

#[test]
fn a_tunnel_that_breaks_during_a_run_is_opened_again() {
    let trial = Trial::new();
    let relay = Relay::start(ssh_port(0), None);
    let catalog = plain(json!({"port": relay.port, "strict-host-key-checking": "no"}));
    let pattern = format!("PUT /{}/.*parquet", trial.0.id);
    let upload = Service::S3.fault(json!({"match": pattern, "action": "delay", "seconds": 3}));
    std::thread::scope(|scope| {
        scope.spawn(|| trial.run("t", catalog).succeeds());
        upload.wait_until_fired();
        relay.cut_connections();
    });
    assert_eq!(relay.connections(), 2);
    trial.assert_readable(&["t"]);
}

#[test]
fn strange_hosts_and_wrong_logins_are_refused() {
    let trial = Trial::new();
    let known = std::fs::read_to_string(file("known_hosts")).unwrap();
    let listing = |text: &str| json!({"known-hosts": trial.0.write(text)});
    let second = format!("127.0.0.1:{}", ssh_port(1));
    let mut only_first = listing(known.lines().next().unwrap());
    only_first["route"] = json!(format!("{} -> {second}", first_hop()));
    let stranger = json!({"route": format!("{} -> stranger@{second}", first_hop())});
    trial.assert_refused(vec![
        (plain(listing("")), &["host key is unknown", "SHA256:"]),
        (plain(only_first), &["host key is unknown", &second]),
        (plain(json!({"known-hosts": file("known_hosts_changed")})), &["host key has changed"]),
        (plain(listing(&format!("@revoked {known}{known}"))), &["is revoked"]),
        (plain(json!({"known-hosts": null})), &["known-hosts: missing"]),
        (plain(json!({"known-hosts": "absent"})), &["cannot read absent"]),
        (plain(json!({"private-keys": file("id_stranger")})), &["accepts no key"]),
        (plain(json!({"private-keys": file("id_rsa.pub")})), &["cannot use"]),
        (plain(stranger), &["accepts no key for the user stranger", &second]),
    ]);
}
