//! Reads `metastore-tunnel`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use url::Url;

use super::{Address, local_file};
use crate::config::section::Section;
use crate::config::value;

const SSH_PORT: u16 = 22;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hop {
    /// `None` stands for the user who runs bqferry.
    pub user: Option<String>,
    pub address: Address,
}

#[derive(Clone, Debug)]
pub struct TunnelSettings {
    pub route: Vec<Hop>,
    pub private_keys: Vec<PathBuf>,
    /// `None` if host keys are not checked.
    pub known_hosts: Option<PathBuf>,
    /// For reaching one hop and logging in to it.
    pub timeout: Duration,
}

pub fn read(section: &Section) -> Option<TunnelSettings> {
    const STRICT: &str = "strict-host-key-checking";
    if !["route", "private-keys", "known-hosts", "port", "timeout", STRICT]
        .iter()
        .any(|key| section.has(key))
    {
        return None;
    }
    let port = section.get("port", value::count_up_to(u16::MAX.into()));
    let port = port.and_then(|port| port.try_into().ok()).unwrap_or(SSH_PORT);
    let timeout = section.get("timeout", timeout).unwrap_or(DEFAULT_TIMEOUT);
    let is_strict = section.get(STRICT, value::boolean).unwrap_or(true);
    let known_hosts = section.get("known-hosts", local_file);
    let private_keys = section.list("private-keys", local_file);
    let route = section.get("route", |text| route(text, port));
    section.require("route", "the SSH hosts, as in `user@bastion -> inner`");
    section.require("private-keys", "the paths of the SSH keys");
    if is_strict {
        section.require("known-hosts", "the path of a file that lists each hop's key");
    } else {
        section.note(STRICT, "host keys are not checked, so another machine can pose as a hop");
    }
    Some(TunnelSettings {
        route: route?,
        private_keys: private_keys?,
        known_hosts: if is_strict { Some(known_hosts?) } else { None },
        timeout,
    })
}

/// Circus Train counts milliseconds, and takes 0 for no limit.
fn timeout(text: &str) -> Result<Duration> {
    match text.parse::<u32>() {
        Ok(0) => Ok(Duration::from_hours(24)),
        Ok(milliseconds) => Ok(Duration::from_millis(milliseconds.into())),
        Err(_) => value::timeout(text),
    }
}

/// A hop that names no user has the user of the hop before it.
pub(super) fn route(text: &str, port: u16) -> Result<Vec<Hop>> {
    let mut user = None;
    let hop = |text: &str| {
        let (named, host) = text.trim().rsplit_once('@').unwrap_or(("", text.trim()));
        if named.contains([':', ' ']) || host.contains(['?', '#', '%']) {
            return None;
        }
        if !named.is_empty() {
            user = Some(named.to_owned());
        }
        let address = Address::of(&Url::parse(&format!("ssh://{host}")).ok()?, port)?;
        Some(Hop { user: user.clone(), address })
    };
    let hops: Option<_> = text.split("->").map(hop).collect();
    hops.context("not a route; write HOST, USER@HOST or USER@HOST:PORT, with `->` between hops")
}
