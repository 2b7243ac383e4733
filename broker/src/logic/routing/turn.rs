use std::sync::Arc;

use crate::logic::bus::Context;
use crate::logic::delivery::Delivery;
use crate::logic::peer::Peer;
use crate::logic::types::{Answer, Received, Transport, Writer};

/// The packets that a worker is handling now, and what it needs to write to clients meanwhile.
pub struct Turn<'a, T, W> {
    pub packets: &'a [Received<'a>],
    pub context: &'a mut Context<T>,
    pub delivery: &'a mut Delivery<T>,
    pub writer: &'a mut W,
}

impl<T: Transport, W: Writer<T>> Turn<'_, T, W> {
    pub fn answer(&mut self, peer: &Arc<Peer<T>>, answer: Answer) {
        self.delivery.answer(self.context, self.writer, peer, answer);
    }
}
