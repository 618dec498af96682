//! HTTPS, which the real services speak.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use axum::serve::Listener;
use tokio::io::BufReader;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::server::TlsStream;

/// By itself rustls reads as little as 4 KiB at a time.
const READ_BUFFER: usize = 64 << 10;

pub struct Secured<L> {
    listener: L,
    acceptor: TlsAcceptor,
}

impl<L> Secured<L> {
    /// `identity` is a PEM file with a certificate and its key.
    pub fn new(listener: L, identity: &Path) -> Result<Self> {
        let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
        let config =
            config.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(
                vec![CertificateDer::from_pem_file(identity)?],
                PrivateKeyDer::from_pem_file(identity)?,
            )?;
        Ok(Self { listener, acceptor: Arc::new(config).into() })
    }
}

impl<L: Listener<Addr = SocketAddr>> Listener for Secured<L> {
    type Io = TlsStream<BufReader<L::Io>>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, address) = self.listener.accept().await;
            // A client drops a new connection when an old one comes free first.
            let handshake = self.acceptor.accept(BufReader::with_capacity(READ_BUFFER, stream));
            if let Ok(stream) = handshake.await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}
