//! A subscriber that several threads or tasks can share, and any of them close.

use std::sync::Arc;

use fims_client::stepwise::Subscriber;
use pyo3::prelude::*;

use crate::error::{Notice, exception, notice, time_limit};
use crate::message::{Item, Replier};
use crate::operation::{Operation, new_token};

#[pyclass(frozen, module = "fims._native")]
pub struct Stream {
    subscriber: Arc<Subscriber>,
    replier: Replier,
    token: u64,
}

impl Stream {
    pub fn new(subscriber: Subscriber, replier: Replier) -> Self {
        Self { subscriber: subscriber.into(), replier, token: new_token() }
    }
}

#[pymethods]
impl Stream {
    /// The next item, if it has been read already.
    fn try_next(&self) -> PyResult<Option<Item>> {
        let next = self.subscriber.try_receive().map_err(exception)?;
        Ok(next.map(|received| Item::new(received, self.replier.clone())))
    }

    /// Its result is `None` at the end of the stream.
    fn next(&self, timeout: Option<f64>) -> PyResult<Operation> {
        let (subscriber, replier) = (self.subscriber.clone(), self.replier.clone());
        let timeout = time_limit(timeout)?;
        Ok(Operation::new(self.token, async move {
            Ok(subscriber.receive(timeout).await?.map(|received| Item::new(received, replier)))
        }))
    }

    /// Unsubscribes, and gives the notices that had not been received.
    fn close(&self) -> Vec<Notice> {
        self.subscriber.close().iter().map(notice).collect()
    }
}
