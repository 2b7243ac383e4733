//! From the bus to NATS.

use std::borrow::Cow;
use std::time::Instant;

use async_nats::message::OutboundMessage;
use bytes::Bytes;
use fims_client::{Frame, OwnedFrame};
use fims_wire::seal::is_sealed;
use fims_wire::uri::{REPLY_PREFIX, covers};

use super::headers::Headers;
use super::routes::Route;
use super::stamp::Stamp;
use super::{Border, Filter, Now, names};
use crate::bridge::ledger::{Direction, Loss};
use crate::queue::Queued;

pub struct Heard {
    pub news: News,
    pub at: Instant,
}

pub enum News {
    Message(OwnedFrame),
    /// The broker gave the request with this replyto to nobody.
    Unrouted(Vec<u8>),
}

impl Queued for Heard {
    fn is_pub(&self) -> bool {
        matches!(&self.news, News::Message(message) if message.frame().is_pub())
    }

    fn bytes(&self) -> usize {
        match &self.news {
            News::Message(message) => message.frame().encoded_len(fims_wire::Dialect::Long),
            News::Unrouted(replyto) => replyto.len(),
        }
    }
}

/// Subscriptions hear more than is meant to cross, which must not take the place of what is.
pub struct Sieve {
    filter: Filter,
    reply_prefix: String,
}

impl Sieve {
    pub fn passes(&self, frame: &Frame<'_>) -> bool {
        match covers(REPLY_PREFIX.as_bytes(), frame.uri) {
            // Whether a sealed reply is for another host, only the routes can tell.
            true => covers(self.reply_prefix.as_bytes(), frame.uri) || is_sealed(frame.body),
            false => self.filter.allows(frame.method, frame.uri),
        }
    }
}

/// What a frame is called on NATS.
struct Address<'a> {
    subject: String,
    exact_uri: Cow<'a, [u8]>,
    count: u64,
    /// Whether it will arrive with the URI that it has here.
    is_verbatim: bool,
}

impl Border {
    pub fn sieve(&self) -> Sieve {
        Sieve { filter: self.policy.export.clone(), reply_prefix: self.reply_prefix.clone() }
    }

    /// What to publish for something that has passed the sieve. `payload_bytes_max` is the server's,
    /// or `None` while that is away.
    pub fn export(
        &mut self,
        heard: &Heard,
        payload_bytes_max: Option<usize>,
        now: Now,
    ) -> Option<OutboundMessage> {
        let frame = match &heard.news {
            News::Message(message) => message.frame(),
            News::Unrouted(replyto) => {
                // Not a loss: another host may well be the one that replies.
                self.imported_requests.close(replyto);
                return None;
            }
        };
        let address = self.address(&frame, now.instant)?;
        let publication = address.and_then(|address| {
            self.publication(&frame, address, heard.at, payload_bytes_max, now)
        });
        publication.map_err(|loss| self.ledger.lose(Direction::Export, loss, 1, frame.uri)).ok()
    }

    /// `None` for a reply to a local caller.
    fn address<'a>(
        &mut self,
        frame: &Frame<'a>,
        now: Instant,
    ) -> Option<Result<Address<'a>, Loss>> {
        if covers(REPLY_PREFIX.as_bytes(), frame.uri) {
            let Some(route) = self.imported_requests.for_reply(frame.uri, now) else {
                let is_ours = covers(self.reply_prefix.as_bytes(), frame.uri);
                return is_ours.then_some(Err(Loss::LateReply));
            };
            return Some(Ok(Address {
                subject: String::from_utf8_lossy(&route.to).into_owned(),
                exact_uri: Cow::default(),
                count: 0,
                is_verbatim: route.is_verbatim,
            }));
        }
        let uri = names::mounted(&self.policy.mount, frame.uri);
        Some(Ok(Address {
            subject: names::subject_of(&self.policy.root, &uri),
            count: self.sent.next_count(frame.method, &uri),
            is_verbatim: self.policy.mount.is_empty(),
            exact_uri: if names::is_canonical(&uri) { Cow::default() } else { uri },
        }))
    }

    fn publication(
        &mut self,
        frame: &Frame<'_>,
        address: Address<'_>,
        heard_at: Instant,
        payload_bytes_max: Option<usize>,
        now: Now,
    ) -> Result<OutboundMessage, Loss> {
        let is_sealed = is_sealed(frame.body);
        let can_keep_replyto =
            frame.replyto.is_empty() || covers(REPLY_PREFIX.as_bytes(), frame.replyto);
        if is_sealed && !(address.is_verbatim && can_keep_replyto) {
            return Err(Loss::Sealed);
        }
        let payload_bytes_max = payload_bytes_max.ok_or(Loss::NatsAway)?;
        let age = now.instant.saturating_duration_since(heard_at);
        if !frame.is_pub() && age > self.policy.stale_after {
            return Err(Loss::Stale);
        }
        self.last_number += 1;
        let headers = Headers {
            method: frame.method.into(),
            process_name: frame.process_name.into(),
            username: frame.username.into(),
            uri: address.exact_uri,
            replyto: if is_sealed { frame.replyto.into() } else { Cow::default() },
            stamp: Some(Stamp {
                origin: self.origin,
                number: self.last_number,
                count: address.count,
                time_ms: now.unix_ms.saturating_sub(age.as_millis() as u64),
            }),
        };
        let (headers, header_bytes) = headers.write();
        if header_bytes + frame.body.len() > payload_bytes_max {
            return Err(Loss::Oversized);
        }
        let reply = (!frame.replyto.is_empty()).then(|| {
            let inbox = format!("{}{}", self.inbox, self.exported_requests.fresh_number());
            let route = Route {
                from: inbox.clone().into(),
                to: frame.replyto.into(),
                uri: frame.uri.into(),
                is_verbatim: is_sealed,
            };
            let unreplied = self.exported_requests.open(route, now.instant);
            self.give_up(Direction::Export, unreplied);
            inbox.into()
        });
        Ok(OutboundMessage {
            subject: address.subject.into(),
            reply,
            payload: Bytes::copy_from_slice(frame.body),
            headers: Some(headers),
        })
    }
}
