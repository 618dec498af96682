//! BigQuery, Cloud Storage, S3 and Glue for the benchmarks: prebuilt data, served from memory.
//!
//! They share the machine with what is measured, so no request copies or hashes a file.

mod bigquery;
mod gcs;
mod glue;
mod quota;
mod read;
mod relay;
mod request;
mod s3;
mod sink;
mod sql;
mod stream_relay;
mod tls;
mod world;

use std::future::IntoFuture;

use anyhow::{Result, bail};
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use serde_json::json;
use tokio::net::{TcpListener, TcpSocket};
use tonic::transport::server::{Server, TcpIncoming};

use self::request::{Call, Refusal};
use self::tls::Secured;
use self::world::World;

#[tokio::main]
async fn main() -> Result<()> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve", file] => serve(Box::leak(Box::new(World::load(file)?))).await,
        [mode @ ("relay" | "checked-relay"), from, to, copies] => {
            relay::run(from, to, copies.parse()?, mode == "checked-relay").await
        }
        ["stream", table, to, ref unique @ ..] => stream_relay::run(table, to, unique).await,
        _ => bail!(
            "usage: bench-services serve WORLD.json | [checked-]relay GCS_BUCKET S3_FOLDER COPIES \
             | stream TABLE S3_FOLDER [UNIQUE_COLUMN...]"
        ),
    }
}

/// Prints the ports, then serves until standard input closes, so it never outlives the harness.
async fn serve(world: &'static World) -> Result<()> {
    let (google, s3, glue, read) = (listen()?, listen()?, listen()?, listen()?);
    let port = |listener: &TcpListener| listener.local_addr().map(|address| address.port());
    println!(
        "{}",
        json!({"google": port(&google)?, "s3": port(&s3)?, "glue": port(&glue)?, "read": port(&read)?})
    );
    let apis = [
        (google, Router::new().fallback(move |request| google_or_control(world, request))),
        (s3, Router::new().fallback(move |request| s3::serve(world, request))),
        (glue, Router::new().fallback(move |request| glue::serve(world, request))),
    ];
    for (listener, router) in apis {
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        match &world.identity {
            Some(file) => {
                tokio::spawn(axum::serve(Secured::new(listener, file)?, router).into_future())
            }
            None => tokio::spawn(axum::serve(listener, router).into_future()),
        };
    }
    let routes = Router::new().fallback(move |request| read::serve(world, request));
    let incoming = TcpIncoming::from(read).with_nodelay(Some(true));
    tokio::spawn(Server::builder().add_routes(routes.into()).serve_with_incoming(incoming));
    tokio::task::spawn_blocking(|| std::io::read_to_string(std::io::stdin())).await??;
    // Freeing a large catalog would only keep the harness waiting.
    std::process::exit(0)
}

fn listen() -> Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    Ok(socket.listen(4096)?)
}

async fn google_or_control(world: &'static World, request: Request) -> Result<Response, Refusal> {
    let call = Call::read(request).await?;
    match call.segments()[..] {
        ["bench", "counters"] => {
            let mut counters = world.counters();
            counters.extend(s3::holdings(world)?);
            counters
                .extend([("staged_files", gcs::held(world)), ("partitions", glue::held(world))]);
            Ok(Json(counters).into_response())
        }
        ["bench", "documents"] => Ok(Json(s3::documents(world)).into_response()),
        ["bigquery", "v2", "projects", _, ref path @ ..] => {
            bigquery::serve(world, &call, path).await
        }
        _ => gcs::serve(world, &call).await,
    }
}
