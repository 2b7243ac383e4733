//! The way that a message has come. Its trail is the origins of the bridges that have exported it,
//! and no bridge imports a message whose trail shows that it has been on its bus.
//!
//! A frame has no room for a trail. So a bridge that imports one tells the other bridges of its bus,
//! which know the frame by its digest when they hear it.

use std::collections::VecDeque;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{Duration, Instant};

use fims_client::Frame;
use fims_wire::Dialect;
use foldhash::HashMap;

/// A message that has crossed this many bridges goes no further.
pub const TRAIL_MAX: usize = 16;

/// A trail whose frame is never heard is forgotten after one or two of these.
const GENERATION: Duration = Duration::from_secs(30);
const GENERATION_TRAILS_MAX: usize = 1 << 17;

pub type Trail = Vec<u64>;

/// The same in every process.
pub fn digest(frame: &Frame<'_>) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(frame.parts(Dialect::Long))
}

pub struct Trails {
    /// The older first.
    generations: [HashMap<u64, VecDeque<Trail>>; 2],
    newer_count: usize,
    newer_since: Instant,
}

impl Trails {
    pub fn new(now: Instant) -> Self {
        Self { generations: Default::default(), newer_count: 0, newer_since: now }
    }

    pub fn expect(&mut self, digest: u64, trail: Trail, now: Instant) {
        if self.newer_count >= GENERATION_TRAILS_MAX || now - self.newer_since > GENERATION {
            self.generations[0] = std::mem::take(&mut self.generations[1]);
            (self.newer_count, self.newer_since) = (0, now);
        }
        self.generations[1].entry(digest).or_default().push_back(trail);
        self.newer_count += 1;
    }

    /// It is empty for a frame that no other bridge has imported.
    pub fn take(&mut self, frame: &Frame<'_>) -> Trail {
        let mut generations = self.generations.iter_mut().filter(|it| !it.is_empty()).peekable();
        let Some(digest) = generations.peek().map(|_| digest(frame)) else { return Trail::new() };
        let found = generations.find_map(|generation| {
            let trails = generation.get_mut(&digest)?;
            let trail = trails.pop_front();
            if trails.is_empty() {
                generation.remove(&digest);
            }
            trail
        });
        found.unwrap_or_default()
    }
}
