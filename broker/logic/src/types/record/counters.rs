//! The counters as a hand-over carries them. Those of `stats` may gain keys, and these may not.

use std::collections::BTreeMap;

use fims_wire::stats;
use serde::{Deserialize, Serialize};

/// Declares a fixed copy of some counters, which converts to and from them.
macro_rules! fixed {
    ($name:ident { $($field:ident: $kind:ty),* }) => {
        #[derive(Debug, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name { $(pub $field: $kind),* }

        impl From<stats::$name> for $name {
            fn from(counters: stats::$name) -> Self {
                Self { $($field: counters.$field.into()),* }
            }
        }

        impl From<$name> for stats::$name {
            fn from(record: $name) -> Self {
                let mut counters = Self::default();
                $(counters.$field = record.$field.into();)*
                counters
            }
        }
    };
}

fixed!(Inbound {
    received: u64,
    routed: u64,
    unrouted: u64,
    control: u64,
    malformed: u64,
    denied: u64,
    control_denied: u64,
    bytes: u64
});
fixed!(Outbound { deliveries: u64, written: u64, queued: u64, queued_bytes: u64, shed: Shed });
fixed!(LastValues { kept: u64, replaced: u64, dropped: u64, no_room: u64 });
fixed!(Io { read_bytes: u64, fixed_read_bytes: u64, written_bytes: u64, fixed_written_bytes: u64 });

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Shed {
    pub backlog_full: u64,
    pub total_backlog_full: u64,
    pub oversized: u64,
    pub disconnected: u64,
    pub shutdown: u64,
    /// Of `pub`s and of commands, from version 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub too_old: Option<[u64; 2]>,
}

impl Shed {
    /// Version 1 has no reason for age. Under the nearest one, the counters still add up.
    pub(super) fn fold_ages(&mut self) {
        self.backlog_full += self.too_old.take().into_iter().flatten().sum::<u64>();
    }
}

impl From<stats::Shed> for Shed {
    fn from(shed: stats::Shed) -> Self {
        Self {
            backlog_full: shed.backlog_full,
            total_backlog_full: shed.total_backlog_full,
            oversized: shed.oversized,
            disconnected: shed.disconnected,
            shutdown: shed.shutdown,
            too_old: Some([shed.pub_too_old, shed.command_too_old]),
        }
    }
}

impl From<Shed> for stats::Shed {
    fn from(record: Shed) -> Self {
        let mut shed = Self::default();
        Shed {
            backlog_full: shed.backlog_full,
            total_backlog_full: shed.total_backlog_full,
            oversized: shed.oversized,
            disconnected: shed.disconnected,
            shutdown: shed.shutdown,
            ..
        } = record;
        [shed.pub_too_old, shed.command_too_old] = record.too_old.unwrap_or_default();
        shed
    }
}

/// The totals of the connections that have ended.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Counters {
    pub inbound: Inbound,
    pub outbound: Outbound,
    pub io: Io,
    pub disconnects: BTreeMap<String, u64>,
    // Version 1 has these three keys, always empty.
    clients: [(); 0],
    unheard: [(); 0],
    backlog_bytes_max: u64,
}

impl From<stats::Stats> for Counters {
    fn from(stats: stats::Stats) -> Self {
        Self {
            inbound: stats.inbound.into(),
            outbound: stats.outbound.into(),
            io: stats.io.into(),
            disconnects: stats.disconnects,
            clients: [],
            unheard: [],
            backlog_bytes_max: 0,
        }
    }
}

impl From<Counters> for stats::Stats {
    fn from(record: Counters) -> Self {
        let mut stats = Self::default();
        (stats.inbound, stats.outbound) = (record.inbound.into(), record.outbound.into());
        (stats.io, stats.disconnects) = (record.io.into(), record.disconnects);
        stats
    }
}
