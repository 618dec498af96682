//! Reaches metastores through a chain of SSH hosts. One session carries every connection.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use russh::client::{self, Handle};
use russh::keys::{HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKeyOrCertificate};
use tokio::sync::Mutex;

use super::connection::{Duplex, within};
use super::dialer::{local_user, tcp};
use super::host_keys::HostKeys;
use crate::config::thrift::{Address, Hop, TunnelSettings};

/// Keeps firewalls from forgetting the session during a long copy, and finds a dead one.
const KEEPALIVE: Duration = Duration::from_secs(15);

pub struct Tunnel {
    route: Vec<(Hop, Verifier)>,
    keys: Vec<Arc<PrivateKey>>,
    timeout: Duration,
    /// The session with the last hop, which holds those before it.
    session: Mutex<Option<Arc<Session>>>,
}

struct Session {
    handle: Handle<Verifier>,
    _carrier: Option<Box<Session>>,
}

/// `None` accepts any key.
#[derive(Clone)]
struct Verifier(Option<HostKeys>);

impl client::Handler for Verifier {
    type Error = anyhow::Error;

    async fn check_server_key(&mut self, key: &PublicKeyOrCertificate) -> Result<bool> {
        match (&self.0, key) {
            (None, _) => Ok(true),
            (Some(known), PublicKeyOrCertificate::PublicKey { key, .. }) => {
                known.verify(key).map(|()| true)
            }
            (Some(_), PublicKeyOrCertificate::Certificate(_)) => Ok(false),
        }
    }
}

impl Tunnel {
    pub fn new(settings: &TunnelSettings) -> Result<Self> {
        let with_keys = |hop: &Hop| {
            let known =
                settings.known_hosts.as_ref().map(|file| HostKeys::read(file, &hop.address));
            Ok((hop.clone(), Verifier(known.transpose()?)))
        };
        Ok(Self {
            route: settings.route.iter().map(with_keys).collect::<Result<_>>()?,
            keys: settings.private_keys.iter().map(|file| read_key(file)).collect::<Result<_>>()?,
            timeout: settings.timeout,
            session: Mutex::default(),
        })
    }

    pub async fn open(&self, metastore: &Address) -> Result<Box<dyn Duplex>> {
        let session = {
            let mut kept = self.session.lock().await;
            match kept.take().filter(|session| !session.handle.is_closed()) {
                Some(session) => kept.insert(session).clone(),
                None => kept.insert(Arc::new(self.connect().await?)).clone(),
            }
        };
        within(self.timeout, session.forward(metastore)).await.map_err(|error| {
            anyhow!(
                "the tunnel's last hop cannot reach it: {error:#}. Check \
                 `replica-catalog.hive-metastore-uris`, and that the hop allows TCP forwarding"
            )
        })
    }

    async fn connect(&self) -> Result<Session> {
        let mut carrier = None;
        for (hop, verifier) in &self.route {
            let session = within(self.timeout, self.enter(hop, verifier, carrier)).await;
            carrier = Some(session.with_context(|| {
                format!("SSH to {} (`replica-catalog.metastore-tunnel.route`)", hop.address)
            })?);
        }
        carrier.context("the route is empty")
    }

    async fn enter(
        &self,
        hop: &Hop,
        verifier: &Verifier,
        carrier: Option<Session>,
    ) -> Result<Session> {
        let stream = match &carrier {
            Some(carrier) => carrier.forward(&hop.address).await?,
            None => tcp(&hop.address).await?,
        };
        let mut config = client::Config::default();
        config.keepalive_interval = Some(KEEPALIVE);
        if let Some(known) = &verifier.0 {
            config.preferred.key.to_mut().sort_by_key(|kind| !known.lists(kind));
        }
        let mut handle = client::connect_stream(Arc::new(config), stream, verifier.clone()).await?;
        let user = hop.user.clone().unwrap_or_else(local_user);
        for key in &self.keys {
            let hash = match key.algorithm().is_rsa() {
                true => handle.best_supported_rsa_hash().await?.unwrap_or(Some(HashAlg::Sha256)),
                false => None,
            };
            let key = PrivateKeyWithHashAlg::new(key.clone(), hash);
            if handle.authenticate_publickey(&user, key).await?.success() {
                return Ok(Session { handle, _carrier: carrier.map(Box::new) });
            }
        }
        bail!(
            "it accepts no key for the user {user}; check the user, and \
             `replica-catalog.metastore-tunnel.private-keys`"
        )
    }
}

impl Session {
    async fn forward(&self, to: &Address) -> Result<Box<dyn Duplex>> {
        let opening =
            self.handle.channel_open_direct_tcpip(&to.host, to.port.into(), "127.0.0.1", 0);
        Ok(Box::new(opening.await?.into_stream()))
    }
}

fn read_key(file: &Path) -> Result<Arc<PrivateKey>> {
    russh::keys::load_secret_key(file, None).map(Arc::new).map_err(|error| {
        anyhow!(
            "`replica-catalog.metastore-tunnel.private-keys`: cannot use {}: {error}. Give a \
             private key without a passphrase",
            file.display()
        )
    })
}
