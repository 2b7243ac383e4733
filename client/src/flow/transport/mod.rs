//! Transports move whole buffers, in order, and know nothing of what is in them.

pub(super) mod bus;
mod closing;
#[cfg(feature = "websocket")]
mod websocket;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Sink, Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::PollSender;

use self::closing::Closing;
use super::Error;
use super::logic::Arrival;

/// The buffers in flight on an in-process channel, each way.
const CHANNEL_BUFFERS: usize = 64;

pub type BufferSink = Pin<Box<dyn Sink<Bytes, Error = Error> + Send>>;
pub type BufferStream = BoxStream<'static, Result<Arrival, Error>>;

/// When the next buffer that a sink is given expires, for a sink that can pass that on.
pub type NextDeadline = Arc<Mutex<Option<Instant>>>;

/// One end of a way to move whole buffers.
pub struct Transport {
    pub(super) sink: BufferSink,
    pub(super) stream: BufferStream,
    pub(super) next_deadline: NextDeadline,
    pub(super) bytes_max: usize,
    /// Dropping a TCP socket with unread input resets it, which can cost the peer our last buffers.
    pub(super) must_be_drained: bool,
}

impl Transport {
    /// A transport of your own, for buffers of up to `bytes_max`. An error in the stream costs one
    /// buffer, and its end closes the flow.
    pub fn new(
        sink: impl Sink<Bytes, Error = Error> + Send + 'static,
        stream: impl Stream<Item = Result<Bytes, Error>> + Send + 'static,
        bytes_max: usize,
    ) -> Self {
        Self {
            sink: Box::pin(sink),
            stream: stream.map_ok(|buffer| Arrival { buffer, deadline: None }).fuse().boxed(),
            next_deadline: NextDeadline::default(),
            bytes_max,
            must_be_drained: false,
        }
    }

    /// Both ends of a channel within this process.
    pub fn channel() -> [Self; 2] {
        let [(to_first, first), (to_second, second)] =
            [(); 2].map(|()| mpsc::channel(CHANNEL_BUFFERS));
        [(to_second, first), (to_first, second)].map(|(sender, mut receiver)| {
            let stream = stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok);
            Self::new(
                Closing { sink: PollSender::new(sender), wrap: std::convert::identity },
                stream,
                i32::MAX as usize,
            )
        })
    }

    /// The two halves, for wrapping a transport or using it without a flow.
    pub fn split(
        self,
    ) -> (
        impl Sink<Bytes, Error = Error> + Send + Unpin,
        impl Stream<Item = Result<Bytes, Error>> + Send + Unpin,
    ) {
        (self.sink, self.stream.map_ok(|arrival| arrival.buffer))
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Transport")
            .field("bytes_max", &self.bytes_max)
            .finish_non_exhaustive()
    }
}
