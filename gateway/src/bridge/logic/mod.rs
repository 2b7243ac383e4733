//! What crosses and under which names, with no sockets and no clock.

mod export;
mod filter;
mod headers;
mod import;
mod names;
mod newest;
mod overlap;
pub mod protocol;
mod routes;
mod stamp;
mod time;
pub mod trails;
mod window;

use std::sync::Arc;
use std::time::{Duration, Instant};

use fims_client::Subscription;
use fims_wire::uri::REPLY_PREFIX;

pub use self::export::{Heard, News, Publication, Sieve};
pub use self::filter::{Filter, Selector};
pub use self::import::Delivery;
pub use self::names::{is_under, subject_of};
pub use self::newest::Newest;
pub use self::overlap::{Overlap, Verdict};
use self::routes::{Route, Routes};
use self::stamp::Streams;
pub use self::time::{Arrivals, Now, TICK};
pub use self::window::{Remains, Window};
use super::ledger::{Direction, Ledger};

pub const USUAL_INBOX_PREFIX: &str = "_INBOX";

#[derive(Clone, Debug)]
pub struct Policy {
    /// The tokens that every subject begins with.
    pub root: String,
    /// Those that the subjects for replies begin with.
    pub inbox_prefix: String,
    /// Empty for none.
    pub mount: String,
    pub export: Filter,
    pub import: Filter,
    pub stale_after: Duration,
    pub clocks_agree: bool,
    pub reply_timeout: Duration,
}

/// It outlasts connections to NATS, so that replies and counts survive a change of server.
pub struct Border {
    pub policy: Policy,
    ledger: Arc<Ledger>,
    pub origin: u64,
    /// The origins of this bus's other bridges.
    pub siblings: Vec<u64>,
    /// Where on the bus the replies to imported plain requests arrive.
    reply_prefix: String,
    /// Where on NATS the replies to exported requests arrive, with its last dot.
    inbox: String,
    last_number: u64,
    sent: Streams,
    heard: Streams,
    exported_requests: Routes,
    imported_requests: Routes,
}

impl Border {
    /// `origin` must be random.
    pub fn new(policy: Policy, origin: u64, ledger: Arc<Ledger>) -> Self {
        Self {
            exported_requests: Routes::new(policy.reply_timeout),
            imported_requests: Routes::new(policy.reply_timeout),
            inbox: format!("{}.{origin}.", policy.inbox_prefix),
            policy,
            ledger,
            origin,
            siblings: Vec::new(),
            reply_prefix: format!("{REPLY_PREFIX}/bridge-{origin}"),
            last_number: 0,
            sent: Streams::default(),
            heard: Streams::default(),
        }
    }

    pub fn bus_subscriptions(&self) -> Vec<Subscription<'_>> {
        let exported = self.policy.export.prefixes();
        // No sealed request passes a mount point, so other programs' replies need not be heard.
        let replies = if self.policy.mount.is_empty() { REPLY_PREFIX } else { &self.reply_prefix };
        exported
            .chain([(replies, false)])
            .map(|(uri, pub_only)| Subscription { pub_only, ..Subscription::to(uri) })
            .collect()
    }

    pub fn nats_subscriptions(&self) -> Vec<String> {
        let Policy { root, mount, import, .. } = &self.policy;
        let imported = import.outermost_prefixes().into_iter().flat_map(|prefix| {
            let subject = names::subject_of(root, &names::mounted(mount, prefix.as_bytes()));
            [subject.clone(), subject + ".>"]
        });
        [format!("{}*", self.inbox)].into_iter().chain(imported).collect()
    }

    /// Only a bridge of this bus publishes to it, and so shows that the two share their NATS.
    pub fn twin_subject(&self, inbox_prefix: &str, origin: u64) -> String {
        format!("{inbox_prefix}.{origin}.twin.{}", self.policy.root)
    }

    pub fn expire_routes(&mut self, now: Instant) {
        let (exported, imported) =
            (self.exported_requests.expire(now), self.imported_requests.expire(now));
        self.give_up(Direction::Export, exported);
        self.give_up(Direction::Import, imported);
    }

    fn give_up(&self, direction: Direction, unreplied: impl IntoIterator<Item = Route>) {
        for route in unreplied {
            self.ledger.note_unanswered(direction, &route.uri);
        }
    }
}
