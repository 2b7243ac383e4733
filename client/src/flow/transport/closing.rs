use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::{Sink, SinkExt};

use crate::flow::Error;

/// A sink whose every error means that it has closed. `sink_map_err` would panic at the second.
pub struct Closing<S, Item> {
    pub sink: S,
    pub wrap: fn(Bytes) -> Item,
}

impl<S: Sink<Item> + Unpin, Item> Sink<Bytes> for Closing<S, Item> {
    type Error = Error;

    fn poll_ready(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.sink.poll_ready_unpin(context).map_err(|_| Error::Closed)
    }

    fn start_send(mut self: Pin<&mut Self>, buffer: Bytes) -> Result<(), Error> {
        let item = (self.wrap)(buffer);
        self.sink.start_send_unpin(item).map_err(|_| Error::Closed)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.sink.poll_flush_unpin(context).map_err(|_| Error::Closed)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.sink.poll_close_unpin(context).map_err(|_| Error::Closed)
    }
}
