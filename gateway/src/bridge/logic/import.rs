//! From NATS to the bus.

use std::time::{Duration, Instant};

use fims_client::Frame;
use fims_os::uri::is_safe_for_existing_clients;
use fims_wire::Dialect;
use fims_wire::seal::is_sealed;
use fims_wire::uri::{REPLY_PREFIX, covers, segments};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::headers::Headers;
use super::protocol::Message;
use super::routes::Route;
use super::stamp::Place;
use super::time::Lifetime;
use super::trails::{TRAIL_MAX, Trail};
use super::{Border, Now, names};
use crate::bridge::ledger::{Direction, Loss};
use crate::queue::Queued;

/// For a sender that gives none.
const PROCESS_NAME: &[u8] = b"nats";

/// Any client can name one, and routes keep them.
const REPLY_SUBJECT_BYTES_MAX: usize = 512;

/// Keeps a deadline within what a clock can represent.
const TIMEOUT_MAX: Duration = Duration::from_secs(365 * 24 * 3600);

/// A frame for the bus.
pub struct Delivery {
    encoded: Vec<u8>,
    /// `None` for a `pub`, which is better late than never.
    pub lifetime: Option<Lifetime>,
    /// It is kept only if the bus has other bridges.
    pub trail: Trail,
}

impl Delivery {
    pub fn frame(&self) -> Frame<'_> {
        Frame::parse(&self.encoded, Dialect::Long).expect("it was encoded here")
    }
}

impl Queued for Delivery {
    fn is_pub(&self) -> bool {
        self.lifetime.is_none()
    }

    fn bytes(&self) -> usize {
        self.encoded.len()
    }
}

/// What a JetStream stream answers to any request that it stores, or fails to store.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "only its shape matters")]
struct StreamAcknowledgement {
    stream: String,
    seq: u64,
    duplicate: Option<IgnoredAny>,
    domain: Option<IgnoredAny>,
    error: Option<IgnoredAny>,
    val: Option<IgnoredAny>,
    batch: Option<IgnoredAny>,
    count: Option<IgnoredAny>,
}

fn is_stream_acknowledgement(Message { headers, payload, .. }: &Message<'_>) -> bool {
    headers.is_empty()
        && payload.starts_with(b"{")
        && serde_json::from_slice::<StreamAcknowledgement>(payload).is_ok()
}

impl Border {
    /// What to send on the bus, if anything.
    pub fn import(
        &mut self,
        message: &Message<'_>,
        arrived: Instant,
        now: Now,
    ) -> Option<Delivery> {
        let outcome =
            Headers::read(message.headers).ok_or(Loss::Malformed).and_then(|headers| match message
                .subject
                .starts_with(self.inbox.as_bytes())
            {
                true => self.import_reply(message, headers, arrived, now),
                false => self.import_named(message, headers, arrived, now),
            });
        outcome
            .map_err(|loss| self.ledger.lose(Direction::Import, loss, 1, message.subject))
            .ok()?
    }

    /// NATS spares a connection its own messages, but not those of the bridge's other connection.
    pub fn is_echo(&self, message: &Message<'_>) -> bool {
        let stamp = Headers::read(message.headers).and_then(|headers| headers.stamp);
        stamp.is_some_and(|stamp| stamp.origin == self.origin)
            && !message.subject.starts_with(self.inbox.as_bytes())
    }

    fn import_reply<'a>(
        &mut self,
        message: &Message<'a>,
        mut headers: Headers<'a>,
        arrived: Instant,
        now: Now,
    ) -> Result<Option<Delivery>, Loss> {
        let inbox = message.subject;
        if headers.status.starts_with(b"503") {
            let unreplied = self.exported_requests.close(inbox);
            self.give_up(Direction::Export, unreplied);
        }
        if !headers.status.is_empty() || is_stream_acknowledgement(message) {
            return Ok(None);
        }
        // A reply on the bus cannot say that it is a failure, and another responder may yet succeed.
        if let Some(error) = headers.service_error {
            let uri =
                self.exported_requests.awaiting_reply(inbox).map_or(inbox, |route| &route.uri);
            self.ledger.lose(
                Direction::Import,
                Loss::ServiceError,
                1,
                &[uri, b": ", error].concat(),
            );
            return Ok(None);
        }
        let route = self.exported_requests.for_reply(inbox, now.instant).ok_or(Loss::LateReply)?;
        let (uri, is_verbatim) = (route.to.clone(), route.is_verbatim);
        // Some NATS clients reply with the request's own headers.
        if headers.stamp.is_some_and(|stamp| stamp.origin == self.origin) {
            headers = Headers { username: headers.username, ..Headers::default() };
        }
        if headers.method.is_empty() {
            headers.method = b"set".into();
        }
        self.delivery(message, &headers, (&uri, is_verbatim), arrived, now).map(Some)
    }

    fn import_named<'a>(
        &mut self,
        message: &Message<'a>,
        mut headers: Headers<'a>,
        arrived: Instant,
        now: Now,
    ) -> Result<Option<Delivery>, Loss> {
        let subject = str::from_utf8(message.subject).or(Err(Loss::Malformed))?;
        let mut shared = names::uri_of(&self.policy.root, subject).ok_or(Loss::Malformed)?;
        if !headers.uri.is_empty() {
            // NATS's permissions have seen only the subject.
            if !segments(&headers.uri).eq(segments(&shared)) {
                return Err(Loss::Malformed);
            }
            shared = headers.uri.to_vec();
        }
        if headers.method.is_empty() {
            headers.method = if message.reply.is_some() { b"get" } else { b"pub" }.into();
        }
        let uri = names::unmounted(&self.policy.mount, &shared).ok_or(Loss::Malformed)?;
        if !self.policy.import.allows(&headers.method, uri) || covers(REPLY_PREFIX.as_bytes(), uri)
        {
            return Err(Loss::Unlisted);
        }
        // A C program reads a URI only up to a NUL, which would make that another spelling.
        if !is_safe_for_existing_clients(uri) || uri.contains(&0) || !headers.status.is_empty() {
            return Err(Loss::Malformed);
        }
        let is_local = |origin| origin == self.origin || self.siblings.contains(&origin);
        if headers.via.len() >= TRAIL_MAX || headers.trail().any(is_local) {
            self.ledger.note_returned(uri);
            return Ok(None);
        }
        if let Some(stamp) = headers.stamp.filter(|stamp| stamp.count > 0) {
            match self.heard.follow(stamp, &headers.method, &shared) {
                Place::After { missing } => {
                    self.ledger.lose(Direction::Import, Loss::Missing, missing, message.subject)
                }
                Place::Repeated => return Ok(None),
                Place::Overtaken => return Err(Loss::Stale),
            }
        }
        self.delivery(message, &headers, (uri, self.policy.mount.is_empty()), arrived, now)
            .map(Some)
    }

    /// `is_verbatim` says whether the URI is the one that its sender gave it.
    fn delivery(
        &mut self,
        message: &Message<'_>,
        headers: &Headers<'_>,
        (uri, is_verbatim): (&[u8], bool),
        arrived: Instant,
        now: Now,
    ) -> Result<Delivery, Loss> {
        let is_sealed = is_sealed(message.payload);
        let own_replyto = message
            .reply
            .filter(|_| !is_sealed)
            .map(|_| format!("{}/{}", self.reply_prefix, self.imported_requests.fresh_number()));
        let frame = Frame {
            method: &headers.method,
            uri,
            replyto: match &own_replyto {
                Some(replyto) => replyto.as_bytes(),
                None if is_sealed => &headers.replyto,
                None => b"",
            },
            process_name: if headers.process_name.is_empty() {
                PROCESS_NAME
            } else {
                &headers.process_name
            },
            username: &headers.username,
            body: message.payload,
        };
        if is_sealed && !(is_verbatim && self.can_keep(frame.replyto, message)) {
            return Err(Loss::Sealed);
        }
        let has_bad_reply = message.reply.is_some_and(|reply| !self.may_reply_to(reply))
            || !frame.replyto.is_empty() && !is_safe_for_existing_clients(frame.replyto);
        if frame.is_for_broker() || has_bad_reply {
            return Err(Loss::Malformed);
        }
        let lifetime =
            (!frame.is_pub()).then(|| self.lifetime(headers, arrived, now)).transpose()?;
        let mut encoded = Vec::with_capacity(frame.encoded_len(Dialect::Long));
        frame.append_to(&mut encoded, Dialect::Long).map_err(|_| Loss::Oversized)?;
        if let Some(reply) = message.reply.filter(|_| !frame.replyto.is_empty()) {
            let (from, to) = (frame.replyto.into(), reply.into());
            let route = Route { from, to, uri: uri.into(), is_verbatim: is_sealed };
            let unreplied = self.imported_requests.open(route, now.instant);
            self.give_up(Direction::Import, unreplied);
        }
        let trail = if self.siblings.is_empty() { Trail::new() } else { headers.trail().collect() };
        Ok(Delivery { encoded, lifetime, trail })
    }

    /// Whether the replies to a sealed frame would be heard, and be its caller's alone.
    fn can_keep(&self, replyto: &[u8], message: &Message<'_>) -> bool {
        fn inbox_of(subject: &[u8]) -> Option<&[u8]> {
            subject.rsplitn(2, |&byte| byte == b'.').nth(1)
        }
        let is_anothers = |route: &Route| inbox_of(&route.to) != message.reply.and_then(inbox_of);
        replyto.is_empty()
            || self.policy.mount.is_empty()
                && covers(REPLY_PREFIX.as_bytes(), replyto)
                && !covers(self.reply_prefix.as_bytes(), replyto)
                && !self.imported_requests.awaiting_reply(replyto).is_some_and(is_anothers)
    }

    /// A reply under the root would be a command to some bus, with this bridge's rights.
    fn may_reply_to(&self, subject: &[u8]) -> bool {
        let Ok(subject) = str::from_utf8(subject) else { return false };
        subject.len() <= REPLY_SUBJECT_BYTES_MAX
            && !subject.contains(char::is_whitespace)
            && !names::is_under(&self.policy.root, subject)
    }

    fn lifetime(
        &self,
        headers: &Headers<'_>,
        arrived: Instant,
        now: Now,
    ) -> Result<Lifetime, Loss> {
        let stamp = headers.stamp.filter(|_| self.policy.clocks_agree);
        let ahead_ms = stamp.map_or(0, |stamp| stamp.time_ms.saturating_sub(now.unix_ms));
        if Duration::from_millis(ahead_ms) > self.policy.stale_after {
            self.ledger.note_clock_ahead(ahead_ms);
        }
        let by_stamp = stamp.map_or(0, |stamp| now.unix_ms.saturating_sub(stamp.time_ms));
        let age = Duration::from_millis(by_stamp).max(now.instant - arrived);
        // The stamp does not count here, since the clocks may differ by more than a time-out.
        let timeout = headers.timeout_ms.map(|left| Duration::from_millis(left).min(TIMEOUT_MAX));
        let expires_at = timeout.map(|left| arrived + left);
        if expires_at.is_some_and(|end| end <= now.instant) {
            return Err(Loss::Expired);
        }
        let left = self.policy.stale_after.checked_sub(age).ok_or(Loss::Stale)?;
        Ok(Lifetime { stale_at: now.instant + left, expires_at })
    }
}
