//! To and from `gateway/schema/bus.fbs`.

#[allow(warnings, unsafe_code, unsafe_op_in_unsafe_fn, missing_docs)]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
#[rustfmt::skip]
mod generated;

use std::time::Duration;

use fims_client::flow::Outgoing;
use fims_client::{Frame, Subscription};
use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, VerifierOptions, WIPOffset};

use self::generated::fims::bus as schema;

const IDENTIFIER: [u8; 4] = *b"FBUS";

const TIMEOUT_DEFAULT: Duration = Duration::from_secs(5);
pub const TIMEOUT_MAX: Duration = Duration::from_secs(60);

/// What a peer can ask for.
pub enum Order<'a> {
    Send { method: &'a str, uri: &'a str, body: &'a [u8], timeout: Duration },
    Subscribe(Vec<Subscription<'a>>),
}

pub fn read(message: &[u8]) -> Result<Order<'_>, &'static str> {
    // Offsets may share their targets, so a small buffer could otherwise cost much to check.
    let limits =
        VerifierOptions { max_tables: 300, max_apparent_size: 2 << 20, ..Default::default() };
    let bus = Some(message)
        .filter(|message| message.get(4..8) == Some(&IDENTIFIER))
        .and_then(|message| schema::root_as_bus_with_opts(&limits, message).ok())
        .ok_or("the message is no valid FBUS buffer")?;
    if let Some(subscribe) = bus.content_as_subscribe() {
        let list = subscribe.subscriptions().into_iter().flatten();
        return Ok(Order::Subscribe(list.map(subscription).collect()));
    }
    let message = bus.content_as_message().ok_or("expected a Message or a Subscribe")?;
    Ok(Order::Send {
        method: message.method().unwrap_or_default(),
        uri: message.uri().unwrap_or_default(),
        body: message.body().map(|body| body.bytes()).unwrap_or_default(),
        timeout: match message.timeoutMs() {
            0 => TIMEOUT_DEFAULT,
            milliseconds => Duration::from_millis(milliseconds.into()).min(TIMEOUT_MAX),
        },
    })
}

/// The replyto is left out: only the gateway replies. Strings that are not UTF-8 are made so.
pub fn message<'a, 'b>(
    builder: &'a mut FlatBufferBuilder<'b>,
    frame: &Frame<'_>,
) -> Outgoing<'a, 'b> {
    let [method, uri, process_name, username] =
        [frame.method, frame.uri, frame.process_name, frame.username]
            .map(|text| Some(builder.create_string(&String::from_utf8_lossy(text))));
    let body = Some(builder.create_vector(frame.body));
    let parts = schema::MessageArgs {
        method,
        uri,
        body,
        processName: process_name,
        username,
        timeoutMs: 0,
    };
    let content = schema::Message::create(builder, &parts).as_union_value();
    outgoing(builder, schema::Content::Message, content)
}

pub fn notice<'a, 'b>(
    builder: &'a mut FlatBufferBuilder<'b>,
    text: &str,
    shed: u64,
) -> Outgoing<'a, 'b> {
    let text = Some(builder.create_string(text));
    let content =
        schema::Notice::create(builder, &schema::NoticeArgs { text, shed }).as_union_value();
    outgoing(builder, schema::Content::Notice, content)
}

fn subscription(entry: schema::Subscription<'_>) -> Subscription<'_> {
    Subscription { uri: entry.uri().unwrap_or_default().as_bytes(), pub_only: entry.pubOnly() }
}

fn outgoing<'a, 'b>(
    builder: &'a mut FlatBufferBuilder<'b>,
    content_type: schema::Content,
    content: WIPOffset<UnionWIPOffset>,
) -> Outgoing<'a, 'b> {
    let root =
        schema::Bus::create(builder, &schema::BusArgs { content_type, content: Some(content) });
    Outgoing::new(builder, root, IDENTIFIER)
}
