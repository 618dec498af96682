//! What the honoured properties mean for a connection.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::local_file;
use super::properties::*;
use crate::config::value;

/// What SASL does for each message after the login, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protection {
    Authentication,
    Integrity,
    Privacy,
}

impl Protection {
    pub const ALL: [Self; 3] = [Self::Authentication, Self::Integrity, Self::Privacy];
}

impl fmt::Display for Protection {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kerberos {
    /// The metastore's principal, in which `_HOST` stands for the host of its URI.
    pub service: String,
    pub least_protection: Protection,
    /// Without one, the ticket cache is used.
    pub keytab: Option<PathBuf>,
    pub client: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transport {
    pub is_framed: bool,
    pub uses_tls: bool,
    /// Without one, the system's roots are trusted.
    pub truststore: Option<PathBuf>,
    pub kerberos: Option<Kerberos>,
    /// Whether to tell a metastore without Kerberos who is calling.
    pub names_user: bool,
    pub timeout: Option<Duration>,
}

impl Transport {
    pub(super) fn of(properties: &Properties) -> Result<Self> {
        let flag = |name| read(properties, name, "`true` or `false`", value::boolean);
        let uses_tls = flag(TLS)?.unwrap_or(false);
        let uses_kerberos = flag(SASL)?.unwrap_or(false)
            || properties
                .get(AUTHENTICATION)
                .is_some_and(|way| way.eq_ignore_ascii_case("kerberos"));
        let is_framed = flag(FRAMED)?.unwrap_or(false);
        ensure!(
            !(is_framed && uses_kerberos),
            "Hive cannot combine `{FRAMED}` with `{SASL}`; remove the first"
        );
        Ok(Self {
            is_framed,
            uses_tls,
            truststore: read(properties, TRUSTSTORE, PATH, local_file)?,
            kerberos: uses_kerberos.then(|| kerberos(properties)).transpose()?,
            names_user: flag(SET_UGI)?.unwrap_or(true),
            timeout: read(properties, TIMEOUT, "a time such as `600s`", timeout)?.flatten(),
        })
    }
}

const PATH: &str = "a local file's path";

fn kerberos(properties: &Properties) -> Result<Kerberos> {
    let principal = |name| read(properties, name, "a principal", value::text);
    let service = principal(PRINCIPAL_FOR_CLIENTS)?.or(principal(PRINCIPAL)?);
    let levels = "`authentication`, `integrity` or `privacy`, with commas between several";
    Ok(Kerberos {
        service: service.with_context(|| {
            format!("Kerberos needs `{PRINCIPAL}`; give the metastore's, as in hive/_HOST@REALM")
        })?,
        least_protection: read(properties, PROTECTION, levels, least_protection)?
            .unwrap_or(Protection::Authentication),
        keytab: read(properties, CLIENT_KEYTAB, PATH, local_file)?,
        client: principal(CLIENT_PRINCIPAL)?,
    })
}

fn least_protection(text: &str) -> Result<Protection> {
    let level = |name: &str| {
        Protection::ALL.into_iter().find(|level| level.to_string().eq_ignore_ascii_case(name))
    };
    let levels: Option<Vec<_>> = value::split(text).into_iter().map(level).collect();
    levels.into_iter().flatten().min().context("no such level")
}

/// Hive counts seconds, and takes 0 for no limit, which leaves `request-timeout` in force.
fn timeout(text: &str) -> Result<Option<Duration>> {
    let limit = text.parse().map(Duration::from_secs).or_else(|_| value::duration(text))?;
    Ok(Some(limit.min(Duration::from_hours(24))).filter(|limit| !limit.is_zero()))
}

fn read<T>(
    properties: &Properties,
    name: &str,
    wanted: &str,
    parse: impl Fn(&str) -> Result<T>,
) -> Result<Option<T>> {
    let Some(text) = properties.get(name) else { return Ok(None) };
    ensure!(!text.contains("${"), "`{name}` holds a Hadoop variable; write the value out");
    parse(text).ok().map(Some).with_context(|| format!("`{name}` is not valid; write {wanted}"))
}
