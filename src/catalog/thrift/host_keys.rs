//! Judges an SSH host's key by a `known_hosts` file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use russh::keys::known_hosts::known_host_keys_path;
use russh::keys::{Algorithm, PublicKey, parse_public_key_base64};

use crate::config::thrift::Address;

const SETTING: &str = "`replica-catalog.metastore-tunnel.known-hosts`";

/// What the file says of one host.
#[derive(Clone)]
pub struct HostKeys {
    file: PathBuf,
    listed: Vec<PublicKey>,
    revoked: Vec<PublicKey>,
}

impl HostKeys {
    pub fn read(file: &Path, host: &Address) -> Result<Self> {
        let unreadable = || format!("{SETTING}: cannot read {}", file.display());
        let text = std::fs::read_to_string(file).with_context(unreadable)?;
        let listed = known_host_keys_path(&host.host, host.port, file).with_context(unreadable)?;
        // russh passes over these lines. A key revoked for any host is trusted for none.
        let revoked = text.lines().filter_map(|line| line.trim_start().strip_prefix("@revoked"));
        let revoked = revoked.filter_map(|rest| rest.split_whitespace().nth(2));
        Ok(Self {
            file: file.to_owned(),
            listed: listed.into_iter().map(|(_line, key)| key).collect(),
            revoked: revoked.flat_map(parse_public_key_base64).collect(),
        })
    }

    /// A host has keys of several kinds, and must be asked for one that is listed.
    pub fn lists(&self, kind: &Algorithm) -> bool {
        let is_same =
            |listed: Algorithm| listed == *kind || listed.is_rsa() && kind.clone().is_rsa();
        self.listed.iter().map(PublicKey::algorithm).any(is_same)
    }

    pub fn verify(&self, key: &PublicKey) -> Result<()> {
        let is_among = |keys: &[PublicKey]| keys.iter().any(|k| k.key_data() == key.key_data());
        let (shown, file) = (key.fingerprint(Default::default()), self.file.display());
        ensure!(!is_among(&self.revoked), "its host key {shown} is revoked in {file}; replace it");
        if is_among(&self.listed) {
            return Ok(());
        }
        let problem = if self.listed.is_empty() { "is unknown" } else { "has changed" };
        bail!(
            "its host key {problem}: {file} does not list {shown} for it. Confirm the key with \
             the host's owner, then put it in {SETTING}"
        )
    }
}
