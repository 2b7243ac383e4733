//! The event loops that move bytes for the [logic](fims_broker_logic), one for each way of doing I/O.
#![allow(unsafe_code)]

mod acceptor;
mod epoll;
mod event_loop;
mod interface;
mod memory;
mod output;
mod pacing;
mod reader;
mod runtime;
mod uring;

use std::io;
use std::sync::{Arc, mpsc};

pub use self::runtime::{Assignment, Runtime};
use crate::IoDriver;
use crate::sys::host;

/// A worker thread's whole life. It sends on `ready` if its driver starts.
pub fn run_worker(assignment: Assignment, ready: mpsc::Sender<()>) -> io::Result<()> {
    /// However one worker ends, the rest must not go on without it.
    struct StopAll(Arc<Runtime>);
    impl Drop for StopAll {
        fn drop(&mut self) {
            self.0.request_stop();
        }
    }
    let _stop_all = StopAll(assignment.runtime.clone());

    if let Some(Err(error)) = assignment.cpu.map(host::pin_to) {
        tracing::warn!("worker {} is not pinned to a CPU: {error}", assignment.index);
    }
    // One byte more than any frame, so that a longer packet shows as too long instead of cut.
    let buffer_bytes = assignment.runtime.bus.settings.message_bytes_max + 1;
    let generation = match assignment.driver {
        IoDriver::Auto | IoDriver::Uring => uring::Generation::Recent,
        IoDriver::Uring510 => uring::Generation::Linux510,
        IoDriver::Epoll => {
            return event_loop::run(epoll::Epoll::new(buffer_bytes)?, &assignment, ready);
        }
    };
    event_loop::run(uring::Uring::new(generation, buffer_bytes)?, &assignment, ready)
}

/// Fails if this host cannot run the driver. `Auto` can always fall back to epoll.
pub fn probe(driver: IoDriver) -> io::Result<()> {
    match driver {
        IoDriver::Auto | IoDriver::Epoll => Ok(()),
        IoDriver::Uring => uring::Ring::new(uring::Generation::Recent).map(drop),
        IoDriver::Uring510 => uring::Ring::new(uring::Generation::Linux510).map(drop),
    }
}
