//! Notices that the client has caused, and may never read. Past the first few they are only counted,
//! so that they neither pile up nor get it cut off.

use fims_wire::{Frame, extension};

use super::{Outbox, write_answer};
use crate::types::{Answer, Transport, Writer};

/// Well under what gets a client cut off while the backlogs are full.
const WAITING_BYTES_MAX: usize = 2048;

#[derive(Clone, Copy)]
pub enum Notice {
    NoResponders,
    Denied,
    /// Only counted for a client that has a descriptor, where it has no place among the messages.
    Gap,
}

impl Notice {
    const ALL: [Self; 3] = [Self::NoResponders, Self::Denied, Self::Gap];

    pub fn method(self) -> &'static [u8] {
        [extension::NO_RESPONDERS, extension::DENIED, extension::GAP][self as usize]
    }
}

impl Outbox {
    /// Writes, queues or counts one.
    pub fn notify<T: Transport>(
        &mut self,
        (writer, transport): (&mut impl Writer<T>, &T),
        notice: Notice,
        answer: Answer,
    ) {
        if transport.descriptor().is_some() {
            // In the backlog it would hold up messages that have another way to go.
            let is_untold = write_answer(writer, transport, &answer).is_some();
            self.untold[notice as usize] += u64::from(is_untold);
            self.ask_for_review();
        } else if self.backlog.answer_bytes() > WAITING_BYTES_MAX {
            self.untold[notice as usize] += 1;
        } else {
            self.answer((writer, transport), answer);
        }
    }

    /// Writes or queues the counts, if there is room for them.
    pub fn tell_counts<T: Transport>(&mut self, (writer, transport): (&mut impl Writer<T>, &T)) {
        for notice in Notice::ALL {
            let count @ 1.. = self.untold[notice as usize] else { continue };
            let body = count.to_string();
            let frame =
                Frame { method: notice.method(), body: body.as_bytes(), ..Frame::default() };
            let answer = Answer::new(frame, self.dialect);
            match transport.descriptor() {
                Some(_) if write_answer(writer, transport, &answer).is_some() => return,
                Some(_) => {}
                None if self.backlog.answer_bytes() > WAITING_BYTES_MAX => return,
                None => self.answer((writer, transport), answer),
            }
            self.untold[notice as usize] = 0;
        }
    }
}
