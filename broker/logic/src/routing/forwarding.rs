//! A large message from one lane to one other, with no copy in between.
//!
//! Its sender can change the body while that is read, so it is read only once. With a second
//! subscriber, or anything else that is unusual, the frame is left to be copied and routed as any other.

use fims_wire::stats::Inbound;
use fims_wire::{Dialect, Frame};

use super::recent::Handling;
use super::router::{Router, missing_field};
use super::target::Target;
use super::turn::Turn;
use crate::peer::Session;
use crate::types::{Forwarded, Transport, Writer};

impl<T: Transport> Router<T> {
    /// `peeked` is as long as the next frame of the session's lane, and has only its header and
    /// strings. After `None` nothing has been taken or counted.
    pub fn forward(
        &mut self,
        turn: &mut Turn<'_, T, impl Writer<T>>,
        peeked: &[u8],
        session: &Session<T>,
    ) -> Option<Forwarded> {
        let frame = Frame::parse(peeked, Dialect::Long).ok()?;
        let (head, bytes) = (&peeked[..peeked.len() - frame.body.len()], peeked.len());
        let frame = Frame { body: &[], ..frame };
        if frame.is_for_broker() || missing_field(&frame).is_some() || !session.deadline.is_empty()
        {
            return None;
        }
        let strings = &head[Dialect::Long.header_bytes()..][..frame.method.len() + frame.uri.len()];
        let edition = turn.load_table();
        let found = self.recent.find((&edition, turn.last_values), session, &frame, strings);
        let Ok((
            [Target { peer, group: None, is_passive: false, .. }],
            _,
            Handling::Plain | Handling::NotRetained,
        )) = found
        else {
            return None;
        };
        let peer = peer.upgrade().filter(|peer| !peer.has_left())?;
        let Turn { context, delivery, writer, .. } = turn;
        let now = context.now;
        let forwarded = delivery.with_outbox(context, &peer, |outbox, bus| {
            let to = &peer.transport;
            let is_lane = to.lane().is_some() && to.descriptor().is_none();
            let frame = (&session.peer.transport, head, bytes);
            let forward = || is_lane.then(|| writer.forward(frame, to))?;
            outbox.forward((bytes, forward), (&bus.settings, now))
        })?;
        let mut tally = Inbound::default();
        (tally.received, tally.routed, tally.bytes) = (1, 1, bytes as u64);
        session.peer.profile.lock().inbound += tally;
        Some(forwarded)
    }
}
