use fims_wire::extension::Features;

use super::invalid::{Invalid, require};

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

    /// Those that this broker reads and writes, oldest first.
    pub const ALL: [Self; 1] = [Self::ONE];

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
