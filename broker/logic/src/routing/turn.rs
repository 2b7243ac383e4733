use std::sync::Arc;

use crate::bus::{Context, Edition, LastValues};
use crate::delivery::Delivery;
use crate::peer::Peer;
use crate::types::sync::{Loaded, RwLockReadGuard};
use crate::types::{Answer, Received, Transport, Writer};

/// The packets that a worker is handling now, and what it needs to write to clients meanwhile.
pub struct Turn<'a, T, W> {
    pub packets: &'a [Received<'a>],
    pub context: &'a mut Context<T>,
    pub delivery: &'a mut Delivery<T>,
    pub writer: &'a mut W,
    /// The bus's own, borrowed apart from the context so that its locks can be held.
    pub last_values: &'a LastValues,
    /// From loading the table until the router's next flush, on a bus that retains.
    pub snapshots_held: Option<RwLockReadGuard<'a, ()>>,
}

impl<T: Transport, W: Writer<T>> Turn<'_, T, W> {
    pub fn answer(&mut self, peer: &Arc<Peer<T>>, answer: Answer) {
        self.delivery.answer(self.context, self.writer, peer, answer);
    }

    #[inline]
    pub(super) fn load_table(&mut self) -> Loaded<Edition<T>> {
        if self.last_values.retains_any() {
            self.snapshots_held = Some(self.last_values.hold_snapshots());
        }
        self.context.bus.routes.load()
    }
}
