//! Buffers as the bodies of fims messages.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use fims_wire::{Dialect, FieldTooLong, Frame};
use futures_util::future::{self, BoxFuture};
use futures_util::{FutureExt, Sink, StreamExt};

use super::Transport;
use crate::Message;
use crate::asynchronous::{Client, Incoming};
use crate::flow::Error;

const BUFFER: &str = "post";

/// The sender has closed its end.
const GOODBYE: &str = "del";

struct Route {
    client: Client,
    own_uri: String,
    peer_uri: String,
    /// By either side. A goodbye in return could end the peer's next flow.
    is_goodbye_said: AtomicBool,
}

struct BusSink {
    route: Arc<Route>,
    sending: Option<BoxFuture<'static, Result<(), Error>>>,
}

impl Transport {
    /// Through the broker, sealed if the client has a key. The peer swaps the two URIs, and must be
    /// on another connection.
    ///
    /// The flow outlasts a restart of the broker, and of a peer that did not close its end. Calls
    /// fail with [`Error::Unreachable`] meanwhile.
    pub async fn fims(
        client: &Client,
        own_uri: &str,
        peer_uri: &str,
    ) -> Result<Self, crate::Error> {
        FieldTooLong::check("uri", peer_uri.as_bytes())?;
        let messages = client.subscribe(own_uri).await?;
        let process_name = client.process_name();
        let (method, uri, replyto) = (BUFFER.as_bytes(), peer_uri.as_bytes(), own_uri.as_bytes());
        let head = Frame { method, uri, replyto, process_name, ..Frame::default() };
        let bytes_max = client.max_message_size().saturating_sub(head.encoded_len(Dialect::Long));

        let (client, own_uri, peer_uri) = (client.clone(), own_uri.into(), peer_uri.into());
        let route = Arc::new(Route { client, own_uri, peer_uri, is_goodbye_said: false.into() });
        let watched = route.clone();
        let is_open = move |next: &Result<Incoming, _>| {
            let is_goodbye =
                next.as_ref().is_ok_and(|message| message.method() == GOODBYE.as_bytes());
            watched.is_goodbye_said.fetch_or(is_goodbye, Ordering::Relaxed);
            future::ready(!is_goodbye)
        };
        let stream = messages.take_while(is_open).filter_map(|next| future::ready(arrival(next)));
        Ok(Self::new(BusSink { route, sending: None }, stream, bytes_max))
    }
}

fn arrival(next: Result<Incoming, crate::Error>) -> Option<Result<Bytes, Error>> {
    match next {
        Ok(message) => {
            let body_bytes = message.body().len();
            let frame = Bytes::from(message.into_frame().into_bytes());
            Some(Ok(frame.slice(frame.len() - body_bytes..)))
        }
        Err(crate::Error::Reconnected) => None,
        Err(error) => Some(Err(failure(error))),
    }
}

fn failure(error: crate::Error) -> Error {
    match error {
        crate::Error::Disconnected | crate::Error::NoResponders { .. } => Error::Unreachable,
        other => Error::Transport(Arc::new(other)),
    }
}

impl BusSink {
    /// The replyto has the broker say so if the peer is not there.
    fn begin(&mut self, method: &'static str, body: Bytes) {
        let route = self.route.clone();
        self.sending = Some(Box::pin(async move {
            let message = Message::new(method, &route.peer_uri).replyto(&route.own_uri).body(&body);
            route.client.send(&message).await.map_err(failure)
        }));
    }
}

impl Sink<Bytes> for BusSink {
    type Error = Error;

    fn poll_ready(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        // Whoever began an unfinished send has given up on its outcome.
        self.poll_flush(context).map(|_| Ok(()))
    }

    fn start_send(mut self: Pin<&mut Self>, buffer: Bytes) -> Result<(), Error> {
        self.begin(BUFFER, buffer);
        Ok(())
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let Some(sending) = &mut self.sending else { return Poll::Ready(Ok(())) };
        let outcome = ready!(sending.poll_unpin(context));
        self.sending = None;
        Poll::Ready(outcome)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if !self.route.is_goodbye_said.load(Ordering::Relaxed) {
            ready!(self.as_mut().poll_ready(context))?;
            self.route.is_goodbye_said.store(true, Ordering::Relaxed);
            self.begin(GOODBYE, Bytes::new());
        }
        self.poll_flush(context)
    }
}
