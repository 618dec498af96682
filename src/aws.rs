//! The one credential chain and region that S3, Glue and SNS share.

use aws_config::SdkConfig;
use aws_config::meta::region::RegionProviderChain;
use aws_config::retry::RetryConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_sdk_s3::config::SharedCredentialsProvider;
use tokio::sync::OnceCell;

/// The SDK's retries are off, since it cannot repeat a streamed body: see [`crate::retry`].
pub async fn shared_config(assume_role: Option<&str>) -> SdkConfig {
    static STANDARD: OnceCell<SdkConfig> = OnceCell::const_new();
    let region = RegionProviderChain::default_provider().or_else("us-east-1");
    let standard = STANDARD.get_or_init(|| aws_config::from_env().region(region).load()).await;
    let mut config = standard.to_builder().retry_config(RetryConfig::disabled());
    if let Some(role) = assume_role {
        let provider =
            AssumeRoleProvider::builder(role).session_name("bqferry").configure(standard);
        config =
            config.credentials_provider(SharedCredentialsProvider::new(provider.build().await));
    }
    config.build()
}
