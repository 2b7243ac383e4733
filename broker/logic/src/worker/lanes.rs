//! Reading lanes. A lane sleeps until its client rings the bell, and is then looked at in every turn
//! until it sleeps again. So an idle one costs nothing.

use std::error::Error;
use std::time::{Duration, Instant};

use fims_wire::{Dialect, Frame};
use tracing::warn;

use super::{Source, Worker};
use crate::peer::Reading;
use crate::routing::Turn;
use crate::types::{Forwarded, Lane, LaneState, Reason, Received, Transport, Writer};

/// Each look takes cache lines from the sender, which then waits to get them back. So one that has
/// sent several frames since the last look is left alone for this long.
const STREAM_INTERVAL: Duration = Duration::from_micros(8);

/// A packet of this size is worth its look, and may have left more behind.
const STREAM_PACKET_BYTES: usize = 16 * 1024;

struct Awake {
    key: usize,
    /// When it last had frames.
    read_at: Instant,
    is_streaming: bool,
}

/// A key here may have passed to another session, for which a look does no harm.
#[derive(Default)]
pub struct AwakeLanes {
    listed: Vec<Awake>,
    /// By key.
    is_listed: Vec<bool>,
}

/// What came of a look at a lane.
enum Look {
    Packet {
        bytes: usize,
        is_streaming: bool,
    },
    Empty,
    /// It is not to be read, until it is woken again.
    Stopped,
}

impl AwakeLanes {
    pub fn wake(&mut self, key: usize, now: Instant) {
        if key >= self.is_listed.len() {
            self.is_listed.resize(key + 1, false);
        }
        if !std::mem::replace(&mut self.is_listed[key], true) {
            self.listed.push(Awake { key, read_at: now, is_streaming: false });
        }
    }

    fn remove(&mut self, place: usize) {
        self.is_listed[self.listed.swap_remove(place).key] = false;
    }
}

impl<T: Transport> Worker<T> {
    /// Whether [`read_lanes`](Self::read_lanes) has any to look at.
    #[inline]
    pub fn has_awake_lanes(&self) -> bool {
        !self.lanes.listed.is_empty()
    }

    /// Routes a packet from each lane that has one. Gives their size together, or `None` if no lane
    /// is busy. One that has been empty for `idle_max` goes to sleep. The buffer must take the
    /// largest frame.
    pub fn read_lanes(
        &mut self,
        writer: &mut impl Writer<T>,
        buffer: &mut [u8],
        idle_max: Duration,
    ) -> Option<usize> {
        let (mut read_bytes, mut place, now) = (None, 0, self.now());
        while let Some(&Awake { key, read_at, is_streaming }) = self.lanes.listed.get(place) {
            place += 1;
            if is_streaming && now < read_at + STREAM_INTERVAL {
                read_bytes.get_or_insert(0);
                continue;
            }
            match self.look_at_lane(writer, key, buffer) {
                Look::Packet { bytes, is_streaming } => {
                    *read_bytes.get_or_insert(0) += bytes;
                    self.lanes.listed[place - 1] = Awake { key, read_at: now, is_streaming };
                }
                Look::Empty if now < read_at + idle_max => {}
                Look::Empty if self.let_lane_sleep(key) == LaneState::Awake => {}
                Look::Empty => {
                    place -= 1;
                    self.lanes.remove(place);
                }
                Look::Stopped => {
                    place -= 1;
                    self.lanes.remove(place);
                    self.conclude_lane(writer, key);
                }
            }
        }
        read_bytes
    }

    /// The driver may sleep only once all lanes do.
    pub fn let_lanes_sleep(&mut self) -> LaneState {
        while let Some(&Awake { key, .. }) = self.lanes.listed.first() {
            if self.let_lane_sleep(key) == LaneState::Awake {
                return LaneState::Awake;
            }
            self.lanes.remove(0);
        }
        LaneState::Asleep
    }

    /// A client that has gone, or may send no more, can still have frames in its lane.
    pub(super) fn read_lane_to_end(&mut self, key: usize) {
        let session = &mut self.sessions[key];
        session.peer.transport.shut_down_input();
        session.has_socket_ended = true;
        self.lanes.wake(key, self.now());
    }

    fn lane_to_read(&self, key: usize) -> Option<&dyn Lane> {
        let session = self.sessions.get(key).filter(|session| session.reading == Reading::Active);
        session?.peer.transport.lane()
    }

    fn has_socket_ended(&self, key: usize) -> bool {
        self.sessions.get(key).is_some_and(|session| session.has_socket_ended)
    }

    /// No bell comes through a socket that has ended.
    fn let_lane_sleep(&self, key: usize) -> LaneState {
        match self.has_socket_ended(key) {
            true => LaneState::Awake,
            false => self.lane_to_read(key).map_or(LaneState::Asleep, Lane::sleep),
        }
    }

    fn look_at_lane(&mut self, writer: &mut impl Writer<T>, key: usize, buffer: &mut [u8]) -> Look {
        let buffer = &mut buffer[..self.bus.settings.message_bytes_max];
        let Some(lane) = self.lane_to_read(key) else { return Look::Stopped };
        if let Some(bytes) = lane.peek_head(buffer) {
            match self.forward(writer, key, &buffer[..bytes]) {
                Some(Ok(())) => return Look::Packet { bytes, is_streaming: false },
                Some(Err(broken)) => return self.cut_off_lane(key, &*broken),
                None => {}
            }
        }
        let Some(lane) = self.lane_to_read(key) else { return Look::Stopped };
        match lane.read(buffer) {
            Ok(0) if self.has_socket_ended(key) => Look::Stopped,
            Ok(0) => Look::Empty,
            Ok(bytes) => {
                self.route(writer, &[Received { key, bytes: &buffer[..bytes] }], Source::InOrder);
                let is_streaming = bytes < STREAM_PACKET_BYTES
                    && Frame::parse(&buffer[..bytes], Dialect::Long).is_err();
                Look::Packet { bytes, is_streaming }
            }
            Err(broken) => self.cut_off_lane(key, &*broken),
        }
    }

    #[inline(never)]
    fn forward(
        &mut self,
        writer: &mut impl Writer<T>,
        key: usize,
        peeked: &[u8],
    ) -> Option<Forwarded> {
        let Self { bus, context, sessions, router, delivery, .. } = self;
        let (session, last_values) = (&mut sessions[key], &bus.last_values);
        let mut turn =
            Turn { packets: &[], context, delivery, writer, last_values, snapshots_held: None };
        let forwarded = router.forward(&mut turn, peeked, session)?;
        session.note_work(peeked.len());
        Some(forwarded)
    }

    #[cold]
    fn cut_off_lane(&mut self, key: usize, broken: &dyn Error) -> Look {
        let peer = &self.sessions[key].peer;
        self.delivery.with_outbox(&mut self.context, peer, |outbox, _| {
            if outbox.cut_off.is_none() {
                warn!("cannot read from {peer}: {broken}");
            }
            outbox.cut_off_for(Reason::BadLane);
        });
        Look::Stopped
    }

    /// The driver has forgotten a socket that has ended, so this reports the stop or the end in its
    /// place. If the session is read again, here or elsewhere, its driver finds that end once more.
    fn conclude_lane(&mut self, writer: &mut impl Writer<T>, key: usize) {
        if self.has_socket_ended(key) {
            self.sessions[key].has_socket_ended = false;
            match self.sessions[key].reading {
                Reading::Stopping => self.handle_reading_stopped(key),
                _ => self.end_input(writer, key, None),
            }
        }
    }
}
