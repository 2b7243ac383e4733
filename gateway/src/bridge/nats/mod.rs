//! The thread that talks to NATS.
//!
//! It speaks the protocol itself, since it must know which messages the server has taken, and
//! `async-nats` does not tell. That library also takes a slow link for a dead one.

mod address;
mod dial;
mod link;
mod login;
mod session;
pub mod tls;

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use log::warn;

pub use self::address::Address;
pub use self::dial::Dial;
pub use self::login::Login;
use self::session::{End, Session, Start};
pub use self::tls::Tls;
use super::BridgeState;
use super::ledger::{Direction, Loss, warn_of_unconfirmed};
use super::logic::{Border, Heard, Newest, Now, Publication, Remains, TICK, Window};
use crate::queue::Queued;

const RETRY_MIN: Duration = Duration::from_millis(20);
const RETRY_MAX: Duration = Duration::from_secs(1);

/// Besides its delay, for another host to connect and subscribe after the same outage.
const REJOIN_TIME: Duration = Duration::from_millis(500);

/// What outlasts connections.
struct Side<'a> {
    state: &'a BridgeState,
    border: Border,
    dial: &'a Dial,
    /// Taken from the queue, and not yet in a connection's window.
    pending: VecDeque<Publication>,
    /// While there is no connection, and counted only when they leave here.
    kept: Newest<Publication>,
    /// Nothing is exported before this.
    resumes_at: Instant,
}

/// Runs until the outbound channel is closed, and then closes the inbound one.
pub async fn run(state: &BridgeState, border: Border, dial: &Dial) {
    struct Closer<'a>(&'a BridgeState);
    impl Drop for Closer<'_> {
        fn drop(&mut self) {
            self.0.inbound.close();
        }
    }
    let _also_on_a_panic = Closer(state);
    let (pending, kept, ledger) = (VecDeque::new(), Newest::new(), &state.ledger);
    let mut side = Side { state, border, dial, pending, kept, resumes_at: Instant::now() };
    let (mut servers, mut delay, mut next) = (dial.candidates(None), Duration::ZERO, None);
    loop {
        let (link, start) = match next.take() {
            Some(next) => next,
            None => {
                let lost_at = Instant::now();
                let link = tokio::select! {
                    () = side.shed() => return,
                    link = dial.connect(&servers, delay) => link,
                };
                side.resume(lost_at.elapsed());
                (link, Start::Fresh)
            }
        };
        let started = Instant::now();
        let (end, link, window, overlap) = Session::new(&mut side, link).run(start).await;
        ledger.is_connected.store(false, Ordering::Relaxed);
        *ledger.oldest_export.lock() = None;
        let (name, address, peer) = (link.name(), link.address.clone(), link.peer);
        servers = dial.candidates(Some(&link));
        drop(link);
        let mut lowered_limit = None;
        match end {
            End::Stopping => return,
            End::Twin => {
                let why =
                    "another gateway bridges this bus to the same NATS, and the two would loop";
                state.failure.get_or_init(|| why);
                return;
            }
            End::Moved(link) => next = overlap.map(|it| (*link, Start::Subscribed(it))),
            End::PayloadViolation => {
                warn!("NATS at {name} has lowered its max_payload, and closed the connection");
                next = dial.open(&address, peer).await.ok().map(|link| (link, Start::Again));
                lowered_limit = next.as_ref().map(|(link, _)| link.info.max_payload);
            }
            End::Lost(cause) => warn!("the bridge has lost NATS at {name}: {}", printable(&cause)),
        }
        side.settle(window, lowered_limit);
        delay = if started.elapsed() > RETRY_MAX { Duration::ZERO } else { longer(delay) };
    }
}

fn longer(delay: Duration) -> Duration {
    (2 * delay).clamp(RETRY_MIN, RETRY_MAX)
}

fn printable(cause: &anyhow::Error) -> String {
    format!("{cause:#}").replace(char::is_control, " ")
}

impl Side<'_> {
    fn take(&mut self, batch: &[Heard]) {
        let now = read_clocks();
        self.pending.extend(batch.iter().filter_map(|heard| self.border.export(heard, now)));
        // Later ones have gone ahead of these.
        let overflow = self.state.overflow.lock().take();
        overflow.iter().for_each(|heard| self.state.lose(heard, Loss::QueueFull));
    }

    /// Keeps the newest `pub` of each URI and counts all else as lost, until the channel closes.
    async fn shed(&mut self) {
        let (mut batch, mut ticks) = (self.state.overflow.lock().take(), super::ticks(TICK));
        self.take(&batch);
        loop {
            let mut lose = |one| self.border.withdraw(&one, Loss::NatsAway);
            for one in self.pending.drain(..) {
                match one.is_pub() {
                    true => self.kept.keep(one.subject().into(), one, &mut lose),
                    false => lose(one),
                }
            }
            self.state.unwritten.store(self.kept.len() as u64, Ordering::Relaxed);
            tokio::select! {
                is_open = self.state.outbound.take(&mut batch) => match is_open {
                    true => self.take(&batch),
                    false => break,
                },
                _ = ticks.tick() => self.border.expire_routes(Instant::now()),
            }
            tokio::task::coop::consume_budget().await;
        }
        self.state.unwritten.store(0, Ordering::Relaxed);
        self.kept.take().iter().for_each(|one| self.border.withdraw(one, Loss::NatsAway));
    }

    /// What was kept goes first, when the other hosts have had the time to come back too.
    fn resume(&mut self, outage: Duration) {
        if self.kept.len() > 0 {
            self.resumes_at = Instant::now() + outage.min(RETRY_MAX) + REJOIN_TIME;
        }
        self.kept.take().into_iter().rev().for_each(|one| self.pending.push_front(one));
    }

    /// Counts what was on its way when a connection ended, over this new limit if there is one.
    fn settle(&mut self, window: Window, lowered_limit: Option<usize>) {
        let Remains { taken, unconfirmed, untaken } = match lowered_limit {
            Some(limit) => window.into_remains_after_violation(limit),
            None => window.into_remains(),
        };
        self.state.unconfirmed.store(0, Ordering::Relaxed);
        self.state.ledger.pass(Direction::Export, taken);
        self.state.ledger.note_unconfirmed(unconfirmed);
        warn_of_unconfirmed(
            unconfirmed + untaken.iter().filter(|it| it.is_unconfirmed).count() as u64,
        );
        untaken.into_iter().rev().for_each(|one| self.pending.push_front(one));
    }
}

fn read_clocks() -> Now {
    let unix_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    Now { instant: Instant::now(), unix_ms }
}
