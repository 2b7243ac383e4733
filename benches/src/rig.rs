//! One real worker whose sockets take everything and do nothing, or else take nothing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fims_broker::{Config, Stats};
use fims_broker_logic::{
    Action, Bus, Credentials, LastValues, Packets, Received, Rule, Settings, Stop, Transport,
    Worker, Writer, Written, stats,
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

struct Full;

impl Writer<Sink> for Full {
    fn write(&mut self, _socket: &Sink, _packets: &Packets<'_>) -> Written {
        Written { packets: 0, stop: Some(Stop::Full) }
    }
}

pub struct Rig {
    worker: Worker<Sink>,
    bus: Arc<Bus<Sink>>,
    now: Instant,
}

impl Rig {
    pub fn new() -> Self {
        Self::with(&Config::default())
    }

    pub fn with(config: &Config) -> Self {
        let last_values = LastValues::new(config.retain.clone(), config.retain_bytes);
        let bus = Arc::new(Bus { last_values, ..Bus::new(Settings::from(config)) });
        let now = Instant::now();
        Self { worker: Worker::new(bus.clone(), 0, now), bus, now }
    }

    pub fn stats(&self) -> Stats {
        stats(&self.bus, self.now)
    }

    /// Puts later connections under access rules, with a few prefixes ahead of this one.
    pub fn allow_only(&self, prefix: &str) {
        let prefixes = ["/assets", "/features", "/site", prefix].map(str::to_owned).to_vec();
        let (send, subscribe) = (prefixes.clone(), prefixes);
        let rule = Rule { is_for_everyone: true, send, subscribe, ..Rule::default() };
        self.bus.access.replace(Some([rule].into_iter().collect()));
    }

    /// Gives the new connection's key.
    pub fn connect(&mut self, wants_batch: bool) -> usize {
        self.worker.handle_accepted(&mut ByteCounter(0), Sink, Credentials::default());
        let Some(Action::StartReading { key, .. }) = self.worker.poll_action() else {
            panic!("it was not admitted")
        };
        let features = encode("sub+", if wants_batch { "batch" } else { "" }, b"");
        self.feed(key, &[b"\x01\0\0\0\0\0\0\0".to_vec(), b"bench".to_vec(), features]);
        key
    }

    /// Gives the number of bytes that the worker wrote in return.
    pub fn feed(&mut self, key: usize, packets: &[Vec<u8>]) -> usize {
        let mut written = ByteCounter(0);
        packets.chunks(PACKETS_PER_TURN).for_each(|turn| self.turn(&mut written, key, turn));
        written.0
    }

    /// With every socket full, and this much time to each packet.
    pub fn feed_backlogs(&mut self, key: usize, packets: &[Vec<u8>], interval: Duration) {
        for turn in packets.chunks(PACKETS_PER_TURN) {
            self.now += interval * turn.len() as u32;
            self.worker.set_time(self.now);
            self.turn(&mut Full, key, turn);
        }
    }

    #[inline]
    fn turn(&mut self, writer: &mut impl Writer<Sink>, key: usize, packets: &[Vec<u8>]) {
        let mut received = [Received { key, bytes: &[] }; PACKETS_PER_TURN];
        received.iter_mut().zip(packets).for_each(|(one, packet)| one.bytes = packet);
        self.worker.handle_packets(writer, &received[..packets.len()]);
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
