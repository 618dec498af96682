//! Which Hadoop and Hive properties are honoured, refused or harmless. No message shows a value.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

// In Hive 2's spelling.
pub const URIS: &str = "hive.metastore.uris";
pub const SASL: &str = "hive.metastore.sasl.enabled";
pub const PRINCIPAL: &str = "hive.metastore.kerberos.principal";
/// Despite its name, the server's principal as clients are to call it.
pub const PRINCIPAL_FOR_CLIENTS: &str = "hive.metastore.client.kerberos.principal";
pub const CLIENT_PRINCIPAL: &str = "hive.metastore.client.principal";
pub const CLIENT_KEYTAB: &str = "hive.metastore.client.keytab";
pub const PROTECTION: &str = "hadoop.rpc.protection";
pub const TLS: &str = "hive.metastore.use.SSL";
pub const TRUSTSTORE: &str = "hive.metastore.truststore.path";
pub const FRAMED: &str = "hive.metastore.thrift.framed.transport.enabled";
pub const TIMEOUT: &str = "hive.metastore.client.socket.timeout";
pub const SET_UGI: &str = "hive.metastore.execute.setugi";
pub const AUTHENTICATION: &str = "hive.metastore.authentication";

const HONOURED: &[&str] = &[
    URIS,
    SASL,
    PRINCIPAL,
    PRINCIPAL_FOR_CLIENTS,
    CLIENT_PRINCIPAL,
    CLIENT_KEYTAB,
    PROTECTION,
    TLS,
    TRUSTSTORE,
    FRAMED,
    TIMEOUT,
    SET_UGI,
    AUTHENTICATION,
];

/// Names, in which `*` stands for anything; the values that ask for nothing; the replacement.
type Refusal = (&'static [&'static str], &'static [&'static str], &'static str);

/// The first row that matches decides.
const REFUSALS: &[Refusal] = &[
    (
        &["hive.metastore.thrift.compact.protocol.enabled"],
        &["false"],
        "use a metastore that speaks the binary protocol",
    ),
    (
        &["hive.metastore.*transport.mode"],
        &["binary"],
        "use a metastore that listens in binary mode, not HTTP",
    ),
    (
        &["hive.metastore.client.auth.mode"],
        &["nosasl", "none"],
        "remove it, and for Kerberos set `hive.metastore.sasl.enabled`",
    ),
    (
        &[AUTHENTICATION],
        &["nosasl", "none", "kerberos"],
        "use Kerberos (`hive.metastore.sasl.enabled`) or `replica-catalog.metastore-tunnel`",
    ),
    (
        &["hive.metastore.client.plain.*", "hive.metastore.token.signature"],
        &[],
        "use Kerberos (`hive.metastore.sasl.enabled`) with a ticket or a keytab",
    ),
    (&["hive.metastore.catalog.default"], &["hive"], "replicate into the catalog `hive`"),
    (
        &["hive.metastore.service.discovery.mode", "hive.metastore.uri.resolver"],
        &[],
        "list the metastores in `replica-catalog.hive-metastore-uris`",
    ),
    (
        &["hive.metastore.client.factory.class", "hive.metastore.glue.*", "aws.glue.*"],
        &[],
        "reach Glue by writing glue://REGION in `replica-catalog.hive-metastore-uris`",
    ),
    (
        &["hive.metastore.ssl.protocol*", "hive.metastore.include.*"],
        &[],
        "restrict TLS on the server; bqferry offers versions 1.2 and 1.3",
    ),
    (
        &["fs.s3*encryption*key*", "fs.s3*kms*"],
        &[],
        "use `copier-options.s3-kms-key-id`; customer-provided keys are not supported",
    ),
    (
        &["fs.s3*encryption*", "fs.s3*.cse.*"],
        &[],
        "use `copier-options.s3-server-side-encryption` and `copier-options.s3-kms-key-id`",
    ),
    (&["fs.s3*assumed.role*"], &[], "use `copier-options.assume-role`"),
    (&["fs.s3*proxy*", "fs.gs.proxy*"], &[], "set the variable HTTPS_PROXY"),
    (
        &["fs.s3*key", "fs.s3*keyid", "fs.s3*token*", "fs.s3*credential*", "*credential.provider*"],
        &[],
        "use AWS's standard credentials (environment, profile or role) or \
         `copier-options.assume-role`",
    ),
    (&["fs.s3*region"], &[], "use `copier-options.region`"),
    (&["fs.s3*ssl.enabled"], &["true"], "use `copier-options.s3-endpoint-uri`"),
    (&["fs.s3*endpoint*", "fs.s3*accesspoint*"], &[], "use `copier-options.s3-endpoint-uri`"),
    (&["fs.s3*acl*"], &[], "use `copier-options.canned-acl`"),
    (&["fs.s3*storage*class"], &[], "use `copier-options.storage-class`"),
    (
        &["fs.s3*sign*", "fs.s3*.header*", "fs.s3*requester*", "fs.s3*grants*", "fs.s3*factory*"],
        &["false"],
        "shape requests to S3 with `copier-options`",
    ),
    (
        &["fs.gs.auth.service.account.enable", "google.cloud.auth.service.account.enable"],
        &["true"],
        GOOGLE_KEY,
    ),
    (&["fs.gs.auth.*", "fs.gs.service.account.*", "google.cloud.auth.*"], &[], GOOGLE_KEY),
    (
        &["fs.gs.encryption.*", "fs.gs.system.bucket", "fs.gs.*.url", "fs.gs.requester.*"],
        &["disabled"],
        "use `source-catalog.staging-location`, and set encryption on that bucket",
    ),
];

const GOOGLE_KEY: &str = "give the JSON key's path in `gcp-security.credential-provider`";

/// Holds only honoured properties, none of which is a secret.
#[derive(Clone, Debug, Default)]
pub struct Properties(BTreeMap<&'static str, String>);

impl Properties {
    /// Fails, with the replacement, if the property must not be ignored and is not honoured.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let (name, value) = (in_old_spelling(name), value.trim());
        let refusal = REFUSALS.iter().find(|row| row.0.iter().any(|names| matches(names, &name)));
        if let Some((_, harmless, replacement)) = refusal
            && !value.is_empty()
            && !harmless.iter().any(|harmless| harmless.eq_ignore_ascii_case(value))
        {
            bail!("not honoured; remove it, and {replacement}");
        }
        if let Some(name) = HONOURED.iter().find(|known| known.eq_ignore_ascii_case(&name)) {
            self.0.insert(name, value.to_owned());
        }
        Ok(())
    }

    /// As in Hadoop, an empty value is none.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn overlay(&mut self, stronger: Self) {
        self.0.extend(stronger.0);
    }
}

/// Hive 3 dropped the `hive.` from its metastore's names.
fn in_old_spelling(name: &str) -> String {
    match name.trim().to_ascii_lowercase() {
        name if name == "metastore.thrift.uris" => URIS.to_owned(),
        name if name.starts_with("metastore.") => format!("hive.{name}"),
        name => name,
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    match pattern.split_once('*') {
        None => pattern == name,
        Some((start, rest)) => name.strip_prefix(start).is_some_and(|name| {
            (0..=name.len()).filter_map(|at| name.get(at..)).any(|end| matches(rest, end))
        }),
    }
}
