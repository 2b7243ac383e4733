//! Servers for many callers.

mod bus;
mod inbox;
#[cfg(feature = "websocket")]
mod websocket;

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::{Error, Transport};

/// Further notices are left out while this many wait to be accepted.
const NOTICES_MAX: usize = 64;

/// Gives a transport for each peer that comes.
///
/// ```no_run
/// # use fims_client::flow::{Flow, Listener, ListenerLimits};
/// # async fn serve(flow: Flow) {}
/// # async fn example(client: fims_client::asynchronous::Client) -> Result<(), fims_client::Error> {
/// let mut listener = Listener::fims(&client, "/svc", ListenerLimits::default()).await?;
/// while let Some(next) = listener.accept().await {
///     match next {
///         Ok(transport) => _ = tokio::spawn(serve(Flow::new(transport))),
///         Err(notice) => eprintln!("{notice}"),
///     }
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Listener {
    arrivals: mpsc::Receiver<Result<Transport, Error>>,
    task: JoinHandle<()>,
}

/// What a listener may hold. Start from [`ListenerLimits::default`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ListenerLimits {
    /// Peers at one time; 4,096 by default. A further one is turned away.
    pub peers: usize,
    /// On the bus, a peer that has sent nothing for this long is let go; five minutes by default.
    /// Its next message makes it a new peer.
    pub idle: Duration,
}

impl Default for ListenerLimits {
    fn default() -> Self {
        Self { peers: 4096, idle: Duration::from_secs(300) }
    }
}

/// The task's end of a listener.
#[derive(Clone)]
struct Arrivals(mpsc::Sender<Result<Transport, Error>>);

impl Listener {
    /// The next peer, or a notice such as of one that was turned away. It gives `None` only when
    /// the client of a listener on the bus has ended.
    pub async fn accept(&mut self) -> Option<Result<Transport, Error>> {
        self.arrivals.recv().await
    }

    fn start<F>(limits: ListenerLimits, task: impl FnOnce(Arrivals) -> F) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (sender, arrivals) = mpsc::channel(limits.peers.min(u32::MAX as usize) + NOTICES_MAX);
        Self { arrivals, task: tokio::spawn(task(Arrivals(sender))) }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Arrivals {
    /// Says whether there was room.
    fn admit(&self, transport: Transport) -> bool {
        self.0.try_send(Ok(transport)).is_ok()
    }

    fn tell(&self, notice: Error) {
        if self.0.max_capacity() - self.0.capacity() < NOTICES_MAX {
            let _ = self.0.try_send(Err(notice));
        }
    }
}
