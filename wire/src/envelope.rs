//! The two forms in which a FlatBuffer travels: raw, or in an envelope with a [`Header`].
//! `wire/schema/envelope.fbs` is the schema.
//!
//! ```
//! use fims_wire::envelope::{self, Form, Header};
//!
//! let mut builder = flatbuffers::FlatBufferBuilder::new();
//! let root = builder.create_string("usually a table");
//! let message = envelope::nest(&mut builder, root, *b"TEXT");
//! let header = Header { response_requested: Some(7), ..Header::default() };
//!
//! let Form::Message(read, inner) = envelope::read(envelope::finish(&mut builder, &header, Some(message)))?
//! else { unreachable!() };
//! assert_eq!((read, envelope::identifier(inner)), (header, Some(*b"TEXT")));
//! assert_eq!(flatbuffers::root::<&str>(inner)?, "usually a table");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[allow(warnings, unsafe_code, unsafe_op_in_unsafe_fn, missing_docs)]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
#[rustfmt::skip]
mod generated;
mod trace;

use flatbuffers::{FlatBufferBuilder, Vector, WIPOffset};

use self::generated::fims::flow as schema;
pub use self::generated::fims::flow::Status;
pub use self::trace::Trace;

/// The envelope's file identifier, which no raw buffer may have.
pub const IDENTIFIER: [u8; 4] = *b"BTMF";

/// The inner message starts at a multiple of this from the end of the envelope, and so is as
/// aligned within it as its builder asked for.
const MESSAGE_ALIGNMENT: usize = 16;

/// A `BTransportHdr`. Every part is optional.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// The key that the response is to carry.
    pub response_requested: Option<u128>,
    /// What this is the response to.
    pub response: Option<Response>,
    /// Its place in its sender's stream.
    pub seq: Option<Seq>,
    /// Its place in a trace.
    pub trace: Option<Trace>,
    /// A receiver that meets the stream only now has missed nothing below this number.
    pub settled: u64,
}

/// The part of a header that makes it a response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Response {
    /// The request's key.
    pub key: u128,
    /// How the call went.
    pub status: Status,
    /// Why it failed, for people.
    pub reason: String,
}

/// A message's place in its sender's stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seq {
    /// Tells one sender's numbers from another's, or from its own before a restart.
    pub stream: u32,
    /// Counts from 0.
    pub number: u64,
    /// When the application handed the message over, in nanoseconds since 1970.
    pub queued_ns: u64,
    /// When the transport took it.
    pub sent_ns: u64,
}

/// What a buffer turned out to be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Form<'a> {
    /// The application's own FlatBuffer, with this file identifier. It has not been verified.
    Raw([u8; 4]),
    /// A verified envelope's header, and its message, which is empty if absent.
    Message(Header, &'a [u8]),
}

/// Why a buffer is neither form.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Invalid {
    /// It is under eight bytes long.
    #[error("it is too short to have a file identifier")]
    NoIdentifier,
    /// It has the envelope's identifier, and failed verification for this reason.
    #[error("its envelope is damaged: {0}")]
    Damaged(String),
}

/// A message that lies finished in its builder, ready for an envelope.
#[derive(Clone, Copy, Debug)]
pub struct Nested<'a>(WIPOffset<Vector<'a, u8>>);

/// A FlatBuffer's file identifier.
pub fn identifier(buffer: &[u8]) -> Option<[u8; 4]> {
    buffer.get(4..)?.first_chunk().copied()
}

/// Tells the forms apart, and verifies an envelope. The buffer may lie at any address.
pub fn read(buffer: &[u8]) -> Result<Form<'_>, Invalid> {
    match identifier(buffer).ok_or(Invalid::NoIdentifier)? {
        IDENTIFIER => {}
        other => return Ok(Form::Raw(other)),
    }
    let envelope = schema::root_as_envelope(buffer).map_err(|flaw| {
        Invalid::Damaged(flaw.to_string().lines().next().unwrap_or_default().to_owned())
    })?;
    let header = envelope.header().map(|header| Header {
        response_requested: header.responseRequested().map(number),
        response: header.response().map(|response| Response {
            key: number(response.key()),
            status: response.status(),
            reason: header.reason().unwrap_or_default().to_owned(),
        }),
        seq: header.seq().map(|seq| Seq {
            stream: seq.stream(),
            number: seq.number(),
            queued_ns: seq.queuedNs(),
            sent_ns: seq.sentNs(),
        }),
        trace: header.trace().map(|trace| Trace {
            trace_id: number(trace.traceId()),
            span_id: trace.spanId(),
            parent_id: Some(trace.parentId()).filter(|&id| id != 0),
            // Read as a byte, since the verifier lets any value pass for a struct's `bool`.
            sampled: trace.0[32] != 0,
        }),
        settled: header.settled(),
    });
    let message = envelope.message().map(|message| message.bytes()).unwrap_or_default();
    Ok(Form::Message(header.unwrap_or_default(), message))
}

/// Finishes all that is in the builder as a FlatBuffer of its own, where it lies. The builder
/// itself must not have been finished.
pub fn nest<'a, T>(
    builder: &mut FlatBufferBuilder<'a>,
    root: WIPOffset<T>,
    identifier: [u8; 4],
) -> Nested<'a> {
    let used = builder.unfinished_data().len();
    let bytes = (used + 8).next_multiple_of(MESSAGE_ALIGNMENT);
    (used + 8..bytes).for_each(|_| _ = builder.push(0u8));
    builder.push(u32::from_le_bytes(identifier));
    builder.push(root);
    // A length in front of those bytes makes them a vector.
    Nested(WIPOffset::new(builder.push(bytes as u32).value()))
}

/// Finishes the builder as an envelope, and gives its bytes.
pub fn finish<'a, 'b>(
    builder: &'b mut FlatBufferBuilder<'a>,
    header: &Header,
    message: Option<Nested<'a>>,
) -> &'b [u8] {
    let reason = header.response.as_ref().filter(|response| !response.reason.is_empty());
    let reason = reason.map(|response| builder.create_string(&response.reason));
    let response = header.response.as_ref();
    let response =
        response.map(|response| schema::Response::new(&id(response.key), response.status));
    let seq =
        header.seq.map(|seq| schema::Seq::new(seq.number, seq.queued_ns, seq.sent_ns, seq.stream));
    let trace = header.trace.map(|trace| {
        schema::Trace::new(
            &id(trace.trace_id),
            trace.span_id,
            trace.parent_id.unwrap_or(0),
            trace.sampled,
        )
    });
    let response_requested = header.response_requested.map(id);
    let parts = schema::BTransportHdrArgs {
        responseRequested: response_requested.as_ref(),
        response: response.as_ref(),
        seq: seq.as_ref(),
        trace: trace.as_ref(),
        reason,
        settled: header.settled,
    };
    let header = Some(schema::BTransportHdr::create(builder, &parts));
    let parts = schema::EnvelopeArgs { header, message: message.map(|nested| nested.0) };
    let envelope = schema::Envelope::create(builder, &parts);
    schema::finish_envelope_buffer(builder, envelope);
    builder.finished_data()
}

fn number(id: &schema::Id) -> u128 {
    u128::from_le_bytes(id.0)
}

fn id(number: u128) -> schema::Id {
    schema::Id(number.to_le_bytes())
}
