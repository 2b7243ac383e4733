//! A driver with no kernel behind it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use fastrand::Rng;
use fims_broker_logic::{
    Action, Descriptor, Forwarded, Lane, LaneState, Packets, Peer, Received, Stop, Transport,
    Worker, Writer, Written,
};

use crate::client::{MESSAGE_BYTES_MAX, Sent};
use crate::lane::{FakeLane, TAKEN};
use crate::model::Model;
use crate::reader::Reader;

thread_local! {
    /// The time of the present turn, for what a transport writes by itself.
    static NOW: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Both directions of one connection.
#[derive(Default)]
pub struct Wire {
    pub client: usize,
    pub to_broker: VecDeque<Sent>,
    pub to_client: VecDeque<Vec<u8>>,
    /// All that the broker ever wrote, read or not.
    pub written: Vec<(Instant, Vec<u8>)>,
    pub capacity: usize,
    pub is_input_shut: bool,
    pub is_output_shut: bool,
    /// How many brokers have it open.
    pub descriptors: usize,
    pub lane: Option<FakeLane>,
    /// Which of the packets written may be batches for being in a lane.
    pub lane_packets: std::ops::Range<usize>,
    pub reader: Reader,
    /// From the packet with this number on, messages go to a descriptor, and answers can pass them.
    pub descriptor_from: Option<usize>,
    pub has_passed_descriptor: bool,
}

/// With whether this broker has its lane, and its descriptor.
pub struct FakeSocket(pub Rc<RefCell<Wire>>, pub Cell<bool>, pub Cell<bool>);

impl FakeSocket {
    pub fn open(wire: &Rc<RefCell<Wire>>) -> Self {
        wire.borrow_mut().descriptors += 1;
        Self(wire.clone(), false.into(), false.into())
    }
}

impl Drop for FakeSocket {
    fn drop(&mut self) {
        self.0.borrow_mut().descriptors -= 1;
        if self.0.borrow().descriptors == 0 {
            self.shut_down();
        }
    }
}

impl Transport for FakeSocket {
    fn shut_down(&self) {
        self.0.borrow_mut().is_output_shut = true;
        self.shut_down_input();
    }

    fn shut_down_input(&self) {
        self.0.borrow_mut().is_input_shut = true;
    }

    fn hung_up(sockets: &[&Self]) -> Vec<bool> {
        sockets.iter().map(|socket| socket.0.borrow().is_input_shut).collect()
    }

    fn unread_bytes(&self) -> usize {
        self.0.borrow().to_client.iter().map(Vec::len).sum()
    }

    fn open_lane(&self, answer: &[u8]) -> std::io::Result<()> {
        let mut wire = self.0.borrow_mut();
        if wire.is_output_shut || wire.to_client.len() >= wire.capacity {
            return Err(std::io::ErrorKind::WouldBlock.into());
        }
        wire.written.push((NOW.get().unwrap_or_else(Instant::now), answer.into()));
        wire.to_client.push_back(answer.into());
        self.1.set(true);
        (wire.lane, wire.lane_packets) =
            (Some(FakeLane::default()), wire.written.len()..usize::MAX);
        Ok(())
    }

    fn lane(&self) -> Option<&dyn Lane> {
        self.1.get().then_some(self)
    }

    fn open_descriptor(&self, answer: &[u8]) -> std::io::Result<()> {
        let mut wire = self.0.borrow_mut();
        if wire.to_client.len() >= wire.capacity && !wire.is_output_shut {
            return Err(std::io::ErrorKind::WouldBlock.into());
        }
        wire.written.push((NOW.get().unwrap_or_else(Instant::now), answer.into()));
        wire.to_client.push_back(answer.into());
        wire.descriptor_from = Some(wire.written.len());
        self.2.set(true);
        Ok(())
    }

    fn descriptor(&self) -> Option<&dyn Descriptor> {
        self.2.get().then_some(self)
    }
}

impl Descriptor for FakeSocket {
    fn prepare(&self) -> Option<Stop> {
        let wire = self.0.borrow();
        (!wire.has_passed_descriptor).then_some(if wire.is_output_shut {
            Stop::Gone
        } else {
            Stop::Full
        })
    }

    fn read(&self, _buffer: &mut [u8]) -> Option<usize> {
        None
    }
}

pub struct FakeWriter {
    rng: Rng,
    /// Out of 100 packets, how many meet `ENOBUFS`.
    pub shortage_percent: u8,
    pub shortages: u64,
    pub forwards: u64,
    pub now: Instant,
}

impl FakeWriter {
    pub fn reliable() -> Self {
        Self {
            rng: Rng::with_seed(0),
            shortage_percent: 0,
            shortages: 0,
            forwards: 0,
            now: Instant::now(),
        }
    }
}

impl Writer<FakeSocket> for FakeWriter {
    fn write(&mut self, socket: &FakeSocket, packets: &Packets<'_>) -> Written {
        let mut wire = socket.0.borrow_mut();
        assert!(
            wire.descriptor_from.is_none()
                || wire.has_passed_descriptor
                || packets.begins_with_own()
        );
        for (index, pieces) in packets.iter().enumerate() {
            let is_short = self.rng.u8(..100) < self.shortage_percent;
            self.shortages += u64::from(is_short);
            if wire.is_output_shut || is_short || wire.to_client.len() >= wire.capacity {
                return Written {
                    packets: index,
                    stop: Some(if wire.is_output_shut { Stop::Gone } else { Stop::Full }),
                };
            }
            let packet: Vec<u8> = pieces.iter().flat_map(|piece| piece.iter().copied()).collect();
            wire.written.push((self.now, packet.clone()));
            wire.to_client.push_back(packet);
        }
        Written { packets: packets.iter().len(), stop: None }
    }

    fn forward(
        &mut self,
        (from, head, bytes): (&FakeSocket, &[u8], usize),
        to: &FakeSocket,
    ) -> Option<Forwarded> {
        let frame = from.fake_lane().up[0].bytes.clone();
        assert!(frame.starts_with(head) && frame.len() == bytes);
        assert!(to.lane().is_some() && to.descriptor().is_none());
        self.write(to, &Packets::own(&frame)).stop.is_none().then(|| {
            let taken = from.fake_lane().up.pop_front();
            TAKEN.with_borrow_mut(|all| all.push((from.0.borrow().client, taken)));
            self.forwards += 1;
            Ok(())
        })
    }
}

enum Completion {
    Packet(usize, Sent),
    Ended { is_reset: bool },
    Stopped,
}

struct Input {
    peer: Arc<Peer<FakeSocket>>,
    must_stop: bool,
    /// Its last completion is queued.
    is_over: bool,
}

pub struct FakeDriver {
    pub worker: Worker<FakeSocket>,
    pub writer: FakeWriter,
    inputs: BTreeMap<usize, Input>,
    /// Reads that the kernel has done, which the worker hears of later.
    completions: VecDeque<(usize, Completion)>,
    watches: Vec<(usize, Arc<Peer<FakeSocket>>)>,
    /// By client, those whose sockets have been read to the end, and their lanes perhaps not.
    ending: BTreeMap<usize, Weak<Peer<FakeSocket>>>,
    buffer_bytes: usize,
    pub stops: u64,
}

impl FakeDriver {
    pub fn new(worker: Worker<FakeSocket>, buffer_bytes: usize, rng: &mut Rng) -> Self {
        let writer = FakeWriter {
            rng: rng.fork(),
            shortage_percent: [0, 0, 3, 30][rng.usize(..4)],
            ..FakeWriter::reliable()
        };
        Self {
            worker,
            writer,
            inputs: BTreeMap::new(),
            completions: VecDeque::new(),
            watches: Vec::new(),
            ending: BTreeMap::new(),
            buffer_bytes,
            stops: 0,
        }
    }

    pub fn set_time(&mut self, now: Instant) {
        self.writer.now = now;
        NOW.set(Some(now));
        self.worker.set_time(now);
    }

    pub fn carry_out_actions(&mut self, wakes: &mut [bool]) {
        while let Some(action) = self.worker.poll_action() {
            match action {
                Action::StartReading { key, peer } => {
                    let earlier =
                        self.inputs.insert(key, Input { peer, must_stop: false, is_over: false });
                    assert!(earlier.is_none(), "a key was reused while it was being read");
                }
                Action::StopReading { key } => {
                    self.inputs.get_mut(&key).into_iter().for_each(|input| input.must_stop = true)
                }
                Action::AwaitRoom { key, peer } => self.watches.push((key, peer)),
                Action::Wake { worker } => wakes[worker] = true,
                Action::AwaitDescriptor { .. } | Action::ReleaseMemory | Action::ReportVacated => {}
            }
        }
    }

    /// The kernel's side: each input may complete a few reads.
    pub fn complete_reads(&mut self, rng: &mut Rng, may_reset: bool) {
        for (&key, input) in self.inputs.iter_mut().filter(|(_, input)| !input.is_over) {
            let mut wire = input.peer.transport.0.borrow_mut();
            for _ in 0..rng.usize(..4) {
                let Some(mut sent) = wire.to_broker.pop_front() else { break };
                sent.bytes.truncate(self.buffer_bytes);
                self.completions.push_back((key, Completion::Packet(wire.client, sent)));
            }
            let last = if may_reset && rng.usize(..2000) == 0 {
                wire.to_broker.clear();
                (wire.is_input_shut, wire.is_output_shut) = (true, true);
                Completion::Ended { is_reset: true }
            } else if wire.is_input_shut && wire.to_broker.is_empty() {
                Completion::Ended { is_reset: false }
            } else if input.must_stop && rng.bool() {
                Completion::Stopped
            } else {
                continue;
            };
            input.is_over = true;
            self.completions.push_back((key, last));
        }
    }

    pub fn dispatch(&mut self, rng: &mut Rng, model: &mut Model) {
        let count = rng.usize(..=self.completions.len());
        let completions: Vec<_> = self.completions.drain(..count).collect();
        let mut packets = Vec::new();
        for (key, completion) in &completions {
            if let Completion::Packet(client, sent) = completion {
                if sent.bytes != fims_wire::extension::BELL {
                    model.handle(*client, sent);
                }
                packets.push(Received { key: *key, bytes: &sent.bytes });
            }
        }
        self.worker.handle_packets(&mut self.writer, &packets);
        for (key, completion) in &completions {
            match completion {
                Completion::Packet(..) => {}
                Completion::Stopped => {
                    self.inputs.remove(key);
                    self.stops += 1;
                    self.worker.handle_reading_stopped(*key);
                }
                Completion::Ended { is_reset } => {
                    let peer = self.inputs.remove(key).unwrap().peer;
                    let client = peer.transport.0.borrow().client;
                    if *is_reset || !peer.has_lane() {
                        model.end_input(client, *is_reset);
                    } else {
                        self.ending.insert(client, Arc::downgrade(&peer));
                    }
                    drop(peer);
                    let error = is_reset.then(|| std::io::Error::other("simulated"));
                    self.worker.handle_input_ended(&mut self.writer, *key, error.as_ref());
                }
            }
        }
    }

    /// Reads the lanes that are awake, or lets them sleep.
    pub fn read_lanes(&mut self, rng: &mut Rng, model: &mut Model) {
        if rng.usize(..4) == 0 && self.worker.let_lanes_sleep() == LaneState::Asleep {
            return;
        }
        let idle_max = Duration::from_micros(rng.u64(..500));
        self.worker.read_lanes(&mut self.writer, &mut [0; MESSAGE_BYTES_MAX], idle_max);
        for (client, sent) in TAKEN.take() {
            let has_ended =
                |peer: &Weak<Peer<_>>| peer.upgrade().is_none_or(|it| it.has_input_ended());
            match sent {
                Some(sent) => model.handle(client, &sent),
                None if self.ending.get(&client).is_some_and(has_ended) => {
                    model.end_input(client, false)
                }
                None => {}
            }
        }
    }

    /// Now and then a watch fires although its socket is full.
    pub fn fire_watches(&mut self, rng: &mut Rng) {
        for (key, peer) in std::mem::take(&mut self.watches) {
            let wire = peer.transport.0.borrow();
            let is_ready = wire.is_output_shut || wire.to_client.len() < wire.capacity;
            drop(wire);
            if rng.usize(..20) < if is_ready { 10 } else { 1 } {
                self.worker.handle_room(&mut self.writer, key);
            } else {
                self.watches.push((key, peer));
            }
        }
    }
}
