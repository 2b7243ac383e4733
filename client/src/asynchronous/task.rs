//! The task that waits for packets and reconnects. It ends with the last handle, and never drops a
//! read: `tokio-uring` would let that read swallow a packet.

use std::convert::Infallible;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use fims_lane::Spin;
use tokio::task::coop::consume_budget;
use tokio::task::yield_now;

use super::AsyncSession;
use crate::Error;
use crate::fork::ForkGuard;
use crate::logic::Core;
use crate::session::{Attempt, Reconnector};
use crate::transport::{AsyncReader, Connection};

/// If the runtime drops the task, handles that outlive it must not wait for ever.
pub struct Task(pub Arc<AsyncSession>);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.end();
    }
}

/// A future that a forked child neither polls, which would read its parent's packets, nor drops,
/// which would take the socket out of the epoll set that the two share.
struct InParentOnly<F> {
    future: Option<Pin<Box<F>>>,
    fork: ForkGuard,
}

impl<F: Future<Output = ()>> Future for InParentOnly<F> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        match self.get_mut() {
            Self { future: Some(future), fork } if !fork.is_forked() => {
                future.as_mut().poll(context)
            }
            _ => Poll::Ready(()),
        }
    }
}

impl<F> Drop for InParentOnly<F> {
    fn drop(&mut self) {
        if self.fork.is_forked() {
            std::mem::forget(self.future.take());
        }
    }
}

impl Task {
    pub fn into_future<R: AsyncReader>(self) -> impl Future<Output = ()> {
        let fork = self.0.session.fork.clone();
        InParentOnly { future: Some(Box::pin(self.run::<R>())), fork }
    }

    async fn run<R: AsyncReader>(self) {
        let (shared, mut reconnector) = (&*self.0, Reconnector::new());
        while !shared.core.lock().has_ended() {
            let connection = shared.session.connection();
            let Err(cause) = tokio::select! {
                biased;
                ended = read::<R>(shared, &connection) => ended,
                ended = send_questions(shared, &connection) => ended,
            };
            shared.session.disconnected(&mut shared.core.lock(), &cause);
            // Only closing is announced by anyone else.
            let closed = pin!(shared.connection_changed.notified());
            if !shared.core.lock().has_ended() {
                tokio::select! {
                    () = closed => {}
                    _ = reconnect(shared, &mut reconnector) => {}
                }
            }
            shared.connection_changed.notify_waiters();
        }
    }
}

async fn read<R: AsyncReader>(
    shared: &AsyncSession,
    connection: &Connection,
) -> Result<Infallible, Error> {
    let reader = R::new(connection)?;
    let (mut hung_up, mut has_hung_up) = (pin!(connection.hung_up()), false);
    let wants_input = |core: &Core| core.awaits_outcome() || core.queues.wakers() > 0;
    let mut spin = Spin::default();
    loop {
        // A connection that has ended is read to its end, to make way for the next.
        while !has_hung_up && !wants_input(&shared.core.lock()) {
            // The next wait usually follows at once, and waking a thread for it would cost more.
            if R::MAY_SPIN && connection.has_lane() && spin.go_on() {
                yield_now().await;
                continue;
            }
            tokio::select! {
                () = shared.wants_input.notified() => {}
                _ = &mut hung_up => has_hung_up = true,
            }
        }
        let mut buffer = shared.buffer.lock().await;
        let bytes = reader.read(connection, &mut buffer, &mut spin).await?;
        shared.with_core(|core| sort(core, &buffer[..bytes]))?;
        drop(buffer);
        consume_budget().await;
    }
}

/// A stream is not told when its receiver gives up. So once a packet has been read past, each must
/// show that it is still awaited, by being polled again.
fn sort(core: &mut Core, packet: &[u8]) {
    let (wakers, held) = (core.queues.wakers(), core.queues.ledger.held());
    core.take_packet(packet);
    if core.queues.ledger.held() != held && core.queues.wakers() == wakers && !core.awaits_outcome()
    {
        core.queues.wake_all();
    }
}

/// Sends what found the socket full.
async fn send_questions(
    shared: &AsyncSession,
    connection: &Connection,
) -> Result<Infallible, Error> {
    loop {
        shared.has_unsent.notified().await;
        if let Err(error) = connection.room().await {
            log::warn!("closing the connection to the broker: {error}");
            connection.hang_up();
        }
        shared.with_core(|_| {})?;
    }
}

async fn reconnect(shared: &AsyncSession, reconnector: &mut Reconnector) -> Result<(), Error> {
    while !shared.core.lock().is_connected() {
        tokio::time::sleep(reconnector.next_delay()).await;
        let attempt = Attempt::new(&shared.session, &shared.core.lock());
        let outcome = off_thread(move || attempt.run()).await;
        shared.with_core(|core| reconnector.conclude(&shared.session, core, outcome))?;
    }
    Ok(())
}

/// Connecting blocks, and is too rare to be written a second time.
pub async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other)?
}
