use fims_wire::extension::Features;
use fims_wire::subscription::Subscription;

use super::clock::BrokerClock;
use crate::Error;

/// What a connection has settled with its broker.
#[derive(Clone, Copy, Debug)]
pub struct Negotiated {
    pub asked: Features,
    pub features: Features,
    pub message_bytes_max: usize,
    /// It is there if messages can expire.
    pub clock: Option<BrokerClock>,
}

impl Negotiated {
    pub(super) fn require(self, needed: Features) -> Result<(), Error> {
        let lacking = needed - self.features;
        if lacking.is_empty() { Ok(()) } else { Err(Error::NotGranted(lacking)) }
    }

    /// Gives the features that a list uses, after taking out what it can do without.
    pub(super) fn fit(self, list: &mut [Subscription<'_>]) -> Result<Features, Error> {
        list.iter_mut().for_each(|it| it.is_passive &= self.features.contains(Features::PASSIVE));
        // For a client that has not asked for these, the URIs are no different from others.
        let unasked = (Features::PATTERNS | Features::PRESENCE) - self.asked;
        let used = list.iter().map(Subscription::features).collect::<Features>() - unasked;
        self.require(used).map(|()| used)
    }
}
