//! Cloud Storage's JSON API. Every object is the one prebuilt file.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::{Duration, Instant};

use anyhow::Context;
use axum::Json;
use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};

use crate::request::{Call, Refusal, decode};
use crate::world::World;

const OBJECTS_PER_PAGE: usize = 1000;
const CALLS_PER_BATCH: usize = 100;
const CREATED: &str = "2024-01-02T00:00:00.000Z";

/// When each "bucket/name" appears.
pub type State = BTreeMap<String, Instant>;

pub fn stage(world: &World, pattern: &str, files: u64, after: Duration) {
    let appears = Instant::now() + after;
    let names = (0..files).map(|index| pattern.replace('*', &format!("{index:012}")));
    world.gcs.lock().extend(names.map(|name| (name, appears)));
}

pub fn held(world: &World) -> u64 {
    world.gcs.lock().len() as u64
}

pub async fn serve(world: &World, call: &Call) -> Result<Response, Refusal> {
    world.count("gcs_requests", 1);
    world.model.delay().await;
    let segments = call.segments();
    let path = match segments[..] {
        ["batch", "storage", "v1"] => return batch(world, call),
        ["storage", "v1", "b", ref path @ ..] | ["download", _, _, "b", ref path @ ..] => path,
        _ => return Err(call.unknown()),
    };
    let bucket = |name| json!({"name": name, "location": "US", "labels": {"bqferry": "staging"}});
    let reply = match (call.method.as_str(), path) {
        ("GET", []) => json!({"items": [bucket("bqferry-us-bench")]}),
        ("POST", []) => serde_json::from_slice(&call.body)?,
        ("GET", [name]) => bucket(name),
        ("DELETE", [_]) => return Ok(StatusCode::NO_CONTENT.into_response()),
        ("GET", [bucket, "o"]) => list(world, call, bucket)?,
        ("DELETE", [bucket, "o", name]) => return Ok(delete(world, bucket, name).into_response()),
        ("GET", [bucket, "o", name]) => {
            let appears = world.gcs.lock().get(&format!("{bucket}/{name}")).copied();
            appears.filter(|at| *at <= Instant::now()).ok_or_else(|| Refusal::not_found(name))?;
            if call.query("alt") == Some("media") {
                return media(world, call);
            }
            object(world, call, bucket, name)?
        }
        _ => return Err(call.unknown()),
    };
    Ok(Json(reply).into_response())
}

fn media(world: &World, call: &Call) -> Result<Response, Refusal> {
    let parquet = world.parquet()?;
    let mut reply = call.download(&parquet.file);
    let hashes = format!("crc32c={},md5={}", parquet.crc32c, parquet.md5);
    reply.headers_mut().insert("x-goog-hash", HeaderValue::try_from(hashes)?);
    world.count("downloads", 1);
    Ok(reply)
}

fn delete(world: &World, bucket: &str, name: &str) -> StatusCode {
    match world.gcs.lock().remove(&format!("{bucket}/{name}")) {
        Some(_) => StatusCode::NO_CONTENT,
        None => StatusCode::NOT_FOUND,
    }
}

fn object(world: &World, call: &Call, bucket: &str, name: &str) -> Result<Value, Refusal> {
    let (parquet, host) = (world.parquet()?, call.header("host").unwrap_or_default());
    let escaped = utf8_percent_encode(name, NON_ALPHANUMERIC);
    let scheme = if world.identity.is_some() { "https" } else { "http" };
    let link = format!("{scheme}://{host}/download/storage/v1/b/{bucket}/o/{escaped}?alt=media");
    let fields = [
        ("bucket", bucket),
        ("name", name),
        ("size", &parquet.file.len().to_string()),
        ("generation", "1"),
        ("contentType", "application/octet-stream"),
        ("timeCreated", CREATED),
        ("updated", CREATED),
        ("crc32c", &parquet.crc32c),
        ("md5Hash", &parquet.md5),
        ("mediaLink", &link),
    ];
    let is_wanted = |key: &str| call.query("fields").is_none_or(|wanted| wanted.contains(key));
    let wanted = fields.into_iter().filter(|(key, _)| is_wanted(key));
    Ok(wanted.map(|(key, value)| (key.to_owned(), json!(value))).collect::<Map<_, _>>().into())
}

/// Knows no delimiter, so it also lists what is in folders below.
fn list(world: &World, call: &Call, bucket: &str) -> Result<Value, Refusal> {
    let prefix = format!("{bucket}/{}", call.query("prefix").unwrap_or_default());
    let first = call.query("pageToken").filter(|token| !token.is_empty()).unwrap_or(&prefix);
    let most = call.number("maxResults").unwrap_or(OBJECTS_PER_PAGE).min(OBJECTS_PER_PAGE);
    let now = Instant::now();
    let names: Vec<_> = (world.gcs.lock().range(first.to_owned()..))
        .take_while(|(name, _)| name.starts_with(&prefix))
        .filter(|(_, appears)| **appears <= now)
        .map(|(name, _)| name.clone())
        .take(most + 1)
        .collect();
    let describe = |name: &String| object(world, call, bucket, &name[bucket.len() + 1..]);
    let mut page = Map::new();
    page.insert("items".into(), names.iter().take(most).map(describe).collect::<Result<_, _>>()?);
    page.extend(names.get(most).map(|next| ("nextPageToken".to_owned(), json!(next))));
    Ok(page.into())
}

/// Of deletions only.
fn batch(world: &World, call: &Call) -> Result<Response, Refusal> {
    let (mut reply, mut id, mut calls) = (String::new(), "", 0);
    for line in str::from_utf8(&call.body)?.lines() {
        if let Some((name, value)) = line.split_once(": ")
            && name.eq_ignore_ascii_case("content-id")
        {
            id = value.trim_matches(['<', '>']);
        } else if let Some(target) = line.strip_prefix("DELETE ") {
            let path = target.split(['?', ' ']).next().and_then(|path| path.split_once("/b/"));
            let path = path.and_then(|(_, path)| path.split_once("/o/"));
            let (bucket, name) = path.context("a batch deletes only objects")?;
            write!(
                reply,
                "--batch\r\nContent-Type: application/http\r\nContent-ID: <response-{id}>\r\n\r\n\
                 HTTP/1.1 {}\r\nContent-Length: 0\r\n\r\n\r\n",
                delete(world, bucket, &decode(name))
            )?;
            calls += 1;
        }
    }
    if calls > CALLS_PER_BATCH {
        return Err(anyhow::anyhow!("a batch holds at most {CALLS_PER_BATCH} calls").into());
    }
    let kind = [(header::CONTENT_TYPE, "multipart/mixed; boundary=batch")];
    Ok((kind, reply + "--batch--\r\n").into_response())
}
