//! Reading what a program writes to its descriptor, or to its socket though it has a lane. Both are
//! rare, and are routed after all that the lane holds by then.

use std::collections::BTreeMap;

use slab::Slab;

use super::{Source, Worker};
use crate::bus::Action;
use crate::peer::Reading;
use crate::types::sync::Ordering;
use crate::types::{Received, Transport, Writer};

/// What is read of a descriptor in one turn, and at the end of its connection.
const TURN_PACKETS_MAX: usize = 32;
const LAST_PACKETS_MAX: usize = 4096;

/// What an up ring holds.
const LANE_BYTES_MAX: usize = 2 << 20;

#[derive(Default)]
pub struct Descriptors {
    /// The id of the peer that each wait is for.
    waits: Slab<u64>,
    /// By that id, the key that its session last had here.
    keys: BTreeMap<u64, usize>,
    /// The bus's count, when this worker last looked for new ones.
    opened: usize,
    /// For a descriptor's packet and for a lane's. They are empty until they are needed.
    buffers: [Vec<u8>; 2],
}

impl<T: Transport> Worker<T> {
    /// The descriptor of [`Action::AwaitDescriptor`] has a packet, or its transport has closed.
    pub fn handle_descriptor(&mut self, writer: &mut impl Writer<T>, wait: usize) {
        let id = self.descriptors.waits.remove(wait);
        let is_read = |&key: &usize| {
            self.sessions
                .get(key)
                .is_some_and(|it| it.peer.id == id && it.reading == Reading::Active)
        };
        if let Some(key) = self.descriptors.keys.remove(&id).filter(is_read) {
            self.read_descriptor(writer, key, TURN_PACKETS_MAX);
            self.await_descriptor(key);
        }
    }

    pub(super) fn await_new_descriptors(&mut self) {
        let opened = self.bus.descriptors_opened.load(Ordering::Acquire);
        if std::mem::replace(&mut self.descriptors.opened, opened) != opened {
            self.keys().into_iter().for_each(|key| self.await_descriptor(key));
        }
    }

    /// Does nothing unless the session has one, and is being read.
    pub(super) fn await_descriptor(&mut self, key: usize) {
        let session = &self.sessions[key];
        let (id, peer) = (session.peer.id, &session.peer);
        if peer.transport.descriptor().is_some()
            && session.reading == Reading::Active
            && self.descriptors.keys.insert(id, key).is_none()
        {
            let (key, peer) = (self.descriptors.waits.insert(id), peer.clone());
            self.act(Action::AwaitDescriptor { key, peer });
        }
    }

    pub(super) fn read_descriptor_to_end(&mut self, writer: &mut impl Writer<T>, key: usize) {
        if self.sessions[key].peer.transport.descriptor().is_some() {
            self.read_descriptor(writer, key, LAST_PACKETS_MAX);
        }
    }

    pub(super) fn route_after_lane(&mut self, writer: &mut impl Writer<T>, packet: Received<'_>) {
        let (key, mut buffer) = (packet.key, self.take_buffer(1));
        let (peer, mut taken) = (self.sessions[key].peer.clone(), 0);
        // A broken lane is dealt with when it is next read as usual.
        while let Some(lane) = peer.transport.lane().filter(|_| taken < LANE_BYTES_MAX)
            && let Ok(bytes @ 1..) = lane.read(&mut buffer[..self.bus.settings.message_bytes_max])
        {
            self.route(writer, &[Received { key, bytes: &buffer[..bytes] }], Source::InOrder);
            taken += bytes;
        }
        self.descriptors.buffers[1] = buffer;
        self.route(writer, &[packet], Source::InOrder);
    }

    fn read_descriptor(&mut self, writer: &mut impl Writer<T>, key: usize, packets_max: usize) {
        let (peer, mut buffer) = (self.sessions[key].peer.clone(), self.take_buffer(0));
        for _ in 0..packets_max {
            let Some(bytes) = peer.transport.descriptor().and_then(|it| it.read(&mut buffer))
            else {
                break;
            };
            self.route_after_lane(writer, Received { key, bytes: &buffer[..bytes] });
        }
        self.descriptors.buffers[0] = buffer;
    }

    /// One byte longer than a packet may be, so that a longer one shows.
    fn take_buffer(&mut self, which: usize) -> Vec<u8> {
        match std::mem::take(&mut self.descriptors.buffers[which]) {
            empty if empty.is_empty() => vec![0; self.bus.settings.message_bytes_max + 1],
            buffer => buffer,
        }
    }
}
