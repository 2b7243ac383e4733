//! The four words of a connection's receipts, which are in its lane if it has one.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fims_wire::extension::Receipts;

use super::Connection;

impl Connection {
    pub fn receipts(&self) -> Receipts {
        Receipts::from_words(self.receipt_words().each_ref().map(|word| word.load(Relaxed)))
    }

    /// `handed` is added, and the others are replaced.
    pub fn add_receipts(&self, change: Receipts) {
        if self.is_released() {
            return;
        }
        let [handed, expired, discarded, oldest_held] = self.receipt_words();
        oldest_held.store(change.oldest_held, Relaxed);
        expired.store(change.expired, Relaxed);
        discarded.store(change.discarded, Relaxed);
        handed.fetch_add(change.handed, Relaxed);
    }

    /// Counts one message as handed over.
    #[inline(always)]
    pub fn count_handed(&self) {
        self.receipt_words()[0].fetch_add(1, Relaxed);
    }

    /// The same with a plain store, which is right only if no other thread can be counting.
    #[inline(always)]
    pub fn count_handed_alone(&self) {
        let handed = &self.receipt_words()[0];
        handed.store(handed.load(Relaxed).wrapping_add(1), Relaxed);
    }

    #[inline(always)]
    fn receipt_words(&self) -> &[AtomicU64; 4] {
        self.lane.as_ref().map_or(&self.receipts, |lane| lane.end.receipt_words())
    }
}
