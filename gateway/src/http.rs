//! The listener: the monitor page, metrics, counters and health, and the upgrade to a WebSocket.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use fims_client::asynchronous::Client;
use fims_client::flow::Transport;
use fims_client::{Error, Features, Options};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use log::info;
use parking_lot::Mutex;
use rustix::net::sockopt;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};

use crate::admission::{self, Admission, Refusal};
use crate::arguments::Arguments;
use crate::bridge::Ledger;
use crate::metrics::{self, Metrics};
use crate::permissions::Permissions;
use crate::session::{self, Environment};
use crate::warnings::Warnings;

const TEXT: &str = "text/plain";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const PAGE: [(&str, &str, &[u8]); 6] = [
    ("/", "text/html; charset=utf-8", include_bytes!("../monitor/assets/index.html")),
    ("/monitor.css", "text/css; charset=utf-8", include_bytes!("../monitor/assets/monitor.css")),
    ("/page.js", SCRIPT, include_bytes!("../monitor/assets/page.js")),
    ("/worker.js", SCRIPT, include_bytes!("../monitor/assets/worker.js")),
    ("/common.js", SCRIPT, include_bytes!("../monitor/assets/common.js")),
    ("/flatbuffers.js", SCRIPT, include_bytes!("../monitor/assets/flatbuffers.js")),
];

const CONTENT_POLICY: &str = "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// Connections that have not become WebSockets, and how long each may last.
const PLAIN_CONNECTIONS_MAX: usize = 256;
const PLAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// Closing with a request unread would reset the connection, and could destroy the response.
const LINGER: Duration = Duration::from_secs(1);

const HEAD_BYTES_MAX: usize = 16 << 10;

/// The largest fims message, with room for its envelope.
const BUFFER_BYTES_MAX: usize = 1 << 20;

/// A peer that acknowledges nothing for this long, or reads nothing, is taken for gone.
const SILENCE_MAX: Duration = Duration::from_secs(60);

/// A broker that takes longer to answer is not healthy.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(2);

/// However many pages are open, the broker is asked for its counters once in this time.
const STATS_KEPT: Duration = Duration::from_millis(500);

type Response = hyper::Response<Full<Bytes>>;

pub struct Gateway {
    bus: Options,
    pub bridge: Option<Arc<Ledger>>,
    peers_max: usize,
    admission: Admission,
    pub environment: Arc<Environment>,
    peers: Arc<Semaphore>,
    metrics: Mutex<Metrics>,
    /// The latest answer to `/stats`, and when it came.
    stats: tokio::sync::Mutex<Option<(Instant, Result<Bytes, Error>)>>,
}

impl Gateway {
    pub async fn new(arguments: Arguments, admission: Admission) -> anyhow::Result<Self> {
        let bus = arguments.bus_options("fims-gateway");
        let Arguments { writable, max_peers, max_rate, .. } = arguments;
        let watching = bus.clone().features(Features::STATS).answer_timeout(HEALTH_TIMEOUT);
        Ok(Self {
            peers_max: max_peers.get().into(),
            bridge: None,
            bus,
            admission,
            environment: Arc::new(Environment {
                permissions: Permissions { writable },
                messages_per_second: max_rate.get(),
                warnings: Warnings::default(),
                watcher: Client::connect(&watching).await?,
                expired: Default::default(),
            }),
            peers: Arc::new(Semaphore::new(max_peers.get().into())),
            metrics: Mutex::default(),
            stats: tokio::sync::Mutex::default(),
        })
    }

    pub async fn accept(self: Arc<Self>, listener: TcpListener) {
        let places = Arc::new(Semaphore::new(PLAIN_CONNECTIONS_MAX));
        while let Ok(place) = places.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, address)) => {
                    let serving =
                        tokio::time::timeout(PLAIN_TIMEOUT, self.clone().serve(stream, address));
                    tokio::spawn(async move { drop((serving.await, place)) });
                }
                Err(error) => {
                    self.warn(format_args!("cannot accept a connection: {error}"));
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    fn warn(&self, line: std::fmt::Arguments<'_>) {
        self.environment.warnings.warn(line);
    }

    async fn serve(self: Arc<Self>, stream: TcpStream, address: SocketAddr) -> anyhow::Result<()> {
        stream.set_nodelay(true)?;
        sockopt::set_socket_keepalive(&stream, true)?;
        sockopt::set_tcp_keepidle(&stream, SILENCE_MAX / 2)?;
        sockopt::set_tcp_keepintvl(&stream, SILENCE_MAX / 6)?;
        sockopt::set_tcp_user_timeout(&stream, SILENCE_MAX.as_millis() as u32)?;
        let (duplicate, is_upgraded) =
            (stream.as_fd().try_clone_to_owned()?, AtomicBool::new(false));
        let service = service_fn(|request| async {
            let response = self.clone().respond(request, address).await;
            is_upgraded.store(response.status().is_informational(), Ordering::Relaxed);
            Ok::<_, Infallible>(response)
        });
        let connection = http1::Builder::new()
            .max_buf_size(HEAD_BYTES_MAX)
            .half_close(true)
            .serve_connection(TokioIo::new(stream), service);
        let outcome = connection.with_upgrades().await;
        if !is_upgraded.load(Ordering::Relaxed) {
            let mut rest = TcpStream::from_std(duplicate.into())?;
            rest.shutdown().await?;
            tokio::time::timeout(LINGER, tokio::io::copy(&mut rest, &mut tokio::io::sink()))
                .await??;
        }
        Ok(outcome?)
    }

    /// For `HEAD`, hyper leaves the body out.
    async fn respond(self: Arc<Self>, request: Request<Incoming>, address: SocketAddr) -> Response {
        let path = request.uri().path();
        let file = PAGE.iter().find(|(known, ..)| *known == path);
        match (path, file) {
            (_, None) if !["/bus", "/health", "/metrics", "/stats"].contains(&path) => {
                plain(StatusCode::NOT_FOUND, TEXT, "there is no such page")
            }
            _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
                plain(StatusCode::METHOD_NOT_ALLOWED, TEXT, "only GET and HEAD are served")
            }
            (_, Some(&(_, kind, contents))) => plain(StatusCode::OK, kind, contents),
            ("/health", _) => match self.environment.check_health().await {
                Ok(()) => plain(StatusCode::OK, TEXT, "ok\n"),
                Err(error) => broker_away(&error),
            },
            ("/metrics", _) => self.metrics(request.headers()).await,
            ("/stats", _) => self.stats(request.headers()).await,
            _ => self.clone().upgrade(request, address).await.unwrap_or_else(|(status, why)| {
                self.warn(format_args!("{address} was turned away: {why}"));
                plain(status, TEXT, why.as_bytes())
            }),
        }
    }

    async fn metrics(&self, headers: &header::HeaderMap) -> Response {
        if let Err((status, why)) = self.admission.check_scraper(headers) {
            return plain(status, TEXT, why);
        }
        let peers = self.peers_max - self.peers.available_permits();
        let stats = self.environment.watcher.stats().await.inspect_err(|error| {
            self.warn(format_args!("the broker's counters cannot be had: {error}"));
        });
        let (expired, bridge) = (&self.environment.expired, self.bridge.as_deref());
        let text = self.metrics.lock().render(stats.ok().as_ref(), peers, expired, bridge);
        plain(StatusCode::OK, metrics::CONTENT_TYPE, text)
    }

    async fn stats(&self, headers: &header::HeaderMap) -> Response {
        if let Err((status, why)) = self.admission.check_peer(headers) {
            return plain(status, TEXT, why);
        }
        let mut latest = self.stats.lock().await;
        let kept = match latest.take().filter(|(at, _)| at.elapsed() < STATS_KEPT) {
            Some(kept) => kept,
            None => {
                let json = self.environment.watcher.stats().await.and_then(|stats| {
                    serde_json::to_vec(&stats).map(Bytes::from).map_err(|_| Error::BadAnswer)
                });
                (Instant::now(), json)
            }
        };
        match &latest.insert(kept).1 {
            Ok(json) => plain(StatusCode::OK, "application/json", json.clone()),
            Err(error @ (Error::Refused(_) | Error::NotGranted(_))) => {
                plain(StatusCode::FORBIDDEN, TEXT, format!("{error}\n"))
            }
            Err(error) => broker_away(error),
        }
    }

    async fn upgrade(
        self: Arc<Self>,
        request: Request<Incoming>,
        address: SocketAddr,
    ) -> Result<Response, Refusal> {
        self.admission.check_peer(request.headers())?;
        let unavailable = |why| (StatusCode::SERVICE_UNAVAILABLE, why);
        let place = self.peers.clone().try_acquire_owned();
        let place = place.map_err(|_| unavailable("there are too many peers (--max-peers)"))?;
        // A peer that ran out of patience first would blame the gateway.
        let Ok(Ok(bus)) = tokio::time::timeout(HEALTH_TIMEOUT, Client::connect(&self.bus)).await
        else {
            return Err(unavailable("the broker cannot be reached"));
        };
        // Last, so that a plain request shows a page why its WebSocket was turned away.
        let mut response = create_response_with_body(&request, Full::default)
            .map_err(|_| (StatusCode::BAD_REQUEST, "it did not ask for a WebSocket"))?;
        if admission::protocols(request.headers()).any(|offered| offered == admission::PROTOCOL) {
            let chosen = HeaderValue::from_static(admission::PROTOCOL);
            response.headers_mut().insert(header::SEC_WEBSOCKET_PROTOCOL, chosen);
        }
        tokio::spawn(async move {
            let upgraded = tokio::time::timeout(PLAIN_TIMEOUT, hyper::upgrade::on(request)).await;
            let Ok(Ok(stream)) = upgraded else { return };
            let config = WebSocketConfig::default()
                .read_buffer_size(HEAD_BYTES_MAX)
                .max_message_size(Some(BUFFER_BYTES_MAX))
                .max_frame_size(Some(BUFFER_BYTES_MAX))
                .max_write_buffer_size(4 * BUFFER_BYTES_MAX);
            let stream = TokioIo::new(stream);
            let socket = WebSocketStream::from_raw_socket(stream, Role::Server, Some(config)).await;
            info!("{address} has joined");
            let shed =
                session::run(self.environment.clone(), bus, Transport::websocket(socket)).await;
            info!("{address} has left; {shed} messages for it were shed");
            drop(place);
        });
        Ok(response)
    }
}

/// A page tells this from a proxy's 503 by the word "broker".
fn broker_away(error: &Error) -> Response {
    plain(StatusCode::SERVICE_UNAVAILABLE, TEXT, format!("the broker does not answer: {error}\n"))
}

fn plain(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
        // So no request can meet the end of a connection's time.
        (header::CONNECTION, "close"),
    ];
    let explanation = match status {
        StatusCode::UNAUTHORIZED => {
            Some((header::WWW_AUTHENTICATE, "Bearer realm=\"fims-gateway\""))
        }
        StatusCode::METHOD_NOT_ALLOWED => Some((header::ALLOW, "GET, HEAD")),
        _ => None,
    };
    let headers = headers.into_iter().chain(explanation);
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
