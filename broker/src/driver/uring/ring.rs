//! The ring itself: queueing and waiting.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use fims_wire::extension::BELL;
use io_uring::{EnterFlags, IoUring, opcode, squeue, types};
use rustix::io::Errno;

use crate::driver::interface::Wait;
use crate::sys::{AtOnce, Bells, During, SEND_FLAGS};

/// Before Linux 5.12 the ring counts against the memlock limit, and this size takes two pages.
const SUBMISSIONS: u32 = 64;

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
    Cancel,
    Bell,
}

impl Purpose {
    const ALL: [Self; 6] =
        [Self::Receive, Self::Readable, Self::Room, Self::Signal, Self::Cancel, Self::Bell];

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
    wait_flags: EnterFlags,
    /// The sockets whose bells are queued, which must stay open until those are submitted. A kernel
    /// that would report each one's success, and so end the wait, has none.
    bells: Option<Vec<Arc<OwnedFd>>>,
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
        let bells = (generation == Generation::Recent).then(Vec::new);
        let mut ring = Self { ring, completions: Vec::new(), wait_flags, bells };
        // A filter can allow the set-up and forbid the rest.
        ring.try_enter(0).during("io_uring_enter")?;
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
        self.make_room();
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

    pub fn has_bells(&self) -> bool {
        self.bells.as_ref().is_some_and(|bells| !bells.is_empty())
    }

    /// Submits what is queued and reaps what has completed.
    pub fn wait(&mut self, wait: Wait) {
        self.enter(usize::from(wait == Wait::Sleep && self.completions.is_empty()));
    }

    fn make_room(&mut self) {
        while self.ring.submission().is_full() {
            self.enter(0);
        }
    }

    fn enter(&mut self, wanted: usize) {
        match self.try_enter(wanted) {
            // Every caller comes back for what is missing. Reaping is the cure for `EBUSY`.
            Ok(()) | Err(Errno::INTR | Errno::AGAIN | Errno::BUSY | Errno::NOMEM) => self.reap(),
            Err(errno) => panic!("a ring that worked at the start has failed: {errno}"),
        }
    }

    fn try_enter(&mut self, wanted: usize) -> Result<(), Errno> {
        let (queued, flags) = (self.ring.submission().len() as u32, self.wait_flags);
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
                Purpose::Cancel => {}
                // It has failed. The plain way finds out why, and a needless bell does no harm.
                Purpose::Bell => {
                    self.bells.iter().filter_map(|it| it.get(index)).for_each(|it| AtOnce.ring(it))
                }
                _ => self.completions.push(Completion {
                    purpose,
                    index,
                    result,
                    flags: entry.flags(),
                }),
            }
        }
        if self.has_bells() && self.ring.submission().is_empty() {
            self.bells.iter_mut().for_each(Vec::clear);
        }
    }
}

/// All of a turn's bells go in one submission, with the wait that follows.
impl Bells for Ring {
    fn ring(&mut self, socket: &Arc<OwnedFd>) {
        self.make_room();
        let Some(bells) = &mut self.bells else { return AtOnce.ring(socket) };
        let index = bells.len();
        bells.push(socket.clone());
        let send = opcode::Send::new(fd(socket), BELL.as_ptr(), BELL.len() as u32);
        let send = send.flags(SEND_FLAGS.bits() as i32).build().flags(squeue::Flags::SKIP_SUCCESS);
        // SAFETY: `bells` keeps the socket open until it is submitted, and the byte is a constant.
        unsafe { self.queue(send, Purpose::Bell, index) };
    }
}

/// After a takeover the clients are still there, and await their bells.
impl Drop for Ring {
    fn drop(&mut self) {
        self.bells.iter().flatten().for_each(|socket| AtOnce.ring(socket));
    }
}

pub fn fd(socket: &impl AsFd) -> types::Fd {
    types::Fd(socket.as_fd().as_raw_fd())
}
