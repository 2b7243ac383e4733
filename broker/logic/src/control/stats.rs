//! Answering a request for the counters.

use std::sync::Arc;

use fims_wire::{BROKER_NAME, Dialect, Frame, extension};

use crate::peer::Peer;
use crate::report;
use crate::routing::Turn;
use crate::types::{Answer, Transport, Writer};

#[derive(Default)]
pub struct StatsAnswers {
    /// Made once a turn at most, since its cost grows with the number of clients.
    document: Option<Vec<u8>>,
}

impl StatsAnswers {
    pub fn send<T: Transport>(
        &mut self,
        turn: &mut Turn<'_, T, impl Writer<T>>,
        peer: &Arc<Peer<T>>,
        dialect: Dialect,
    ) {
        let (bus, now) = (&turn.context.bus, turn.context.now);
        let document = self.document.get_or_insert_with(|| {
            serde_json::to_vec(&report::stats(bus, now))
                .expect("counters and names always serialise")
        });
        // A client that asks again without reading gets no second one.
        let has_allowance = peer.outbox.lock().backlog().has_allowance();
        let allowance = if has_allowance { None } else { bus.allowances.take(document.len()) };
        let part = Frame {
            method: extension::STATS,
            uri: extension::STATS_CONTINUES,
            process_name: BROKER_NAME,
            ..Frame::default()
        };
        let mut bodies =
            document.chunks(bus.settings.message_bytes_max - part.encoded_len(dialect)).peekable();
        while let Some(body) = bodies.next()
            && peer.outbox.lock().is_open()
        {
            let uri = if bodies.peek().is_some() { part.uri } else { &[] };
            let answer = Answer::new(Frame { uri, body, ..part }, dialect);
            turn.answer(peer, Answer { allowance: allowance.clone(), ..answer });
        }
    }
}
