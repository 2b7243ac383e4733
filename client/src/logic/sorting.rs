//! What becomes of each frame that the broker has written.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use fims_wire::extension::{self, Features, Terms};
use fims_wire::{Dialect, Frame};

use super::Core;
use super::answer::read_subscription_answer;
use super::ledger::Fate;
use super::queue::{Entry, Item};
use super::queues::QueueId;
use super::subscription::is_presence;
use super::waits::WaitId;
use crate::cipher::Scheme;
use crate::owned::Times;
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

/// The [`Terms`] of the next messages, on this process's clock.
#[derive(Default)]
pub(super) struct CurrentTerms {
    commands_expire_at: Option<Instant>,
    pubs_expire_at: Option<Instant>,
    other_members_groups: Vec<Box<[u8]>>,
}

impl CurrentTerms {
    fn expiry_of(&self, frame: &Frame<'_>) -> Option<Instant> {
        if frame.is_pub() { self.pubs_expire_at } else { self.commands_expire_at }
    }
}

impl Core {
    /// Whether the packet is all messages that never expire, so that a reader of everything may use
    /// it where it lies.
    pub fn is_only_messages(&self, mut packet: &[u8]) -> bool {
        if !self.announced.ages.is_empty() || self.gets_unsealed_presence() {
            return false;
        }
        let can_expire = self.terms.commands_expire_at.or(self.terms.pubs_expire_at).is_some();
        while let Ok((frame, rest)) = Frame::split_first(packet, Dialect::Long) {
            if frame.method.is_empty()
                || frame.is_for_broker()
                || self.is_reply_uri(frame.uri)
                || can_expire && self.terms.expiry_of(&frame).is_some()
            {
                return false;
            }
            // The broker's own frames have packets to themselves.
            if !self.has_requested && !can_expire || rest.is_empty() {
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
                Err(flaw) => return self.tell(Some(flaw.into())),
            }
        }
    }

    fn take_frame(&mut self, frame: Frame<'_>) {
        let count = || extension::parse_gap(frame.body);
        match frame.method {
            []
            | extension::FLUSH
            | extension::STATS
            | extension::DROP
            | extension::RESPONDER
            | extension::DESCRIPTOR => self.take_answer(&frame),
            _ if !frame.is_for_broker() => self.take_message(frame),
            extension::TERMS => self.take_terms(frame.body),
            extension::AGES => self.take_ages(&frame),
            extension::GAP => self.tell(count().map(|shed| Error::Gap { shed })),
            extension::REVOKED => self.tell_revoked(frame.uri),
            extension::NO_RESPONDERS if frame.uri.is_empty() => {
                self.tell(count().map(|count| Error::MoreNoResponders { count }))
            }
            extension::DENIED if frame.uri.is_empty() => {
                self.tell(count().map(|count| Error::MoreDenied { count }))
            }
            extension::NO_RESPONDERS => {
                let error =
                    Error::NoResponders { uri: frame.uri.into(), replyto: frame.replyto.into() };
                if !self.fail_request(frame.replyto, &error) && !self.is_reply_uri(frame.replyto) {
                    let reply = Frame { uri: frame.replyto, ..frame };
                    self.queues.deliver(|it| it.matches(&reply), Err(error).into());
                }
            }
            extension::DENIED => {
                let error = Error::Denied { uri: frame.uri.into(), replyto: frame.replyto.into() };
                if !self.fail_request(frame.replyto, &error) {
                    self.tell(Some(error));
                }
            }
            _ => self.tell(None),
        }
    }

    /// `None` is a notice of the broker's that cannot be read.
    fn tell(&mut self, notice: Option<Error>) {
        self.queues.tell_all(&notice.unwrap_or(Error::BadAnswer));
    }

    fn take_message(&mut self, frame: Frame<'_>) {
        let number = Some(self.queues.ledger.arrive());
        if let Some(age) = self.announced.ages.pop_front() {
            let times = Times { age: Some(age), deadline: None };
            let item = self.open(frame, true).map(|value| value.with_times(times));
            let entry = Entry { item, number, expires_at: None };
            return match self.announced.queue {
                Some(queue) => self.queues.deliver_to(queue, entry),
                None => self.queues.deliver(|it| it.wants_last_values && it.matches(&frame), entry),
            };
        }
        if self.is_reply_uri(frame.uri) {
            self.queues.ledger.count(Fate::Handed, 1);
            return self.take_reply(frame);
        }
        let expires_at = self.terms.expiry_of(&frame);
        let times = Times { age: None, deadline: expires_at.filter(|_| !frame.is_pub()) };
        let item = self.open(frame, self.hears_presence).map(|it| it.with_times(times));
        let entry = Entry { expires_at: expires_at.filter(|_| item.is_ok()), item, number };
        self.queues.deliver_job(|it| it.matches(&frame), &self.terms.other_members_groups, entry);
    }

    fn take_terms(&mut self, body: &[u8]) {
        let Some(terms) = Terms::parse(body) else { return self.tell(None) };
        let instant_of = |moment| self.negotiated.clock?.instant_of(moment);
        self.terms = CurrentTerms {
            commands_expire_at: instant_of(terms.commands_expire_at),
            pubs_expire_at: instant_of(terms.pubs_expire_at),
            other_members_groups: terms.other_members_groups,
        };
    }

    fn take_ages(&mut self, frame: &Frame<'_>) {
        let Some(ages) = extension::parse_ages(frame.body) else {
            return self.tell(None);
        };
        self.announced = Announced { ages: ages.into(), queue: number_in(frame.uri) };
        if let (Some(queue), true) = (self.announced.queue, self.announced.ages.is_empty()) {
            self.queues.end_call(queue);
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
            self.queues.deliver_to(queue, Err(error.clone()).into());
            self.queues.end_call(queue);
            return true;
        }
        let wait_id = self.awaited_request(replyto);
        wait_id.map(|wait_id| self.waits.finish(wait_id, Err(error.clone()))).is_some()
    }

    fn take_reply(&mut self, frame: Frame<'_>) {
        if let Some(queue) = self.collector_of(frame.uri) {
            let reply = self.open_reply(frame);
            return self.queues.deliver_to(queue, reply.into());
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
