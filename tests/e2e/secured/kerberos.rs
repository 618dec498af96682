use serde_json::json;

use super::relay::Relay;
use super::servers::{KERBEROS, TLS, Trial, catalog, file, port, uri};

const PROTECTION: &str = "hadoop.rpc.protection";
const KEYTAB: &str = "hive.metastore.client.keytab";
const PRINCIPAL: &str = "hive.metastore.kerberos.principal";

#[test]
fn each_protection_level_works_and_only_privacy_hides_the_calls() {
    let trial = Trial::new();
    let levels = ["authentication", "integrity", "privacy"];
    for level in levels {
        let relay = Relay::start(port(level), None);
        let mut catalog = catalog(level, &[KERBEROS, &[(PROTECTION, level)]]);
        catalog["hive-metastore-uris"] = json!(uri(relay.port));
        trial.run(level, catalog).succeeds();
        assert_eq!(relay.has_seen("create_table"), level != "privacy", "{level}");
    }
    trial.assert_readable(&levels);
    assert_eq!(trial.creators(), ["authentication bob", "integrity bob", "privacy bob"]);
}

#[test]
fn a_keytab_needs_no_ticket_and_leaves_the_cache_alone() {
    let trial = Trial::new();
    let (keytab, cache) = (file("alice.keytab"), trial.0.folder.path().join("cache"));
    let no_ticket = [("KRB5CCNAME", cache.to_str().unwrap())];
    let named = [(KEYTAB, &*keytab), ("hive.metastore.client.principal", "alice@SANDBOX.TEST")];
    trial.run_with("a", catalog("tls-privacy", &[KERBEROS, TLS, &named]), &no_ticket).succeeds();
    trial.run("b", catalog("integrity", &[KERBEROS, &named[..1]])).succeeds();
    trial.assert_readable(&["a", "b"]);
    assert_eq!(trial.creators(), ["tls-privacy alice", "integrity alice"]);
    assert!(!cache.exists());
    let outcome = trial.run_with("c", catalog("privacy", &[KERBEROS]), &no_ticket);
    outcome.fails_with(&["no Kerberos ticket for hive/localhost@SANDBOX.TEST", "kinit"]);
}

#[test]
fn a_message_of_a_megabyte_survives_encryption() {
    let trial = Trial::new();
    let (world, long) = (&trial.0, "x".repeat(3000));
    let properties: serde_json::Value = (0..400).map(|n| (format!("p{n}"), &*long)).collect();
    let options = json!({"transform-options": {"table-properties": properties}});
    let catalog = catalog("privacy", &[KERBEROS]);
    let config = world.config_of(&[world.entry("t", options)], json!({"replica-catalog": catalog}));
    trial.start(&config, &[]).wait().succeeds();
    assert_eq!(trial.start(&config, &[]).wait().succeeds()["partitions_copied"], 0);
    assert_eq!(world.column(r#"SELECT length(p399) FROM "t$properties""#), json!([3000]));
}

#[test]
fn weaker_protection_and_wrong_principals_are_refused() {
    let with = |listener, name, value: &str| catalog(listener, &[KERBEROS, &[(name, value)]]);
    Trial::new().assert_refused(vec![
        (with("integrity", PROTECTION, "privacy"), &["only `integrity`", "at least `privacy`"]),
        (with("authentication", PROTECTION, "privacy,integrity"), &["at least `integrity`"]),
        (with("privacy", PRINCIPAL, "absent/_HOST"), &["not found in Kerberos database"]),
        (with("privacy", PRINCIPAL, "other/_HOST"), &["refuses the Kerberos login"]),
        (with("privacy", KEYTAB, "absent"), &["cannot read absent"]),
        (catalog("privacy", &[&KERBEROS[..1]]), &["Kerberos needs", PRINCIPAL]),
    ]);
}
