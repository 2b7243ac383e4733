//! Telling a forked child from the process that made a client.

use std::io;

use crate::Error;

/// A child shares its parent's descriptors, and its copy of a lock may be taken for good. So it
/// must check this before it touches either.
#[derive(Clone)]
pub struct ForkGuard(forkguard::Guard);

impl ForkGuard {
    pub fn new() -> io::Result<Self> {
        forkguard::Guard::try_new().map(Self).map_err(io::Error::other)
    }

    /// It reads a counter, and makes no system call.
    #[inline(always)]
    pub fn is_forked(&self) -> bool {
        // A guard reports each fork once, so the original is kept as it was.
        self.0.clone().detected_fork()
    }

    #[inline(always)]
    pub fn check(&self) -> Result<(), Error> {
        if self.is_forked() { Err(Error::Forked) } else { Ok(()) }
    }
}
