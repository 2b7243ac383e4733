//! A peer for each WebSocket.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use rustix::net::sockopt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_tungstenite::accept_hdr_async_with_config;
use tokio_tungstenite::tungstenite::handshake::server::{ErrorResponse, Request, Response};
use tokio_tungstenite::tungstenite::http::{StatusCode, header};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;

use super::{Arrivals, Listener, ListenerLimits};
use crate::flow::{Error, Transport};

/// Connections that have not become WebSockets, and how long each may take.
const HANDSHAKES_MAX: usize = 256;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// A peer that acknowledges nothing for this long is taken for gone.
const SILENCE_MAX: Duration = Duration::from_secs(60);

/// The default is 128 KiB, for each of thousands of peers.
const READ_BUFFER_BYTES: usize = 16 << 10;

impl Listener {
    /// Accepts WebSockets at any path. A browser is admitted only from a page of one of these
    /// origins, such as `https://hmi.example`. Other programs name no origin, and are all admitted.
    /// The transports outlast the listener.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn websocket(listener: TcpListener, origins: &[&str], limits: ListenerLimits) -> Self {
        let origins = origins.iter().map(|origin| origin.trim_end_matches('/').into()).collect();
        let places = Semaphore::new(limits.peers.min(Semaphore::MAX_PERMITS)).into();
        Self::start(limits, |arrivals| serve(listener, origins, places, arrivals))
    }
}

async fn serve(
    listener: TcpListener,
    origins: Arc<[String]>,
    places: Arc<Semaphore>,
    arrivals: Arrivals,
) {
    let mut handshakes = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            Some(_) = handshakes.join_next() => continue,
            accepted = listener.accept(), if handshakes.len() < HANDSHAKES_MAX => accepted,
        };
        match accepted {
            Ok((stream, address)) => {
                let (origins, places, arrivals) =
                    (origins.clone(), places.clone(), arrivals.clone());
                handshakes.spawn(async move {
                    let opened = timeout(HANDSHAKE_TIMEOUT, open(stream, &origins, places)).await;
                    match opened.unwrap_or_else(|late| Err(late.into())) {
                        Ok(transport) => _ = arrivals.admit(transport),
                        Err(why) => arrivals.tell(Error::TurnedAway(format!("{address}: {why}"))),
                    }
                });
            }
            Err(error) => {
                arrivals.tell(Error::Transport(Arc::new(error)));
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn open(
    stream: TcpStream,
    origins: &[String],
    places: Arc<Semaphore>,
) -> io::Result<Transport> {
    // Without it, a response that follows another waits 40 ms for the peer's acknowledgement.
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(&stream, true)?;
    sockopt::set_tcp_keepidle(&stream, SILENCE_MAX / 2)?;
    sockopt::set_tcp_keepintvl(&stream, SILENCE_MAX / 6)?;
    sockopt::set_tcp_user_timeout(&stream, SILENCE_MAX.as_millis() as u32)?;
    let mut verdict = None;
    let judge = |request: &Request, response: Response| match verdict
        .insert(admit(request, origins, places))
    {
        Ok(_) => Ok(response),
        Err((status, why)) => {
            let mut refusal = ErrorResponse::new(Some(why.clone()));
            *refusal.status_mut() = *status;
            Err(refusal)
        }
    };
    let config = WebSocketConfig::default().read_buffer_size(READ_BUFFER_BYTES);
    let socket = accept_hdr_async_with_config(stream, judge, Some(config)).await;
    let place = verdict.transpose().map_err(|(_, why)| io::Error::other(why))?;
    let transport = Transport::websocket(socket.map_err(io::Error::other)?);
    let stream = transport
        .stream
        .inspect(move |_| {
            let _kept_until_the_end = &place;
        })
        .boxed();
    Ok(Transport { stream, ..transport })
}

fn admit(
    request: &Request,
    origins: &[String],
    places: Arc<Semaphore>,
) -> Result<OwnedSemaphorePermit, (StatusCode, String)> {
    if let Some(origin) = request.headers().get(header::ORIGIN).map(|origin| origin.as_bytes())
        && !origins.iter().any(|allowed| allowed.as_bytes().eq_ignore_ascii_case(origin))
    {
        let why = format!("the origin {} is not allowed", origin.escape_ascii());
        return Err((StatusCode::FORBIDDEN, why));
    }
    let too_many = |_| (StatusCode::SERVICE_UNAVAILABLE, "there are too many peers".into());
    places.try_acquire_owned().map_err(too_many)
}
