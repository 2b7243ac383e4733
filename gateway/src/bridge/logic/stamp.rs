//! What one bridge tells another beside each message, so that loss, disorder and delay show.

use std::hash::BuildHasher;

use foldhash::HashMap;

/// When more streams than this are known, all are forgotten.
const STREAMS_MAX: usize = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// Random, for one run of one bridge.
    pub origin: u64,
    /// Among all of that origin's messages.
    pub number: u64,
    /// Among those with this method and URI, or 0 for a reply.
    pub count: u64,
    /// When the bridge read it, in milliseconds since 1970.
    pub time_ms: u64,
}

impl Stamp {
    /// Further fields are for later versions.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut fields = str::from_utf8(text).ok()?.split('-');
        let mut next = || fields.next()?.parse().ok();
        Some(Self { origin: next()?, number: next()?, count: next()?, time_ms: next()? })
    }
}

/// Where a message stands in its stream.
#[derive(Debug, PartialEq)]
pub enum Place {
    After { missing: u64 },
    Repeated,
    Overtaken,
}

/// A stream is the messages of one origin with one method and URI. Nothing wider would do, since
/// a bridge hears only the part of another's messages that it imports.
#[derive(Default)]
pub struct Streams {
    /// The last number and count, by a hash of the stream's name.
    last: HashMap<u64, (u64, u64)>,
}

impl Streams {
    pub fn next_count(&mut self, method: &[u8], uri: &[u8]) -> u64 {
        let (_, count) = self.entry(0, method, uri, (0, 0));
        *count += 1;
        *count
    }

    pub fn follow(&mut self, stamp: Stamp, method: &[u8], uri: &[u8]) -> Place {
        // What came before the first that was heard may have been sent before this bridge ran.
        let last = self.entry(stamp.origin, method, uri, (0, stamp.count));
        if stamp.number <= last.0 {
            return if stamp.number == last.0 { Place::Repeated } else { Place::Overtaken };
        }
        let (_, count) = std::mem::replace(last, (stamp.number, stamp.count));
        Place::After { missing: stamp.count.saturating_sub(count).saturating_sub(1) }
    }

    fn entry(
        &mut self,
        origin: u64,
        method: &[u8],
        uri: &[u8],
        new: (u64, u64),
    ) -> &mut (u64, u64) {
        if self.last.len() > STREAMS_MAX {
            self.last.clear();
        }
        let key = self.last.hasher().hash_one((origin, method, uri));
        self.last.entry(key).or_insert(new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_is_read_back_also_with_more_fields() {
        let stamp = Stamp { origin: u64::MAX, number: 2, count: 0, time_ms: 1_700_000_000_000 };
        let text = "18446744073709551615-2-0-1700000000000".to_owned();
        assert_eq!(Stamp::parse(text.as_bytes()), Some(stamp));
        assert_eq!(Stamp::parse((text + "-later").as_bytes()), Some(stamp));
        assert_eq!(
            ["", "1-2-3", "1-2--4", "1-2-3-x", "1-2-3-18446744073709551616"]
                .map(|text| Stamp::parse(text.as_bytes())),
            [None; 5]
        );
    }

    #[test]
    fn only_holes_in_a_known_stream_count_as_missing() {
        let mut streams = Streams::default();
        let mut hear = |origin, number, count| {
            streams.follow(Stamp { origin, number, count, time_ms: 0 }, b"pub", b"/a")
        };
        assert_eq!(hear(1, 70, 7), Place::After { missing: 0 });
        assert_eq!(hear(2, 5, 3), Place::After { missing: 0 });
        assert_eq!(hear(1, 90, 10), Place::After { missing: 2 });
        assert_eq!(hear(1, 80, 9), Place::Overtaken);
        assert_eq!(hear(1, 90, 10), Place::Repeated);
        // Its sender has forgotten the stream.
        assert_eq!(hear(1, 99, 1), Place::After { missing: 0 });
    }

    #[test]
    fn endless_new_uris_take_bounded_memory() {
        let mut streams = Streams::default();
        (0..3 * STREAMS_MAX).for_each(|uri| _ = streams.next_count(b"pub", &uri.to_ne_bytes()));
        assert!(streams.last.len() <= STREAMS_MAX + 1);
    }
}
