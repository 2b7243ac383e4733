//! One call of the client's, in progress.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use fims_client::Error;
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::error::exception;
use crate::runtime::Runtime;
use crate::wakers::{Sleeper, Wakeups};

type Conversion = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>>>;
type Work = Pin<Box<dyn Future<Output = Result<Conversion, Error>> + Send>>;

#[pyclass(frozen, generic, module = "fims._native")]
pub struct Operation {
    work: Mutex<Option<Work>>,
    runtime: Runtime,
}

impl Operation {
    pub fn new<T: for<'py> IntoPyObject<'py> + 'static>(
        runtime: &Runtime,
        future: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Self {
        let work = async {
            let value = future.await?;
            Ok(Box::new(|py: Python<'_>| value.into_py_any(py)) as Conversion)
        };
        Self { work: Mutex::new(Some(Box::pin(work))), runtime: runtime.clone() }
    }

    fn advance(&self, py: Python<'_>, waker: &Waker) -> PyResult<Option<Py<PyAny>>> {
        let _entered = self.runtime.enter()?;
        let mut work = self.work.lock().take().ok_or_else(|| exception(Error::Closed))?;
        match work.as_mut().poll(&mut Context::from_waker(waker)) {
            Poll::Ready(outcome) => outcome.map_err(exception)?(py).map(Some),
            Poll::Pending => {
                *self.work.lock() = Some(work);
                Ok(None)
            }
        }
    }
}

#[pymethods]
impl Operation {
    /// Blocks without the GIL. An exception from a signal's handler cancels the operation.
    fn wait(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let sleeper = Arc::new(Sleeper::default());
        let waker = sleeper.clone().into();
        loop {
            if let Some(value) = self.advance(py, &waker)? {
                return Ok(value);
            }
            py.detach(|| sleeper.sleep());
            py.check_signals().inspect_err(|_| self.cancel())?;
        }
    }

    /// Gives the result in a tuple, or `None` and later the token through `wakeups`.
    fn poll(
        &self,
        py: Python<'_>,
        wakeups: &Wakeups,
        token: u64,
    ) -> PyResult<Option<(Py<PyAny>,)>> {
        Ok(self.advance(py, &wakeups.waker(token))?.map(|value| (value,)))
    }

    fn cancel(&self) {
        let work = self.work.lock().take();
        if self.runtime.is_forked() {
            std::mem::forget(work);
        }
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        self.cancel();
    }
}
