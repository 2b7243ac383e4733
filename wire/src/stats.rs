//! The broker's counters, as the `stats` extension carries them in JSON.
//!
//! They add up in every snapshot, for each client and in total: see [`Inbound::adds_up`],
//! [`Outbound::adds_up`] and [`LastValues::adds_up`].

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// Declares a struct of counters that can be summed field by field.
macro_rules! counters {
    ($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $field:ident: $kind:ty,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default)]
        #[non_exhaustive]
        pub struct $name { $($(#[$doc])* pub $field: $kind,)* }

        impl AddAssign for $name {
            #[inline]
            fn add_assign(&mut self, other: Self) { $(self.$field += other.$field;)* }
        }
    };
}

counters! {
    /// What became of the frames that were read.
    Inbound {
        /// Frames read after the handshake.
        received: u64,
        /// Matched at least one other connection.
        routed: u64,
        /// Matched nobody.
        unrouted: u64,
        /// Were for the broker itself, such as subscription lists.
        control: u64,
        /// Were skipped: wrong lengths, a missing field, or over the message limit.
        malformed: u64,
        /// Were not allowed by the access rules.
        denied: u64,
        /// Of the control frames, those that the access rules turned down.
        control_denied: u64,
        /// The size of their packets.
        bytes: u64,
    }
}

counters! {
    /// What became of the copies owed to subscribers.
    Outbound {
        /// One for each frame and each connection that it matched, and for each last value sent.
        deliveries: u64,
        /// Are in the subscriber's socket or lane, or have been read from there.
        written: u64,
        /// Of the written, those that never reached the program, as it left or unsubscribed first.
        unread: u64,
        /// Of the written, those that the subscriber's library skipped as too old.
        expired: u64,
        /// Wait in a backlog now.
        queued: u64,
        /// What those waiting are charged against each subscriber's own limit.
        queued_bytes: u64,
        /// Will never be written.
        shed: Shed,
    }
}

counters! {
    /// Deliveries given up, by reason.
    Shed {
        /// The subscriber's own backlog was full.
        backlog_full: u64,
        /// All backlogs together were over their limit, and this was among the largest.
        total_backlog_full: u64,
        /// The frame was too large in the subscriber's dialect, or for its socket.
        oversized: u64,
        /// The subscriber had gone.
        disconnected: u64,
        /// The broker stopped before the subscriber made room.
        shutdown: u64,
        /// A `pub` had waited for `--pub-age-max`, and a newer one for its URI was queued.
        pub_too_old: u64,
        /// Another kind of message had waited for `--command-age-max`.
        command_too_old: u64,
        /// A request had waited until its sender's time-out.
        timed_out: u64,
    }
}

counters! {
    /// Bytes through the sockets and lanes.
    Io {
        /// All bytes read.
        read_bytes: u64,
        /// Those read into registered buffers, which only a broker of release 0.1 has.
        fixed_read_bytes: u64,
        /// All bytes written.
        written_bytes: u64,
        /// Those written from such buffers.
        fixed_written_bytes: u64,
    }
}

counters! {
    /// What became of the `pub`s under the retained prefixes.
    LastValues {
        /// All of them.
        offered: u64,
        /// Are last values now.
        kept: u64,
        /// Gave way to a newer one for their URI.
        replaced: u64,
        /// Were dropped by an operator, or by a successor that does not retain them.
        dropped: u64,
        /// Did not fit within the limit.
        no_room: u64,
        /// What those that are kept are charged.
        bytes: u64,
        /// The limit.
        bytes_max: u64,
    }
}

impl LastValues {
    /// Whether every `pub` that was offered is kept, replaced, dropped or had no room.
    pub fn adds_up(&self) -> bool {
        self.offered == self.kept + self.replaced + self.dropped + self.no_room
    }
}

impl Inbound {
    /// Whether every frame received is routed, unrouted, control, malformed or denied.
    pub fn adds_up(&self) -> bool {
        self.received == self.routed + self.unrouted + self.control + self.malformed + self.denied
    }
}

impl Outbound {
    /// Whether every delivery is written, queued or shed, and no more are unread or expired than
    /// were written.
    pub fn adds_up(&self) -> bool {
        self.deliveries == self.written + self.queued + self.shed.total()
            && self.unread + self.expired <= self.written
    }
}

impl Shed {
    /// All reasons together.
    pub fn total(&self) -> u64 {
        self.backlog_full
            + self.total_backlog_full
            + self.oversized
            + self.disconnected
            + self.shutdown
            + self.pub_too_old
            + self.command_too_old
            + self.timed_out
    }
}

/// One open connection.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ClientStats {
    /// Unique while the broker runs.
    pub id: u64,
    /// The name from the handshake, with all but printable ASCII escaped. Empty until then.
    pub name: String,
    /// The process that connected, or 0 if the broker's pid namespace cannot see it.
    pub pid: u32,
    /// Its user.
    pub uid: u32,
    /// Its group.
    pub gid: u32,
    /// The worker that reads the connection.
    pub worker: usize,
    /// How many distinct URIs it subscribes to.
    pub subscriptions: usize,
    /// Those, or the first of them if the clients are so many that all would take over 8 MiB.
    pub uris: Vec<String>,
    /// The kind of each of those.
    pub kinds: Vec<SubscriptionKind>,
    /// What it sent.
    pub inbound: Inbound,
    /// What was sent to it.
    pub outbound: Outbound,
    /// The age of the oldest message that it has not read, wherever that waits, or 0 if there is none.
    pub lag_ms: u64,
    /// Whether it was granted a lane.
    pub has_lane: bool,
}

/// How one of a client's subscriptions hears. By default it is a responder's, to every method.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SubscriptionKind {
    /// Its queue group, escaped as a client's name is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// Whether it hears without counting as a responder.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_passive: bool,
    /// Whether it hears only `pub`s.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pub_only: bool,
}

/// A message other than a `pub`, or with a replyto, that had no responder. Its text is escaped as a
/// client's name is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct UnheardRequest {
    /// Its method.
    pub method: String,
    /// Its uri.
    pub uri: String,
    /// Its process name.
    pub name: String,
    /// How many such there were, while it has been among the latest.
    pub count: u64,
    /// The process that sent the last of them.
    pub pid: u32,
    /// How long ago that was.
    pub age_ms: u64,
}

/// The whole broker since it started.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Stats {
    /// From all clients, also those that have gone.
    pub inbound: Inbound,
    /// To all clients, also those that have gone.
    pub outbound: Outbound,
    /// How the bytes moved.
    pub io: Io,
    /// Connections that have ended or were refused, by reason.
    pub disconnects: BTreeMap<String, u64>,
    /// The connections that are open.
    pub clients: Vec<ClientStats>,
    /// Up to 20 requests that nobody received, the latest first.
    pub unheard: Vec<UnheardRequest>,
    /// What may wait for one subscriber.
    pub backlog_bytes_max: u64,
    /// What all backlogs are charged against their common limit, where a frame counts once.
    pub total_backlog_bytes: u64,
    /// The store of last values.
    pub last_values: LastValues,
}

/// The keys that [`Stats::disconnects`] can have.
pub const DISCONNECT_REASONS: [&str; 10] = [
    "closed-by-client",
    "bad-greeting",
    "wrong-version",
    "bad-name",
    "handshake-timeout",
    "too-many-connections",
    "unread-answers",
    "socket-error",
    "bad-lane",
    "shutdown",
];
