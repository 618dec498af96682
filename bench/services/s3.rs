//! S3 as a sink. It keeps bqferry's documents, and of a data file only the size and the footer.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use anyhow::{Context, Result};
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::{HeaderName, HeaderValue, StatusCode, header};
use itertools::Itertools;
use jiff::Timestamp;
use parquet::file::metadata::ParquetMetaDataReader;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::request::{Call, Refusal};
use crate::sink::Received;
use crate::world::World;

const KEYS_PER_PAGE: usize = 1000;
const FOOTER_BYTES_PER_FIELD: usize = 64 << 10;

#[derive(Default)]
pub struct State {
    /// By "bucket/key".
    objects: BTreeMap<String, Object>,
    uploads: HashMap<String, BTreeMap<usize, Received>>,
}

struct Object {
    size: usize,
    /// All of a document or of a copy of the prebuilt file; the end of any other file.
    end: Bytes,
    modified: Timestamp,
}

fn is_document(key: &str) -> bool {
    key.contains("/_bqferry/") || key.contains("/metadata/")
}

pub fn restore(world: &World) {
    world.s3.lock().objects.extend(world.documents.iter().map(|(key, text)| {
        let end = match &world.shape.parquet {
            Some(parquet) if !is_document(key) => parquet.file.clone(),
            _ => Bytes::from(text.clone()),
        };
        (key.clone(), Object { size: end.len(), end, modified: Timestamp::now() })
    }));
}

/// What [`restore`] takes. A data file has no text, and stands for the prebuilt file.
pub fn documents(world: &World) -> HashMap<String, String> {
    let get_text = |key: &str, object: &Object| {
        if is_document(key) { String::from_utf8_lossy(&object.end).into() } else { String::new() }
    };
    world
        .s3
        .lock()
        .objects
        .iter()
        .map(|(key, object)| (key.clone(), get_text(key, object)))
        .collect()
}

/// What the new data files add up to. Rows count only in a file that has every byte or column.
pub fn holdings(world: &World) -> Result<[(&'static str, u64); 3]> {
    let (mut files, mut bytes, mut rows) = (0, 0, 0);
    let is_new_data = |key: &str| !is_document(key) && !world.documents.contains_key(key);
    for (key, object) in world.s3.lock().objects.iter().filter(|(key, _)| is_new_data(key)) {
        files += 1;
        bytes += object.size as u64;
        rows += match &world.shape.parquet {
            Some(parquet) if parquet.file.len() == object.size => world.shape.rows,
            Some(_) => 0,
            None => {
                let footer = ParquetMetaDataReader::new().parse_and_finish(&object.end);
                let footer = footer.with_context(|| key.clone())?;
                let file = footer.file_metadata();
                let is_whole = file.schema_descr().num_columns() == leaves(&world.shape.fields);
                if is_whole { file.num_rows() as u64 } else { 0 }
            }
        };
    }
    Ok([("files", files), ("bytes", bytes), ("rows", rows)])
}

/// A field with no fields of its own is one leaf.
fn leaves(fields: &Value) -> usize {
    fields.as_array().map_or(1, |all| all.iter().map(|field| leaves(&field["fields"])).sum())
}

pub async fn serve(world: &World, request: Request) -> Result<Response, Refusal> {
    let (parts, body) = request.into_parts();
    let call = Call::new(parts, Bytes::new());
    let path = call.segments().join("/");
    let (bucket, key) = path.split_once('/').unwrap_or((&path, ""));
    let keep = match () {
        () if call.method != "PUT" || is_document(&path) => usize::MAX,
        () if world.shape.parquet.is_some() => 0,
        () => FOOTER_BYTES_PER_FIELD * world.shape.fields.as_array().map_or(1, Vec::len),
    };
    let is_chunked = call.header("x-amz-decoded-content-length").is_some();
    let received = Received::read(body, is_chunked, keep).await?;
    world.count("s3_requests", 1);
    world.model.delay().await;

    let state = &mut *world.s3.lock();
    let has = |name| call.query(name).is_some();
    Ok(match (call.method.as_str(), key, call.query("uploadId")) {
        ("HEAD", "", _) => ().into_response(),
        ("GET", "", _) if has("uploads") => xml("ListMultipartUploadsResult", ""),
        ("GET", "", _) if has("list-type") => list(state, &call, bucket)?,
        ("POST", "", _) if has("delete") => {
            let body = received.end();
            let document = roxmltree::Document::parse(str::from_utf8(&body)?)?;
            for key in document.descendants().filter(|node| node.has_tag_name("Key")) {
                state.objects.remove(&format!("{bucket}/{}", key.text().unwrap_or_default()));
            }
            xml("DeleteResult", "")
        }
        (_, "", _) => return Err(call.unknown()),
        ("POST", _, None) => {
            let id = uuid::Uuid::new_v4().to_string();
            state.uploads.insert(id.clone(), BTreeMap::new());
            xml("InitiateMultipartUploadResult", &format!("<UploadId>{id}</UploadId>"))
        }
        ("PUT", _, Some(id)) => {
            let receipt = receipt(&call, &received)?;
            let parts = state.uploads.get_mut(id).context("no such upload")?;
            parts.insert(call.number("partNumber").context("no part number")?, received);
            receipt
        }
        ("POST", _, Some(id)) => {
            let mut whole = Received::default();
            let parts = state.uploads.remove(id).context("no such upload")?;
            parts.into_values().for_each(|part| whole.append(part));
            state.objects.insert(path.clone(), object(world, &path, &whole));
            xml("CompleteMultipartUploadResult", "<ETag>\"0-1\"</ETag>")
        }
        ("PUT", ..)
            if call.header("if-none-match").is_some() && state.objects.contains_key(&path) =>
        {
            error(StatusCode::PRECONDITION_FAILED, "PreconditionFailed")
        }
        ("PUT", ..) => {
            state.objects.insert(path.clone(), object(world, &path, &received));
            receipt(&call, &received)?
        }
        ("DELETE", _, id) => {
            match id {
                Some(id) => drop(state.uploads.remove(id)),
                None => drop(state.objects.remove(&path)),
            }
            StatusCode::NO_CONTENT.into_response()
        }
        ("GET" | "HEAD", ..) => match state.objects.get(&path) {
            None => error(StatusCode::NOT_FOUND, "NoSuchKey"),
            Some(object) if object.end.len() == object.size => call.download(&object.end),
            Some(_) => return Err(anyhow::anyhow!("{path} was discarded").into()),
        },
        _ => return Err(call.unknown()),
    })
}

fn object(world: &World, key: &str, received: &Received) -> Object {
    let end = match &world.shape.parquet {
        Some(parquet) if !is_document(key) && parquet.file.len() == received.size => {
            parquet.file.clone()
        }
        _ => received.end(),
    };
    Object { size: received.size, end, modified: Timestamp::now() }
}

/// Agrees with whatever checksums were sent.
fn receipt(call: &Call, received: &Received) -> Result<Response> {
    let md5 = BASE64_STANDARD.decode(call.header("content-md5").unwrap_or("AA=="))?;
    let tag = format!("\"{:02x}\"", md5.iter().format(""));
    let mut reply = [(header::ETAG, tag)].into_response();
    let headers = call.headers.keys().map(HeaderName::as_str);
    let headers = headers.filter_map(|name| Some((name, call.header(name)?)));
    let trailers = received.trailers.iter().filter_map(|line| line.split_once(':'));
    for (name, value) in headers.chain(trailers) {
        if name.starts_with("x-amz-checksum-") {
            reply.headers_mut().insert(HeaderName::try_from(name)?, HeaderValue::try_from(value)?);
        }
    }
    Ok(reply)
}

/// Knows no delimiter, and always URL-encodes the keys.
fn list(state: &State, call: &Call, bucket: &str) -> Result<Response> {
    let prefix = format!("{bucket}/{}", call.query("prefix").unwrap_or_default());
    let first = call.query("continuation-token").unwrap_or(&prefix).to_owned();
    let mut found = state.objects.range(first..).take_while(|(key, _)| key.starts_with(&prefix));
    let mut page = "<EncodingType>url</EncodingType>".to_owned();
    for (key, Object { size, modified, .. }) in found.by_ref().take(KEYS_PER_PAGE) {
        let key = utf8_percent_encode(&key[bucket.len() + 1..], NON_ALPHANUMERIC);
        write!(
            page,
            "<Contents><Key>{key}</Key><Size>{size}</Size>\
             <LastModified>{modified:.3}</LastModified></Contents>"
        )?;
    }
    let next = found.next();
    write!(page, "<IsTruncated>{}</IsTruncated>", next.is_some())?;
    if let Some((key, _)) = next {
        write!(page, "<NextContinuationToken>{key}</NextContinuationToken>")?;
    }
    Ok(xml("ListBucketResult", &page))
}

fn xml(root: &str, inside: &str) -> Response {
    ([(header::CONTENT_TYPE, "application/xml")], format!("<{root}>{inside}</{root}>"))
        .into_response()
}

fn error(status: StatusCode, code: &str) -> Response {
    (status, xml("Error", &format!("<Code>{code}</Code>"))).into_response()
}
