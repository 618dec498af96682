//! S3, and stores that speak its protocol.

mod connect;
mod error;
mod multipart;
mod upload;

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use aws_sdk_s3::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_s3::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_s3::error::BoxError;
use aws_sdk_s3::operation::put_object::builders::PutObjectFluentBuilder;
use aws_sdk_s3::primitives::DateTime;
use aws_sdk_s3::types::{Delete, ObjectIdentifier, ServerSideEncryption};
use bytes::Bytes;
use jiff::Timestamp;

pub use self::connect::S3Buckets;
use self::error::S3Error;
use self::upload::pattern::Pattern;
use super::{Body, Inlet, Object, Store, UnfinishedUpload, Upload, age, store_time};
use crate::config::UploadOptions;
use crate::retry::{CircuitBreaker, RetryDecision};

const KEYS_PER_DELETE: usize = 1000;

/// The slowest that a request may move its body, in bytes a second, before it is given up.
const SLOWEST_RATE: u64 = 128 << 10;

pub struct S3 {
    client: aws_sdk_s3::Client,
    bucket: String,
    options: UploadOptions,
    timeout: Duration,
    pattern: OnceLock<Pattern>,
    breaker: CircuitBreaker<S3Error>,
}

impl S3 {
    /// Sends a request that moves about `bytes` until it is answered.
    async fn send<T, E: Into<S3Error>, F: Future<Output = Result<T, E>>>(
        &self,
        bytes: u64,
        mut request: impl FnMut() -> F,
    ) -> Result<T, S3Error> {
        let limit = self.timeout + Duration::from_secs(bytes / SLOWEST_RATE);
        let once = || {
            let reply = tokio::time::timeout(limit, request());
            async move { reply.await.map_err(|_| S3Error::silent(limit))?.map_err(Into::into) }
        };
        self.retry(once).await
    }

    async fn retry<T, F: Future<Output = Result<T, S3Error>>>(
        &self,
        attempt: impl FnMut() -> F,
    ) -> Result<T, S3Error> {
        self.breaker
            .send(None, attempt, |error| RetryDecision::retry_if(error.is_transient()))
            .await
    }

    fn doing(&self, verb: &str, key: &str) -> String {
        format!("cannot {verb} s3://{}/{key}", self.bucket)
    }

    fn encryption(&self) -> Option<ServerSideEncryption> {
        match self.options.kms_key_id {
            Some(_) => Some(ServerSideEncryption::AwsKms),
            None => self.options.encrypt.then_some(ServerSideEncryption::Aes256),
        }
    }

    fn put_request(&self, key: &str, crc32c: u32) -> PutObjectFluentBuilder {
        (self.client.put_object().bucket(&self.bucket).key(key))
            .checksum_crc32_c(upload::checksum_text(crc32c))
            .set_server_side_encryption(self.encryption())
            .set_ssekms_key_id(self.options.kms_key_id.clone())
            .set_acl(self.options.canned_acl.as_deref().map(Into::into))
    }

    async fn put_small(
        &self,
        key: &str,
        body: Bytes,
        condition: Option<&str>,
    ) -> Result<(), S3Error> {
        let request = || {
            let put = self.put_request(key, crc_fast::crc32_iscsi(&body));
            put.set_if_none_match(condition.map(Into::into)).body(body.clone().into()).send()
        };
        self.send(body.len() as u64, request).await.map(drop)
    }
}

#[async_trait]
impl Store for S3 {
    fn inlet(&self) -> Option<&dyn Inlet> {
        Some(self)
    }

    async fn put(&self, key: &str, body: Bytes) -> Result<()> {
        self.put_small(key, body, None).await.with_context(|| self.doing("write", key))
    }

    async fn put_if_absent(&self, key: &str, body: Bytes) -> Result<()> {
        match self.put_small(key, body, Some("*")).await {
            Err(error) if error.code() == "PreconditionFailed" => Ok(()),
            written => written.with_context(|| self.doing("write", key)),
        }
    }

    async fn write(&self, key: &str, body: Body<'_>) -> Result<u64> {
        self.write_parts(key, body).await
    }

    async fn get(&self, key: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let header = range.as_ref().map(|range| format!("bytes={}-{}", range.start, range.end - 1));
        let request = || async {
            let get =
                self.client.get_object().bucket(&self.bucket).key(key).set_range(header.clone());
            let body = get.send().await?.body.collect().await;
            body.map(|body| body.into_bytes()).map_err(S3Error::broken)
        };
        match self.send(range.map_or(0, |range| range.end - range.start), request).await {
            Err(error) if error.code() == "NoSuchKey" => Ok(None),
            body => body.map(Some).with_context(|| self.doing("read", key)),
        }
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Object>> {
        let mut objects = Vec::new();
        let mut token = None;
        loop {
            let clock = Clock::default();
            let request = || {
                let list = self.client.list_objects_v2().bucket(&self.bucket).prefix(prefix);
                // XML cannot carry every character that a key can.
                let list = list.encoding_type(aws_sdk_s3::types::EncodingType::Url);
                list.set_continuation_token(token.clone())
                    .customize()
                    .interceptor(clock.clone())
                    .send()
            };
            let page = self.send(0, request).await.with_context(|| self.doing("list", prefix))?;
            let now = clock.now()?;
            for object in page.contents() {
                let key = object.key().unwrap_or_default().replace('+', " ");
                objects.push(Object {
                    key: percent_encoding::percent_decode_str(&key).decode_utf8()?.into_owned(),
                    size: object.size.unwrap_or_default().try_into()?,
                    age: age_at(now, object.last_modified)?,
                });
            }
            token = page.next_continuation_token;
            if token.is_none() {
                return Ok(objects);
            }
        }
    }

    async fn delete(&self, keys: &[String]) -> Result<()> {
        for batch in keys.chunks(KEYS_PER_DELETE) {
            let objects = batch.iter().map(|key| ObjectIdentifier::builder().key(key).build());
            let delete = Delete::builder()
                .set_objects(Some(objects.collect::<Result<_, _>>()?))
                .quiet(true)
                .build()?;
            let request =
                || self.client.delete_objects().bucket(&self.bucket).delete(delete.clone()).send();
            let reply =
                self.send(0, request).await.with_context(|| self.doing("delete", &batch[0]))?;
            // The reply is a success even when keys were refused.
            if let Some(refused) = reply.errors().first() {
                let doing = self.doing("delete", refused.key().unwrap_or_default());
                bail!(
                    "{doing}: S3 says: {}. Check that s3:DeleteObject is allowed",
                    refused.message().unwrap_or_default()
                );
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Inlet for S3 {
    async fn upload(&self, key: &str, file: &dyn Upload) -> Result<()> {
        self.stream_in(key, file).await.with_context(|| self.doing("write", key))
    }

    async fn unfinished_uploads(&self, prefix: &str) -> Result<Vec<UnfinishedUpload>> {
        let mut uploads = Vec::new();
        let (mut key_marker, mut id_marker) = (None, None);
        loop {
            let clock = Clock::default();
            let request = || {
                let list = self.client.list_multipart_uploads().bucket(&self.bucket).prefix(prefix);
                let list =
                    list.set_key_marker(key_marker.clone()).set_upload_id_marker(id_marker.clone());
                list.customize().interceptor(clock.clone()).send()
            };
            let page = self
                .send(0, request)
                .await
                .with_context(|| self.doing("list uploads in", prefix))?;
            for upload in page.uploads() {
                uploads.push(UnfinishedUpload {
                    key: upload.key().unwrap_or_default().to_owned(),
                    id: upload.upload_id().unwrap_or_default().to_owned(),
                    age: age_at(clock.now()?, upload.initiated)?,
                });
            }
            if page.is_truncated != Some(true) {
                return Ok(uploads);
            }
            (key_marker, id_marker) = (page.next_key_marker, page.next_upload_id_marker);
        }
    }

    async fn abort_upload(&self, key: &str, id: &str) -> Result<()> {
        let request = || {
            self.client.abort_multipart_upload().bucket(&self.bucket).key(key).upload_id(id).send()
        };
        match self.send(0, request).await {
            Err(error) if error.code() != "NoSuchUpload" => {
                Err(error).context(self.doing("abort the upload of", key))
            }
            _ => Ok(()),
        }
    }
}

fn age_at(now: Timestamp, then: Option<DateTime>) -> Result<Duration> {
    let then = then.context("S3 listed an object without a time")?;
    Ok(age(now, Timestamp::from_second(then.secs())?))
}

/// Keeps a reply's `Date`, so that ages never depend on this machine's clock.
#[derive(Clone, Debug, Default)]
struct Clock(Arc<Mutex<Option<String>>>);

impl Clock {
    fn now(&self) -> Result<Timestamp> {
        store_time(self.0.lock().expect("not poisoned").as_deref())
            .context("S3's reply has no date")
    }
}

impl Intercept for Clock {
    fn name(&self) -> &'static str {
        "Clock"
    }

    fn read_before_deserialization(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        *self.0.lock().expect("not poisoned") =
            context.response().headers().get("date").map(Into::into);
        Ok(())
    }
}
