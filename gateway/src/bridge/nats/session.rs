//! Between the channels and one connection.

use std::future::pending;
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use futures_util::FutureExt;
use log::{info, warn};

use super::link::Link;
use super::{RETRY_MAX, Side, connect, read_clocks};
use crate::bridge::ledger::{Direction, Loss};
use crate::bridge::logic::protocol::{self, Info, Message, Operation};
use crate::bridge::logic::{Arrivals, Delivery, TICK, Window};
use crate::bridge::ticks;

/// Time is counted in ticks, so that a gateway which was stopped does not blame the server. After
/// this many it pings a silent server, looks for a twin, and asks again for what was denied.
const TICKS_PER_ROUND: u32 = 8;

/// How long a new connection waits for a twin to show itself.
const TICKS_FOR_TWINS: u32 = 3;

/// The least time between two looks at `max_payload`.
const LIMIT_KEPT: Duration = Duration::from_millis(200);

/// Each write wakes the server, so it carries this many of the channel's batches if they wait.
const BATCHES_PER_WRITE: usize = 8;

pub enum End {
    /// The outbound channel has closed, and all of it has been confirmed.
    Stopping,
    /// An older bridge joins this bus to the same NATS.
    Twin,
    /// All has been confirmed, and this connection is to take over.
    Moved(Box<Link>),
    PayloadViolation,
    Lost(anyhow::Error),
}

/// What a second connection has found.
enum Found {
    /// The server's present `max_payload` if that could be had, and how long it took to ask.
    Limit(Option<usize>, Duration),
    Successor(Box<Link>),
}

pub struct Session<'a, 'b> {
    side: &'a mut Side<'b>,
    link: Link,
    window: Window,
    arrivals: Arrivals,
    deliveries: Vec<Delivery>,
    second: Option<Pin<Box<dyn Future<Output = Found> + 'b>>>,
    /// How it is to end, once the window is empty.
    ending: Option<End>,
    is_subscribed: bool,
    is_leaving: bool,
    limit_kept_until: Instant,
    ticks: u32,
    silent_ticks: u32,
    /// The server's errors that have been logged.
    errors: Vec<String>,
    must_resubscribe: bool,
}

impl<'a, 'b> Session<'a, 'b> {
    pub fn new(side: &'a mut Side<'b>, link: Link) -> Self {
        let now = Instant::now();
        Self {
            side,
            link,
            window: Window::default(),
            arrivals: Arrivals::new(now),
            deliveries: Vec::new(),
            second: None,
            ending: None,
            is_subscribed: false,
            is_leaving: false,
            limit_kept_until: now + LIMIT_KEPT,
            ticks: 0,
            silent_ticks: 0,
            errors: Vec::new(),
            must_resubscribe: false,
        }
    }

    /// A connection that is planned follows one to the same NATS, so no twin needs to be waited for.
    pub async fn run(mut self, is_planned: bool) -> (End, Link, Window) {
        let twin_subject = self.side.border.twin_subject(self.side.border.origin);
        self.window.command(format!("SUB {twin_subject} twin\r\n").as_bytes());
        if !self.probe_for_twins() || is_planned {
            self.subscribe();
        }
        let (shared, mut batch, mut ticks) = (self.side.shared, Vec::new(), ticks());
        let end = loop {
            self.fill_window();
            shared.unwritten.store(self.side.pending.len() as u64, Ordering::Relaxed);
            shared.unconfirmed.store(self.window.count(), Ordering::Relaxed);
            let is_done =
                |end: &mut End| matches!(end, End::Moved(_)) || self.side.pending.is_empty();
            if self.window.is_empty()
                && let Some(end) = self.ending.take_if(is_done)
            {
                break end;
            }
            let takes_more =
                self.is_subscribed && self.ending.is_none() && self.side.pending.is_empty();
            let second = async {
                match &mut self.second {
                    Some(second) => second.await,
                    None => pending().await,
                }
            };
            let outcome = tokio::select! {
                read = self.link.reader.fill() => match read {
                    Ok(()) => self.take_input(twin_subject.as_bytes()),
                    Err(cause) => Err(End::Lost(cause)),
                },
                written = self.link.writer.write(self.window.unwritten()) => {
                    self.window.note_written(written);
                    Ok(())
                }
                is_open = shared.outbound.take(&mut batch), if takes_more => {
                    self.side.take(&batch);
                    for _ in 1..BATCHES_PER_WRITE {
                        let Some(true) = shared.outbound.take(&mut batch).now_or_never() else { break };
                        self.side.take(&batch);
                    }
                    self.ending = (!is_open).then_some(End::Stopping);
                    Ok(())
                }
                found = second => {
                    self.take_found(found);
                    Ok(())
                }
                _ = ticks.tick() => self.tick(),
            };
            if let Err(end) = outcome {
                break end;
            }
        };
        (end, self.link, self.window)
    }

    fn subscribe(&mut self) {
        // The server passes over one that it has already.
        for (sid, subject) in self.side.border.nats_subscriptions().iter().enumerate() {
            self.window.command(format!("SUB {subject} {sid}\r\n").as_bytes());
        }
        if !std::mem::replace(&mut self.is_subscribed, true) {
            self.window.ping();
        }
    }

    /// Says whether there is another bridge on this bus at all.
    fn probe_for_twins(&mut self) -> bool {
        let siblings = self.side.shared.siblings.list();
        siblings.iter().for_each(|sibling| probe(&mut self.window, self.side, sibling.origin));
        !siblings.is_empty()
    }

    fn fill_window(&mut self) {
        let now = Instant::now();
        while self.is_subscribed
            && self.window.has_room()
            && !matches!(self.ending, Some(End::Moved(_)))
            && let Some(next) = self.side.pending.pop_front()
        {
            if next.stale_at.is_some_and(|stale_at| now > stale_at) {
                self.side.border.withdraw(&next, Loss::Stale);
            } else if next.payload_bytes <= self.link.info.max_payload {
                self.window.push(next);
            } else if now < self.limit_kept_until || self.is_leaving {
                self.side.border.withdraw(&next, Loss::Oversized);
            } else {
                self.side.pending.push_front(next);
                self.ask_for_limit();
                break;
            }
        }
        self.window.end_segment();
    }

    /// A server tells only new connections that its `max_payload` has changed.
    fn ask_for_limit(&mut self) {
        let (dial, address) = (self.side.dial, self.link.address.clone());
        let (server_id, started) = (self.link.info.server_id.clone(), Instant::now());
        self.second.get_or_insert(Box::pin(async move {
            let link = dial.open(&address).await.ok().filter(|it| it.info.server_id == server_id);
            Found::Limit(link.map(|link| link.info.max_payload), started.elapsed())
        }));
    }

    fn take_found(&mut self, found: Found) {
        self.second = None;
        match found {
            Found::Limit(limit, took) => {
                // So exports spend no more than a tenth of their time waiting for this.
                self.limit_kept_until = Instant::now() + LIMIT_KEPT.max(10 * took);
                if let Some(limit) = limit.filter(|&limit| limit != self.link.info.max_payload) {
                    info!("NATS's max_payload is now {limit}");
                    self.link.info.max_payload = limit;
                }
            }
            Found::Successor(link) => {
                // An overlap would repeat messages, so there is a gap of one round trip instead.
                for sid in 0..self.side.border.nats_subscriptions().len() {
                    self.window.command(format!("UNSUB {sid}\r\n").as_bytes());
                }
                self.window.ping();
                self.ending = Some(End::Moved(link));
            }
        }
    }

    fn tick(&mut self) -> Result<(), End> {
        let now = Instant::now();
        self.arrivals.turn(now);
        self.side.border.expire_routes(now);
        (self.ticks, self.silent_ticks) = (self.ticks.wrapping_add(1), self.silent_ticks + 1);
        if TICK * self.silent_ticks > self.window.patience() {
            return Err(End::Lost(anyhow!(
                "it has been silent for {:?}",
                TICK * self.silent_ticks
            )));
        }
        if self.silent_ticks >= TICKS_PER_ROUND && self.window.is_empty() {
            self.window.ping();
        }
        let is_new_round = self.ticks.is_multiple_of(TICKS_PER_ROUND) && self.ending.is_none();
        if is_new_round || !self.is_subscribed {
            self.probe_for_twins();
        }
        if is_new_round && std::mem::take(&mut self.must_resubscribe)
            || !self.is_subscribed && self.ticks >= TICKS_FOR_TWINS
        {
            self.subscribe();
        }
        Ok(())
    }

    fn take_input(&mut self, twin_subject: &[u8]) -> Result<(), End> {
        let (shared, now) = (self.side.shared, read_clocks());
        let (arrived, siblings) = (self.arrivals.turn(now.instant), shared.siblings.list());
        self.side.border.siblings = siblings.iter().map(|sibling| sibling.origin).collect();
        self.silent_ticks = 0;
        let outcome = loop {
            match self.link.reader.next() {
                Ok(None) => break Ok(()),
                Err(cause) => break Err(End::Lost(cause)),
                Ok(Some(Operation::Message(probed))) if probed.subject == twin_subject => {
                    match siblings
                        .iter()
                        .find(|it| it.origin.to_string().as_bytes() == probed.payload)
                    {
                        Some(twin) if twin.is_elder => break Err(End::Twin),
                        Some(twin) => probe(&mut self.window, self.side, twin.origin),
                        None => {}
                    }
                }
                Ok(Some(Operation::Message(message))) => {
                    self.deliveries.extend(self.side.border.import(&message, arrived, now));
                }
                Ok(Some(Operation::Oversized(subject))) => {
                    shared.ledger.lose(Direction::Import, Loss::Oversized, 1, subject);
                }
                Ok(Some(Operation::Ping)) => self.window.pong(),
                Ok(Some(Operation::Pong)) => {
                    shared.ledger.pass(Direction::Export, self.window.note_pong());
                    if self.is_subscribed && !shared.ledger.is_connected.load(Ordering::Relaxed) {
                        self.side.note_connected(&self.link);
                    }
                }
                Ok(Some(Operation::Ok)) => {}
                Ok(Some(Operation::Info(info))) => self.take_info(*info),
                Ok(Some(Operation::Error(text))) if text.starts_with("Maximum Payload") => {
                    break Err(End::PayloadViolation);
                }
                Ok(Some(Operation::Error(text))) => self.take_error(text),
            }
        };
        shared.inbound.push(&mut self.deliveries, |shed| {
            shared.ledger.lose(Direction::Import, Loss::QueueFull, 1, shed.frame().uri);
        });
        outcome
    }

    fn take_info(&mut self, info: Info) {
        if info.is_lame_duck && !std::mem::replace(&mut self.is_leaving, true) {
            info!(
                "NATS at {} is in lame-duck mode, so the bridge looks for another",
                self.link.name()
            );
            let (dial, servers) = (self.side.dial, self.side.dial.servers_after(&info));
            let server_id = info.server_id.clone();
            self.second = Some(Box::pin(async move {
                let mut link = connect(dial, &servers, Duration::ZERO).await;
                while link.info.server_id == server_id {
                    link = connect(dial, &servers, RETRY_MAX).await;
                }
                Found::Successor(link.into())
            }));
        }
        self.link.info = info;
    }

    fn take_error(&mut self, text: String) {
        if let Some(rest) = text.strip_prefix("Permissions Violation for Publish") {
            let subject = rest.split('"').nth(1).unwrap_or_default();
            if !(subject.starts_with("_INBOX.") && subject.contains(".twin.")) {
                self.window.note_denial();
                return self.side.border.lose_export(subject.as_bytes(), Loss::Denied);
            }
        }
        self.must_resubscribe |=
            text.starts_with("Permissions Violation for Subscription") && !text.contains(".twin.");
        if !self.errors.contains(&text) && self.errors.len() < 1024 {
            warn!("NATS says: {}", text.escape_debug());
            self.errors.push(text);
        }
    }
}

/// Tells a sibling this bridge's origin through NATS. Only a twin hears it.
fn probe(window: &mut Window, side: &Side<'_>, sibling: u64) {
    let (subject, origin) = (side.border.twin_subject(sibling), side.border.origin.to_string());
    let (subject, payload) = (subject.as_bytes(), origin.as_bytes());
    window.command(&protocol::publish(Message {
        subject,
        reply: None,
        headers: b"NATS/1.0\r\n\r\n",
        payload,
    }));
}
