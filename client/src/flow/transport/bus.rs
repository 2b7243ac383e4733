//! Buffers as the bodies of fims messages.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use fims_wire::{Dialect, FieldTooLong, Frame, uri};
use futures_util::future::{self, BoxFuture};
use futures_util::{FutureExt, Sink, Stream, StreamExt};

use super::{NextDeadline, Transport};
use crate::asynchronous::{Client, Incoming};
use crate::flow::Error;
use crate::flow::logic::Arrival;
use crate::{Message, OwnedFrame};

pub const BUFFER: &str = "post";

/// The sender has closed its end.
const GOODBYE: &str = "del";

/// The body of a listener's goodbye, after which its peer may call again.
pub const AWAY: &[u8] = b"away";

pub struct Route {
    client: Client,
    own_uri: Vec<u8>,
    peer_uri: Vec<u8>,
    goodbye_body: &'static [u8],
    /// By either side. A goodbye in return could end the peer's next flow.
    pub is_goodbye_said: AtomicBool,
}

struct BusSink {
    route: Arc<Route>,
    next_deadline: NextDeadline,
    sending: Option<BoxFuture<'static, Result<(), Error>>>,
}

impl Transport {
    /// Through the broker, sealed if the client has a key. The peer swaps the two URIs, and must be
    /// on another connection. Or it is a [`Listener`](crate::flow::Listener) on `peer_uri`, and then
    /// no other caller may have the same `own_uri`. What other peers send there is ignored.
    ///
    /// The flow outlasts a restart of the broker, of a listener, and of a peer that did not close
    /// its end. Calls fail with [`Error::Unreachable`] meanwhile.
    pub async fn fims(
        client: &Client,
        own_uri: &str,
        peer_uri: &str,
    ) -> Result<Self, crate::Error> {
        FieldTooLong::check("uri", peer_uri.as_bytes())?;
        let messages = client.subscribe(own_uri).await?;
        let route = Route::new(client, own_uri.as_bytes(), peer_uri.as_bytes(), b"");
        let (filtered, watched) = (route.clone(), route.clone());
        let is_its_own = move |next: &Result<Incoming, _>| {
            future::ready(match next {
                // The peer is whoever hears what is sent to it.
                Ok(message) => uri::covers(message.frame().replyto, &filtered.peer_uri),
                Err(crate::Error::NoResponders { uri, .. }) => *uri == filtered.peer_uri,
                Err(notice) => !matches!(notice, crate::Error::Reconnected),
            })
        };
        let is_open = move |next: &Result<Incoming, _>| {
            let is_final = next.as_ref().is_ok_and(|it| is_goodbye(it) && it.body() != AWAY);
            watched.is_goodbye_said.fetch_or(is_final, Ordering::Relaxed);
            future::ready(!is_final)
        };
        let arrival = |next: Result<Incoming, _>| match next {
            Ok(message) if is_goodbye(&message) => Err(Error::Unreachable),
            other => other.map(arrival_of).map_err(failure),
        };
        Ok(route.transport(messages.filter(is_its_own).take_while(is_open).map(arrival)))
    }
}

impl Route {
    pub fn new(
        client: &Client,
        own_uri: &[u8],
        peer_uri: &[u8],
        goodbye_body: &'static [u8],
    ) -> Arc<Self> {
        let (client, own_uri, peer_uri) = (client.clone(), own_uri.into(), peer_uri.into());
        Arc::new(Self { client, own_uri, peer_uri, goodbye_body, is_goodbye_said: false.into() })
    }

    pub fn transport(
        self: Arc<Self>,
        stream: impl Stream<Item = Result<Arrival, Error>> + Send + 'static,
    ) -> Transport {
        let (uri, replyto) = (&self.peer_uri, &self.own_uri);
        let (method, process_name) = (BUFFER.as_bytes(), self.client.process_name());
        let head = Frame { method, uri, replyto, process_name, ..Frame::default() };
        let bytes_max =
            self.client.max_message_size().saturating_sub(head.encoded_len(Dialect::Long));
        let next_deadline = NextDeadline::default();
        let sink =
            Box::pin(BusSink { route: self, next_deadline: next_deadline.clone(), sending: None });
        let stream = stream.fuse().boxed();
        Transport { sink, stream, next_deadline, bytes_max, must_be_drained: false }
    }

    /// Does not wait for room. Without the goodbye, the peer's calls end at their time-outs.
    pub fn try_to_say_goodbye(&self) {
        if !self.is_goodbye_said.swap(true, Ordering::Relaxed) {
            let _ = self.client.try_send(&self.message(GOODBYE, self.goodbye_body));
        }
    }

    /// The replyto tells peers apart, and has the broker say so if the peer is not there.
    fn message<'a>(&'a self, method: &'a str, body: &'a [u8]) -> Message<'a> {
        Message::new(method, &self.peer_uri).replyto(&self.own_uri).body(body)
    }
}

pub fn is_goodbye(message: &OwnedFrame) -> bool {
    message.method() == GOODBYE.as_bytes()
}

pub fn arrival_of(message: Incoming) -> Arrival {
    let (body_bytes, deadline) = (message.body().len(), message.deadline());
    let frame = Bytes::from(message.into_frame().into_bytes());
    Arrival { buffer: frame.slice(frame.len() - body_bytes..), deadline }
}

pub fn failure(error: crate::Error) -> Error {
    match error {
        crate::Error::Disconnected | crate::Error::NoResponders { .. } => Error::Unreachable,
        crate::Error::Expired { count } => Error::Expired { count },
        other => Error::Transport(Arc::new(other)),
    }
}

impl BusSink {
    fn begin(&mut self, method: &'static str, body: Bytes) {
        let (route, deadline) = (self.route.clone(), self.next_deadline.lock().take());
        self.sending = Some(Box::pin(async move {
            let message =
                deadline.into_iter().fold(route.message(method, &body), Message::deadline);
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
            let body = self.route.goodbye_body.into();
            self.begin(GOODBYE, body);
        }
        self.poll_flush(context)
    }
}
