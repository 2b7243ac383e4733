//! Turning a client's messages to its descriptor.
//!
//! Two answers join the backlog. The first carries the channel, so it follows all earlier messages.
//! The second is never sent: it keeps later ones waiting until the descriptor is ready for them. As
//! answers, both cross a takeover with no record of their own.

use std::io::ErrorKind;

use fims_wire::{Dialect, Frame, extension};

use super::writing::Told;
use super::{Outbox, write_answer};
use crate::types::{Answer, Stop, Transport, Writer};

const BARRIER: &[u8] = b"barrier";

impl Outbox {
    pub fn redirect(&mut self) {
        if self.is_closed {
            return;
        }
        for uri in [&[], BARRIER] {
            self.queue_answer(answer(uri, "", self.dialect));
        }
    }

    /// The barrier is none. It can wait for a program that reads nothing until it has its answer.
    pub(super) fn has_answers_to_write(&self) -> bool {
        let is_barrier =
            |frame: Frame<'_>| (frame.method, frame.uri) == (extension::DESCRIPTOR, BARRIER);
        !self
            .backlog
            .waiting_answers()
            .all(|it| Frame::parse(&it.bytes, self.dialect).is_ok_and(is_barrier))
    }

    /// Writes the backlog's next answer, or does what it stands for.
    pub(super) fn carry_out<T: Transport>(
        &self,
        (writer, transport): (&mut impl Writer<T>, &T),
        next: &Answer,
    ) -> Option<Stop> {
        let frame = Frame::parse(&next.bytes, self.dialect).ok();
        let why_not =
            match (frame.filter(|it| it.method == extension::DESCRIPTOR), transport.descriptor()) {
                (None, _) => return write_answer(writer, transport, next),
                (Some(Frame { uri: BARRIER, .. }), descriptor) => return descriptor?.prepare(),
                (Some(_), Some(_)) => "this client has one already".to_owned(),
                (Some(_), None) => match transport.open_descriptor(&next.bytes).err()? {
                    error if error.kind() == ErrorKind::WouldBlock => return Some(Stop::Full),
                    error => format!("the broker cannot make a channel: {error}"),
                },
            };
        write_answer(writer, transport, &answer(&[], &why_not, self.dialect))
    }

    /// The client gives back all that it has not read, and its receipts say no more of that.
    pub(super) fn begin_with_descriptor(&mut self) {
        self.writing.unread.forget();
        (self.writing.told, self.writing.window) = (Told::Nothing, None);
    }
}

fn answer(uri: &[u8], body: &str, dialect: Dialect) -> Answer {
    let (method, body) = (extension::DESCRIPTOR, body.as_bytes());
    Answer::new(Frame { method, uri, body, ..Frame::default() }, dialect)
}
