//! The counters that a hand-over spells otherwise than `stats` does.

use std::collections::BTreeMap;

use fims_wire::stats;
use serde::{Deserialize, Serialize};

use super::is_default;

/// Declares a copy of some counters, which converts to and from them.
macro_rules! copy_of {
    (
        $name:ident { $($(#[$serde:meta])* $field:ident: $kind:ty),* $(,)? }
        $(, $list:ident = [$($listed:ident),*])?
    ) => {
        #[derive(Debug, Default, Serialize, Deserialize)]
        #[serde(default)]
        pub struct $name { $($(#[$serde])* pub $field: $kind,)* $($list: [u64; 2])? }

        impl From<stats::$name> for $name {
            fn from(counters: stats::$name) -> Self {
                Self { $($field: counters.$field.into(),)* $($list: [$(counters.$listed),*])? }
            }
        }

        impl From<$name> for stats::$name {
            fn from(record: $name) -> Self {
                let mut counters = Self::default();
                $(counters.$field = record.$field.into();)*
                $([$(counters.$listed),*] = record.$list;)?
                counters
            }
        }
    };
}

copy_of!(Outbound {
    deliveries: u64,
    written: u64,
    #[serde(skip_serializing_if = "is_default")]
    unread: u64,
    #[serde(skip_serializing_if = "is_default")]
    expired: u64,
    queued: u64,
    queued_bytes: u64,
    shed: Shed,
});
copy_of!(LastValues { kept: u64, replaced: u64, dropped: u64, no_room: u64 });
copy_of!(
    Shed {
        backlog_full: u64,
        total_backlog_full: u64,
        oversized: u64,
        disconnected: u64,
        shutdown: u64,
        #[serde(skip_serializing_if = "is_default")]
        timed_out: u64,
    },
    too_old = [pub_too_old, command_too_old]
);

impl Outbound {
    /// Leaves out what release 0.1.1 would refuse, so that the rest still adds up.
    pub fn omit_newer_fields(&mut self) {
        (self.unread, self.expired) = (0, 0);
        self.shed.too_old[1] += std::mem::take(&mut self.shed.timed_out);
    }
}

/// The totals of the connections that have ended.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Counters {
    inbound: stats::Inbound,
    pub outbound: Outbound,
    io: stats::Io,
    disconnects: BTreeMap<String, u64>,
    // The format has these three keys, always empty.
    clients: [(); 0],
    unheard: [(); 0],
    backlog_bytes_max: u64,
}

impl From<stats::Stats> for Counters {
    fn from(stats::Stats { inbound, outbound, io, disconnects, .. }: stats::Stats) -> Self {
        Self { inbound, outbound: outbound.into(), io, disconnects, ..Self::default() }
    }
}

impl From<Counters> for stats::Stats {
    fn from(record: Counters) -> Self {
        let mut stats = Self::default();
        (stats.inbound, stats.outbound) = (record.inbound, record.outbound.into());
        (stats.io, stats.disconnects) = (record.io, record.disconnects);
        stats
    }
}
