//! Buffers as binary WebSocket messages.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::ready;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_tungstenite::{WebSocketStream, connect_async_with_config};

use super::{Closing, Transport};
use crate::flow::Error;

impl Transport {
    /// Over an open WebSocket of `tokio-tungstenite`'s, for either a server or a client. What is
    /// sent is held to the same limit as what is received.
    pub fn websocket(
        socket: WebSocketStream<impl AsyncRead + AsyncWrite + Unpin + Send + 'static>,
    ) -> Self {
        let config = socket.get_config();
        let bytes_max =
            [config.max_message_size, config.max_frame_size].into_iter().flatten().min();
        let (sink, stream) = socket.split();
        let sink = Closing { sink, wrap: Message::Binary };
        // It cannot go on after an error, and need not wait for the other side to drop it.
        let stream = stream.take_while(|next| ready(!matches!(next, Ok(Message::Close(_)))));
        let stream = stream.scan(false, |has_failed, next| {
            ready((!std::mem::replace(has_failed, next.is_err())).then(|| arrival(next)))
        });
        let transport = Self::new(sink, stream.filter_map(ready), bytes_max.unwrap_or(usize::MAX));
        Self { must_be_drained: true, ..transport }
    }

    /// Opens a `ws://` URL, with a bearer token if one is given.
    pub async fn connect_websocket(url: &str, token: Option<&str>) -> Result<Self, Error> {
        let mut request = url.into_client_request().map_err(failure)?;
        if let Some(token) = token {
            let value = format!("Bearer {token}")
                .parse()
                .map_err(|error| Error::Transport(Arc::new(error)))?;
            request.headers_mut().insert(tungstenite::http::header::AUTHORIZATION, value);
        }
        let (socket, _) = connect_async_with_config(request, None, true).await.map_err(failure)?;
        Ok(Self::websocket(socket))
    }
}

fn arrival(next: Result<Message, tungstenite::Error>) -> Option<Result<Bytes, Error>> {
    match next {
        Ok(Message::Binary(buffer)) => Some(Ok(buffer)),
        Ok(Message::Text(_)) => Some(Err(Error::Transport(Arc::new(std::io::Error::other(
            "a text message was skipped",
        ))))),
        Ok(_) => None,
        Err(error) => Some(Err(failure(error))),
    }
}

fn failure(error: tungstenite::Error) -> Error {
    Error::Transport(Arc::new(error))
}
