use serde_json::json;

use super::servers::{FRAMED, KERBEROS, TLS, Trial, catalog, file, port, uri};

const TRUSTSTORE: &str = "hive.metastore.truststore.path";

#[test]
fn framed_and_tls_metastores_are_written_to_as_the_local_user() {
    let trial = Trial::new();
    let nobody = [("SSL_CERT_FILE", &*file("stranger.pem"))];
    let (pem, jks) = (file("ca.pem"), file("trust.jks"));
    trial.run("framed", catalog("framed", &[FRAMED])).succeeds();
    trial.run("system", catalog("tls", &[TLS])).succeeds();
    trial.run_with("pem", catalog("tls", &[TLS, &[(TRUSTSTORE, &pem)]]), &nobody).succeeds();
    let both = catalog("tls-framed", &[TLS, FRAMED, &[(TRUSTSTORE, &jks)]]);
    trial.run_with("jks", both, &nobody).succeeds();
    trial.run("unnamed", catalog("plain", &[&[("metastore.execute.setugi", "false")]])).succeeds();
    trial.assert_readable(&["framed", "system", "pem", "jks", "unnamed"]);
    assert_eq!(
        trial.creators(),
        ["framed carol", "tls carol", "tls carol", "tls-framed carol", "plain hive"]
    );
}

#[test]
fn a_certificate_that_does_not_vouch_for_the_host_is_refused() {
    let trusting = |name| catalog("tls", &[TLS, &[(TRUSTSTORE, &file(name))]]);
    let mut by_address = trusting("ca.pem");
    by_address["hive-metastore-uris"] = json!(format!("thrift://127.0.0.1:{}", port("tls")));
    Trial::new().assert_refused(vec![
        (trusting("stranger.pem"), &["UnknownIssuer", TRUSTSTORE]),
        (by_address, &["not valid for name"]),
        (trusting("trust.p12"), &["keytool -list -rfc"]),
        (trusting("absent"), &["cannot read", TRUSTSTORE]),
    ]);
}

#[test]
fn a_wrong_transport_names_the_setting() {
    let framed = "`hive.metastore.thrift.framed.transport.enabled`";
    // This Thrift closes the connection without a word, which leaves several suspects.
    let kerberos = "`hive.metastore.sasl.enabled` (false)";
    Trial::new().assert_refused(vec![
        (catalog("tls", &[]), &["it expects TLS; set `hive.metastore.use.SSL`"]),
        (catalog("tls", &[FRAMED]), &["it expects TLS"]),
        (catalog("tls-privacy", &[KERBEROS]), &["it expects TLS"]),
        (catalog("privacy", &[]), &[kerberos]),
        (catalog("privacy", &[FRAMED]), &[kerberos]),
        (catalog("tls-privacy", &[TLS]), &[kerberos]),
        (catalog("framed", &[]), &[&format!("{framed} (false here)")]),
        (catalog("plain", &[FRAMED]), &[&format!("{framed} (true here)")]),
        (catalog("plain", &[TLS]), &["remove `hive.metastore.use.SSL`"]),
        (catalog("privacy", &[TLS]), &["remove `hive.metastore.use.SSL`"]),
        (catalog("plain", &[KERBEROS]), &["remove `hive.metastore.sasl.enabled`"]),
        (catalog("framed", &[KERBEROS]), &["remove `hive.metastore.sasl.enabled`"]),
    ]);
}

fn site(trial: &Trial, properties: &[(&str, &str)]) -> String {
    let property = |(name, value): &(&str, &str)| {
        format!("<property><name>{name}</name><value>{value}</value></property>")
    };
    let properties: String = properties.iter().map(property).collect();
    trial
        .0
        .write(&format!("\u{feff}<configuration>{properties}</configuration>"))
        .display()
        .to_string()
}

#[test]
fn later_site_files_win_and_the_map_wins_over_all() {
    let trial = Trial::new();
    let first = [("metastore.use.SSL", "false"), FRAMED[0], ("dfs.replication", "3")];
    let mut catalog = catalog("tls", &[&[("metastore.thrift.framed.transport.enabled", "false")]]);
    catalog["site-xml"] = json!([site(&trial, &first), site(&trial, TLS)]);
    trial.run("t", catalog).succeeds();
    trial.assert_readable(&["t"]);
}

#[test]
fn a_property_that_is_not_honoured_is_refused_without_its_value() {
    let trial = Trial::new();
    let secret = [("fs.s3a.secret.key", "hunter2")];
    let in_file = json!({"site-xml": site(&trial, &secret)});
    for catalog in [in_file, catalog("plain", &[&secret])] {
        let outcome = trial.run("t", catalog);
        outcome.fails_with(&["fs.s3a.secret.key", "AWS's standard credentials"]);
        assert!(!format!("{outcome:?}").contains("hunter2"));
    }
    trial.assert_refused(vec![
        (json!({"site-xml": "absent.xml"}), &["cannot read absent.xml"]),
        (catalog("plain", &[&[("hive.metastore.uris", &uri(port("tls")))]]), &["other metastores"]),
    ]);
}
