//! A WebSocket peer that speaks the bus schema.

use fims_client::flow::{
    Delivery, Error, Flow, Outgoing, PendingCall, Received, Responder, Status, Transport,
};
use flatbuffers::FlatBufferBuilder;

use crate::generated::fims::bus::{self as schema, BusArgs, Content};
use crate::{PATIENCE, Site};

pub struct Peer(pub Flow);

pub fn message<'a, 'b>(
    builder: &'a mut FlatBufferBuilder<'b>,
    [method, uri, body]: [&str; 3],
    timeout_ms: u32,
) -> Outgoing<'a, 'b> {
    let [method, uri, username] =
        [method, uri, "root"].map(|text| Some(builder.create_string(text)));
    let body = Some(builder.create_vector(body.as_bytes()));
    let parts = schema::MessageArgs {
        method,
        uri,
        body,
        username,
        processName: username,
        timeoutMs: timeout_ms,
        ..Default::default()
    };
    let content = Some(schema::Message::create(builder, &parts).as_union_value());
    let root = schema::Bus::create(builder, &BusArgs { content_type: Content::Message, content });
    Outgoing::new(builder, root, *b"FBUS")
}

/// `method uri body`, or `notice SHED text`.
pub fn describe(delivery: &Delivery) -> String {
    let bus = schema::root_as_bus(&delivery.message).unwrap();
    if let Some(notice) = bus.content_as_notice() {
        return format!("notice {} {}", notice.shed(), notice.text().unwrap());
    }
    let message = bus.content_as_message().unwrap();
    let body = String::from_utf8_lossy(message.body().unwrap().bytes());
    format!("{} {} {body}", message.method().unwrap(), message.uri().unwrap())
}

pub fn status<T>(outcome: Result<T, Error>) -> Status {
    match outcome {
        Err(Error::Failed { status, .. }) => status,
        other => other.map(|_| Status::Ok).unwrap(),
    }
}

impl Site {
    pub async fn transport(&self) -> Transport {
        let url = format!("ws://{}/bus", self.address);
        Transport::connect_websocket(&url, Some(&self.token)).await.unwrap()
    }

    pub async fn peer(&self, uris: &[&str]) -> Peer {
        let peer = Peer(Flow::new(self.transport().await));
        peer.subscribe(uris).await.unwrap();
        peer
    }
}

impl Peer {
    pub async fn subscribe(&self, uris: &[&str]) -> Result<Delivery, Error> {
        let builder = &mut FlatBufferBuilder::new();
        let entry = |uri: &&str| {
            let uri = Some(builder.create_string(uri));
            let parts = schema::SubscriptionArgs { uri, ..Default::default() };
            schema::Subscription::create(builder, &parts)
        };
        let entries: Vec<_> = uris.iter().map(entry).collect();
        let parts = schema::SubscribeArgs { subscriptions: Some(builder.create_vector(&entries)) };
        let content = Some(schema::Subscribe::create(builder, &parts).as_union_value());
        let root =
            schema::Bus::create(builder, &BusArgs { content_type: Content::Subscribe, content });
        self.0.call(Outgoing::new(builder, root, *b"FBUS"), PATIENCE).await
    }

    pub async fn send(&self, parts: [&str; 3]) {
        self.0.send(message(&mut FlatBufferBuilder::new(), parts, 0)).await.unwrap();
    }

    pub async fn start(&self, parts: [&str; 3], timeout_ms: u32) -> PendingCall {
        let builder = &mut FlatBufferBuilder::new();
        self.0.start_call(message(builder, parts, timeout_ms), PATIENCE).await.unwrap()
    }

    pub async fn status_of(&self, parts: [&str; 3]) -> Status {
        status(self.start(parts, 60_000).await.wait().await)
    }

    pub async fn next(&self) -> (String, Option<Responder>) {
        match tokio::time::timeout(PATIENCE, self.0.receive()).await.unwrap() {
            Some(Ok(Received::Message(delivery, responder))) => (describe(&delivery), responder),
            other => panic!("{other:?}"),
        }
    }

    pub async fn text(&self) -> String {
        self.next().await.0
    }
}
