//! A connection that `fork` has given to several processes.
//!
//! Those that use it are its [users](fims_os::users), and the broker counts it as present only while
//! it has one. Any of them can send on the socket, but only one may write the up ring: the process
//! that connected, and after it a child that finds itself the only user.

use std::io::IoSlice;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use fims_os::guest::{self, forks};
use fims_os::users;
use fims_wire::extension::{self, Features};
use fims_wire::{Dialect, Frame};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use super::{Connection, Lane};

#[derive(Default)]
pub struct Users {
    /// Whether the process that connected had its lock at a fork. If not, nobody can tell that it lives.
    is_shared: AtomicBool,
    /// The generation of the process that has taken a lock.
    joined_in: AtomicUsize,
    is_released: AtomicBool,
}

impl Connection {
    /// For a user that is about to fork.
    pub fn share(&self, process_name: &[u8]) {
        if !self.is_released() && self.join(process_name) {
            self.users.is_shared.store(true, Relaxed);
        }
    }

    /// Makes this process a user, and says whether that has worked.
    pub fn join(&self, process_name: &[u8]) -> bool {
        if !self.has_joined() && users::join(self.lock_file()).is_ok() {
            self.users.joined_in.store(forks::generation(), Relaxed);
            self.tell_of_users(process_name);
        }
        self.has_joined()
    }

    /// Closes it for this process alone. It ends when no other has it open.
    pub fn release(&self, process_name: &[u8]) {
        self.users.is_released.store(true, Relaxed);
        self.is_closed.store(true, SeqCst);
        self.is_down.store(true, Relaxed);
        if self.has_joined() {
            users::leave(self.lock_file());
            self.tell_of_users(process_name);
        }
        // If this fails, the drop closes it.
        let _ = socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
            .map(|unconnected| guest::replace_file(self.socket.as_owned(), unconnected.as_fd()));
    }

    pub fn is_shared(&self) -> bool {
        self.users.is_shared.load(Relaxed)
    }

    pub fn is_released(&self) -> bool {
        self.users.is_released.load(Relaxed)
    }

    pub fn has_other_user(&self) -> bool {
        !self.is_shared() || users::other(self.lock_file()).is_some()
    }

    /// Says whether this process writes the up ring. Of two that have joined, one sees the other.
    pub(super) fn take_ring(&self, lane: &Lane) -> bool {
        lane.has_ring() || self.has_joined() && !self.has_other_user() && lane.take_ring()
    }

    fn has_joined(&self) -> bool {
        self.users.joined_in.load(Relaxed) == forks::generation()
    }

    fn lock_file(&self) -> BorrowedFd<'_> {
        self.lane.as_ref().map_or(self.socket.as_fd(), |lane| lane.memory.as_fd())
    }

    /// It takes no lock, as a signal handler may fork.
    fn tell_of_users(&self, process_name: &[u8]) {
        let frame = Frame { method: extension::USERS, process_name, ..Frame::default() };
        if let (Some(lane), Ok(header)) = (&self.lane, frame.header(Dialect::Long))
            && self.negotiated.features.contains(Features::USERS)
        {
            let pieces = [&header[..], frame.method, process_name].map(IoSlice::new);
            // A socket that is full, or has ended, loses only the broker's watch.
            let _ = lane.count_on_socket(|| self.socket.send(&pieces, false));
        }
    }
}
