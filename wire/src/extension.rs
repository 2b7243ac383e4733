//! What a client can ask for beyond layout 1. Every method here begins with `sub+`, which the
//! broker never routes, so no client can forge one of these frames for another.

mod receipts;
mod terms;

use std::time::Duration;

pub use self::receipts::Receipts;
pub use self::terms::{Moment, Terms};

/// Asks for the features named in the uri field; the answer names those granted.
pub const NEGOTIATE: &[u8] = b"sub+";

/// From the broker: the body counts, in decimal, the messages shed at this place in the stream.
pub const GAP: &[u8] = b"sub+gap";

/// From the broker: the request with this uri and replyto matched no subscription. With no uri, the
/// body counts, in decimal, further ones that a client which was not reading is not told of singly.
pub const NO_RESPONDERS: &[u8] = b"sub+no-responders";

/// From the broker: the access rules kept the message with this uri and replyto from being routed.
/// With no uri it is a count, as for [`NO_RESPONDERS`].
pub const DENIED: &[u8] = b"sub+denied";

/// From the broker: the access rules no longer let this client hear the subscription to this uri.
pub const REVOKED: &[u8] = b"sub+revoked";

/// To the broker, and not answered: the next frame, if it has this uri and replyto, expires at the
/// [`Moment`] in the body.
pub const DEADLINE: &[u8] = b"sub+deadline";

/// From the broker: the [`Terms`] in the body hold for the messages from here to the next such frame.
pub const TERMS: &[u8] = b"sub+terms";

/// To the broker, and not answered: the [`Receipts`] of a client that has no lane.
pub const RECEIPTS: &[u8] = b"sub+receipts";

/// Asks to have this connection's messages written to a descriptor that the client will pass.
pub const DESCRIPTOR: &[u8] = b"sub+descriptor";

/// To the broker, and not answered: the client has forked, or the processes that use it have changed.
pub const USERS: &[u8] = b"sub+users";

/// Answered in kind, with the same uri field, once all sent before it has been routed.
pub const FLUSH: &[u8] = b"sub+flush";

/// Asks for the counters. The bodies of the answers, joined, are one JSON document.
pub const STATS: &[u8] = b"sub+stats";

/// The features that change nothing until a client uses them, so that a broker need not remember
/// who asked. Their grant only says that it has them.
pub const ON_DEMAND: Features = Features::LAST_VALUES
    .union(Features::PRESENCE)
    .union(Features::WAIT)
    .union(Features::GROUPS)
    .union(Features::PATTERNS)
    .union(Features::PASSIVE)
    .union(Features::DESCRIPTOR)
    .union(Features::USERS);

/// The uri field of every [`STATS`] answer but the last, whose uri field is empty.
pub const STATS_CONTINUES: &[u8] = b"more";

/// Replaces the subscriptions, as `sub` does, by an [extended list](crate::subscription::extended).
pub const LIST: &[u8] = b"sub+list";

/// Asks once for the last values that an extended list matches. It is answered as a `sub` is.
pub const LAST: &[u8] = b"sub+last";

/// From the broker: the next messages are last values, and the body has their ages. The uri field
/// is that of the [`LIST`] or [`LAST`] that asked for them. With no body it says that all have come.
pub const AGES: &[u8] = b"sub+ages";

/// Drops some of the last values that an extended list matches, from the key in the uri field on.
/// The answer's body is their number and, if there is more to do, a space and the next key.
pub const DROP: &[u8] = b"sub+drop";

/// Asks whether a request to its uri would have a responder. The answer's body is `1` or `0`.
pub const RESPONDER: &[u8] = b"sub+responder";

/// Asks for a lane, beside the features in a [`NEGOTIATE`] frame. It is none of the [`Features`],
/// since a program that asks for all of those must go on getting its frames on the socket.
pub const LANE: &str = "lane";

/// The packet that wakes the reader of a lane. No frame is this short.
pub const BELL: &[u8] = b"\x07";

bitflags::bitflags! {
    /// A set of extensions.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Features: u32 {
        /// A packet in either direction may hold several frames.
        const BATCH = 1;
        /// The broker says where it shed messages, and how many.
        const GAP = 1 << 1;
        /// The broker says at once when a request matched nobody.
        const NO_RESPONDERS = 1 << 2;
        /// The client may wait until the broker has routed what it sent.
        const FLUSH = 1 << 3;
        /// The broker holds this sender back, for a bounded time, rather than shed its messages.
        const LOSSLESS = 1 << 4;
        /// The client may read the broker's counters.
        const STATS = 1 << 5;
        /// The broker says when its access rules deny a message.
        const DENIED = 1 << 6;
        /// The client may read and drop the last values that the broker keeps.
        const LAST_VALUES = 1 << 7;
        /// The broker tells under `/_bus` of clients that come and go, and lets nobody send there.
        const PRESENCE = 1 << 8;
        /// The client may ask whether a request would have a responder.
        const WAIT = 1 << 9;
        /// A subscription may be in a queue group.
        const GROUPS = 1 << 10;
        /// A subscription may have `*` for a segment.
        const PATTERNS = 1 << 11;
        /// A subscription may hear without counting as a responder.
        const PASSIVE = 1 << 12;
        /// A request may have a deadline, and the broker says when the messages that it writes expire.
        const EXPIRY = 1 << 13;
        /// The client says what has become of the messages that it was written.
        const RECEIPTS = 1 << 14;
        /// The broker says which of this client's groups gave a message to another member.
        const JOBS = 1 << 15;
        /// The broker says when new access rules take a subscription away.
        const REVOKED = 1 << 16;
        /// The client may have its messages written to a descriptor of its own.
        const DESCRIPTOR = 1 << 17;
        /// A forked client with a lane is present only while some process uses it.
        const USERS = 1 << 18;
    }
}

const NAMES: [(Features, &str); 19] = [
    (Features::BATCH, "batch"),
    (Features::GAP, "gap"),
    (Features::NO_RESPONDERS, "no-responders"),
    (Features::FLUSH, "flush"),
    (Features::LOSSLESS, "lossless"),
    (Features::STATS, "stats"),
    (Features::DENIED, "denied"),
    (Features::LAST_VALUES, "last-values"),
    (Features::PRESENCE, "presence"),
    (Features::WAIT, "wait"),
    (Features::GROUPS, "groups"),
    (Features::PATTERNS, "patterns"),
    (Features::PASSIVE, "passive"),
    (Features::EXPIRY, "expiry"),
    (Features::RECEIPTS, "receipts"),
    (Features::JOBS, "jobs"),
    (Features::REVOKED, "revoked"),
    (Features::DESCRIPTOR, "descriptor"),
    (Features::USERS, "users"),
];

impl Features {
    /// Reads names separated by commas, and passes over those that it does not know.
    pub fn from_list(list: &[u8]) -> Self {
        let named = NAMES.into_iter().filter(|(_, name)| is_listed(list, name));
        named.map(|(feature, _)| feature).collect()
    }

    /// The names, separated by commas.
    pub fn to_list(self) -> String {
        let present = NAMES.into_iter().filter(|&(feature, _)| self.contains(feature));
        present.map(|(_, name)| name).collect::<Vec<_>>().join(",")
    }

    /// The same, and then [`LANE`].
    pub fn to_list_with_lane(self) -> String {
        if self.is_empty() { LANE.into() } else { format!("{},{LANE}", self.to_list()) }
    }
}

/// Whether a name is among those that commas separate in the list.
pub fn is_listed(list: &[u8], name: &str) -> bool {
    list.split(|&byte| byte == b',').any(|listed| listed == name.as_bytes())
}

/// The count in the body of a [`GAP`] frame, or of a notice with no uri.
pub fn parse_gap(body: &[u8]) -> Option<u64> {
    std::str::from_utf8(body).ok()?.parse().ok()
}

/// The ages in the body of an [`AGES`] frame: milliseconds in decimal, separated by commas.
pub fn parse_ages(body: &[u8]) -> Option<Vec<Duration>> {
    let ages = std::str::from_utf8(body).ok()?.split_terminator(',');
    ages.map(|age| age.parse().ok().map(Duration::from_millis)).collect()
}
