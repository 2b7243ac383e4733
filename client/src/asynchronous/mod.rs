//! The async client, on `tokio-uring` or on plain tokio.
//!
//! One task does all the reading, and nothing is ever in the hands of a future. So every future
//! here can be dropped at any await: a receive loses no message, and a message is sent whole or not
//! at all.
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

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

pub use self::client::Client;
pub use self::messages::Messages;
pub use self::request::PendingReply;
pub use self::subscriber::{Incoming, Subscriber};
use crate::Error;
use crate::logic::Core;
use crate::session::Session;

/// What the handles and the task share.
struct AsyncSession {
    session: Session,
    core: Mutex<Core>,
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
        let wanted_input = core.wants_input();
        let result = change(&mut core);
        self.session.transmit(&mut core);
        if core.has_unsent() {
            self.has_unsent.notify_one();
        }
        if !wanted_input && core.wants_input() {
            self.wants_input.notify_one();
        }
        Ok(result)
    }

    /// The handles or the task have gone.
    fn end(&self) {
        if let Ok(mut core) = self.lock() {
            core.disconnected(false);
            self.session.connection().hang_up();
            self.connection_changed.notify_waiters();
        }
    }
}
