//! `pthread_cancel`, which unwinds the stack and must not do so through Rust's frames. A library
//! therefore waits in steps, and lets it act between them, in its outermost function.

use std::ffi::c_int;
use std::time::Duration;

const DISABLE: c_int = 1;

/// The length of a wait's first step.
pub const STEP: Duration = Duration::from_millis(250);

unsafe extern "C-unwind" {
    fn pthread_testcancel();
}

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, before: *mut c_int) -> c_int;
}

/// The length of a further step. A thread that is alone cannot be cancelled, and sleeps in one.
pub fn next_step() -> Option<Duration> {
    // A folder has two links, and one for each folder in it.
    let is_alone = rustix::fs::stat("/proc/self/task").is_ok_and(|folder| folder.st_nlink == 3);
    (!is_alone).then_some(STEP)
}

/// Keeps a cancellation from acting in `run`, as it would at a `close` or a `read`.
pub fn deferred<T>(run: impl FnOnce() -> T) -> T {
    let _deferral = Deferral::begin();
    run()
}

/// The same until it is dropped, which must be in the thread that began it. As a struct's last field,
/// begun in its `drop`, it covers the dropping of the others.
pub struct Deferral(c_int);

impl Deferral {
    /// Deferrals may nest.
    pub fn begin() -> Self {
        let mut before = 0;
        // SAFETY: it only writes the earlier state.
        unsafe { pthread_setcancelstate(DISABLE, &mut before) };
        Self(before)
    }
}

impl Drop for Deferral {
    fn drop(&mut self) {
        // SAFETY: the state is the one that this thread had.
        unsafe { pthread_setcancelstate(self.0, &mut 0) };
    }
}

/// Ends the thread if it has been cancelled.
///
/// # Safety
///
/// No Rust frame on the stack may have anything to drop, catch a panic, or be `extern "C"`.
#[inline(always)]
pub unsafe fn point() {
    // SAFETY: the caller's.
    unsafe { pthread_testcancel() }
}
