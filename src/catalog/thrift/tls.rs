//! TLS to a metastore. Its certificate and its host name are always verified.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Buf;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore};

use super::connection::{Duplex, within};

const JKS_VERSION_2: &[u8] = b"\xfe\xed\xfe\xed\0\0\0\x02";

pub struct Tls(TlsConnector);

impl Tls {
    pub fn new(truststore: Option<&Path>) -> Result<Self> {
        let certificates = match truststore {
            Some(path) => read_truststore(path).context("`hive.metastore.truststore.path`")?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        ensure!(
            !roots.is_empty(),
            "no certificate is trusted; name a PEM file in `hive.metastore.truststore.path`"
        );
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self(Arc::new(config).into()))
    }

    pub async fn secure(
        &self,
        stream: Box<dyn Duplex>,
        host: &str,
        limit: Duration,
    ) -> Result<Box<dyn Duplex>> {
        let name = ServerName::try_from(host.to_owned())?;
        let secured = within(limit, async { Ok(self.0.connect(name, stream).await?) }).await;
        Ok(Box::new(secured.map_err(explain)?))
    }
}

fn explain(error: anyhow::Error) -> anyhow::Error {
    let cause = error.downcast_ref().and_then(std::io::Error::get_ref);
    let remedy = match cause.and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => {
            "Put its issuer in `hive.metastore.truststore.path`, and use a host name that is \
             among the certificate's alternative names"
        }
        _ => "If this metastore has no TLS, remove `hive.metastore.use.SSL`",
    };
    anyhow!("TLS failed: {error}. {remedy}")
}

fn read_truststore(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let shown = path.display();
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {shown}"))?;
    let certificates = match bytes.strip_prefix(JKS_VERSION_2) {
        Some(entries) => trusted_in_jks(entries),
        None => CertificateDer::pem_slice_iter(&bytes).map(Result::ok).collect(),
    };
    certificates.filter(|found| !found.is_empty()).with_context(|| {
        format!(
            "{shown} is neither PEM nor a JKS store of certificates alone; convert it with \
             `keytool -list -rfc -keystore {shown} > truststore.pem`"
        )
    })
}

/// Certificates lie unencrypted in a JKS file; its password guards only a closing checksum.
fn trusted_in_jks(mut rest: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    const TRUSTED_CERTIFICATE: u32 = 2;
    fn field<'a>(rest: &mut &'a [u8], length_bytes: usize) -> Option<&'a [u8]> {
        let length = rest.try_get_uint(length_bytes).ok()?;
        rest.split_off(..usize::try_from(length).ok()?)
    }
    let count = rest.try_get_u32().ok()?;
    let entry = |_| {
        rest.try_get_u32().ok().filter(|kind| *kind == TRUSTED_CERTIFICATE)?;
        let _alias = field(&mut rest, 2)?;
        let _created = rest.try_get_u64().ok()?;
        let _format = field(&mut rest, 2)?;
        Some(field(&mut rest, 4)?.to_vec().into())
    };
    (0..count).map(entry).collect()
}
