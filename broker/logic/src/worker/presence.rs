//! Publishing that a client has come or gone.

use super::Worker;
use crate::bus::Presence;
use crate::peer::Peer;
use crate::routing::{Router, Turn};
use crate::types::{Reason, Received, Transport, Writer};

impl<T: Transport> Worker<T> {
    pub(super) fn publish_down(
        &mut self,
        writer: &mut impl Writer<T>,
        peer: &Peer<T>,
        reason: Reason,
    ) {
        if peer.profile.lock().is_dormant {
            return;
        }
        let Self { bus, context, delivery, router, .. } = self;
        let last_values = &bus.last_values;
        let mut turn =
            Turn { packets: &[], context, delivery, writer, last_values, snapshots_held: None };
        publish(&mut turn, router, peer, Some(reason));
    }
}

/// Publishes an `up`, or with a reason a `down`, after all that has been routed.
#[cold]
pub fn publish<T: Transport>(
    turn: &mut Turn<'_, T, impl Writer<T>>,
    router: &mut Router<T>,
    peer: &Peer<T>,
    gone: Option<Reason>,
) {
    let key = turn.context.bus.legacy_key.as_ref();
    let Some(Presence { uri, frame }) = Presence::of(peer, gone, key) else { return };
    router.flush(turn);
    let Turn { context, delivery, writer, last_values, .. } = turn;
    let snapshots_held = Some(last_values.hold_snapshots());
    last_values.set_presence(uri.as_bytes(), gone.is_none().then_some((&frame, context.now)));
    // The key names a lossless sender, and this has none.
    let packets = &[Received { key: 0, bytes: &frame }];
    router.publish(&mut Turn {
        packets,
        context,
        delivery,
        writer: *writer,
        last_values,
        snapshots_held,
    });
}
