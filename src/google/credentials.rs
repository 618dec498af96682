//! Google credentials, from a key file or the standard chain.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use google_cloud_auth::credentials::{
    Builder, Credentials, external_account, impersonated, service_account, user_account,
};
use serde_json::Value;

pub fn load(key_file: Option<&Path>) -> Result<Credentials> {
    let Some(path) = key_file else {
        return Builder::default().build().context(
            "no usable Google credentials; set GOOGLE_APPLICATION_CREDENTIALS or \
             `gcp-security.credential-provider`, or run `gcloud auth application-default login`",
        );
    };
    from_file(path).with_context(|| {
        format!("`gcp-security.credential-provider` must name a Google JSON key file, and {} is not one", path.display())
    })
}

/// Parsers quote what they cannot read, so their messages are left out.
fn from_file(path: &Path) -> Result<Credentials> {
    let key: Value = serde_json::from_slice(&std::fs::read(path)?)
        .map_err(|error| anyhow!("it stops being JSON at line {}", error.line()))?;
    let built = match key["type"].as_str().unwrap_or_default() {
        "service_account" => service_account::Builder::new(key).build(),
        "external_account" => external_account::Builder::new(key).build(),
        "authorized_user" => user_account::Builder::new(key).build(),
        "impersonated_service_account" => impersonated::Builder::new(key).build(),
        _ => bail!("its `type` is not a kind of credential that Google issues"),
    };
    built.map_err(|_| anyhow!("it lacks a field that its `type` requires"))
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn a_damaged_key_is_not_quoted() {
        for text in [
            r#"{"type": "service_account", "private_key": ["SECRET"]}"#,
            "SECRET",
            r#"{"type": "SECRET"}"#,
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, text).unwrap();
            let error = format!("{:#}", super::load(Some(file.path())).unwrap_err());
            assert!(
                error.contains("gcp-security.credential-provider") && !error.contains("SECRET"),
                "{error}"
            );
        }
    }
}
