//! A lane with no memory behind it. What the client reads is in the wire's one stream either way.

use std::cell::{RefCell, RefMut};
use std::collections::VecDeque;

use fims_broker_logic::{Lane, LaneState, Rings};
use fims_wire::extension::Receipts;
use fims_wire::{Dialect, Frame};

use crate::client::Sent;
use crate::driver::FakeSocket;

thread_local! {
    /// What the broker has read from each client's lane, or that it found nothing to read, in order.
    pub static TAKEN: RefCell<Vec<(usize, Option<Sent>)>> = RefCell::default();
}

#[derive(Default)]
pub struct FakeLane {
    pub up: VecDeque<Sent>,
    pub is_awake: bool,
    /// It can be read only up to the packet with this number.
    pub spoilt_at: Option<usize>,
    pub has_failed: bool,
    pub has_user: bool,
}

impl FakeSocket {
    pub fn fake_lane(&self) -> RefMut<'_, FakeLane> {
        RefMut::map(self.0.borrow_mut(), |wire| wire.lane.as_mut().unwrap())
    }
}

impl Lane for FakeSocket {
    fn read(&self, buffer: &mut [u8]) -> Result<usize, Box<dyn std::error::Error>> {
        let client = self.0.borrow().client;
        let (mut lane, mut bytes) = (self.fake_lane(), 0);
        while let Some(next) = lane.up.front()
            && lane.spoilt_at.is_none_or(|number| next.number < number)
            && let Some(place) = buffer.get_mut(bytes..bytes + next.bytes.len())
        {
            place.copy_from_slice(&next.bytes);
            bytes += place.len();
            TAKEN.with_borrow_mut(|taken| taken.push((client, lane.up.pop_front())));
        }
        lane.has_failed |= bytes == 0 && !lane.up.is_empty();
        if bytes == 0 {
            TAKEN.with_borrow_mut(|taken| taken.push((client, None)));
        }
        if lane.has_failed { Err("it is spoilt".into()) } else { Ok(bytes) }
    }

    fn peek_head(&self, buffer: &mut [u8]) -> Option<usize> {
        let lane = self.fake_lane();
        let next =
            lane.up.front().filter(|next| lane.spoilt_at.is_none_or(|at| next.number < at))?;
        let frame = Frame::parse(&next.bytes, Dialect::Long).ok()?;
        let head = &next.bytes[..next.bytes.len() - frame.body.len()];
        let place = buffer.get_mut(..next.bytes.len()).filter(|_| next.number % 3 > 0)?;
        place.fill(b'?');
        place[..head.len()].copy_from_slice(head);
        Some(place.len())
    }

    fn sleep(&self) -> LaneState {
        let mut lane = self.fake_lane();
        lane.is_awake &= !lane.up.is_empty();
        if lane.up.is_empty() { LaneState::Asleep } else { LaneState::Awake }
    }

    fn gather_bytes_max(&self) -> usize {
        usize::MAX
    }

    fn resume(&self) {}

    fn receipts(&self) -> Receipts {
        self.0.borrow().reader.receipts
    }

    fn note_socket_packet_routed(&self) {}

    fn has_user(&self) -> bool {
        self.fake_lane().has_user
    }

    fn position(&self) -> [u64; 2] {
        [0, self.0.borrow().written.len() as u64]
    }

    fn has_spare_pages(&self) -> bool {
        false
    }

    fn release_pages(&self, _rings: Rings) {}
}
