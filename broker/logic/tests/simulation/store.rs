//! The last values that a broker should have.

use std::collections::BTreeMap;

use fastrand::Rng;
use fims_broker_logic::LastValues;
use fims_wire::Dialect;

use crate::ages::Delivery;
use crate::interest::{Interest, is_at_or_below};

/// As the manual has it.
const OVERHEAD_BYTES: usize = 256;

#[derive(Clone, Copy, Default)]
pub struct Retention {
    prefixes: &'static [&'static str],
    bytes_max: usize,
}

#[derive(Default)]
pub struct Store {
    pub retention: Retention,
    /// By URI, each with its charge. Presence has none.
    values: BTreeMap<String, (Delivery, usize)>,
}

impl Retention {
    pub fn random(rng: &mut Rng) -> Self {
        let prefixes = rng.choice([&[][..], &["/"], &["/"], &["/a/b", "/*/a"]]).unwrap();
        Self { prefixes, bytes_max: rng.choice([900, 1 << 20, 1 << 20]).unwrap() }
    }

    pub fn for_broker(self) -> LastValues {
        LastValues::new(self.prefixes.iter().map(|&it| it.into()).collect(), self.bytes_max)
    }
}

impl Store {
    pub fn offer(&mut self, one: &Delivery, dialect: Dialect) {
        let (uri, Retention { prefixes, bytes_max }) = (&one.message.uri, self.retention);
        if one.is_pub() && prefixes.iter().any(|prefix| is_at_or_below(prefix, uri)) {
            self.values.remove(uri);
            let charge = one.message.frame().encoded_len(dialect) + uri.len() - 1 + OVERHEAD_BYTES;
            if self.counts().1 + charge <= bytes_max {
                self.values.insert(uri.clone(), (one.clone(), charge));
            }
        }
    }

    pub fn set_presence(&mut self, one: &Delivery, is_up: bool) {
        match is_up {
            true => self.values.insert(one.message.uri.clone(), (one.clone(), 0)),
            false => self.values.remove(&one.message.uri),
        };
    }

    pub fn heard_by<'a>(&'a self, list: &'a [Interest]) -> impl Iterator<Item = &'a Delivery> {
        let values = self.values.values().map(|(one, _)| one);
        values.filter(|one| list.iter().any(|entry| entry.hears("pub", &one.message.uri)))
    }

    /// Gives their number.
    pub fn drop(&mut self, list: &[Interest]) -> usize {
        let before = self.values.len();
        self.values.retain(|uri, &mut (_, charge)| {
            charge == 0 || !list.iter().any(|entry| entry.hears("pub", uri))
        });
        before - self.values.len()
    }

    /// How many values are kept, and their bytes.
    pub fn counts(&self) -> (usize, usize) {
        let charges = self.values.values().map(|&(_, charge)| charge).filter(|&charge| charge > 0);
        (charges.clone().count(), charges.sum())
    }
}
