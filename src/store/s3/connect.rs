//! One client for each bucket, in the bucket's own region.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::{
    Builder, Region, RequestChecksumCalculation, StalledStreamProtectionConfig,
};
use tokio::sync::OnceCell;

use super::S3;
use crate::config::UploadOptions;
use crate::retry::CircuitBreaker;

/// Each has its own lock, so that one bucket's region lookup delays no other bucket.
type LazyStore = Arc<OnceCell<Arc<S3>>>;

pub struct S3Buckets {
    timeout: Duration,
    open: Mutex<HashMap<(String, UploadOptions), LazyStore>>,
}

impl S3Buckets {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, open: Mutex::default() }
    }

    pub async fn open(&self, bucket: &str, options: &UploadOptions) -> Arc<S3> {
        let id = (bucket.to_owned(), options.clone());
        let store = self.open.lock().expect("not poisoned").entry(id).or_default().clone();
        let connect = || async {
            Arc::new(S3 {
                client: self.client(bucket, options).await,
                bucket: bucket.to_owned(),
                options: options.clone(),
                timeout: self.timeout,
                pattern: Default::default(),
                breaker: CircuitBreaker::new("S3", self.timeout),
            })
        };
        store.get_or_init(connect).await.clone()
    }

    async fn client(&self, bucket: &str, options: &UploadOptions) -> Client {
        let shared = crate::aws::shared_config(options.assume_role.as_deref()).await;
        let mut config = Builder::from(&shared)
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
            .stalled_stream_protection(
                StalledStreamProtectionConfig::enabled().grace_period(self.timeout).build(),
            );
        if let Some(endpoint) = &options.endpoint {
            config = config.endpoint_url(endpoint);
        }
        let is_custom = options.endpoint.is_some()
            || shared.endpoint_url().is_some()
            || std::env::var_os("AWS_ENDPOINT_URL_S3").is_some();
        config = config.force_path_style(is_custom);
        let region = match &options.region {
            None if !is_custom => self.discover_region(config.clone(), bucket).await,
            region => region.clone(),
        };
        if let Some(region) = region {
            config = config.region(Region::new(region));
        }
        Client::from_conf(config.build())
    }

    /// S3 names a bucket's region even in a refusal. Any other failure shows on first use.
    async fn discover_region(&self, config: Builder, bucket: &str) -> Option<String> {
        let client = Client::from_conf(config.retry_config(RetryConfig::standard()).build());
        match tokio::time::timeout(self.timeout, client.head_bucket().bucket(bucket).send())
            .await
            .ok()?
        {
            Ok(reply) => reply.bucket_region,
            Err(error) => {
                error.raw_response()?.headers().get("x-amz-bucket-region").map(str::to_owned)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use aws_sdk_s3::config::{BehaviorVersion, Credentials};
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_buckets_region_is_read_from_a_success_a_redirect_and_a_refusal() {
        for status in [200, 301, 403] {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let config = Builder::new()
                .behavior_version(BehaviorVersion::latest())
                .region(Region::new("us-east-1"))
                .credentials_provider(Credentials::new("key", "secret", None, None, "test"))
                .endpoint_url(format!("http://{}", listener.local_addr().unwrap()))
                .force_path_style(true);
            let _server = tokio::spawn(async move {
                let mut request = BufReader::new(listener.accept().await.unwrap().0).lines();
                while !request.next_line().await.unwrap().unwrap().is_empty() {}
                let reply = format!(
                    "HTTP/1.1 {status} X\r\nx-amz-bucket-region: eu-west-2\r\ncontent-length: 0\r\n\r\n"
                );
                request.get_mut().write_all(reply.as_bytes()).await.unwrap();
            });
            let region =
                S3Buckets::new(Duration::from_secs(60)).discover_region(config, "bucket").await;
            assert_eq!(region.as_deref(), Some("eu-west-2"), "{status}");
        }
    }
}
