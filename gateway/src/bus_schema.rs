//! To and from `gateway/schema/bus.fbs`.

#[allow(warnings, unsafe_code, unsafe_op_in_unsafe_fn, missing_docs)]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
#[rustfmt::skip]
mod generated;

use std::time::{Duration, Instant};

use fims_client::flow::Outgoing;
use fims_client::{OwnedFrame, Subscription};
use flatbuffers::{
    FlatBufferBuilder, ForwardsUOffset, UnionWIPOffset, Vector, VerifierOptions, WIPOffset,
};

pub use self::generated::fims::bus::Reason;
use self::generated::fims::bus::{self as schema, Content};

const IDENTIFIER: [u8; 4] = *b"FBUS";

const TIMEOUT_DEFAULT: Duration = Duration::from_secs(5);
pub const TIMEOUT_MAX: Duration = Duration::from_secs(60);

/// What a peer can ask for.
pub enum Order<'a> {
    Send(Sent<'a>),
    RequestAll(Sent<'a>, Option<usize>),
    Subscribe(Vec<Subscription<'a>>),
    ReadLastValues(Vec<Subscription<'a>>),
    DropLastValues(Vec<Subscription<'a>>),
    FindResponder(&'a str),
    Heartbeats,
}

/// A peer's message for the bus.
pub struct Sent<'a> {
    pub method: &'a str,
    pub uri: &'a str,
    pub body: &'a [u8],
    pub timeout: Duration,
}

/// What a peer is sent one at a time.
pub enum Entry {
    Message(OwnedFrame),
    Notice { reason: Reason, text: String, shed: u64 },
    Heartbeat { has_broker: bool },
}

/// A response with any number of messages.
#[derive(Default)]
pub struct Collected {
    pub messages: Vec<OwnedFrame>,
    pub has_more: bool,
    pub dropped: u64,
}

pub fn read(message: &[u8]) -> Result<Order<'_>, &'static str> {
    // Offsets may share their targets, so a small buffer could otherwise cost much to check.
    let limits =
        VerifierOptions { max_tables: 300, max_apparent_size: 2 << 20, ..Default::default() };
    let bus = Some(message)
        .filter(|message| message.get(4..8) == Some(&IDENTIFIER))
        .and_then(|message| schema::root_as_bus_with_opts(&limits, message).ok())
        .ok_or("the message is no valid FBUS buffer")?;
    order(bus).ok_or("expected a Message, a Subscribe or another call that the gateway serves")
}

pub fn entry<'a, 'b>(builder: &'a mut FlatBufferBuilder<'b>, entry: &Entry) -> Outgoing<'a, 'b> {
    let (content_type, content) = match *entry {
        Entry::Message(ref message) => {
            (Content::Message, add_message(builder, message).as_union_value())
        }
        Entry::Notice { reason, ref text, shed } => {
            let parts =
                schema::NoticeArgs { text: Some(builder.create_string(text)), shed, reason };
            (Content::Notice, schema::Notice::create(builder, &parts).as_union_value())
        }
        Entry::Heartbeat { has_broker } => {
            let parts = schema::HeartbeatArgs { hasBroker: has_broker };
            (Content::Heartbeat, schema::Heartbeat::create(builder, &parts).as_union_value())
        }
    };
    outgoing(builder, content_type, content)
}

pub fn collected<'a, 'b>(
    builder: &'a mut FlatBufferBuilder<'b>,
    all: &Collected,
) -> Outgoing<'a, 'b> {
    let messages: Vec<_> = all.messages.iter().map(|one| add_message(builder, one)).collect();
    let messages = Some(builder.create_vector(&messages));
    let parts = schema::CollectedArgs { messages, more: all.has_more, dropped: all.dropped };
    let content = schema::Collected::create(builder, &parts).as_union_value();
    outgoing(builder, Content::Collected, content)
}

fn order(bus: schema::Bus<'_>) -> Option<Order<'_>> {
    Some(match bus.content_type() {
        Content::Message => Order::Send(sent(bus.content_as_message()?)),
        Content::Subscribe => Order::Subscribe(list(bus.content_as_subscribe()?.subscriptions())),
        Content::ReadLastValues => {
            Order::ReadLastValues(list(bus.content_as_read_last_values()?.subscriptions()))
        }
        Content::DropLastValues => {
            Order::DropLastValues(list(bus.content_as_drop_last_values()?.subscriptions()))
        }
        Content::FindResponder => {
            Order::FindResponder(bus.content_as_find_responder()?.uri().unwrap_or_default())
        }
        Content::RequestAll => {
            let all = bus.content_as_request_all()?;
            Order::RequestAll(sent(all.request()?), Some(all.count() as usize).filter(|&it| it > 0))
        }
        Content::Heartbeat => Order::Heartbeats,
        _ => return None,
    })
}

fn sent(message: schema::Message<'_>) -> Sent<'_> {
    Sent {
        method: message.method().unwrap_or_default(),
        uri: message.uri().unwrap_or_default(),
        body: message.body().map(|body| body.bytes()).unwrap_or_default(),
        timeout: match message.timeoutMs() {
            0 => TIMEOUT_DEFAULT,
            milliseconds => Duration::from_millis(milliseconds.into()).min(TIMEOUT_MAX),
        },
    }
}

fn list<'a>(
    entries: Option<Vector<'a, ForwardsUOffset<schema::Subscription<'a>>>>,
) -> Vec<Subscription<'a>> {
    let read = |entry: schema::Subscription<'a>| {
        let mut one = Subscription::to(entry.uri().unwrap_or_default());
        (one.pub_only, one.is_passive) = (entry.pubOnly(), entry.passive());
        (one.wants_last_values, one.group) = (entry.lastValues(), entry.group().map(str::as_bytes));
        one
    };
    entries.into_iter().flatten().map(read).collect()
}

/// The replyto is left out: only the gateway replies. Strings that are not UTF-8 are made so.
fn add_message<'b>(
    builder: &mut FlatBufferBuilder<'b>,
    message: &OwnedFrame,
) -> WIPOffset<schema::Message<'b>> {
    let frame = message.frame();
    let [method, uri, process_name, username] =
        [frame.method, frame.uri, frame.process_name, frame.username]
            .map(|text| Some(builder.create_string(&String::from_utf8_lossy(text))));
    let body = Some(builder.create_vector(frame.body));
    let uri_bytes = str::from_utf8(frame.uri).is_err().then(|| builder.create_vector(frame.uri));
    let time_left_ms = message.deadline().map(|end| (end - Instant::now()).as_millis());
    let parts = schema::MessageArgs {
        method,
        uri,
        body,
        processName: process_name,
        username,
        timeoutMs: time_left_ms.map_or(0, |left| left.clamp(1, u32::MAX.into()) as u32),
        ageMs: message.last_value_age().map(|age| age.as_millis() as u64),
        uriBytes: uri_bytes,
    };
    schema::Message::create(builder, &parts)
}

fn outgoing<'a, 'b>(
    builder: &'a mut FlatBufferBuilder<'b>,
    content_type: Content,
    content: WIPOffset<UnionWIPOffset>,
) -> Outgoing<'a, 'b> {
    let root =
        schema::Bus::create(builder, &schema::BusArgs { content_type, content: Some(content) });
    Outgoing::new(builder, root, IDENTIFIER)
}
