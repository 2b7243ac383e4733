//! The task that reads and reconnects. It ends with the last handle, and never drops a read:
//! `tokio-uring` would let that read swallow a packet.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::Arc;

use fims_wire::MESSAGE_BYTES_MAX;
use tokio::io::Interest;
use tokio::task::coop::consume_budget;

use super::readers::Reader;
use super::{Shared, until};
use crate::Error;
use crate::line::{Attempt, Link, Redial};

/// If the runtime drops the task, handles that outlive it must not wait for ever.
pub struct Driver(pub Arc<Shared>);

impl Drop for Driver {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Driver {
    pub async fn run<R: Reader>(self) {
        let (shared, mut redial) = (&*self.0, Redial::new());
        let mut buffer = vec![0; MESSAGE_BYTES_MAX];
        while !shared.core.lock().is_closed() {
            let link = shared.line.link();
            let Err(cause) = tokio::select! {
                biased;
                ended = read::<R>(shared, &link, &mut buffer) => ended,
                never = send_questions(shared, &link) => Ok(never),
            };
            shared.line.lose(&mut shared.core.lock(), &cause);
            // Only closing is announced by anyone else.
            let closed = pin!(shared.connection_changed.notified());
            if !shared.core.lock().is_closed() {
                tokio::select! {
                    () = closed => {}
                    () = reconnect(shared, &mut redial) => {}
                }
            }
            shared.connection_changed.notify_waiters();
        }
    }
}

async fn read<R: Reader>(
    shared: &Shared,
    link: &Link,
    buffer: &mut Vec<u8>,
) -> Result<Infallible, Error> {
    let reader = R::attach(link)?;
    let (mut has_seen_end, mut has_hung_up) = (false, false);
    loop {
        while !has_hung_up && !shared.core.lock().wants_input() {
            tokio::select! {
                () = shared.wants_input.notified() => {}
                // There is no urgent data on these sockets, so only a hang-up counts as priority.
                _ = until(link, Interest::PRIORITY) => has_hung_up = true,
            }
        }
        match reader.read(buffer).await {
            Ok(0) if has_seen_end => return Err(Error::Disconnected),
            // The end, and a reset, can both be reported ahead of the last packets.
            Ok(0) => has_seen_end = true,
            Ok(bytes) => {
                has_seen_end = false;
                shared.with_core(|core| core.take_packet(&buffer[..bytes]));
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::Interrupted) => {}
            Err(error) => return Err(error.into()),
        }
        consume_budget().await;
    }
}

/// Sends what found the socket full.
async fn send_questions(shared: &Shared, link: &Link) -> Infallible {
    loop {
        shared.has_unsent.notified().await;
        if let Err(error) = until(link, Interest::WRITABLE).await {
            log::warn!("closing the connection to the broker: {error}");
            link.hang_up();
        }
        shared.with_core(|_| {});
    }
}

async fn reconnect(shared: &Shared, redial: &mut Redial) {
    while !shared.core.lock().is_connected() {
        tokio::time::sleep(redial.next_delay()).await;
        let attempt = Attempt::new(&shared.line, &shared.core.lock());
        let outcome = off_thread(move || attempt.run()).await;
        shared.with_core(|core| redial.conclude(&shared.line, core, outcome));
    }
}

/// Connecting blocks, and is too rare to be written a second time.
pub async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other)?
}
