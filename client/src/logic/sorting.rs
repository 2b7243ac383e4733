//! What becomes of each frame that the broker has written.

use std::collections::VecDeque;
use std::time::Duration;

use fims_wire::extension::{self, Features};
use fims_wire::{Dialect, Frame};

use super::Core;
use super::answer::read_subscription_answer;
use super::queue::{Item, QueueId};
use super::subscription::is_presence;
use super::waits::WaitId;
use crate::cipher::Scheme;
use crate::{Error, OwnedFrame};

/// The segment of a reply URI that says that every reply is wanted.
pub(super) const ALL_REPLIES: &str = "/all/";

/// The last values that the broker has announced, and that are the next messages.
#[derive(Default)]
pub(super) struct Announced {
    ages: VecDeque<Duration>,
    /// Without one they are for every subscription that wants them, after a reconnection.
    queue: Option<QueueId>,
}

impl Core {
    /// Whether the packet is all messages, so that a reader of everything may use it where it lies.
    pub fn is_only_messages(&self, mut packet: &[u8]) -> bool {
        if !self.announced.ages.is_empty() || self.gets_unsealed_presence() {
            return false;
        }
        while let Ok((frame, rest)) = Frame::split_first(packet, Dialect::Long) {
            if frame.method.is_empty() || frame.is_for_broker() || self.is_reply_uri(frame.uri) {
                return false;
            }
            // The broker's own frames have packets to themselves.
            if !self.has_requested || rest.is_empty() {
                return true;
            }
            packet = rest;
        }
        false
    }

    pub fn take_packet(&mut self, mut packet: &[u8]) {
        while !packet.is_empty() {
            match Frame::split_first(packet, Dialect::Long) {
                Ok((frame, rest)) => {
                    self.take_frame(frame);
                    packet = rest;
                }
                Err(flaw) => return self.queues.tell_all(&flaw.into()),
            }
        }
    }

    fn take_frame(&mut self, frame: Frame<'_>) {
        match frame.method {
            [] | extension::FLUSH | extension::STATS | extension::DROP | extension::RESPONDER => {
                self.take_answer(&frame)
            }
            extension::AGES => self.take_ages(&frame),
            extension::GAP => self.queues.tell_all(
                &extension::parse_gap(frame.body)
                    .map_or(Error::BadAnswer, |shed| Error::Gap { shed }),
            ),
            extension::NO_RESPONDERS => {
                let error =
                    Error::NoResponders { uri: frame.uri.into(), replyto: frame.replyto.into() };
                if !self.fail_request(frame.replyto, &error) && !self.is_reply_uri(frame.replyto) {
                    self.queues.deliver(&Frame { uri: frame.replyto, ..frame }, Err(error));
                }
            }
            extension::DENIED => {
                let error = Error::Denied { uri: frame.uri.into(), replyto: frame.replyto.into() };
                if !self.fail_request(frame.replyto, &error) {
                    self.queues.tell_all(&error);
                }
            }
            _ if frame.is_for_broker() => self.queues.tell_all(&Error::BadAnswer),
            _ => match self.announced.ages.pop_front() {
                Some(age) => self.take_last_value(frame, age),
                None if self.is_reply_uri(frame.uri) => self.take_reply(frame),
                None => {
                    let item = self.open(frame, self.hears_presence);
                    self.queues.deliver(&frame, item)
                }
            },
        }
    }

    fn take_ages(&mut self, frame: &Frame<'_>) {
        let Some(ages) = extension::parse_ages(frame.body) else {
            return self.queues.tell_all(&Error::BadAnswer);
        };
        self.announced = Announced { ages: ages.into(), queue: number_in(frame.uri) };
        if let (Some(queue), true) = (self.announced.queue, self.announced.ages.is_empty()) {
            self.queues.end_call(queue);
        }
    }

    fn take_last_value(&mut self, frame: Frame<'_>, age: Duration) {
        let item = self.open(frame, true).map(|value| value.with_age(Some(age)));
        match self.announced.queue {
            Some(queue) => self.queues.deliver_to(queue, item),
            None => {
                self.queues.deliver_where(|it| it.wants_last_values && it.matches(&frame), item)
            }
        }
    }

    /// The broker has no key to seal with, so what it publishes itself is plain. That is believed
    /// only if it was asked for, and of a broker that lets no client send there.
    fn open(&mut self, frame: Frame<'_>, is_presence_wanted: bool) -> Item {
        if is_presence_wanted && self.trusts_unsealed_presence() && is_presence(&frame) {
            return Ok(OwnedFrame::copy_of(frame));
        }
        Ok(OwnedFrame::copy_of(Frame { body: self.decryptor.decrypt(frame)?, ..frame }))
    }

    fn open_reply(&mut self, frame: Frame<'_>) -> Item {
        Ok(OwnedFrame::copy_of(Frame { body: self.decryptor.decrypt_reply(frame)?, ..frame }))
    }

    fn trusts_unsealed_presence(&self) -> bool {
        matches!(self.encoder.scheme, Scheme::Sealed(_))
            && self.negotiated.features.contains(Features::PRESENCE)
    }

    fn gets_unsealed_presence(&self) -> bool {
        self.hears_presence && self.trusts_unsealed_presence()
    }

    /// Says whether anything was waiting for a reply there.
    fn fail_request(&mut self, replyto: &[u8], error: &Error) -> bool {
        if let Some(queue) = self.collector_of(replyto) {
            self.queues.deliver_to(queue, Err(error.clone()));
            self.queues.end_call(queue);
            return true;
        }
        let wait_id = self.awaited_request(replyto);
        wait_id.map(|wait_id| self.waits.finish(wait_id, Err(error.clone()))).is_some()
    }

    fn take_reply(&mut self, frame: Frame<'_>) {
        if let Some(queue) = self.collector_of(frame.uri) {
            let reply = self.open_reply(frame);
            return self.queues.deliver_to(queue, reply);
        }
        let Some(wait_id) = self.awaited_request(frame.uri) else {
            return log::debug!("a late reply to {} was discarded", frame.uri.escape_ascii());
        };
        match self.open_reply(frame) {
            Ok(reply) => self.waits.finish(wait_id, Ok(reply.into_bytes())),
            // A forgery must not keep the true reply out.
            Err(refusal) => self.waits.note_refusal(wait_id, refusal),
        }
    }

    fn take_answer(&mut self, frame: &Frame<'_>) {
        match self.questions.take_part(frame) {
            Some(Ok(body)) if frame.method.is_empty() => {
                let verdict = read_subscription_answer(&self.encoder.scheme, &body);
                self.settle_first(verdict.map(|()| Vec::new()));
            }
            Some(outcome) => self.settle_first(outcome),
            None => {}
        }
    }

    fn is_reply_uri(&self, uri: &[u8]) -> bool {
        self.has_requested && uri.starts_with(self.subscriptions.reply_prefix().as_bytes())
    }

    fn awaited_request(&self, uri: &[u8]) -> Option<WaitId> {
        let number =
            uri.strip_prefix(self.subscriptions.reply_prefix().as_bytes())?.strip_prefix(b"/")?;
        let wait_id = number_in(number)?;
        (self.waits.is_unfinished(wait_id) && !self.questions.contains(wait_id)).then_some(wait_id)
    }

    /// The queue that collects every reply to this URI.
    fn collector_of(&self, uri: &[u8]) -> Option<QueueId> {
        let rest = uri.strip_prefix(self.subscriptions.reply_prefix().as_bytes())?;
        number_in(rest.strip_prefix(ALL_REPLIES.as_bytes())?)
            .filter(|&queue| self.queues.is_for_call(queue))
    }
}

fn number_in(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.parse().ok()
}
