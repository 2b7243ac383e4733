//! The one copy of a frame, which all backlogs that wait for it share.

use std::hash::{BuildHasher, Hasher};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use fims_wire::extension::{Moment, Terms};
use fims_wire::{Dialect, Frame, uri};
use foldhash::fast::RandomState;
use triomphe::ThinArc;

/// What a queued frame costs beyond its bytes: its allocation's header and its place in a queue.
pub const ENTRY_OVERHEAD_BYTES: usize = 96;

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

/// One allocation behind one pointer, since a backlog can have very many small ones.
#[derive(Clone)]
pub struct Queued(ThinArc<Header, u8>);

struct Header {
    queued_at: Instant,
    terms: Option<Box<Terms>>,
    /// How many backlogs have it.
    waiters: AtomicU32,
    is_pub: bool,
    uri_start: u16,
    uri_bytes: u8,
    /// Only a `pub` has one.
    uri_hash: u32,
}

impl Queued {
    pub fn new(bytes: &[u8], dialect: Dialect, queued_at: Instant, terms: Option<&Terms>) -> Self {
        let frame = Frame::parse(bytes, dialect).ok().filter(Frame::is_pub);
        let uri = frame.map_or(&bytes[..0], |frame| frame.uri);
        let mut hasher = HASHER.build_hasher();
        uri::segments(uri).for_each(|segment| hasher.write(segment));
        let header = Header {
            queued_at,
            terms: terms.cloned().map(Box::new),
            waiters: AtomicU32::new(0),
            is_pub: frame.is_some(),
            uri_start: (uri.as_ptr().addr() - bytes.as_ptr().addr()) as u16,
            uri_bytes: uri.len() as u8,
            uri_hash: hasher.finish() as u32,
        };
        Self(ThinArc::from_header_and_slice(header, bytes))
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.0.slice
    }

    /// What it costs a backlog.
    pub fn charge(&self) -> usize {
        charge(self.bytes())
    }

    pub fn is_pub(&self) -> bool {
        self.header().is_pub
    }

    pub fn queued_at(&self) -> Instant {
        self.header().queued_at
    }

    /// Those that it has whatever the age limits are.
    pub fn terms(&self) -> Option<&Terms> {
        self.header().terms.as_deref()
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.terms().map(|terms| terms.commands_expire_at)
    }

    pub fn has_timed_out(&self, now: Moment) -> bool {
        self.deadline().is_some_and(|deadline| deadline <= now)
    }

    pub fn age(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.header().queued_at)
    }

    /// Whether several backlogs have it.
    pub fn is_shared(&self) -> bool {
        self.header().waiters.load(Ordering::Relaxed) > 1
    }

    /// Says whether it is the first.
    pub(super) fn add_waiter(&self) -> bool {
        self.header().waiters.fetch_add(1, Ordering::AcqRel) == 0
    }

    /// Says whether it was the last.
    pub(super) fn remove_waiter(&self) -> bool {
        self.header().waiters.fetch_sub(1, Ordering::AcqRel) == 1
    }

    pub(super) fn uri_hash(&self) -> u32 {
        self.header().uri_hash
    }

    /// Compares two `pub`s as routing does, so extra slashes make no difference.
    pub(super) fn has_uri_of(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.uri(), other.uri());
        ours == theirs || uri::segments(ours).eq(uri::segments(theirs))
    }

    fn uri(&self) -> &[u8] {
        &self.bytes()[self.header().uri_start.into()..][..self.header().uri_bytes.into()]
    }

    #[inline]
    fn header(&self) -> &Header {
        &self.0.header.header
    }
}

pub fn charge(bytes: &[u8]) -> usize {
    bytes.len() + ENTRY_OVERHEAD_BYTES
}
