//! One real worker whose sockets take everything and do nothing.

use std::sync::Arc;
use std::time::Instant;

use fims_broker::Config;
use fims_broker::logic::{
    Action, Bus, Credentials, Packets, Received, Settings, Transport, Worker, Writer, Written,
};
use fims_wire::subscription::{self, Subscription};
use fims_wire::{Dialect, Frame};

/// As many as a driver hands over at once.
const PACKETS_PER_TURN: usize = 32;

struct Sink;

impl Transport for Sink {
    fn shut_down(&self) {}

    fn shut_down_input(&self) {}

    fn hung_up(sockets: &[&Self]) -> Vec<bool> {
        vec![false; sockets.len()]
    }
}

struct ByteCounter(usize);

impl Writer<Sink> for ByteCounter {
    fn write(&mut self, _socket: &Sink, packets: &Packets<'_>) -> Written {
        let count = packets.iter().len();
        self.0 += packets.bytes_in(count);
        Written { packets: count, stop: None }
    }
}

pub struct Rig(Worker<Sink>);

impl Rig {
    pub fn new() -> Self {
        Self(Worker::new(Arc::new(Bus::new(Settings::from(&Config::default()))), 0, Instant::now()))
    }

    /// Gives the new connection's key.
    pub fn connect(&mut self, wants_batch: bool) -> usize {
        self.0.handle_accepted(&mut ByteCounter(0), Sink, Credentials::default());
        let Some(Action::StartReading { key, .. }) = self.0.poll_action() else {
            panic!("it was not admitted")
        };
        let features = encode("sub+", if wants_batch { "batch" } else { "" }, b"");
        self.feed(key, &[b"\x01\0\0\0\0\0\0\0".to_vec(), b"bench".to_vec(), features]);
        key
    }

    /// Gives the number of bytes that the worker wrote in return.
    pub fn feed(&mut self, key: usize, packets: &[Vec<u8>]) -> usize {
        let mut written = ByteCounter(0);
        for turn in packets.chunks(PACKETS_PER_TURN) {
            let mut received = [Received { key, bytes: &[] }; PACKETS_PER_TURN];
            received.iter_mut().zip(turn).for_each(|(one, packet)| one.bytes = packet);
            self.0.handle_packets(&mut written, &received[..turn.len()]);
        }
        written.0
    }
}

pub fn encode(method: &str, uri: &str, body: &[u8]) -> Vec<u8> {
    let mut packet = Vec::new();
    let frame = Frame {
        method: method.as_bytes(),
        uri: uri.as_bytes(),
        process_name: b"bench",
        body,
        ..Frame::default()
    };
    frame.append_to(&mut packet, Dialect::Long).expect("the fields are short");
    packet
}

pub fn sub(uris: &[String]) -> Vec<u8> {
    encode(
        "sub",
        "",
        &subscription::encode(&uris.iter().map(Subscription::to).collect::<Vec<_>>())
            .expect("the list is short"),
    )
}
