//! From the bus to NATS.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use fims_client::{Frame, OwnedFrame};
use fims_wire::seal::is_sealed;
use fims_wire::uri::{REPLY_PREFIX, covers};

use super::headers::Headers;
use super::protocol::{self, Message};
use super::routes::Route;
use super::stamp::Stamp;
use super::time::Lifetime;
use super::trails::Trail;
use super::{Border, Filter, Now, names};
use crate::bridge::ledger::{Direction, Ledger, Loss};
use crate::queue::Queued;

pub struct Heard {
    pub news: News,
    pub at: Instant,
    pub trail: Trail,
}

/// A message as NATS is given it.
pub struct Publication {
    pub encoded: Vec<u8>,
    /// What it takes of a server's `max_payload`.
    pub payload_bytes: usize,
    pub heard_at: Instant,
    /// `None` for a `pub`.
    pub lifetime: Option<Lifetime>,
    /// Where the replies to a request arrive.
    pub inbox: Option<String>,
    /// It was written to a connection that ended, so it may have arrived already.
    pub is_unconfirmed: bool,
}

impl Publication {
    pub fn subject(&self) -> &[u8] {
        self.encoded.split(|&byte| byte == b' ').nth(1).unwrap_or_default()
    }
}

impl Queued for Publication {
    fn is_pub(&self) -> bool {
        self.lifetime.is_none()
    }

    fn bytes(&self) -> usize {
        self.encoded.len()
    }
}

pub enum News {
    Message(OwnedFrame),
    /// The broker gave the request with this replyto to nobody.
    Unrouted(Vec<u8>),
}

impl Heard {
    fn deadline(&self) -> Option<Instant> {
        match &self.news {
            News::Message(message) => message.deadline(),
            News::Unrouted(_) => None,
        }
    }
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
    ledger: Arc<Ledger>,
}

impl Sieve {
    pub fn passes(&self, frame: &Frame<'_>) -> bool {
        match covers(REPLY_PREFIX.as_bytes(), frame.uri) {
            // Whether a sealed reply is for another host, only the routes can tell.
            true => covers(self.reply_prefix.as_bytes(), frame.uri) || is_sealed(frame.body),
            false if self.filter.allows(frame.method, frame.uri) => true,
            false => {
                self.ledger.lose(Direction::Export, Loss::Unlisted, 1, frame.uri);
                false
            }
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
        Sieve {
            filter: self.policy.export.clone(),
            reply_prefix: self.reply_prefix.clone(),
            ledger: self.ledger.clone(),
        }
    }

    /// What to publish for something that has passed the sieve.
    pub fn export(&mut self, heard: &Heard, now: Now) -> Option<Publication> {
        let frame = match &heard.news {
            News::Message(message) => message.frame(),
            News::Unrouted(replyto) => {
                // Not a loss: another host may well be the one that replies.
                self.imported_requests.close(replyto);
                return None;
            }
        };
        let address = self.address(&frame, now.instant)?;
        let publication = address.and_then(|address| self.publication(&frame, address, heard, now));
        publication.map_err(|loss| self.ledger.lose(Direction::Export, loss, 1, frame.uri)).ok()
    }

    /// Counts a publication that will not be sent after all.
    pub fn withdraw(&mut self, publication: &Publication, loss: Loss) {
        if publication.is_unconfirmed {
            return self.ledger.note_unconfirmed(1);
        }
        if let Some(inbox) = &publication.inbox {
            self.exported_requests.close(inbox.as_bytes());
        }
        self.lose_export(publication.subject(), loss);
    }

    /// The log names the local URI, where the subject has one.
    pub fn lose_export(&self, subject: &[u8], loss: Loss) {
        let uri = names::uri_of(&self.policy.root, &String::from_utf8_lossy(subject));
        let local = uri.as_deref().and_then(|uri| names::unmounted(&self.policy.mount, uri));
        self.ledger.lose(Direction::Export, loss, 1, local.unwrap_or(subject));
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
        heard: &Heard,
        now: Now,
    ) -> Result<Publication, Loss> {
        let is_sealed = is_sealed(frame.body);
        let can_keep_replyto =
            frame.replyto.is_empty() || covers(REPLY_PREFIX.as_bytes(), frame.replyto);
        if is_sealed && !(address.is_verbatim && can_keep_replyto) {
            return Err(Loss::Sealed);
        }
        let age = now.instant.saturating_duration_since(heard.at);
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
            timeout_ms: heard
                .deadline()
                .map(|end| (end - now.instant).as_micros().div_ceil(1000) as u64),
            via: heard.trail.clone(),
            ..Headers::default()
        }
        .write();
        let inbox = (!frame.replyto.is_empty()).then(|| {
            let inbox = format!("{}{}", self.inbox, self.exported_requests.fresh_number());
            let route = Route {
                from: inbox.clone().into(),
                to: frame.replyto.into(),
                uri: frame.uri.into(),
                is_verbatim: is_sealed,
            };
            let unreplied = self.exported_requests.open(route, now.instant);
            self.give_up(Direction::Export, unreplied);
            inbox
        });
        let (subject, reply) = (address.subject.as_bytes(), inbox.as_deref().map(str::as_bytes));
        Ok(Publication {
            encoded: protocol::publish(Message {
                subject,
                reply,
                headers: &headers,
                payload: frame.body,
            }),
            payload_bytes: headers.len() + frame.body.len(),
            heard_at: heard.at,
            lifetime: (!frame.is_pub()).then(|| Lifetime {
                stale_at: heard.at + self.policy.stale_after,
                expires_at: heard.deadline(),
            }),
            inbox,
            is_unconfirmed: false,
        })
    }
}
