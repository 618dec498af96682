//! Streaming a file of any size into S3, which checks it against the CRC32C it had at the source.

pub(super) mod body;
pub(super) mod pattern;

use std::ops::Range;

use anyhow::Result;
use aws_sdk_s3::primitives::ByteStream;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::TryFutureExt;

use self::body::send_range;
use self::pattern::Witness;
use super::multipart::Multipart;
use super::{S3, S3Error};
use crate::store::{Damaged, Upload};

const DEFAULT_THRESHOLD: u64 = 256 << 20;
const DEFAULT_PART: u64 = 128 << 20;
const MAX_REQUEST: u64 = 5_000_000_000;
const MAX_PARTS: u64 = 10_000;

pub fn checksum_text(crc32c: u32) -> String {
    BASE64_STANDARD.encode(crc32c.to_be_bytes())
}

/// The ranges to send; more than one means a multipart upload.
fn parts(size: u64, threshold: Option<u64>, part: Option<u64>) -> Vec<Range<u64>> {
    let part = if size <= threshold.unwrap_or(DEFAULT_THRESHOLD).min(MAX_REQUEST) {
        size.max(1)
    } else {
        part.unwrap_or(DEFAULT_PART).min(MAX_REQUEST).max(size.div_ceil(MAX_PARTS))
    };
    (0..size.div_ceil(part).max(1))
        .map(|index| index * part..size.min((index + 1) * part))
        .collect()
}

impl S3 {
    pub(super) async fn stream_in(&self, key: &str, file: &dyn Upload) -> Result<()> {
        let parts =
            parts(file.size(), self.options.multipart_threshold, self.options.multipart_chunk_size);
        if parts.len() == 1 {
            let put = |body| self.put_file(key, file, body).map_err(S3Error::final_if_damaged);
            return match send_range(file, 0..file.size(), false, self, put).await {
                Err(error) if error.is_damage() => Err(Damaged.into()),
                sent => Ok(sent?),
            };
        }
        Box::pin(self.put_in_parts(key, file, parts)).await
    }

    async fn put_in_parts(
        &self,
        key: &str,
        file: &dyn Upload,
        parts: Vec<Range<u64>>,
    ) -> Result<()> {
        let upload = Multipart::begin(self, key).await?;
        let send = async {
            let mut sent = Vec::new();
            for (number, range) in (1..).zip(parts) {
                sent.push(upload.send_part(number, file, range, None).await?);
            }
            upload.complete(sent, file.size(), file.crc32c()).await
        };
        upload.abort_if_failed(send.await).await
    }

    async fn put_file(
        &self,
        key: &str,
        file: &dyn Upload,
        body: ByteStream,
    ) -> Result<(), S3Error> {
        if let Some(pattern) = self.pattern.get().filter(|pattern| pattern.is_usable()) {
            return pattern.put(key, file, body).await;
        }
        let (class, witness) = (self.options.storage_class.as_deref(), Witness::new(key));
        let put = self.put_request(key, file.crc32c()).set_storage_class(class.map(Into::into));
        // Boxed, or every file would carry the room for this large future.
        Box::pin(put.body(body).customize().interceptor(witness.clone()).send()).await?;
        if let Some(pattern) = witness.pattern() {
            self.pattern.get_or_init(|| pattern);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_cover_any_size_within_the_limits() {
        let cases = [
            // (size, threshold, part, expected parts)
            (0, None, None, 1),
            (DEFAULT_THRESHOLD, None, None, 1),
            (DEFAULT_THRESHOLD + 1, None, None, 3),
            (6_000_000_000, Some(u64::MAX), Some(u64::MAX), 2),
            (5 << 40, None, Some(5 << 20), 10_000),
        ];
        for (size, threshold, part, expected) in cases {
            let parts = parts(size, threshold, part);
            assert_eq!(parts.len(), expected, "{size}");
            assert_eq!((parts[0].start, parts[expected - 1].end), (0, size));
            assert!(parts.windows(2).all(|pair| pair[0].end == pair[1].start));
            assert!(parts.iter().all(|part| part.end - part.start <= MAX_REQUEST));
        }
    }
}
