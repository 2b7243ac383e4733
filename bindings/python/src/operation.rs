//! One call of the client's, in progress.

use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;
use std::time::Duration;

use fims_client::Error;
use fims_client::stepwise::{Step, advance};
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::error::exception;
use crate::wakeups::Wakeups;

/// Not every signal ends a step, so Python is asked this often.
const SIGNAL_CHECK: Duration = Duration::from_millis(100);

type Conversion = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;
type Work = Pin<Box<dyn Future<Output = Result<Conversion, Error>> + Send>>;

#[pyclass(frozen, generic, module = "fims._native")]
pub struct Operation {
    work: Mutex<Option<Work>>,
    /// What `Wakeups` names it by. The receives of one subscription share theirs.
    #[pyo3(get)]
    token: u64,
}

#[derive(IntoPyObject)]
enum Polled {
    Done((Py<PyAny>,)),
    /// The seconds within which to poll it again.
    Pending(f64),
}

pub fn new_token() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Operation {
    pub fn new<T: for<'py> IntoPyObject<'py> + Send + 'static>(
        token: u64,
        future: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Self {
        let work = async {
            let value = future.await?;
            Ok(Box::new(|py: Python<'_>| value.into_py_any(py)) as Conversion)
        };
        Self { work: Mutex::new(Some(Box::pin(work))), token }
    }

    fn take_work(&self) -> PyResult<Work> {
        self.work.lock().take().ok_or_else(|| exception(Error::Closed))
    }
}

#[pymethods]
impl Operation {
    /// This thread reads, without the GIL. An exception from a signal's handler cancels it.
    fn wait(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let mut work = self.take_work()?;
        loop {
            match py.detach(|| advance(work.as_mut(), SIGNAL_CHECK, Waker::noop())) {
                Step::Done(outcome) => return outcome.map_err(exception)?(py),
                Step::Pending(_) => py.check_signals()?,
            }
        }
    }

    /// It never waits. Only connecting can do without `wakeups`.
    fn poll(&self, py: Python<'_>, wakeups: Option<&Wakeups>) -> PyResult<Polled> {
        let mut work = self.take_work()?;
        let waker = wakeups.map_or_else(|| Waker::noop().clone(), |it| it.waker(self.token));
        match advance(work.as_mut(), Duration::ZERO, &waker) {
            Step::Done(outcome) => Ok(Polled::Done((outcome.map_err(exception)?(py)?,))),
            Step::Pending(left) => {
                *self.work.lock() = Some(work);
                Ok(Polled::Pending(left.map_or(f64::INFINITY, |left| left.as_secs_f64())))
            }
        }
    }

    fn cancel(&self) {
        let _work = self.work.lock().take();
    }
}
