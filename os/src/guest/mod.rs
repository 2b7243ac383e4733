//! What a library needs as a guest in another's process, whose signals, descriptors, limits, forks
//! and cancellations it does not control.
#![allow(unsafe_code, reason = "calls of the C library")]

mod allocator;
pub mod cancellation;
mod entry;
pub mod forks;
mod pages;

use std::ffi::CStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::null_mut;
use std::thread::{Builder, JoinHandle};

pub use self::allocator::Allocator;
pub use self::entry::Entry;
pub use self::pages::{Buffer, SharedWord, may_lock_little_memory};

/// After `mlockall` a stack counts against the limit, whole.
const STACK_BYTES: usize = 256 << 10;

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

/// Has `exit` call this. With no memory left for that, it does not.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is safe to call, and the C library calls it before it is unloaded.
    unsafe { libc::atexit(handler) };
}

/// Starts a thread that never takes one of the program's signals. The program may rely on one to end
/// its own `select`, or block one later and wait for it with `sigwait`.
pub fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    // LeakSanitizer would take the thread's handle for lost, as it does not search the allocator's pages.
    call_if_loaded(c"__lsan_disable");
    let thread = Builder::new().name(name.into()).stack_size(STACK_BYTES);
    let started = with_signals_blocked(|| thread.spawn(run));
    call_if_loaded(c"__lsan_enable");
    started
}

fn call_if_loaded(name: &CStr) {
    // SAFETY: both of the sanitizer's functions take and give nothing, and a null pointer is `None`.
    let function: Option<extern "C" fn()> =
        unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())) };
    function.into_iter().for_each(|function| function());
}

/// No handler interrupts `run`, and a thread that it starts inherits that.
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

/// Writes to standard error in one call, and takes no lock.
pub fn print(text: &str) {
    // A failure has nowhere to be reported.
    let _ = rustix::io::retry_on_intr(|| rustix::io::write(io::stderr(), text.as_bytes()));
}
