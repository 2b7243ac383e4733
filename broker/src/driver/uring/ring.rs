//! The ring itself: queueing, waiting, and operations that must be over when the call returns.

use std::io;

use io_uring::{EnterFlags, IoUring, opcode, squeue};
use rustix::io::Errno;

use crate::driver::interface::Wait;
use crate::sys::During;
use fims_broker_logic::PACKETS_MAX;

/// One write's packets fit as one chain. Before Linux 5.12 the ring counts against the memlock
/// limit, and this size takes two pages.
const SUBMISSIONS: u32 = PACKETS_MAX as u32;

/// An overflow loses nothing, but it ends multishot receives.
const RECENT_COMPLETIONS: u32 = 1024;

/// Which kernels' features may be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generation {
    Linux510,
    /// Linux 6.1 or later. What came after that is probed for.
    Recent,
}

/// What an operation is for. With an index it makes the operation's user data.
///
/// Each index has one operation of a kind in flight and is reused only after its last completion,
/// and a cancellation is queued ahead of any successor, so neither needs a generation count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Receive,
    Readable,
    Room,
    Signal,
    Immediate,
    Cancel,
}

impl Purpose {
    const ALL: [Self; 6] =
        [Self::Receive, Self::Readable, Self::Room, Self::Signal, Self::Immediate, Self::Cancel];

    fn tag(self, index: usize) -> u64 {
        (index as u64) << 8 | self as u64
    }
}

#[derive(Clone, Copy)]
pub struct Completion {
    pub purpose: Purpose,
    pub index: usize,
    pub result: Result<usize, Errno>,
    pub flags: u32,
}

pub struct Ring {
    ring: IoUring,
    /// Reaped, and not yet dispatched.
    pub completions: Vec<Completion>,
    /// The results of the immediate operations in hand, by position.
    immediate: [Option<Result<usize, Errno>>; PACKETS_MAX],
    wait_flags: EnterFlags,
}

impl Ring {
    pub fn new(generation: Generation) -> io::Result<Self> {
        let mut builder = IoUring::builder();
        if generation == Generation::Recent {
            builder.setup_single_issuer().setup_defer_taskrun().setup_cqsize(RECENT_COMPLETIONS);
        }
        let ring = builder.build(SUBMISSIONS).map_err(|error| {
            let hint = match Errno::from_io_error(&error) {
                Some(Errno::PERM | Errno::NOSYS | Errno::ACCESS) => {
                    ", so io_uring is off or forbidden here"
                }
                Some(Errno::INVAL) if generation == Generation::Recent => {
                    ", so it lacks what came with Linux 6.1"
                }
                Some(Errno::NOMEM) => ", so the memlock limit may be used up",
                _ => "",
            };
            io::Error::new(error.kind(), format!("io_uring_setup: {error}{hint}"))
        })?;
        if !ring.params().is_feature_nodrop() || !ring.params().is_feature_fast_poll() {
            return Err(io::Error::other(
                "this kernel's io_uring is older than that of Linux 5.10",
            ));
        }
        let mut wait_flags = EnterFlags::GETEVENTS;
        if generation == Generation::Recent && ring.params().is_feature_no_iowait() {
            // An idle broker would otherwise show as a core waiting for a disk.
            wait_flags |= EnterFlags::NO_IOWAIT;
        }
        let mut ring =
            Self { ring, completions: Vec::new(), immediate: [None; PACKETS_MAX], wait_flags };
        // A filter can allow the set-up and forbid the rest.
        ring.try_enter(0, wait_flags).during("io_uring_enter")?;
        Ok(ring)
    }

    pub fn submitter(&self) -> io_uring::Submitter<'_> {
        self.ring.submitter()
    }

    /// Queues an operation for the next time that the kernel is entered.
    ///
    /// # Safety
    ///
    /// Its descriptor must stay open until then, and its memory valid until its last completion.
    pub unsafe fn queue(&mut self, entry: squeue::Entry, purpose: Purpose, index: usize) {
        self.make_room(1);
        // SAFETY: passed on to the caller.
        unsafe { self.ring.submission().push(&entry.user_data(purpose.tag(index))) }
            .expect("room was made");
    }

    /// The operation's own completion says what came of this.
    pub fn cancel(&mut self, purpose: Purpose, index: usize) {
        // SAFETY: it names no descriptor and no memory.
        unsafe {
            self.queue(opcode::AsyncCancel::new(purpose.tag(index)).build(), Purpose::Cancel, 0)
        };
    }

    /// Submits what is queued and reaps what has completed.
    pub fn wait(&mut self, wait: Wait) {
        self.enter(
            usize::from(wait == Wait::Sleep && self.completions.is_empty()),
            self.wait_flags,
        );
    }

    /// Runs operations in order, each only if the one before succeeded, and gives their results.
    /// Unless they are known never to wait, one that does is cancelled.
    ///
    /// # Safety
    ///
    /// Their descriptors and memory must be valid during the call.
    pub unsafe fn run_now(
        &mut self,
        entries: impl ExactSizeIterator<Item = squeue::Entry>,
        can_wait: bool,
    ) -> impl Iterator<Item = Result<usize, Errno>> {
        let count = entries.len();
        // A chain must be submitted whole.
        self.make_room(count);
        self.immediate[..count].fill(None);
        for (index, entry) in entries.enumerate() {
            let entry = if index + 1 < count { entry.flags(squeue::Flags::IO_LINK) } else { entry };
            // SAFETY: the loop below outlasts every one of them.
            unsafe { self.queue(entry, Purpose::Immediate, index) };
        }
        self.enter(0, EnterFlags::empty());
        let mut last_awaited = None;
        while let Some(awaited) = self.immediate[..count].iter().position(Option::is_none) {
            let wanted = if !can_wait {
                self.immediate[..count].iter().filter(|result| result.is_none()).count()
            } else if last_awaited.replace(awaited) == Some(awaited) {
                self.cancel(Purpose::Immediate, awaited);
                1
            } else {
                0
            };
            self.enter(wanted, self.wait_flags);
        }
        self.immediate[..count].iter().flatten().copied()
    }

    fn make_room(&mut self, entries: usize) {
        while self.ring.submission().len() + entries > SUBMISSIONS as usize {
            self.enter(0, self.wait_flags);
        }
    }

    fn enter(&mut self, wanted: usize, flags: EnterFlags) {
        match self.try_enter(wanted, flags) {
            // Every caller comes back for what is missing. Reaping is the cure for `EBUSY`.
            Ok(()) | Err(Errno::INTR | Errno::AGAIN | Errno::BUSY | Errno::NOMEM) => self.reap(),
            Err(errno) => panic!("a ring that worked at the start has failed: {errno}"),
        }
    }

    fn try_enter(&mut self, wanted: usize, flags: EnterFlags) -> Result<(), Errno> {
        let queued = self.ring.submission().len() as u32;
        // SAFETY: it passes no argument, and `queue` has the promises for the entries.
        let entered = unsafe {
            self.submitter().enter::<libc::sigset_t>(queued, wanted as u32, flags.bits(), None)
        };
        entered.map(drop).map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))
    }

    fn reap(&mut self) {
        for entry in self.ring.completion() {
            let purpose = Purpose::ALL[usize::from(entry.user_data() as u8)];
            let index = (entry.user_data() >> 8) as usize;
            let result = usize::try_from(entry.result())
                .map_err(|_| Errno::from_raw_os_error(-entry.result()));
            match purpose {
                Purpose::Immediate => self.immediate[index] = Some(result),
                Purpose::Cancel => {}
                _ => self.completions.push(Completion {
                    purpose,
                    index,
                    result,
                    flags: entry.flags(),
                }),
            }
        }
    }
}
