//! A snapshot of the counters.

use std::time::Instant;

use fims_wire::stats::{ClientStats, Stats, SubscriptionKind};

use crate::bus::Bus;
use crate::peer::Peer;
use crate::types::sync::Ordering;
use crate::types::{Credentials, Subscription, Transport};

/// The clients share this evenly.
const URI_BYTES_MAX: usize = 8 << 20;

/// The most that the kind of a subscription takes in JSON, apart from its group's name.
const KIND_BYTES: usize = 48;

/// Each client's counters add up, and so their sum does.
pub fn stats<T: Transport>(bus: &Bus<T>, now: Instant) -> Stats {
    let uri_bytes_max = URI_BYTES_MAX / bus.registry.open_count().max(1);
    let (mut stats, clients) = bus.registry.snapshot(|peer| {
        let is_dormant = peer.profile.lock().is_dormant;
        (describe(peer, uri_bytes_max, now), is_dormant)
    });
    for (client, is_dormant) in clients {
        stats.inbound += client.inbound;
        stats.outbound += client.outbound;
        stats.clients.extend((!is_dormant).then_some(client));
    }
    stats.unheard = bus.unheard.lock().report(now);
    stats.backlog_bytes_max = bus.settings.backlog_bytes as u64;
    stats.total_backlog_bytes = bus.backlog_bytes.load(Ordering::Relaxed) as u64;
    stats.last_values = bus.last_values.counts();
    stats.clients.sort_unstable_by_key(|client| client.id);
    bus.workers.iter().for_each(|worker| stats.io += *worker.io.lock());
    stats
}

fn describe<T: Transport>(peer: &Peer<T>, mut uri_bytes_left: usize, now: Instant) -> ClientStats {
    let mut stats = ClientStats::default();
    (stats.id, stats.has_lane) = (peer.id, peer.has_lane());
    stats.name = peer.name().unwrap_or_default().to_owned();
    Credentials { pid: stats.pid, uid: stats.uid, gid: stats.gid } = peer.credentials;
    let mut outbox = peer.outbox.lock();
    outbox.look(&peer.transport);
    (stats.outbound, stats.lag_ms) = (outbox.counts(), outbox.lag(now).as_millis() as u64);
    drop(outbox);
    let profile = peer.profile.lock();
    (stats.inbound, stats.worker) = (profile.inbound, profile.worker);
    stats.subscriptions = profile.subscriptions.len();
    let show = |one: &Subscription| {
        let mut kind = SubscriptionKind::default();
        kind.group = one.group.as_ref().map(|name| name.as_bytes().escape_ascii().to_string());
        (kind.is_passive, kind.pub_only) = (one.is_passive, one.pub_only);
        let bytes = one.uri.len() + 1 + KIND_BYTES + kind.group.as_ref().map_or(0, String::len);
        uri_bytes_left = uri_bytes_left.checked_sub(bytes)?;
        Some((format!("/{}", one.uri.escape_ascii()), kind))
    };
    (stats.uris, stats.kinds) = profile.subscriptions.iter().map_while(show).unzip();
    stats
}
