//! What a library needs as a guest in another's process, whose signals, descriptors, limits, forks
//! and cancellations it does not control.
#![allow(unsafe_code, reason = "calls of the C library")]

mod allocator;
mod pages;

use std::ffi::c_int;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::null_mut;

pub use self::allocator::Allocator;
pub use self::pages::{Buffer, SharedWord, may_lock_little_memory};

const CANCEL_DISABLE: c_int = 1;

unsafe extern "C-unwind" {
    fn pthread_testcancel();
}

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, before: *mut c_int) -> c_int;
}

/// Moves a new descriptor above 0 to 2. A program that has closed those still prints to them, and
/// `daemon` replaces them.
pub fn above_standard_streams(descriptor: OwnedFd) -> io::Result<OwnedFd> {
    match descriptor.as_raw_fd() {
        3.. => Ok(descriptor),
        _ => Ok(rustix::io::fcntl_dupfd_cloexec(descriptor, 3)?),
    }
}

/// Closes the file that `number` names, and has that number name `file` instead. Other threads and
/// the program may be holding the number meanwhile.
pub fn replace_file(number: &OwnedFd, file: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: both are open, and `number` stays so.
    match unsafe { libc::dup3(file.as_raw_fd(), number.as_raw_fd(), libc::O_CLOEXEC) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// Has the C library's `fork` call this first, in the parent.
pub fn before_each_fork(prepare: extern "C" fn()) -> io::Result<()> {
    // SAFETY: the handler is safe to call, and the C library forgets it if its code is unloaded.
    match unsafe { libc::pthread_atfork(Some(prepare), None, None) } {
        0 => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}

/// No handler interrupts `run`, and a thread that it starts never takes one of the program's signals.
pub fn with_signals_blocked<T>(run: impl FnOnce() -> T) -> T {
    struct Restore(libc::sigset_t);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the set is the one that this thread had.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, null_mut()) };
        }
    }
    let (mut all, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
    // SAFETY: zeros are a valid set, and neither call can fail.
    let _restore = unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        Restore(before.assume_init())
    };
    run()
}

/// Keeps `pthread_cancel` from acting in `run`, whose calls of `close` or `read` would otherwise
/// unwind through Rust's frames.
pub fn uncancelled<T>(run: impl FnOnce() -> T) -> T {
    struct Restore(c_int);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the state is the one that this thread had.
            unsafe { pthread_setcancelstate(self.0, &mut 0) };
        }
    }
    let mut restore = Restore(0);
    // SAFETY: it only writes the earlier state.
    unsafe { pthread_setcancelstate(CANCEL_DISABLE, &mut restore.0) };
    run()
}

/// Ends the thread if `pthread_cancel` has asked for that.
///
/// # Safety
///
/// No Rust frame on the stack may have anything to drop, catch a panic, or be `extern "C"`.
#[inline(always)]
pub unsafe fn cancellation_point() {
    // SAFETY: the caller's.
    unsafe { pthread_testcancel() }
}
