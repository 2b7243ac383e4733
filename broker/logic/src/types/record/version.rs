use fims_wire::extension::{Features, ON_DEMAND};

use super::invalid::{Invalid, require};
use super::{List, Record};

/// One version of the format, and what it can carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    pub number: u32,
    /// The extensions that every broker which reads it can serve.
    pub features: Features,
}

impl Version {
    pub const ONE: Self = Self {
        number: 1,
        features: Features::BATCH
            .union(Features::GAP)
            .union(Features::NO_RESPONDERS)
            .union(Features::FLUSH)
            .union(Features::LOSSLESS)
            .union(Features::STATS)
            .union(Features::DENIED),
    };

    /// It adds lanes, the ages of frames, which of them are shared, several ungreeted connections,
    /// last values and extended subscriptions.
    pub const TWO: Self = Self { number: 2, features: Self::ONE.features.union(ON_DEMAND) };

    /// Those that this broker reads and writes, oldest first.
    pub const ALL: [Self; 2] = [Self::ONE, Self::TWO];

    pub fn is_first(self) -> bool {
        self.number == 1
    }

    /// Leaves out the fields that this version lacks.
    pub fn fit(self, mut record: Record) -> Record {
        match &mut record {
            _ if !self.is_first() => {}
            Record::Opened { has_lane, .. } => *has_lane = None,
            Record::Answer { has_allowance, .. } => *has_allowance = None,
            Record::Subscribed { list, .. } => list.make_plain(),
            Record::Connection(connection) => {
                connection.asked.iter_mut().for_each(List::make_plain);
                let output = &mut connection.output;
                (output.is_lagging, output.progress) = (None, None);
                output.outbound.shed.fold_ages();
            }
            Record::Totals(totals) => {
                totals.counters.outbound.shed.fold_ages();
                totals.last_values = None;
            }
            _ => {}
        }
        record
    }

    /// Whether this version has the record, and all of its fields.
    pub fn has(self, record: &Record) -> bool {
        match record {
            Record::Frames { .. } => self.is_first(),
            _ if !self.is_first() => true,
            Record::Queued { .. } | Record::Kept { .. } => false,
            Record::Forgotten { .. } | Record::Values { .. } => false,
            Record::Subscribed { list, .. } => list.is_plain(),
            Record::Opened { has_lane, .. } => has_lane.is_none(),
            Record::Answer { has_allowance, snapshot, .. } => {
                has_allowance.is_none() && snapshot.is_none()
            }
            Record::Connection(connection) => {
                let output = &connection.output;
                connection.asked.as_ref().is_none_or(List::is_plain)
                    && output.is_lagging.is_none()
                    && output.progress.is_none()
                    && output.outbound.shed.too_old.is_none()
            }
            Record::Totals(totals) => {
                totals.counters.outbound.shed.too_old.is_none() && totals.last_values.is_none()
            }
            _ => true,
        }
    }

    /// The newest that the other broker knows too.
    pub fn agree(numbers: &[u32]) -> Option<Self> {
        Self::ALL.into_iter().rfind(|version| numbers.contains(&version.number))
    }

    /// The numbers of [`ALL`](Self::ALL), for a message.
    pub fn known() -> String {
        Self::ALL.map(|version| version.number.to_string()).join(" or ")
    }

    /// A client relies on what it was granted, so none may be passed over.
    pub fn features_in(self, list: &str) -> Result<Features, Invalid> {
        let is_known = |name: &str| self.features.intersects(Features::from_list(name.as_bytes()));
        require(
            list.split_terminator(',').all(is_known),
            "a client uses an extension that this broker lacks",
        )?;
        Ok(Features::from_list(list.as_bytes()))
    }
}
