//! The gRPC connections, made on first need, and the pace that keeps calls inside the quotas.

use std::num::NonZeroU32;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tonic::metadata::MetadataMap;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};
use tower::ServiceExt;

use super::MAX_MESSAGE;
use super::api::big_query_read_client::BigQueryReadClient;
use super::failure::Failure;
use crate::google::Google;
use crate::retry::CircuitBreaker;

const EMULATOR: &str = "BIGQUERY_STORAGE_EMULATOR_HOST";

/// One connection is read by one task, and so by one core.
const CONNECTIONS: usize = 8;

/// What a stream may have under way or unread. At 30 ms it allows 140 MB a second.
pub const STREAM_WINDOW: u32 = 4 << 20;

/// Google's own clients leave these as they are.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

pub struct Connections {
    google: Google,
    channels: OnceLock<Result<Vec<Channel>>>,
    calls: AtomicUsize,
    pub(super) breaker: CircuitBreaker<Failure>,
    pub(super) sessions: MinuteQuota,
    pub(super) streams: MinuteQuota,
}

impl Connections {
    pub fn new(google: Google) -> Self {
        Self {
            breaker: CircuitBreaker::new("the Storage Read API", google.timeout()),
            google,
            channels: OnceLock::new(),
            calls: AtomicUsize::new(0),
            sessions: MinuteQuota::new(5_000),
            streams: MinuteQuota::new(25_000),
        }
    }

    /// The next connection's client, and `message` with credentials and the field that routes it.
    pub(super) async fn call<T>(
        &self,
        quota: &MinuteQuota,
        message: T,
        (field, value): (&str, &str),
    ) -> Result<(BigQueryReadClient<Channel>, Request<T>), Failure> {
        quota.turn(self.google.processes()).await;
        let channels = self.channels.get_or_init(|| connect(self.google.timeout()));
        let channels = channels.as_ref().map_err(|error| Failure::Setup(format!("{error:#}")))?;
        let channel = channels[self.calls.fetch_add(1, Ordering::Relaxed) % CONNECTIONS].clone();
        let mut headers = match variable(EMULATOR) {
            Some(_) => http::HeaderMap::new(),
            None => self.google.authorization().await?,
        };
        let route = format!("{field}={}", utf8_percent_encode(value, ESCAPED));
        headers.insert("x-goog-request-params", route.try_into().expect("it is escaped"));
        // The rows' limit leaves out what surrounds them.
        let client =
            BigQueryReadClient::new(channel).max_decoding_message_size(MAX_MESSAGE + (2 << 20));
        let metadata = MetadataMap::from_headers(headers);
        Ok((client, Request::from_parts(metadata, Default::default(), message)))
    }

    /// `reply`, unless the service stays silent for too long.
    pub(super) async fn heard<T>(
        &self,
        reply: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Failure> {
        let limit = self.google.timeout();
        Ok(tokio::time::timeout(limit, reply).await.map_err(|_| Failure::silent(limit))??)
    }
}

pub(super) struct MinuteQuota(DefaultDirectRateLimiter);

impl MinuteQuota {
    /// A tenth may go at once, and the rest is spread over the minute.
    fn new(calls: u32) -> Self {
        let count = |calls| NonZeroU32::new(calls).expect("quotas are large");
        let quota = Quota::per_minute(count(calls / 10 * 9)).allow_burst(count(calls / 10));
        Self(RateLimiter::direct(quota))
    }

    /// Each call leaves room for one by each of the other processes.
    async fn turn(&self, processes: usize) {
        for _ in 0..processes {
            self.0.until_ready().await;
        }
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn connect(timeout: Duration) -> Result<Vec<Channel>> {
    let endpoint = match variable(EMULATOR) {
        Some(host) => {
            Endpoint::from_shared(format!("http://{}", host.trim_start_matches("http://")))
                .with_context(|| format!("{EMULATOR} is not an address; write HOST:PORT"))?
        }
        None if variable("BIGQUERY_EMULATOR_HOST").is_some() => bail!(
            "BIGQUERY_EMULATOR_HOST is set and {EMULATOR} is not; `transfer: stream` needs both or neither"
        ),
        None => Endpoint::from_static("https://bigquerystorage.googleapis.com")
            .tls_config(ClientTlsConfig::new().with_native_roots())
            .context("cannot set up TLS for BigQuery; install the system's CA certificates")?,
    };
    let endpoint = endpoint
        .user_agent(concat!("bqferry/", env!("CARGO_PKG_VERSION")))?
        .connect_timeout(timeout)
        .http2_keep_alive_interval(Duration::from_secs(60))
        .keep_alive_timeout(timeout)
        .max_frame_size(1 << 20)
        .initial_stream_window_size(STREAM_WINDOW)
        // Streams that wait for their writer must not hold up their neighbours.
        .initial_connection_window_size(1 << 30);
    let proxy = Matcher::from_system().intercept(endpoint.uri());
    let proxy = proxy.filter(|_| variable(EMULATOR).is_none());
    (0..CONNECTIONS).map(|_| channel(&endpoint, proxy.as_ref())).collect()
}

fn channel(endpoint: &Endpoint, proxy: Option<&Intercept>) -> Result<Channel> {
    let Some(proxy) = proxy else { return Ok(endpoint.connect_lazy()) };
    // Its address is never shown: the parser can leave part of a password in it.
    ensure!(
        proxy.uri().scheme_str() == Some("http"),
        "`transfer: stream` goes only through an http:// proxy; change HTTPS_PROXY, add \
         bigquerystorage.googleapis.com to NO_PROXY, or use `transfer: extract`"
    );
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let mut tunnel = Tunnel::new(proxy.uri().clone(), connector);
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    let host = endpoint.uri().host().unwrap_or_default().to_owned();
    Ok(endpoint.connect_with_connector_lazy(tunnel.map_err(move |error| {
        anyhow!("the proxy in HTTPS_PROXY gave no way to {host} ({:#})", anyhow!(error))
    })))
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;

    use super::super::api::ReadRowsRequest;
    use super::*;

    fn through(proxy: String, endpoint: &Endpoint) -> Result<Channel> {
        let proxy = Matcher::builder().all(proxy).build_strict().unwrap().intercept(endpoint.uri());
        channel(endpoint, proxy.as_ref())
    }

    #[tokio::test]
    async fn a_call_goes_through_the_proxy_with_its_password() {
        let service = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let [to, by] = [&service, &proxy].map(|listener| listener.local_addr().unwrap());
        let endpoint = Endpoint::from_shared(format!("http://{to}")).unwrap();
        let channel = through(format!("http://user:secret@{by}"), &endpoint).unwrap();
        let mut client = BigQueryReadClient::new(channel);
        let heard = async {
            let mut lines = BufReader::new(proxy.accept().await.unwrap().0).lines();
            let mut heard = Vec::new();
            while heard.len() < 5 {
                let line = lines.next_line().await.unwrap().unwrap();
                if line.is_empty() {
                    lines.get_mut().write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
                }
                heard.push(line);
            }
            heard
        };
        let heard = tokio::select! {
            heard = heard => heard,
            _ = service.accept() => panic!("the proxy was passed by"),
            reply = client.read_rows(ReadRowsRequest::default()) => panic!("{reply:?}"),
        };
        assert_eq!(heard[0], format!("CONNECT {to} HTTP/1.1"));
        let rest = ["Proxy-Authorization: Basic dXNlcjpzZWNyZXQ=", "", "PRI * HTTP/2.0"];
        assert_eq!(heard[2..], rest);
    }

    #[tokio::test]
    async fn a_proxys_refusal_names_the_proxy_and_the_host() {
        let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let by = proxy.local_addr().unwrap();
        let endpoint = Endpoint::from_shared(format!("http://localhost:{}", by.port())).unwrap();
        let mut client =
            BigQueryReadClient::new(through(format!("http://{by}"), &endpoint).unwrap());
        let refuse = async {
            let mut lines = BufReader::new(proxy.accept().await.unwrap().0).lines();
            while !lines.next_line().await.unwrap().unwrap().is_empty() {}
            lines.get_mut().write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n").await.unwrap();
        };
        let (reply, ()) = tokio::join!(client.read_rows(ReadRowsRequest::default()), refuse);
        let Failure::Google(error, _) = reply.unwrap_err().into() else {
            panic!("another failure")
        };
        let error = error.to_string();
        assert_eq!(error.matches("HTTPS_PROXY gave no way to localhost").count(), 1, "{error}");
    }

    #[test]
    fn another_kind_of_proxy_is_refused_without_its_password() {
        let endpoint = Endpoint::from_static("https://127.0.0.1:1");
        for start in ["https://me:secret", "socks5://me:secret", "https://me@example.com:secret"] {
            let error = through(format!("{start}@127.0.0.1:2"), &endpoint).unwrap_err().to_string();
            assert!(error.contains("HTTPS_PROXY") && !error.contains("secret"), "{error}");
        }
    }

    #[test]
    fn processes_share_a_quota() {
        let at_once = |processes| {
            let quota = MinuteQuota::new(40);
            std::iter::from_fn(|| quota.turn(processes).now_or_never()).count()
        };
        assert_eq!([1, 2, 4].map(at_once), [4, 2, 1]);
    }
}
