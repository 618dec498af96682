//! A body of unknown length into Cloud Storage, which checks its CRC32C before it keeps it.

use anyhow::{Context, Result, anyhow};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use reqwest::{Method, StatusCode};
use serde_json::json;
use url::Url;

use super::GcsBucket;
use crate::google::{Call, Google, GoogleError};
use crate::store::parts::{Part, Parts};
use crate::store::{Body, Damaged};

struct Resumable<'a> {
    bucket: &'a GcsBucket,
    key: &'a str,
    id: String,
}

impl GcsBucket {
    pub(super) async fn write_parts(&self, key: &str, body: Body<'_>) -> Result<u64> {
        let mut parts = Parts::new(body);
        let first = parts.next().await?;
        let upload = Resumable::begin(self, key).await.with_context(|| self.doing("write", key))?;
        let sent = upload.send_all(first, parts).await;
        if sent.is_err() {
            // It answers 499, and if it does not, forgets the upload in a week.
            let _ = upload.google().open(&upload.call(Method::DELETE)).await;
        }
        sent
    }
}

impl<'a> Resumable<'a> {
    async fn begin(bucket: &'a GcsBucket, key: &'a str) -> Result<Self> {
        let google = &bucket.gcs.google;
        let call = google.call(Method::POST, &["b", &bucket.name, "o"]).resumable();
        let call = call.body(json!({"name": key}));
        let reply = google.retry(&call, || google.open(&call)).await?;
        let id = reply.headers().get("location").and_then(|location| {
            let location = Url::parse(location.to_str().ok()?).ok()?;
            Some(location.query_pairs().find(|(name, _)| name == "upload_id")?.1.into_owned())
        });
        Ok(Self { bucket, key, id: id.context("Cloud Storage began no upload; run again")? })
    }

    fn google(&self) -> &Google {
        &self.bucket.gcs.google
    }

    fn call(&self, method: Method) -> Call {
        let call = self.google().call(method, &["b", &self.bucket.name, "o"]);
        call.resumable().query("upload_id", &self.id)
    }

    /// Each part is gathered while the one before it is sent.
    async fn send_all(&self, mut part: Part, mut rest: Parts<'_>) -> Result<u64> {
        while !part.is_last {
            part = tokio::try_join!(self.send(part), rest.next())?.1;
        }
        self.send(part).await
    }

    /// Gives the bytes sent so far. Those that the store has already it ignores.
    async fn send(&self, Part { range, crc32c, is_last, chunks, .. }: Part) -> Result<u64> {
        let bytes = Bytes::from(chunks.concat());
        drop(chunks);
        let span = match range.is_empty() {
            true => "*".to_owned(),
            false => format!("{}-{}", range.start, range.end - 1),
        };
        let call = self.call(Method::PUT).header("content-length", bytes.len()).media(bytes);
        let call = if is_last {
            let hash = format!("crc32c={}", BASE64_STANDARD.encode(crc32c.to_be_bytes()));
            call.header("content-range", format!("bytes {span}/{}", range.end))
                .header("x-goog-hash", hash)
        } else {
            call.header("content-range", format!("bytes {span}/*"))
        };
        let once = || async {
            let reply = self.google().open(&call).await?;
            let kept = reply.headers().get("range").and_then(|kept| kept.to_str().ok());
            let is_whole = match reply.status() {
                StatusCode::PERMANENT_REDIRECT => {
                    !is_last && kept == Some(&format!("bytes=0-{}", range.end - 1))
                }
                _ => is_last,
            };
            let short =
                || GoogleError::transport(self.google().service(), anyhow!("it kept only some"));
            is_whole.then_some(range.end).ok_or_else(short)
        };
        let sent = self.google().retry(&call, once).await.map_err(|error| {
            if error.words().contains("CRC32C") { anyhow!(Damaged) } else { error.into() }
        });
        sent.with_context(|| self.bucket.doing("write", self.key))
    }
}
