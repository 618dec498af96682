//! The floor of a copy: each GET's body into a PUT, with no signature or retry, and with no
//! checksum unless it `checks`.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use crc_fast::{CrcAlgorithm, Digest};
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::{Body, Client, header};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    items: Vec<Object>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Object {
    name: String,
    media_link: String,
    crc32c: String,
}

pub async fn run(bucket: &str, folder: &str, copies: usize, checks: bool) -> Result<()> {
    let (gcs, s3) =
        (std::env::var("STORAGE_EMULATOR_HOST")?, std::env::var("AWS_ENDPOINT_URL_S3")?);
    let client = Client::builder().no_proxy();
    // Loading the system's certificates takes time.
    let client =
        &if gcs.starts_with("https:") { client } else { client.tls_certs_only([]) }.build()?;
    let listing =
        &format!("{gcs}/storage/v1/b/{bucket}/o?fields=nextPageToken,items(name,mediaLink,crc32c)");
    let pages = stream::try_unfold(Some(String::new()), |token| async move {
        let Some(token) = token else { return anyhow::Ok(None) };
        let reply = client.get(listing).query(&[("pageToken", token)]).send().await?;
        let page: Page = reply.error_for_status()?.json().await?;
        Ok(Some((stream::iter(page.items).map(anyhow::Ok), page.next_page_token)))
    });
    let start = |object: Object| {
        let to = format!("{s3}/{folder}/{}", object.name);
        let task = tokio::spawn(copy(client.clone(), object, to, checks));
        async { task.await? }
    };
    pages.try_flatten().try_for_each_concurrent(copies, start).await
}

async fn copy(client: Client, object: Object, to: String, checks: bool) -> Result<()> {
    let source = client.get(object.media_link).send().await?.error_for_status()?;
    let size = source.content_length().context("no length")?;
    let digest = checks.then(|| Arc::new(Mutex::new(Digest::new(CrcAlgorithm::Crc32Iscsi))));
    let body = match digest.clone() {
        Some(digest) => Body::wrap_stream(
            (source.bytes_stream())
                .inspect_ok(move |chunk| digest.lock().expect("not poisoned").update(chunk)),
        ),
        None => Body::from(source),
    };
    let put = client.put(to).header(header::CONTENT_LENGTH, size).body(body);
    put.send().await?.error_for_status()?;
    if let Some(digest) = digest {
        let found = digest.lock().expect("not poisoned").finalize() as u32;
        ensure!(BASE64_STANDARD.encode(found.to_be_bytes()) == object.crc32c, "a wrong CRC32C");
    }
    Ok(())
}
