//! Reads how a Hive metastore is reached.

mod properties;
mod site;
#[cfg(test)]
mod tests;
mod transport;
mod tunnel;

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use url::Url;

use self::properties::Properties;
pub use self::transport::{Kerberos, Protection, Transport};
pub use self::tunnel::{Hop, TunnelSettings};
use super::catalog::URIS;
use super::keys::Handling::{Ignored, List, Map, Refused, Text};
use super::keys::Key;
use super::section::Section;
use super::value;

const THRIFT_PORT: u16 = 9083;
const LOCKING: &str = "locking";
const FILES: &str = "site-xml";
const PROPERTIES: &str = "configuration-properties";

pub const KEYS: &[Key] = &[
    ("source-catalog.site-xml", List),
    ("source-catalog.configuration-properties", Map),
    ("source-catalog.metastore-tunnel", Refused("BigQuery is reached over HTTPS; remove it")),
    ("replica-catalog.locking", Text),
    ("replica-catalog.site-xml", List),
    ("replica-catalog.configuration-properties", Map),
    ("replica-catalog.metastore-tunnel.route", Text),
    ("replica-catalog.metastore-tunnel.private-keys", List),
    ("replica-catalog.metastore-tunnel.known-hosts", Text),
    ("replica-catalog.metastore-tunnel.port", Text),
    ("replica-catalog.metastore-tunnel.timeout", Text),
    ("replica-catalog.metastore-tunnel.strict-host-key-checking", Text),
    ("replica-catalog.metastore-tunnel.localhost", Ignored("the tunnel opens no local port")),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// An IPv6 address has no brackets here.
    pub host: String,
    pub port: u16,
}

impl Address {
    fn of(url: &Url, default_port: u16) -> Option<Self> {
        let host = url.host_str()?.trim_matches(['[', ']']).to_ascii_lowercase();
        Some(Self { host, port: url.port().unwrap_or(default_port) })
            .filter(|address| address.port != 0 && matches!(url.path(), "" | "/"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(out, "[{}]:{}", self.host, self.port),
            false => write!(out, "{}:{}", self.host, self.port),
        }
    }
}

impl PartialEq<&str> for Address {
    fn eq(&self, text: &&str) -> bool {
        thrift_address(&format!("thrift://{text}")).is_ok_and(|address| address == *self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Locking {
    Metastore,
    /// The user guarantees that each table has one writer at a time.
    None,
}

#[derive(Clone, Debug)]
pub struct ThriftSettings {
    /// The metastores, in the order in which they are tried.
    pub addresses: Vec<Address>,
    pub tunnel: Option<TunnelSettings>,
    pub locking: Locking,
    site_files: Vec<PathBuf>,
    properties: Properties,
}

impl ThriftSettings {
    /// Reads the `site-xml` files. Later ones win, and `configuration-properties` over all.
    pub fn load_transport(&self) -> Result<Transport> {
        let mut properties = site::load(&self.site_files).context("`replica-catalog.site-xml`")?;
        properties.overlay(self.properties.clone());
        Transport::of(&properties).context("`replica-catalog`")
    }
}

pub fn read(section: &Section) -> Option<ThriftSettings> {
    let addresses = section.list(URIS, thrift_address);
    let (site_files, properties) = read_hadoop_settings(section);
    let tunnel = tunnel::read(&section.child("metastore-tunnel"));
    let choices = [("metastore", Locking::Metastore), ("none", Locking::None)];
    let locking = section.get(LOCKING, |text| value::choice(text, &choices));
    let locking = locking.unwrap_or(Locking::Metastore);
    if locking == Locking::None {
        section.note(LOCKING, "no locks are taken, so two writers of one table can lose a commit");
    }
    let addresses = addresses?;
    if addresses.is_empty() {
        section.refuse(URIS, "empty; give thrift://HOST:PORT");
    }
    if let Some(uris) = properties.get(properties::URIS) {
        let named: Result<Vec<_>> = value::split(uris).into_iter().map(thrift_address).collect();
        if !named.is_ok_and(|named| named == addresses) {
            let problem = "names other metastores than `hive-metastore-uris` does; \
                           list them there, and remove the property";
            section.refuse(PROPERTIES, problem);
        }
    }
    Some(ThriftSettings { addresses, tunnel, locking, site_files, properties })
}

/// The `site-xml` files of `source-catalog`, for [`check_source_files`]. No property is of use
/// there, but one may ask for what is not done.
pub fn read_source(section: &Section) -> Vec<PathBuf> {
    read_hadoop_settings(section).0
}

pub fn check_source_files(files: &[PathBuf]) -> Result<()> {
    site::load(files).map(drop).context("`source-catalog.site-xml`")
}

fn read_hadoop_settings(section: &Section) -> (Vec<PathBuf>, Properties) {
    let mut properties = Properties::default();
    for (name, value) in section.map(PROPERTIES, |_| Ok(())) {
        if let Err(problem) = properties.set(&name, &value) {
            section.refuse(&format!("{PROPERTIES}.{name}"), problem);
        }
    }
    (section.list(FILES, local_file).unwrap_or_default(), properties)
}

fn local_file(text: &str) -> Result<PathBuf> {
    let path = text.strip_prefix("file://").unwrap_or(text);
    anyhow::ensure!(
        !path.contains("://") && !path.contains('\n'),
        "only a local file can be read; give its path"
    );
    Ok(path.into())
}

fn thrift_address(text: &str) -> Result<Address> {
    let bare = |url: &Url| url.scheme() == "thrift" && !text.contains(['@', '?', '#', ';', '%']);
    Url::parse(text).ok().filter(bare).and_then(|url| Address::of(&url, THRIFT_PORT)).context(
        "not a metastore's address; write thrift://HOST or thrift://HOST:PORT, \
         with commas between several",
    )
}
