//! The thread that reads and reconnects for one bus, whatever Python is doing.

use std::io;
use std::sync::Arc;

use fims_client::Error;
use pyo3::PyResult;
use tokio::runtime::{Builder, EnterGuard, Handle};
use tokio::sync::oneshot;

use crate::error::exception;

/// The thread ends with the last clone.
#[derive(Clone)]
pub struct Runtime(Arc<RuntimeThread>);

struct RuntimeThread {
    handle: Handle,
    fork: forkguard::Guard,
    _stop: oneshot::Sender<()>,
}

impl Runtime {
    pub fn start() -> io::Result<Self> {
        let fork = forkguard::Guard::try_new().map_err(io::Error::other)?;
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (handle, (_stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        std::thread::Builder::new().name("fims".into()).spawn(move || runtime.block_on(stopped))?;
        Ok(Self(Arc::new(RuntimeThread { handle, fork, _stop })))
    }

    pub fn check(&self) -> PyResult<()> {
        if self.is_forked() { Err(exception(Error::Forked)) } else { Ok(()) }
    }

    /// A future of the client's can be polled while this is held.
    pub fn enter(&self) -> PyResult<EnterGuard<'_>> {
        self.check().map(|()| self.0.handle.enter())
    }

    pub fn is_forked(&self) -> bool {
        self.0.fork.clone().detected_fork()
    }
}

/// A child has no such thread, and shares the parent's epoll set. So it must undo nothing.
impl Drop for Runtime {
    fn drop(&mut self) {
        if self.is_forked() {
            std::mem::forget(self.0.clone());
        }
    }
}
