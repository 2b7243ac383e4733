//! What is too slow or too rare for a worker. Each runs on a thread of its own, which sleeps until
//! it is needed and ends when the broker stops.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::PollFlags;
use tracing::warn;

use crate::driver::Runtime;
use crate::sys::{FileWatch, Listener, host};

/// How long a missing file is left missing. Whoever removed it may be about to start a server
/// there, or to remove its folder.
const SETTLING_TIME: Duration = Duration::from_millis(500);

/// How often the files are looked at, if the kernel cannot watch them.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// Gives freed memory back whenever a worker asks.
pub fn release_memory(runtime: &Runtime) {
    while runtime.limit(None).wait(runtime.memory_freed.as_fd(), PollFlags::IN).is_ok() {
        runtime.memory_freed.clear();
        host::release_memory();
    }
}

/// Keeps the listeners' files in place, and removes them in this order as soon as the broker stops.
pub fn keep_files(runtime: &Runtime, listeners: &[Arc<Listener>]) {
    // A user may have only so many.
    let watch = FileWatch::new().ok();
    let mut is_failing = false;
    while !runtime.bus.lifecycle.is_stopping() {
        if await_removal(runtime, listeners, watch.as_ref()).is_err() {
            continue;
        }
        let was_failing = std::mem::take(&mut is_failing);
        // The lock beside the clients' socket decides whose the folder's files are.
        for listener in listeners.iter().rev() {
            if let Err(error) = listener.claim().restore() {
                is_failing = true;
                if !was_failing {
                    let path = listener.path.display();
                    warn!("{path} or its lock was removed, and cannot be put back yet: {error}");
                }
            }
        }
    }
    listeners.iter().for_each(|listener| listener.claim().withdraw());
}

fn await_removal(
    runtime: &Runtime,
    listeners: &[Arc<Listener>],
    watch: Option<&FileWatch>,
) -> io::Result<()> {
    loop {
        // Watched first and looked at second, so that no removal falls between.
        let paths: Vec<_> = listeners.iter().flat_map(|one| one.claim().paths_to_watch()).collect();
        let watch = watch.filter(|watch| paths.iter().all(|path| watch.add(path).is_ok()));
        if listeners.iter().any(|listener| listener.claim().needs_restoring()) {
            return runtime.limit(Some(SETTLING_TIME)).sleep();
        }
        match watch {
            Some(watch) => {
                runtime.limit(None).wait(watch.as_fd(), PollFlags::IN)?;
                watch.clear();
            }
            None => runtime.limit(Some(LOOK_INTERVAL)).sleep()?,
        }
    }
}
