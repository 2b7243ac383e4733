//! A snapshot of the counters.

use std::time::Instant;

use fims_wire::stats::{ClientStats, Stats};

use crate::logic::bus::Bus;
use crate::logic::peer::Peer;
use crate::logic::types::Credentials;

/// More than a real program has, and it keeps the counters small.
const URIS_SHOWN_MAX: usize = 40;

/// Each client's counters add up, and so their sum does.
pub fn stats<T>(bus: &Bus<T>, now: Instant) -> Stats {
    let (mut stats, clients) = bus.registry.snapshot(describe);
    stats.clients = clients;
    stats.unheard = bus.unheard.lock().report(now);
    stats.backlog_bytes_max = bus.settings.backlog_bytes as u64;
    stats.clients.sort_unstable_by_key(|client| client.id);
    for client in &stats.clients {
        stats.inbound += client.inbound;
        stats.outbound += client.outbound;
    }
    bus.workers.iter().for_each(|worker| stats.io += *worker.io.lock());
    stats
}

fn describe<T>(peer: &Peer<T>) -> ClientStats {
    let mut stats = ClientStats::default();
    stats.id = peer.id;
    stats.name = peer.name().unwrap_or_default().to_owned();
    Credentials { pid: stats.pid, uid: stats.uid, gid: stats.gid } = peer.credentials;
    stats.outbound = peer.outbox.lock().counts();
    let profile = peer.profile.lock();
    (stats.inbound, stats.worker) = (profile.inbound, profile.worker);
    stats.subscriptions = profile.subscriptions.len();
    let shown = profile.subscriptions.iter().take(URIS_SHOWN_MAX);
    stats.uris = shown.map(|one| format!("/{}", one.uri.escape_ascii())).collect();
    stats
}
