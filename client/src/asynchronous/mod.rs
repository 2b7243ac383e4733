//! The async client, on `tokio-uring` or on plain tokio.
//!
//! It reads only while a message, a reply or an answer is awaited, and only as far as that needs,
//! so the broker sees how far behind the program is. A future reads what has arrived by itself, and
//! one task waits for more. Nothing is ever in the hands of a future, so each can be dropped at any
//! await: a receive loses no message, and a message is sent whole or not at all.
//!
//! ```
//! use std::time::Duration;
//! use fims_client::asynchronous::Client;
//! use fims_client::{Message, Options};
//!
//! # let folder = tempfile::tempdir()?;
//! # let mut config = fims_broker::Config::default();
//! # config.socket = folder.path().join("fims.socket");
//! # let _broker = fims_broker::Broker::start(&config)?;
//! # let options = Options::new("example").socket(&config.socket);
//! # tokio::runtime::Runtime::new()?.block_on(async {
//! let mut requests = Client::connect(&options).await?.subscribe("/site/soc").await?;
//! tokio::spawn(async move {
//!     while let Some(request) = requests.next_message(|notice| eprintln!("{notice}")).await {
//!         let _ = request.reply("87").await;
//!     }
//! });
//!
//! let caller = Client::connect(&options).await?;
//! let reply = caller.request(&Message::new("get", "/site/soc"), Duration::from_secs(5)).await?;
//! assert_eq!(reply.body(), b"87");
//! # Ok::<(), fims_client::Error>(()) })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod client;
mod last_values;
mod messages;
mod request;
mod subscriber;
mod task;

use std::pin::pin;
use std::task::{Context, Poll, Waker, ready};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::task::coop::consume_budget;

pub use self::client::Client;
pub use self::messages::Messages;
pub use self::request::PendingReply;
pub use self::subscriber::{Incoming, Subscriber};
use crate::Error;
use crate::logic::{Core, Item, QueueId};
use crate::session::{Session, next_item};

/// What the handles and the task share.
struct AsyncSession {
    session: Session,
    core: Mutex<Core>,
    /// Whoever has it reads, and keeps it until the packet is sorted.
    buffer: tokio::sync::Mutex<Vec<u8>>,
    /// Senders wait for room one at a time, in the order in which they came.
    sending: tokio::sync::Mutex<()>,
    has_unsent: Notify,
    wants_input: Notify,
    connection_changed: Notify,
}

impl AsyncSession {
    fn lock(&self) -> Result<MutexGuard<'_, Core>, Error> {
        self.session.fork.check()?;
        Ok(self.core.lock())
    }

    /// Changes the core, and lets the task know of any work that follows.
    fn with_core<T>(&self, change: impl FnOnce(&mut Core) -> T) -> Result<T, Error> {
        let mut core = self.lock()?;
        let result = change(&mut core);
        self.session.transmit(&mut core);
        if core.has_unsent() {
            self.has_unsent.notify_one();
        }
        if core.has_questions() {
            self.wants_input.notify_one();
        }
        Ok(result)
    }

    /// Sorts the next packet and gives its size, unless there is none or the task is reading.
    fn read_arrived(&self, core: &mut Core) -> Option<usize> {
        self.session.read_arrived(core, &mut self.buffer.try_lock().ok()?)
    }

    /// Reads what has arrived until `look` finds something, and else has the task wait for more.
    fn poll_reading<T>(
        &self,
        core: &mut Core,
        context: &mut Context<'_>,
        mut look: impl FnMut(&mut Core) -> Poll<T>,
        set_waker: impl FnOnce(&mut Core, &Waker),
    ) -> Poll<T> {
        loop {
            if let found @ Poll::Ready(_) = look(core) {
                return found;
            }
            // Or a flood would keep the runtime's other tasks from running.
            ready!(pin!(consume_budget()).poll(context));
            if self.read_arrived(core).is_none() {
                set_waker(core, context.waker());
                self.wants_input.notify_one();
                return Poll::Pending;
            }
        }
    }

    fn poll_next(
        &self,
        core: &mut Core,
        context: &mut Context<'_>,
        queue: QueueId,
    ) -> Poll<Option<Item>> {
        let look = |core: &mut Core| next_item(core, queue, |core| self.read_arrived(core));
        let set_waker = |core: &mut Core, waker: &Waker| core.queues.set_waker(queue, waker);
        if core.queues.is_served_by_reading(queue) {
            return self.poll_reading(core, context, look, set_waker);
        }
        set_waker(core, context.waker());
        look(core)
    }

    /// The handles or the task have gone.
    fn end(&self) {
        if let Ok(mut core) = self.lock() {
            self.session.leave(&mut core);
            core.disconnected(false);
            self.session.connection().hang_up();
            self.connection_changed.notify_waiters();
        }
    }
}
