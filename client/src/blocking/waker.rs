//! Ending a receive from another thread.

use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};

use super::BlockingSession;
use super::client::Client;
use crate::Error;
use crate::event_flag::EventFlag;

struct ReceiveWaker(Weak<BlockingSession>);

impl Client {
    /// A handle with which another thread can end a receive with [`Error::Woken`]. If none is
    /// waiting, the next one ends so, after the rest of any batch that the client is handing out.
    /// Several wake-ups count as one, and the client's descriptor is readable meanwhile. A waker
    /// does not keep the connection open. It takes a lock, so a signal handler must not use it.
    ///
    /// From the first call on, a receive that has to sleep makes two more system calls.
    ///
    /// ```no_run
    /// # use fims_client::{Client, Error};
    /// let mut client = Client::connect("example")?;
    /// let waker = client.waker()?;
    /// std::thread::spawn(move || waker.wake());
    /// assert!(matches!(client.receive(None), Err(Error::Woken)));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn waker(&self) -> Result<Waker, Error> {
        let shared = &self.0;
        let _state = shared.lock()?;
        if shared.woken.get().is_none() {
            let flag = EventFlag::new()?;
            shared.woken.get_or_init(|| flag);
        }
        Ok(Arc::new(ReceiveWaker(Arc::downgrade(shared))).into())
    }
}

impl Wake for ReceiveWaker {
    fn wake(self: Arc<Self>) {
        if let Some(shared) = self.0.upgrade()
            && let Some(mut state) = shared.lock_unless_inherited()
            && let Some(woken) = shared.woken.get()
        {
            woken.set(true);
            shared.announce(&mut state);
        }
    }
}
