use std::fmt;

use bytes::Bytes;
use fims_wire::envelope::{self, Nested};
use flatbuffers::{FlatBufferBuilder, WIPOffset};

use super::{Header, Trace};

/// A message in its builder, on its way to a flow. The builder is empty again afterwards.
#[must_use]
pub struct Outgoing<'a, 'b> {
    builder: &'a mut FlatBufferBuilder<'b>,
    message: Option<Nested<'b>>,
    pub(super) trace: Option<Trace>,
}

impl<'a, 'b> Outgoing<'a, 'b> {
    /// Takes all that the builder holds as a message with this root and file identifier. Do not
    /// `finish` the builder: the flow does.
    pub fn new<T>(
        builder: &'a mut FlatBufferBuilder<'b>,
        root: WIPOffset<T>,
        identifier: [u8; 4],
    ) -> Self {
        Self { message: Some(envelope::nest(builder, root, identifier)), builder, trace: None }
    }

    /// Makes the message this step of a trace.
    pub fn trace(mut self, trace: Trace) -> Self {
        self.trace = Some(trace);
        self
    }

    pub(super) fn empty(builder: &'a mut FlatBufferBuilder<'b>) -> Self {
        Self { builder, message: None, trace: None }
    }

    pub(super) fn finish(self, header: &Header) -> Bytes {
        Bytes::copy_from_slice(envelope::finish(self.builder, header, self.message))
    }
}

impl Drop for Outgoing<'_, '_> {
    fn drop(&mut self) {
        self.builder.reset();
    }
}

impl fmt::Debug for Outgoing<'_, '_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Outgoing").field("trace", &self.trace).finish_non_exhaustive()
    }
}

/// A message that came in an envelope.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Delivery {
    /// What the sender's flow added.
    pub header: Header,
    /// A view into the received buffer, which it keeps alive. It is empty if there is no message.
    /// Read it with your schema's verifying `root_as_…`.
    pub message: Bytes,
}

impl Delivery {
    /// The message's file identifier.
    pub fn identifier(&self) -> Option<[u8; 4]> {
        envelope::identifier(&self.message)
    }
}
