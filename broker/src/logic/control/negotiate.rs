//! Which extensions a client gets.

use fims_wire::extension::{self, Features};
use fims_wire::{Dialect, Frame};

use crate::logic::peer::Peer;
use crate::logic::types::{Answer, Transport};

/// Those that this broker implements. That `fims_wire` has a name for one is not enough.
const SERVED: Features = Features::BATCH
    .union(Features::GAP)
    .union(Features::NO_RESPONDERS)
    .union(Features::FLUSH)
    .union(Features::LOSSLESS)
    .union(Features::STATS)
    .union(Features::DENIED);

/// Grants what it can of the features in the list, and gives the answer that says so.
pub fn grant<T: Transport>(peer: &Peer<T>, list: &[u8], dialect: Dialect) -> Answer {
    let mut features = Features::from_list(list) & SERVED;
    if dialect == Dialect::Short {
        features -= Features::BATCH;
    }
    let grant = peer.transport.grant(features);
    peer.add_features(grant.features);
    let granted = grant.features.to_list();
    let frame = Frame { method: extension::NEGOTIATE, uri: granted.as_bytes(), ..Frame::default() };
    Answer { grant, ..Answer::new(frame, dialect) }
}
