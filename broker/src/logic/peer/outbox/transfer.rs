//! An outbox as a hand-over carries it.

use super::Outbox;
use crate::logic::peer::backlog::Backlog;
use crate::logic::types::record::{Invalid, Output, Version};

impl Outbox {
    pub fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    /// Only for an outbox that no worker has yet, since nothing done to it is counted.
    pub fn backlog_to_restore(&mut self) -> &mut Backlog {
        &mut self.backlog
    }

    pub fn describe(&self) -> Output {
        let (position, next_number) = self.backlog.span();
        Output {
            features: self.features.to_list(),
            position,
            next_number,
            is_stalled: self.is_stalled,
            is_closed: self.is_closed,
            cut_off: self.cut_off,
            outbound: self.counts().into(),
        }
    }

    /// The frames and answers must be in the backlog already.
    pub fn restore(&mut self, output: Output, version: Version) -> Result<(), Invalid> {
        if output.outbound.queued != self.backlog.frames() as u64 {
            return Err(Invalid("a backlog has not come whole"));
        }
        self.backlog.restore_span(output.position, output.next_number)?;
        self.features = version.features_in(&output.features)?;
        (self.is_stalled, self.is_closed) = (output.is_stalled, output.is_closed);
        (self.cut_off, self.counts) = (output.cut_off, output.outbound.into());
        Ok(())
    }
}
