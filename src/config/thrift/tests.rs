use std::time::Duration;

use super::*;

fn set(pairs: &[(&str, &str)]) -> Result<Transport> {
    let mut properties = Properties::default();
    pairs.iter().try_for_each(|(name, value)| properties.set(name, value))?;
    Transport::of(&properties)
}

#[test]
fn what_is_not_honoured_is_refused_with_its_replacement() {
    let cases = [
        ("fs.s3a.access.key", "standard credentials"),
        ("fs.s3a.bucket.b.secret.key", "standard credentials"),
        ("fs.s3n.awsAccessKeyId", "standard credentials"),
        ("fs.s3a.aws.credentials.provider", "standard credentials"),
        ("hadoop.security.credential.provider.path", "standard credentials"),
        ("fs.s3a.endpoint", "s3-endpoint-uri"),
        ("fs.s3a.endpoint.region", "copier-options.region"),
        ("fs.s3a.server-side-encryption-algorithm", "s3-server-side-encryption"),
        ("fs.s3a.server-side-encryption.key", "s3-kms-key-id"),
        ("fs.s3a.acl.default", "canned-acl"),
        ("google.cloud.auth.service.account.json.keyfile", "gcp-security"),
        ("metastore.client.transport.mode", "binary mode"),
        ("metastore.thrift.compact.protocol.enabled", "binary protocol"),
        ("hive.metastore.client.auth.mode", "Kerberos"),
        ("metastore.catalog.default", "`hive`"),
        ("hive.metastore.use.SSL", "`true` or `false`"),
    ];
    for (name, remedy) in cases {
        let message = format!("{:#}", set(&[(name, "hunter2")]).unwrap_err());
        assert!(message.contains(remedy) && !message.contains("hunter2"), "{name}: {message}");
    }
}

#[test]
fn harmless_properties_change_nothing() {
    let harmless = [
        ("fs.s3a.connection.maximum", "100"),
        ("fs.gs.impl", "GoogleHadoopFileSystem"),
        ("fs.s3a.access.key", ""),
        ("javax.jdo.option.ConnectionPassword", "hunter2"),
        ("hive.metastore.kerberos.keytab.file", "/the/servers"),
        ("hive.metastore.client.transport.mode", "BINARY"),
        ("hive.metastore.client.socket.timeout", "0"),
    ];
    assert_eq!(set(&harmless).unwrap(), set(&[]).unwrap());
}

#[test]
fn a_site_file_is_read_in_either_spelling() {
    let xml = r#"<?xml version="1.0"?><?xml-stylesheet href="configuration.xsl"?><configuration>
        <property><name> metastore.sasl.enabled </name><value><!-- on -->true</value></property>
        <property name="hive.metastore.kerberos.principal" value="hive/_HOST@A"/>
        <property><name>hadoop.rpc.protection</name><value>privacy, integrity</value></property>
        <property><name>metastore.client.socket.timeout</name><value>1800</value></property>
        </configuration>"#;
    let transport = Transport::of(&site::parse(xml).unwrap()).unwrap();
    let kerberos = transport.kerberos.unwrap();
    assert_eq!(
        (kerberos.service.as_str(), kerberos.least_protection, transport.timeout),
        ("hive/_HOST@A", Protection::Integrity, Some(Duration::from_mins(30)))
    );
    let including = r#"<configuration xmlns:xi="http://www.w3.org/2001/XInclude">
        <xi:include href="a.xml"/></configuration>"#;
    assert!(site::parse(including).unwrap_err().to_string().contains("not followed"));
}

#[test]
fn a_hop_inherits_the_user_but_not_the_port() {
    let hops = tunnel::route("a -> me@B:2222->[::1]", 22).unwrap();
    let hops: Vec<_> = hops.iter().map(|hop| format!("{:?} {}", hop.user, hop.address)).collect();
    assert_eq!(hops, ["None a:22", r#"Some("me") b:2222"#, r#"Some("me") [::1]:22"#]);
    for wrong in ["a ->", "me:hunter2@a", "a b", "a/b"] {
        assert!(tunnel::route(wrong, 22).is_err(), "{wrong}");
    }
}
