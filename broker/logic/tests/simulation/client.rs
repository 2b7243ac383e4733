//! Clients that send at random, and label each packet with what it means.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use fims_broker_logic::Settings;
use fims_wire::extension::{self, BELL, Features};
use fims_wire::subscription::{self, extended};
use fims_wire::{BROKER_NAME, Dialect, Frame};

use crate::driver::Wire;
use crate::interest::{Interest, Repertoire, URIS};

pub const MESSAGE_BYTES_MAX: usize = 1024;

#[derive(Clone, Debug)]
pub struct Message {
    pub method: &'static str,
    pub uri: String,
    pub is_request: bool,
    pub deadline: Option<Instant>,
    /// Unique in the run.
    pub body: Vec<u8>,
}

#[derive(Clone, Debug)]
pub enum Meaning {
    Negotiate(Features),
    Subscribe(Vec<Interest>),
    ReadLastValues(Vec<Interest>),
    DropLastValues(Vec<Interest>),
    LookForResponder(&'static str),
    /// A control frame that changes nothing.
    Ping,
    Message(Message),
    Malformed,
}

#[derive(Clone, Debug)]
pub struct Sent {
    pub bytes: Vec<u8>,
    /// Of each frame in it; none for the handshake.
    pub meanings: Vec<Meaning>,
    /// Its place among this client's packets.
    pub number: usize,
}

pub struct Client {
    pub wire: Rc<RefCell<Wire>>,
    pub dialect: Dialect,
    pub has_closed: bool,
    /// Its connection ended before the broker stopped, and not by its own doing.
    pub was_cut_off: bool,
    /// Out of 100 chances to read, how many it takes.
    pub diligence: u8,
    pub packets_sent: usize,
    repertoire: Repertoire,
    features: Features,
    awaits_answer: bool,
    wants_descriptor: bool,
}

impl Message {
    /// Its body has only the start, since the reason for a `down` is not modelled.
    pub fn presence(id: usize, state: &str) -> Self {
        let body = format!(r#"{{"state":"{state}","name":"sim","id":{id},"#).into_bytes();
        Self {
            method: "pub",
            uri: format!("/_bus/clients/sim/{id}"),
            is_request: false,
            deadline: None,
            body,
        }
    }

    pub fn is_presence(&self) -> bool {
        self.uri.starts_with("/_bus/clients")
    }

    pub fn is(&self, frame: Frame<'_>) -> bool {
        let own = self.frame();
        match self.is_presence() {
            true if !frame.body.starts_with(own.body) => false,
            true => frame == Frame { process_name: BROKER_NAME, body: frame.body, ..own },
            false => frame == own,
        }
    }

    pub fn frame(&self) -> Frame<'_> {
        let replyto: &[u8] = if self.is_request { b"/me" } else { b"" };
        Frame {
            method: self.method.as_bytes(),
            uri: self.uri.as_bytes(),
            replyto,
            process_name: b"sim",
            username: b"",
            body: &self.body,
        }
    }
}

impl Client {
    pub fn new(index: usize, wants_lane: bool, repertoire: Repertoire, rng: &mut Rng) -> Self {
        let wire =
            Wire { client: index, capacity: [1, 2, 5, 100][rng.usize(..4)], ..Wire::default() };
        let dialect = if rng.usize(..5) == 0 { Dialect::Short } else { Dialect::Long };
        let mut client = Self {
            wire: Rc::new(RefCell::new(wire)),
            dialect,
            has_closed: false,
            was_cut_off: false,
            diligence: [0, 10, 100, 100][rng.usize(..4)],
            packets_sent: 0,
            repertoire,
            features: Features::empty(),
            awaits_answer: wants_lane,
            wants_descriptor: repertoire == Repertoire::Plain && rng.usize(..4) == 0,
        };
        client.send(b"\x01\0\0\0\0\x04\0\0".to_vec(), Vec::new());
        client.send(b"sim".to_vec(), Vec::new());
        if wants_lane || rng.bool() {
            client.features = Features::from_bits_truncate(rng.u32(..));
            if dialect == Dialect::Short {
                client.features -= Features::BATCH;
            }
            let features = client.features;
            let list = if wants_lane { features.to_list_with_lane() } else { features.to_list() };
            client.send_control("sub+", &list, b"", Meaning::Negotiate(features));
        } else {
            client.send_control("sub", "", b"", Meaning::Ping);
        }
        client
    }

    pub fn act(&mut self, rng: &mut Rng, next_id: &mut u64, clock: (&Settings, Instant)) {
        let has_channel = self.wire.borrow().descriptor_from.is_some();
        self.wire.borrow_mut().has_passed_descriptor |= has_channel && rng.bool();
        let has_lane = self.wire.borrow().lane.is_some();
        // It may turn to its lane only when all that it has sent has been read.
        if self.awaits_answer && self.wire.borrow().written.len() < 2 {
            return;
        }
        match rng.usize(..100) {
            14 if has_lane && rng.usize(..4) == 0 => {
                let mut wire = self.wire.borrow_mut();
                wire.lane.as_mut().unwrap().spoilt_at.get_or_insert(self.packets_sent);
            }
            22..30 if std::mem::take(&mut self.wants_descriptor) => {
                self.send_control("sub+descriptor", "", b"", Meaning::Ping)
            }
            0..6 | 16..22 if self.repertoire > Repertoire::Plain => self.ask_extended(rng),
            0..12 => {
                let list: Vec<_> = (0..rng.usize(1..4)).map(|_| Interest::plain(rng)).collect();
                let entries: Vec<_> = list.iter().map(|one| one.to_plain()).collect();
                let body = subscription::encode(&entries).unwrap();
                self.send_control("sub", "", &body, Meaning::Subscribe(list));
            }
            12..14 => self.send_control("sub+flush", "", b"", Meaning::Ping),
            14..16 if !has_lane => {
                self.send(vec![200; [0, 3, 40, 5000][rng.usize(..4)]], vec![Meaning::Malformed])
            }
            _ => self.send_messages(rng, next_id, clock),
        }
    }

    pub fn has_lane_failed(&self) -> bool {
        self.wire.borrow().lane.as_ref().is_some_and(|lane| lane.has_failed)
    }

    /// Whether it was there to the end, and then read all that came.
    pub fn has_read_all(&self) -> bool {
        !self.has_closed && !self.was_cut_off && self.diligence == 100
    }

    pub fn close(&mut self) {
        self.has_closed = true;
        let mut wire = self.wire.borrow_mut();
        (wire.is_input_shut, wire.is_output_shut) = (true, true);
    }

    fn ask_extended(&mut self, rng: &mut Rng) {
        let group = ["even", "odd"][self.wire.borrow().client % 2];
        let list: Vec<_> =
            (0..rng.usize(1..4)).map(|_| Interest::extended(rng, self.repertoire, group)).collect();
        let entries: Vec<_> = list.iter().map(|one| one.to_extended()).collect();
        let (body, uri) = (&extended::encode(&entries).unwrap(), rng.choice(URIS).unwrap());
        match rng.usize(..12) {
            0 => self.send_control("sub+drop", "", body, Meaning::DropLastValues(list)),
            1..3 => self.send_control("sub+last", "tag", body, Meaning::ReadLastValues(list)),
            3..5 => self.send_control("sub+responder", uri, b"", Meaning::LookForResponder(uri)),
            _ => self.send_control("sub+list", "tag", body, Meaning::Subscribe(list)),
        }
    }

    fn send_messages(
        &mut self,
        rng: &mut Rng,
        next_id: &mut u64,
        (settings, now): (&Settings, Instant),
    ) {
        let is_batch = self.features.contains(Features::BATCH);
        let (mut bytes, mut meanings) = (Vec::new(), Vec::new());
        let mut uri = "";
        for index in 0..if is_batch { rng.usize(1..12) } else { 1 } {
            *next_id += 1;
            if index == 0 || rng.bool() {
                uri = if rng.usize(..50) == 0 { "/_bus/a" } else { rng.choice(URIS).unwrap() };
            }
            let (method, body) =
                (["pub", "pub", "set"][rng.usize(..3)], format!("{next_id:08}").into_bytes());
            let is_request = rng.usize(..8) == 0;
            let mut message = Message { method, uri: uri.into(), is_request, deadline: None, body };
            // The gap for a last value that is too large has no certain place in the stream.
            let may_be_shed = match self.repertoire {
                Repertoire::Plain => true,
                Repertoire::Extended => method != "pub",
                Repertoire::All => false,
            };
            if may_be_shed && !is_batch && rng.usize(..30) == 0 {
                let spare = MESSAGE_BYTES_MAX - message.frame().encoded_len(self.dialect);
                message.body.extend(vec![b' '; spare - rng.usize(..6)]);
            } else if may_be_shed && self.features.contains(Features::EXPIRY) && rng.usize(..4) == 0
            {
                let deadline = now + Duration::from_micros([300, 5000, 500_000][rng.usize(..3)]);
                let body = &settings.moment(deadline).to_bytes();
                bytes.extend(encode(
                    Frame { method: extension::DEADLINE, body, ..message.frame() },
                    self.dialect,
                ));
                message.deadline = (method != "pub").then_some(deadline);
                // A takeover can then come between the two.
                if !is_batch && rng.bool() {
                    self.send(std::mem::take(&mut bytes), Vec::new());
                }
            }
            message.frame().append_to(&mut bytes, self.dialect).unwrap();
            meanings.push(Meaning::Message(message));
        }
        if is_batch && self.wire.borrow().lane.is_none() && rng.usize(..20) == 0 {
            bytes.extend([200; 20]);
            meanings.push(Meaning::Malformed);
        }
        self.send(bytes, meanings);
    }

    fn send_control(&mut self, method: &str, uri: &str, body: &[u8], meaning: Meaning) {
        let frame =
            Frame { method: method.as_bytes(), uri: uri.as_bytes(), body, ..Frame::default() };
        let bytes = encode(frame, self.dialect);
        self.send(bytes, vec![meaning]);
    }

    fn send(&mut self, bytes: Vec<u8>, meanings: Vec<Meaning>) {
        let mut wire = self.wire.borrow_mut();
        if wire.is_input_shut {
            return;
        }
        let sent = Sent { bytes, meanings, number: self.packets_sent };
        self.packets_sent += 1;
        let Some(lane) = &mut wire.lane else { return wire.to_broker.push_back(sent) };
        lane.up.push_back(sent);
        if !std::mem::replace(&mut lane.is_awake, true) {
            wire.to_broker.push_back(Sent { bytes: BELL.into(), meanings: Vec::new(), number: 0 });
        }
    }
}

pub fn encode(frame: Frame<'_>, dialect: Dialect) -> Vec<u8> {
    let mut bytes = Vec::new();
    Frame { process_name: b"sim", ..frame }.append_to(&mut bytes, dialect).unwrap();
    bytes
}
