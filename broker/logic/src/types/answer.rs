//! Packets of the broker's own.

use std::sync::Arc;

use fims_wire::extension::Features;
use fims_wire::{BROKER_NAME, Dialect, Frame};

use super::allowance::Allowance;
use super::snapshot::Snapshot;

/// A packet of the broker's own. It is never shed, and never joins a batch.
#[derive(Clone)]
pub struct Answer {
    pub bytes: Vec<u8>,
    /// They apply to what is written after the answer.
    pub grants: Features,
    /// With one, it is charged to no limit while it waits.
    pub allowance: Option<Arc<Allowance>>,
    /// Its values are written first, and the packet says that they have all come.
    pub snapshot: Option<Box<Snapshot>>,
}

impl Answer {
    /// A frame under the broker's name, which grants nothing.
    pub fn new(frame: Frame<'_>, dialect: Dialect) -> Self {
        let mut bytes = Vec::new();
        Frame { process_name: BROKER_NAME, ..frame }
            .append_to(&mut bytes, dialect)
            .expect("the fields are the broker's own or came out of a frame");
        bytes.into()
    }
}

impl From<Vec<u8>> for Answer {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, grants: Features::empty(), allowance: None, snapshot: None }
    }
}
