//! The steps of a multipart upload, and the upload of a body of unknown length.

use std::ops::Range;

use anyhow::Result;
use aws_sdk_s3::types::{ChecksumAlgorithm, ChecksumType, CompletedMultipartUpload, CompletedPart};
use futures::TryFutureExt;

use super::upload::body::send_range;
use super::upload::checksum_text;
use super::{S3, S3Error};
use crate::store::parts::{Part, Parts};
use crate::store::{Body, Damaged, Inlet, Store, Upload};

pub(super) struct Multipart<'a> {
    s3: &'a S3,
    key: &'a str,
    id: String,
}

impl S3 {
    pub(super) async fn write_parts(&self, key: &str, body: Body<'_>) -> Result<u64> {
        let mut parts = Parts::new(body);
        let first = parts.next().await?;
        if first.is_last {
            return self.upload(key, &first).await.map(|()| first.size());
        }
        let doing = || self.doing("write", key);
        let upload = Multipart::begin(self, key).await.map_err(|error| error.context(doing()))?;
        upload.abort_if_failed(upload.send_all(first, parts).await).await
    }
}

impl<'a> Multipart<'a> {
    pub async fn begin(s3: &'a S3, key: &'a str) -> Result<Self> {
        let create = || {
            (s3.client.create_multipart_upload().bucket(&s3.bucket).key(key))
                // The default is a checksum of checksums, which cannot be compared with the source's.
                .checksum_type(ChecksumType::FullObject)
                .checksum_algorithm(ChecksumAlgorithm::Crc32C)
                .set_server_side_encryption(s3.encryption())
                .set_ssekms_key_id(s3.options.kms_key_id.clone())
                .set_acl(s3.options.canned_acl.as_deref().map(Into::into))
                .set_storage_class(s3.options.storage_class.as_deref().map(Into::into))
                .send()
        };
        Ok(Self { s3, key, id: s3.send(0, create).await?.upload_id.unwrap_or_default() })
    }

    /// Without the range's `crc32c`, the SDK frames the body in chunks to send it afterwards.
    pub async fn send_part(
        &self,
        number: i32,
        file: &dyn Upload,
        range: Range<u64>,
        crc32c: Option<u32>,
    ) -> Result<CompletedPart> {
        let Self { s3, key, id } = self;
        let request = |body| {
            (s3.client.upload_part().bucket(&s3.bucket).key(*key).upload_id(id))
                .part_number(number)
                .set_checksum_crc32_c(crc32c.map(checksum_text))
                .set_checksum_algorithm(crc32c.is_none().then_some(ChecksumAlgorithm::Crc32C))
                .body(body)
                .send()
                .map_err(|error| S3Error::from(error).in_a_part())
        };
        let reply = send_range(file, range, crc32c.is_none(), s3, request).await?;
        let part = CompletedPart::builder().part_number(number).set_e_tag(reply.e_tag);
        Ok(part.set_checksum_crc32_c(reply.checksum_crc32_c).build())
    }

    pub async fn complete(&self, parts: Vec<CompletedPart>, size: u64, crc32c: u32) -> Result<()> {
        let Self { s3, key, id } = self;
        let parts = CompletedMultipartUpload::builder().set_parts(Some(parts)).build();
        let size = size.try_into()?;
        let complete = || {
            (s3.client.complete_multipart_upload().bucket(&s3.bucket).key(*key).upload_id(id))
                .multipart_upload(parts.clone())
                .checksum_type(ChecksumType::FullObject)
                .checksum_crc32_c(checksum_text(crc32c))
                .mpu_object_size(size)
                .send()
                // Here a wrong checksum is a wrong part, which asking again will not mend.
                .map_err(|error| S3Error::from(error).final_if_damaged())
        };
        match s3.send(0, complete).await {
            Ok(_) => Ok(()),
            Err(error) if error.is_damage() => Err(Damaged.into()),
            // The key is fresh, so an object there is this upload, completed by a request whose reply was lost.
            Err(error)
                if error.code() == "NoSuchUpload" && s3.get(key, Some(0..1)).await?.is_some() =>
            {
                Ok(())
            }
            Err(error) => Err(error.into()),
        }
    }

    pub async fn abort_if_failed<T>(&self, outcome: Result<T>) -> Result<T> {
        if outcome.is_err() {
            // Housekeeping aborts it later if this fails too.
            let _ = self.s3.abort_upload(self.key, &self.id).await;
        }
        outcome
    }

    /// Each part is gathered while the one before it is sent.
    async fn send_all(&self, mut part: Part, mut rest: Parts<'_>) -> Result<u64> {
        let explain = |error: anyhow::Error| error.context(self.s3.doing("write", self.key));
        let send = async |part: Part| {
            self.send_part(part.number, &part, 0..part.size(), Some(part.own_crc32c))
                .await
                .map_err(explain)
        };
        let mut sent = Vec::new();
        while !part.is_last {
            let (done, next) = tokio::try_join!(send(part), rest.next())?;
            sent.push(done);
            part = next;
        }
        let (size, crc32c) = (part.range.end, part.crc32c);
        sent.push(send(part).await?);
        self.complete(sent, size, crc32c).await.map_err(explain)?;
        Ok(size)
    }
}
