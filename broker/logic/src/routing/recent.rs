//! Where senders' recent messages went. A control loop sends the same few over and over, and these
//! need neither a search nor the access rules until the table or the rules change.

use std::hash::{BuildHasher, Hasher};
use std::ops::Range;
use std::sync::Arc;

use fims_wire::{Frame, uri};
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::target::Target;
use crate::bus::{Alike, Edition, LastValues};
use crate::peer::Session;

/// At either limit all is forgotten, which costs less than knowing what is oldest.
const ENTRIES_MAX: usize = 3500;
const TARGETS_MAX: usize = 32 * 1024;

/// What a message needs besides a copy for each subscriber.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Handling {
    Plain,
    /// Some of its subscribers are passive, or in a group.
    ByKind,
    /// It is a `pub` on a bus that retains some, so one that is alike may differ from it in this.
    NotRetained,
    Retained,
    /// Its subscribers [overlap](Target::overlap), so it is delivered by itself, and may be retained.
    Alone,
}

struct Entry {
    hash: u64,
    sender: u64,
    is_pub: bool,
    /// Its URI, and under access rules its method before that.
    strings: Range<usize>,
    uri_bytes: usize,
    targets: Range<usize>,
    alike: Alike,
    handling: Handling,
}

/// All storage is reused, so a warm worker allocates nothing.
pub struct RecentRoutes<T> {
    edition: u64,
    hasher: RandomState,
    entries: HashTable<Entry>,
    strings: Vec<u8>,
    targets: Vec<Target<T>>,
}

impl<T> RecentRoutes<T> {
    pub fn new() -> Self {
        let (edition, hasher, entries, strings, targets) = Default::default();
        Self { edition, hasher, entries, strings, targets }
    }

    pub fn forget(&mut self) {
        self.entries.clear();
        self.strings.clear();
        self.targets.clear();
    }

    /// Gives a frame's subscribers and which URIs have the same, or why it may not be sent.
    /// `method_and_uri` are those two, as they lie in the frame.
    #[inline(always)]
    pub fn find(
        &mut self,
        (edition, last_values): (&Edition<T>, &LastValues),
        session: &Session<T>,
        frame: &Frame<'_>,
        method_and_uri: &[u8],
    ) -> Result<(&[Target<T>], Alike, Handling), &'static str> {
        if std::mem::replace(&mut self.edition, edition.number) != edition.number {
            self.forget();
        }
        let (sender, is_pub, uri_bytes) = (session.peer.id, frame.is_pub(), frame.uri.len());
        let strings = if session.permit.is_some() { method_and_uri } else { frame.uri };
        let mut hasher = self.hasher.build_hasher();
        hasher.write(strings);
        hasher.write_u64(sender);
        let hash = hasher.finish();
        let known = self.entries.find(hash, |entry| {
            (entry.sender, entry.is_pub, entry.uri_bytes) == (sender, is_pub, uri_bytes)
                && self.strings[entry.strings.clone()] == *strings
        });
        let (targets, alike, handling) = match known {
            Some(entry) => (entry.targets.clone(), entry.alike, entry.handling),
            None => {
                self.search((edition, last_values), session, Frame { ..*frame }, strings, hash)?
            }
        };
        if let Some(permit) = session.permit.as_ref().filter(|_| !frame.replyto.is_empty()) {
            permit.check_replyto(frame.replyto)?;
        }
        Ok((&self.targets[targets], alike, handling))
    }

    #[inline(never)]
    fn search(
        &mut self,
        (edition, last_values): (&Edition<T>, &LastValues),
        session: &Session<T>,
        frame: Frame<'_>,
        strings: &[u8],
        hash: u64,
    ) -> Result<(Range<usize>, Alike, Handling), &'static str> {
        if uri::is_reserved(frame.uri) {
            return Err("only the broker sends under /_bus");
        }
        if let Some(permit) = &session.permit {
            permit.check_send(frame.method, frame.uri)?;
        }
        if self.entries.len() >= ENTRIES_MAX || self.targets.len() >= TARGETS_MAX {
            self.forget();
        }
        let (first_target, is_pub) = (self.targets.len(), frame.is_pub());
        let mut handling = Handling::Plain;
        let alike = edition.table.for_each_match(frame.uri, |route| {
            if route.subscription.hears(is_pub) && !Arc::ptr_eq(&route.peer, &session.peer) {
                if route.subscription.is_passive || route.subscription.group.is_some() {
                    handling = Handling::ByKind;
                }
                self.targets.push(Target::of(route));
            }
        });
        if handling == Handling::ByKind {
            Target::sort(&mut self.targets[first_target..]);
        }
        if is_pub && last_values.retains_any() {
            let is_retained = last_values.retains(frame.uri);
            handling = if is_retained { Handling::Retained } else { Handling::NotRetained };
        }
        let targets = first_target..self.targets.len();
        if Target::overlap(&self.targets[targets.clone()]) {
            handling = Handling::Alone;
        }
        let entry = Entry {
            hash,
            sender: session.peer.id,
            is_pub,
            strings: self.strings.len()..self.strings.len() + strings.len(),
            uri_bytes: frame.uri.len(),
            targets: targets.clone(),
            alike,
            handling,
        };
        self.strings.extend_from_slice(strings);
        self.entries.insert_unique(hash, entry, |entry| entry.hash);
        Ok((targets, alike, handling))
    }
}
