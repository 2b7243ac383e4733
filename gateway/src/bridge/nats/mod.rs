//! The thread that talks to NATS.
//!
//! It speaks the protocol itself, since it must know which messages the server has taken, and
//! `async-nats` does not tell. That library also takes a slow link for a dead one.

mod address;
mod dial;
mod link;
mod login;
mod session;
mod tls;

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use log::{info, warn};

pub use self::address::Address;
pub use self::dial::Dial;
use self::link::Link;
pub use self::login::Login;
use self::session::{End, Session};
pub use self::tls::Tls;
use super::Shared;
use super::ledger::{Direction, Loss};
use super::logic::{Border, Heard, Now, Publication, Remains, Window};

const RETRY_MIN: Duration = Duration::from_millis(20);
const RETRY_MAX: Duration = Duration::from_secs(1);

/// What outlasts connections.
struct Side<'a> {
    shared: &'a Shared,
    border: Border,
    dial: &'a Dial,
    /// Taken from the queue, and not yet in a connection's window.
    pending: VecDeque<Publication>,
}

/// Runs until the outbound channel is closed, and then closes the inbound one.
pub async fn run(shared: &Shared, border: Border, dial: &Dial) {
    struct Closer<'a>(&'a Shared);
    impl Drop for Closer<'_> {
        fn drop(&mut self) {
            self.0.inbound.close();
        }
    }
    let _also_on_a_panic = Closer(shared);
    let (mut side, ledger) =
        (Side { shared, border, dial, pending: VecDeque::new() }, &shared.ledger);
    let (mut servers, mut delay, mut next) = (dial.servers.clone(), Duration::ZERO, None);
    loop {
        let is_planned = next.is_some();
        let link = match next.take() {
            Some(link) => link,
            None => tokio::select! {
                link = connect(dial, &servers, delay) => link,
                () = side.shed() => return,
            },
        };
        let started = Instant::now();
        let (end, link, window) = Session::new(&mut side, link).run(is_planned).await;
        ledger.is_connected.store(false, Ordering::Relaxed);
        let (name, address) = (link.name(), link.address.clone());
        servers = dial.servers_after(&link.info);
        drop(link);
        let mut lowered_limit = None;
        match end {
            End::Stopping => return,
            End::Twin => {
                let why =
                    "another gateway bridges this bus to the same NATS, and the two would loop";
                shared.failure.get_or_init(|| why);
                return;
            }
            End::Moved(link) => next = Some(*link),
            End::PayloadViolation => {
                warn!("NATS at {name} has lowered its max_payload, and closed the connection");
                next = dial.open(&address).await.ok();
                lowered_limit = next.as_ref().map(|link| link.info.max_payload);
            }
            End::Lost(cause) => warn!("the bridge has lost NATS at {name}: {}", printable(&cause)),
        }
        side.settle(window, lowered_limit);
        delay = if started.elapsed() > RETRY_MAX { Duration::ZERO } else { longer(delay) };
    }
}

async fn connect(dial: &Dial, servers: &[Address], mut delay: Duration) -> Link {
    let mut last_cause = String::new();
    loop {
        // A fleet must not come back all at once.
        tokio::time::sleep(delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        match dial.open_any(servers).await {
            Ok(link) => return link,
            Err(cause) => {
                let cause = printable(&cause);
                if cause != last_cause {
                    warn!("the bridge cannot connect to NATS, and keeps trying: {cause}");
                }
                (last_cause, delay) = (cause, longer(delay));
            }
        }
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
    }

    /// Counts what cannot be exported, until the channel closes. None of it is kept for later.
    async fn shed(&mut self) {
        let (mut batch, mut ticks) = (Vec::new(), super::ticks());
        loop {
            self.pending.drain(..).for_each(|one| self.border.withdraw(&one, Loss::NatsAway));
            self.shared.unwritten.store(0, Ordering::Relaxed);
            tokio::select! {
                is_open = self.shared.outbound.take(&mut batch) => match is_open {
                    true => self.take(&batch),
                    false => return,
                },
                _ = ticks.tick() => self.border.expire_routes(Instant::now()),
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Counts what was on its way when a connection ended, over this new limit if there is one.
    fn settle(&mut self, window: Window, lowered_limit: Option<usize>) {
        let Remains { taken, unconfirmed, untaken } = match lowered_limit {
            Some(limit) => window.into_remains_after_violation(limit),
            None => window.into_remains(),
        };
        self.shared.unconfirmed.store(0, Ordering::Relaxed);
        self.shared.ledger.pass(Direction::Export, taken);
        self.shared.ledger.note_unconfirmed(unconfirmed);
        untaken.into_iter().rev().for_each(|one| self.pending.push_front(one));
    }

    fn note_connected(&self, link: &Link) {
        self.shared.ledger.connections.fetch_add(1, Ordering::Relaxed);
        self.shared.ledger.is_connected.store(true, Ordering::Relaxed);
        info!("the bridge is connected to NATS, at {}", link.name());
    }
}

fn read_clocks() -> Now {
    let unix_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    Now { instant: Instant::now(), unix_ms }
}
