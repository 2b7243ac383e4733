//! How an event loop reads for the operations that wait on it, and learns which of them can go on.

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::task::{Wake, Waker};

use fims_client::stepwise::Client;
use fims_os::guest::above_standard_streams;
use parking_lot::Mutex;
use pyo3::prelude::*;
use rustix::event::{EventfdFlags, eventfd};

use crate::error::exception;

#[pyclass(frozen, module = "fims._native")]
pub struct Wakeups {
    client: Client,
    woken: Arc<Woken>,
}

/// Another operation or thread may read what one awaits. The descriptor then becomes readable.
struct Woken {
    event: OwnedFd,
    state: Mutex<WokenState>,
}

#[derive(Default)]
struct WokenState {
    tokens: Vec<u64>,
    /// The loop is about to take the tokens, and so needs no event.
    is_reading: bool,
    is_signalled: bool,
}

struct TokenWaker(Arc<Woken>, u64);

#[pymethods]
impl Wakeups {
    /// When either is readable, call `read`.
    fn descriptors(&self) -> (RawFd, RawFd) {
        (self.client.as_fd().as_raw_fd(), self.woken.event.as_raw_fd())
    }

    /// The descriptors show input only while they are watched.
    fn watch(&self, is_watched: bool) {
        // A forked child is told by its operations.
        let _ = self.client.watch(is_watched);
    }

    /// Reads no further than it takes to wake an operation, and gives the tokens of the woken.
    fn read(&self) -> PyResult<Vec<u64>> {
        self.client.watch(true).map_err(exception)?;
        let Woken { event, state } = &*self.woken;
        state.lock().is_reading = true;
        self.client.read_until(|| !state.lock().tokens.is_empty());
        let mut state = state.lock();
        if state.is_signalled {
            let _ = rustix::io::read(event, &mut [0; 8]);
        }
        Ok(std::mem::take(&mut *state).tokens)
    }
}

impl Wakeups {
    pub fn new(client: Client) -> std::io::Result<Self> {
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let woken = Woken { event: above_standard_streams(event)?, state: Mutex::default() };
        Ok(Self { client, woken: woken.into() })
    }

    pub fn waker(&self, token: u64) -> Waker {
        Arc::new(TokenWaker(self.woken.clone(), token)).into()
    }
}

impl Wake for TokenWaker {
    fn wake(self: Arc<Self>) {
        let Self(woken, token) = &*self;
        let mut state = woken.state.lock();
        state.tokens.push(*token);
        if !state.is_reading && !std::mem::replace(&mut state.is_signalled, true) {
            let _ = rustix::io::write(&woken.event, &1u64.to_ne_bytes());
        }
    }
}
