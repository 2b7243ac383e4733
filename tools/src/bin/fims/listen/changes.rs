//! What `fims listen --changes` remembers, and what it makes of that.

use std::collections::HashMap;

use fims_client::Frame;
use lru::LruCache;

use crate::fields::Field;
use crate::selection::normal_uri;

/// Beyond this the URIs that have been quiet for longest are forgotten, and next count as new.
const BYTES_MAX: usize = 64 << 20;

/// What an entry takes besides its text.
const ENTRY_BYTES: usize = 192;

/// The last body of each URI, for each method apart, since a `get` says nothing of a value.
pub struct LastBodies {
    bodies: LruCache<[Vec<u8>; 2], Vec<u8>>,
    bytes: usize,
}

impl LastBodies {
    pub fn new() -> Self {
        Self { bodies: LruCache::unbounded(), bytes: 0 }
    }

    /// Gives the one before.
    pub fn replace(&mut self, frame: &Frame<'_>) -> Option<Vec<u8>> {
        let charge = |[uri, method]: &[Vec<u8>; 2], body: &[u8]| {
            uri.len() + method.len() + body.len() + ENTRY_BYTES
        };
        let key = [normal_uri(frame.uri), frame.method.into()];
        self.bytes += charge(&key, frame.body);
        let before = self.bodies.push(key, frame.body.into());
        self.bytes -= before.as_ref().map_or(0, |(key, body)| charge(key, body));
        while self.bytes > BYTES_MAX
            && let Some((key, body)) = self.bodies.pop_lru()
        {
            self.bytes -= charge(&key, &body);
        }
        before.map(|(_, body)| body)
    }
}

/// The fields that are new or have another value, and then as null those that have gone.
pub fn differences<'a>(before: &[Field<'_>], now: &[Field<'a>]) -> Vec<Field<'a>> {
    let [old, new] = [before, now]
        .map(|fields| fields.iter().map(|(path, value)| (path, *value)).collect::<HashMap<_, _>>());
    let changed = now.iter().filter(|(path, _)| old.get(path) != new.get(path)).cloned();
    let gone = before.iter().filter(|(path, _)| !new.contains_key(path));
    changed.chain(gone.map(|(path, _)| (path.clone(), "null"))).collect()
}
