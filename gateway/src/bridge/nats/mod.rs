//! The thread that talks to NATS.
//!
//! When the client library reconnects by itself it sends all that it had queued, however old. So
//! each connection has a runtime of its own, and both end together.

mod dial;
mod traffic;

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use async_nats::connection::State;
use async_nats::{Client, Event, ServerAddr, ServerError, Subscriber};
use futures_util::FutureExt;
use log::{error, info, warn};
use tokio::sync::Notify;

pub use self::dial::{Dial, Login};
use super::Shared;
use super::ledger::{Direction, Ledger, Loss};
use super::logic::{Arrivals, Border};

const RETRY_MIN: Duration = Duration::from_millis(20);
const RETRY_MAX: Duration = Duration::from_secs(1);

/// Every subscription is emptied whenever the library yields, which it does within 8 MiB.
const UNREAD_MAX: usize = 1 << 20;

/// More than a channel's batch, which is what bounds it.
const UNWRITTEN_MAX: usize = 4096;

/// Runs until the outbound channel is closed, and then closes the inbound one.
pub fn run(shared: &Shared, border: Border, dial: &Dial) {
    struct Closer<'a>(&'a Shared);
    impl Drop for Closer<'_> {
        fn drop(&mut self) {
            self.0.inbound.close();
        }
    }
    let _also_on_a_panic = Closer(shared);
    let mut connector =
        Connector { shared, border: RefCell::new(border), dial, servers: dial.servers.clone() };
    let mut delay = Duration::ZERO;
    loop {
        let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime,
            Err(cause) => return error!("cannot start a runtime for NATS: {cause}"),
        };
        let lasted = runtime.block_on(connector.connection(delay));
        // Does not wait for a name server.
        runtime.shutdown_background();
        delay = match lasted {
            None => return,
            Some(lasted) if lasted > RETRY_MAX => Duration::ZERO,
            Some(_) => longer(delay),
        };
    }
}

fn longer(delay: Duration) -> Duration {
    (2 * delay).clamp(RETRY_MIN, RETRY_MAX)
}

/// Makes one connection after another, and has what outlasts them.
struct Connector<'a> {
    shared: &'a Shared,
    border: RefCell<Border>,
    dial: &'a Dial,
    /// The file's, and the nodes that the cluster named last.
    servers: Vec<ServerAddr>,
}

impl Connector<'_> {
    /// Makes one connection, and gives how long it lasted, or `None` if the bridge is stopping.
    async fn connection(&mut self, delay: Duration) -> Option<Duration> {
        let (ledger, has_ended) = (&self.shared.ledger, Arc::new(Notify::new()));
        let (mut client, mut subscribers) = tokio::select! {
            connected = self.connect(delay, &has_ended) => connected,
            () = self.shed() => return None,
            () = self.expire_routes() => return None,
        };
        let server = client.server_info();
        let name = format!("{} ({}:{})", server.server_name, server.host, server.port);
        let name = name.escape_debug();
        ledger.connections.fetch_add(1, Ordering::Relaxed);
        ledger.is_connected.store(true, Ordering::Relaxed);
        info!("the bridge is connected to NATS, at {name}");

        let (started, watched, mut taken) = (Instant::now(), client.clone(), 0);
        let mut arrivals = Arrivals::new(started);
        let is_stopping = tokio::select! {
            biased;
            () = ended(&watched, &has_ended) => false,
            () = self.read(&mut subscribers, &mut arrivals) => false,
            is_stopping = self.write(&mut client, &mut taken) => is_stopping,
            () = self.expire_routes() => false,
        };
        ledger.is_connected.store(false, Ordering::Relaxed);
        // Takes what arrived just before the end.
        self.read(&mut subscribers, &mut arrivals).now_or_never();
        self.settle(&watched, &mut taken);
        if is_stopping {
            return None;
        }
        warn!("the bridge has lost NATS at {name}; what was on its way may be lost too");
        self.servers = self.dial.servers_after(&watched.server_info());
        Some(started.elapsed())
    }

    async fn connect(
        &self,
        mut delay: Duration,
        has_ended: &Arc<Notify>,
    ) -> (Client, Vec<Subscriber>) {
        let mut last_cause = String::new();
        loop {
            // A fleet must not come back all at once.
            tokio::time::sleep(delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            match self.try_connect(has_ended.clone()).await {
                Ok(connected) => return connected,
                Err(cause) => {
                    let cause = cause.to_string().replace(char::is_control, " ");
                    if cause != last_cause {
                        warn!("the bridge cannot connect to NATS, and keeps trying: {cause}");
                    }
                    (last_cause, delay) = (cause, longer(delay));
                }
            }
        }
    }

    async fn try_connect(
        &self,
        has_ended: Arc<Notify>,
    ) -> anyhow::Result<(Client, Vec<Subscriber>)> {
        let (ledger, is_up) = (self.shared.ledger.clone(), Arc::new(AtomicBool::new(false)));
        let was_up = is_up.clone();
        let options = (self.dial.options().map_err(|cause| anyhow::anyhow!("{cause:#}"))?)
            .subscription_capacity(UNREAD_MAX)
            .client_capacity(UNWRITTEN_MAX)
            .reconnect_delay_callback(move |_| match was_up.load(Ordering::Relaxed) {
                true => Duration::MAX,
                false => Duration::ZERO,
            })
            .event_callback(move |event| {
                take_event(event, &ledger, &has_ended);
                async {}
            });
        let client = options.connect(&self.servers).await?;
        is_up.store(true, Ordering::Relaxed);
        let (subjects, mut subscribers) = (self.border.borrow().nats_subscriptions(), Vec::new());
        for subject in subjects {
            subscribers.push(client.subscribe(subject).await?);
        }
        Ok((client, subscribers))
    }
}

/// The library drops events when it has too many, so this also looks for itself.
async fn ended(client: &Client, has_ended: &Notify) {
    let mut ticks = super::ticks();
    while client.connection_state() == State::Connected {
        tokio::select! {
            () = has_ended.notified() => {}
            _ = ticks.tick() => {}
        }
    }
}

fn take_event(event: Event, ledger: &Ledger, has_ended: &Notify) {
    match event {
        Event::Disconnected | Event::Closed => has_ended.notify_one(),
        Event::SlowConsumer(_) => ledger.lose(Direction::Import, Loss::QueueFull, 1, b""),
        Event::ServerError(ServerError::Other(text)) => {
            match text.strip_prefix("Permissions Violation for Publish") {
                Some(rest) => {
                    let subject = rest.split('"').nth(1).unwrap_or_default();
                    ledger.lose(Direction::Export, Loss::Denied, 1, subject.as_bytes());
                }
                None => warn!("NATS says: {}", text.escape_debug()),
            }
        }
        Event::ServerError(cause) => warn!("NATS says: {cause}"),
        _ => {}
    }
}
