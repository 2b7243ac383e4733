//! Questions for the broker itself. One is in flight at a time: an answer names no question, and a
//! subscription list depends on whether the one before it was accepted.

use std::collections::VecDeque;

use fims_wire::Frame;
use fims_wire::extension::{self, Features};

use super::queues::QueueId;
use super::subscription::OwnedSubscription;
use super::subscription_list::Edit;
use super::waits::WaitId;
use crate::Error;

/// No answer of a broker's comes near this, even the counters of its most clients.
const ANSWER_BYTES_MAX: usize = 64 << 20;

pub enum Question {
    Edit(Edit),
    Flush,
    #[cfg(feature = "stats")]
    Stats,
    /// They follow the answer, and go to this queue.
    LastValues(QueueId, Vec<OwnedSubscription>),
    /// One step of dropping last values.
    Drop {
        list: Vec<OwnedSubscription>,
        from: Vec<u8>,
    },
    Responder(Vec<u8>),
    Descriptor,
}

impl Question {
    /// Beside those that its list needs.
    pub(super) fn features(&self) -> Features {
        match self {
            Self::Edit(_) => Features::empty(),
            Self::Flush => Features::FLUSH,
            #[cfg(feature = "stats")]
            Self::Stats => Features::STATS,
            Self::LastValues(..) | Self::Drop { .. } => Features::LAST_VALUES,
            Self::Responder(_) => Features::WAIT,
            Self::Descriptor => Features::DESCRIPTOR,
        }
    }

    pub(super) fn answer_method(&self) -> &'static [u8] {
        match self {
            Self::Edit(_) | Self::LastValues(..) => b"",
            Self::Drop { .. } => extension::DROP,
            Self::Responder(_) => extension::RESPONDER,
            Self::Descriptor => extension::DESCRIPTOR,
            Self::Flush => extension::FLUSH,
            #[cfg(feature = "stats")]
            Self::Stats => extension::STATS,
        }
    }
}

/// Reads the answer to [`Question::Drop`]: how many went, and the key to go on from.
pub fn read_drop_answer(body: &[u8]) -> Result<(u64, Option<Vec<u8>>), Error> {
    let mut parts = body.splitn(2, |&byte| byte == b' ');
    let count = parts.next().and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
    Ok((count.ok_or(Error::BadAnswer)?, parts.next().map(Vec::from)))
}

#[derive(Default)]
pub struct Questions {
    waiting: VecDeque<(WaitId, Question)>,
    is_first_sent: bool,
    /// The parts of the first one's answer, so far.
    answer: Vec<u8>,
}

impl Questions {
    pub fn push(&mut self, wait_id: WaitId, question: Question) {
        self.waiting.push_back((wait_id, question));
    }

    pub fn pop(&mut self) -> Option<(WaitId, Question)> {
        (self.is_first_sent, self.answer) = (false, Vec::new());
        self.waiting.pop_front()
    }

    pub fn contains(&self, wait_id: WaitId) -> bool {
        self.waiting.iter().any(|&(other, _)| other == wait_id)
    }

    pub fn first(&self) -> Option<&Question> {
        self.waiting.front().map(|(_, question)| question)
    }

    pub fn unsent(&self) -> Option<&Question> {
        self.first().filter(|_| !self.is_first_sent)
    }

    pub fn mark_sent(&mut self) {
        self.is_first_sent = true;
    }

    pub fn ask_again(&mut self) {
        self.is_first_sent = false;
    }

    /// Forgets a question that has not been sent. A removal goes ahead though nobody waits for it.
    pub fn withdraw(&mut self, wait_id: WaitId) {
        let place = self.waiting.iter().position(|(other, question)| {
            *other == wait_id && !matches!(question, Question::Edit(edit) if edit.only_removes())
        });
        if let Some(place) = place.filter(|&place| place > 0 || !self.is_first_sent) {
            self.waiting.remove(place);
        }
    }

    /// Gives the body of the first question's answer, once this frame completes it.
    pub fn take_part(&mut self, part: &Frame<'_>) -> Option<Result<Vec<u8>, Error>> {
        let (_, question) = self.waiting.front().filter(|_| self.is_first_sent)?;
        if self.answer.len() <= ANSWER_BYTES_MAX {
            self.answer.extend_from_slice(part.body);
        }
        if (part.method, part.uri) == (extension::STATS, extension::STATS_CONTINUES) {
            return None;
        }
        // Any question can be refused as a subscription is.
        let is_sound = [question.answer_method(), b""].contains(&part.method)
            && self.answer.len() <= ANSWER_BYTES_MAX;
        Some(if is_sound { Ok(std::mem::take(&mut self.answer)) } else { Err(Error::BadAnswer) })
    }
}
