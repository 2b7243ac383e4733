//! What surrounds the body of each exported function.

use std::cell::Cell;
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fims_os::guest::cancellation;

use crate::status::Status;

thread_local!(static IS_IN_CALL: Cell<bool> = const { Cell::new(false) });

/// Whether this is a signal handler whose thread is in a function of the library's.
pub fn is_nested() -> bool {
    IS_IN_CALL.get()
}

/// Neither a panic nor a cancellation unwinds out of it.
pub fn code(call: impl FnOnce() -> Result<(), Status>) -> c_int {
    let was_in_call = IS_IN_CALL.replace(true);
    let outcome = cancellation::deferred(|| catch_unwind(AssertUnwindSafe(call)));
    IS_IN_CALL.set(was_in_call);
    let outcome = outcome.unwrap_or_else(|_| Err(Status::Failed.because("the library has a bug")));
    outcome.err().unwrap_or(Status::Ok) as c_int
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status() {
        assert_eq!(code(|| panic!("on purpose")), Status::Failed as c_int);
        assert!(!is_nested());
    }
}
