//! What a client can ask for beyond layout 1. Every method here begins with `sub+`, which the
//! broker never routes, so no client can forge one of these frames for another.

/// Asks for the features named in the uri field; the answer names those granted.
pub const NEGOTIATE: &[u8] = b"sub+";

/// From the broker: the body counts, in decimal, the messages shed at this place in the stream.
pub const GAP: &[u8] = b"sub+gap";

/// From the broker: the request with this uri and replyto matched no subscription.
pub const NO_RESPONDERS: &[u8] = b"sub+no-responders";

/// From the broker: the access rules kept the message with this uri and replyto from being routed.
pub const DENIED: &[u8] = b"sub+denied";

/// Answered in kind, with the same uri field, once all sent before it has been routed.
pub const FLUSH: &[u8] = b"sub+flush";

/// Asks for the counters. The bodies of the answers, joined, are one JSON document.
pub const STATS: &[u8] = b"sub+stats";

/// The uri field of every [`STATS`] answer but the last, whose uri field is empty.
pub const STATS_CONTINUES: &[u8] = b"more";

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
    }
}

const NAMES: [(Features, &str); 7] = [
    (Features::BATCH, "batch"),
    (Features::GAP, "gap"),
    (Features::NO_RESPONDERS, "no-responders"),
    (Features::FLUSH, "flush"),
    (Features::LOSSLESS, "lossless"),
    (Features::STATS, "stats"),
    (Features::DENIED, "denied"),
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

/// The count in the body of a [`GAP`] frame.
pub fn parse_gap(body: &[u8]) -> Option<u64> {
    std::str::from_utf8(body).ok()?.parse().ok()
}
