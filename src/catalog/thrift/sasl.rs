//! Thrift's SASL handshake, with the GSSAPI mechanism of RFC 4752.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use itertools::Itertools;
use tokio::io::AsyncReadExt;

use super::connection::{Expects, Framing, Stream, first_byte, frame, read_frame, send, within};
use super::gssapi::{Context, Gssapi};
use crate::config::thrift::{Kerberos, Protection};

const START: u8 = 1;
const OK: u8 = 2;
const BAD: u8 = 3;
const ERROR: u8 = 4;
const COMPLETE: u8 = 5;

const MAX_TOKEN_BYTES: u32 = 1 << 20;

/// The library tries each KDC for a while before the next.
const KDC_LIMIT: Duration = Duration::from_secs(60);

pub struct Login {
    settings: Kerberos,
    gssapi: Arc<Gssapi>,
}

/// Signs, or also encrypts, the messages of one connection.
pub struct Layer {
    context: Context,
    encrypts: bool,
}

impl Layer {
    pub fn seal(&mut self, message: &[u8]) -> Result<Vec<u8>> {
        self.context.wrap(message, self.encrypts)
    }

    pub fn open(&mut self, sealed: &[u8]) -> Result<Vec<u8>> {
        self.context.unwrap(sealed, self.encrypts)
    }
}

impl Login {
    pub fn new(settings: Kerberos) -> Result<Self> {
        if let Some(keytab) = &settings.keytab {
            std::fs::File::open(keytab).with_context(|| {
                format!("`hive.metastore.client.keytab`: cannot read {}", keytab.display())
            })?;
        }
        Ok(Self { settings, gssapi: Arc::new(Gssapi::load()?) })
    }

    pub async fn negotiate(
        self: &Arc<Self>,
        stream: &mut Stream,
        host: &str,
        limit: Duration,
    ) -> Result<Framing> {
        let (mut context, ticket) = self.fetch_ticket(host).await?;
        let opening = [message(START, b"GSSAPI")?, message(OK, &ticket)?].concat();
        let proof = ask(stream, &opening, OK, limit).await?;
        let answer = context.step(&proof)?;
        ensure!(context.is_mutual(), "it did not prove who it is; check its Kerberos settings");
        let offer = ask(stream, &message(OK, &answer)?, OK, limit).await?;
        let offered = *context.unwrap(&offer, false)?.first().context("it offers no protection")?;
        let level = choose(offered, self.settings.least_protection)?;
        // Then the longest message that we take, which must be 0 if none is wrapped.
        let most = if level == Protection::Authentication { 0 } else { 0xff };
        let choice = context.wrap(&[bit(level), most, most, most], false)?;
        ask(stream, &message(COMPLETE, &choice)?, COMPLETE, limit).await?;
        tracing::debug!("logged in to {host} with Kerberos, at the level `{level}`");
        Ok(match level {
            Protection::Authentication => Framing::Length,
            _ => Framing::Protected(Layer { context, encrypts: level == Protection::Privacy }),
        })
    }

    async fn fetch_ticket(self: &Arc<Self>, host: &str) -> Result<(Context, Vec<u8>)> {
        let service = self.settings.service.replace("_HOST", host);
        let (login, wanted) = (self.clone(), service.clone());
        let fetching = tokio::task::spawn_blocking(move || {
            let Kerberos { client, keytab, .. } = &login.settings;
            Context::start(login.gssapi.clone(), &wanted, client.as_deref(), keytab.as_deref())
        });
        within(KDC_LIMIT, async { fetching.await? }).await.map_err(|error| {
            anyhow!(
                "no Kerberos ticket for {service}: {error:#}. Run kinit or set \
                 `hive.metastore.client.keytab`, and check `hive.metastore.kerberos.principal`"
            )
        })
    }
}

fn bit(level: Protection) -> u8 {
    1 << level as u8
}

/// The strongest level on offer, unless even that is too weak.
fn choose(offered: u8, least: Protection) -> Result<Protection> {
    let levels = Protection::ALL.into_iter().filter(|level| offered & bit(*level) != 0);
    levels.clone().max().filter(|level| *level >= least).with_context(|| {
        format!(
            "it offers only `{}`, but `hadoop.rpc.protection` asks for at least `{least}`; \
             make that setting the same on both sides",
            levels.format("` and `")
        )
    })
}

fn message(status: u8, payload: &[u8]) -> Result<Vec<u8>> {
    Ok([vec![status], frame(payload)?].concat())
}

async fn ask(stream: &mut Stream, request: &[u8], wanted: u8, limit: Duration) -> Result<Vec<u8>> {
    let exchange = async {
        send(stream, request).await?;
        ensure!((OK..=COMPLETE).contains(&first_byte(stream).await?), "the reply is not SASL");
        Ok((stream.read_u8().await?, read_frame(stream, MAX_TOKEN_BYTES).await?))
    };
    match within(limit, exchange).await {
        Ok((status, payload)) if status == wanted => Ok(payload),
        Ok((BAD | ERROR, reason)) => bail!(
            "it refuses the Kerberos login: {}. Check `hive.metastore.kerberos.principal`, and \
             the metastore's log",
            String::from_utf8_lossy(&reason).escape_debug()
        ),
        Ok(_) => bail!("it broke off the Kerberos login; see the metastore's log"),
        Err(error) if error.is::<Expects>() => Err(error),
        Err(error) => bail!(
            "{error:#}. If this metastore has no Kerberos, remove `hive.metastore.sasl.enabled`; \
             if it has TLS, set `hive.metastore.use.SSL`"
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::Protection::*;

    #[test]
    fn the_strongest_level_is_chosen_and_never_too_weak_a_one() {
        let cases = [
            (0b111, Authentication, Some(Privacy)),
            (0b011, Integrity, Some(Integrity)),
            (0b001, Authentication, Some(Authentication)),
            (0b011, Privacy, None),
            (0b000, Authentication, None),
        ];
        for (offered, least, expected) in cases {
            assert_eq!(super::choose(offered, least).ok(), expected, "{offered:b} {least}");
        }
    }
}
