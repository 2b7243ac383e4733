use std::time::{Duration, Instant};

/// An earlier one is less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Deadline {
    /// Passed already, which takes no look at the clock to tell.
    Now,
    At(Instant),
    Never,
}

impl Deadline {
    pub fn after(timeout: Duration) -> Self {
        match timeout {
            Duration::ZERO => Self::Now,
            _ => Instant::now().checked_add(timeout).map_or(Self::Never, Self::At),
        }
    }

    pub fn after_optional(timeout: Option<Duration>) -> Self {
        timeout.map_or(Self::Never, Self::after)
    }

    /// The time that is left, or `None` for no end.
    pub fn left(self) -> Option<Duration> {
        match self {
            Self::Now => Some(Duration::ZERO),
            Self::At(instant) => Some(instant.saturating_duration_since(Instant::now())),
            Self::Never => None,
        }
    }

    pub fn instant(self) -> Option<Instant> {
        match self {
            Self::Now => Some(Instant::now()),
            Self::At(instant) => Some(instant),
            Self::Never => None,
        }
    }

    pub fn has_passed(self) -> bool {
        self.left() == Some(Duration::ZERO)
    }
}
