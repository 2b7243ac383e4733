//! Between the channels and one connection.

use std::future::pending;
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use futures_util::FutureExt;
use log::{info, warn};
use tokio::time::sleep;

use super::link::Link;
use super::{Side, read_clocks};
use crate::bridge::ledger::{Direction, Loss};
use crate::bridge::logic::protocol::{self, Info, Message, Operation, PING, PONG};
use crate::bridge::logic::{Arrivals, Delivery, Overlap, TICK, Verdict, Window, is_under};
use crate::bridge::siblings::Sibling;
use crate::bridge::ticks;

/// Time is counted in ticks, so that a gateway which was stopped does not blame the server. After
/// this many it pings a silent server, looks for a twin, and asks again for what was refused.
const TICKS_PER_ROUND: u32 = 8;

/// How long a new connection waits for a twin to show itself.
const TICKS_FOR_TWINS: u32 = 3;

/// The least time between two looks at `max_payload`.
const LIMIT_KEPT: Duration = Duration::from_millis(200);

/// Each write wakes the server, so it carries this many of the channel's batches if they wait.
const BATCHES_PER_WRITE: usize = 8;

/// No more are sent only to date the input.
const PINGS_MAX: usize = 256;

/// How the server's errors begin, in lower case.
const SUBSCRIPTION_REFUSALS: [&str; 3] =
    ["permissions violation for subscription", "maximum subscriptions exceeded", "invalid subject"];

pub enum Start {
    Fresh,
    /// It follows a connection to the same server, so no twin needs to be waited for.
    Again,
    /// Its subscriptions were sent while the last connection still had its own, and then a `PING`.
    Subscribed(Overlap),
}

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
    /// The successor, when its subscriptions have reached the whole cluster.
    Subscribed(Box<Link>),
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
    /// Up to the one that confirms the last subscriptions.
    pongs_to_confirm: usize,
    has_confirmed: bool,
    is_leaving: bool,
    /// What this connection has given since its successor subscribed.
    for_successor: Option<Overlap>,
    from_predecessor: Option<Overlap>,
    limit_kept_until: Instant,
    ticks: u32,
    silent_ticks: u32,
    /// Since the last tick.
    has_imported: bool,
    /// The server's errors that have been logged.
    errors: Vec<String>,
    must_resubscribe: bool,
}

impl<'a, 'b> Session<'a, 'b> {
    pub fn new(side: &'a mut Side<'b>, link: Link) -> Self {
        let now = Instant::now();
        Self {
            window: Window::new(link.round_trip),
            arrivals: Arrivals::new(now, side.border.policy.stale_after),
            side,
            link,
            deliveries: Vec::new(),
            second: None,
            ending: None,
            is_subscribed: false,
            pongs_to_confirm: 0,
            has_confirmed: false,
            is_leaving: false,
            for_successor: None,
            from_predecessor: None,
            limit_kept_until: now + LIMIT_KEPT,
            ticks: 0,
            silent_ticks: 0,
            has_imported: false,
            errors: Vec::new(),
            must_resubscribe: false,
        }
    }

    pub async fn run(mut self, start: Start) -> (End, Link, Window, Option<Overlap>) {
        let twin_subject = self.twin_subject();
        match start {
            Start::Subscribed(overlap) => {
                self.window.await_pong();
                (self.from_predecessor, self.is_subscribed) = (Some(overlap), true);
                self.pongs_to_confirm = 1;
            }
            Start::Fresh if !self.side.state.siblings.list().is_empty() => {
                self.window.command(format!("SUB {twin_subject} twin\r\n").as_bytes());
                self.probe_for_twins();
            }
            Start::Fresh | Start::Again => self.subscribe(),
        }
        let (state, mut batch) = (self.side.state, Vec::new());
        let (mut turns, mut ticks) = (ticks(self.arrivals.period), ticks(TICK));
        let end = loop {
            self.fill_window();
            state.unwritten.store(self.side.pending.len() as u64, Ordering::Relaxed);
            state.unconfirmed.store(self.window.count(), Ordering::Relaxed);
            *state.ledger.oldest_export.lock() =
                self.window.oldest().or(self.side.pending.front()).map(|it| it.heard_at);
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
                is_open = state.outbound.take(&mut batch), if takes_more => {
                    self.side.take(&batch);
                    for _ in 1..BATCHES_PER_WRITE {
                        let Some(true) = state.outbound.take(&mut batch).now_or_never() else { break };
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
                _ = turns.tick() => {
                    self.turn(Instant::now());
                    Ok(())
                }
            };
            if let Err(end) = outcome {
                break end;
            }
        };
        (end, self.link, self.window, self.for_successor)
    }

    fn twin_subject(&self) -> String {
        let border = &self.side.border;
        border.twin_subject(&border.policy.inbox_prefix, border.origin)
    }

    /// The server passes over one that it has already, unless the connection is at its limit. So
    /// one place is freed first.
    fn subscriptions(&self) -> String {
        let subjects = self.side.border.nats_subscriptions().into_iter().enumerate();
        let lines: String =
            subjects.map(|(sid, subject)| format!("SUB {subject} {sid}\r\n")).collect();
        format!("UNSUB twin\r\n{lines}SUB {} twin\r\n", self.twin_subject())
    }

    fn subscribe(&mut self) {
        self.window.command(self.subscriptions().as_bytes());
        self.window.ping();
        (self.is_subscribed, self.pongs_to_confirm) = (true, self.window.pongs_awaited());
    }

    fn probe_for_twins(&mut self) {
        for sibling in self.side.state.siblings.list() {
            probe(&mut self.window, self.side, &sibling);
        }
    }

    fn turn(&mut self, now: Instant) {
        let dated = self.arrivals.turn(now);
        // Here the `PONG` shows where the backlog ends.
        self.arrivals.note_drained();
        if dated < now {
            self.window.note_stall(dated);
        }
    }

    fn fill_window(&mut self) {
        let now = Instant::now();
        while self.is_subscribed
            && now >= self.side.resumes_at
            && self.window.has_room()
            && !matches!(self.ending, Some(End::Moved(_)))
            && let Some(next) = self.side.pending.pop_front()
        {
            if let Some(loss) = next.lifetime.and_then(|it| it.loss_at(now)) {
                self.side.border.withdraw(&next, loss);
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
        self.window.set_due_times(now);
    }

    /// A server tells only new connections that its `max_payload` has changed.
    fn ask_for_limit(&mut self) {
        let (dial, address, peer) = (self.side.dial, self.link.address.clone(), self.link.peer);
        let (server_id, started) = (self.link.info.server_id.clone(), Instant::now());
        self.second.get_or_insert(Box::pin(async move {
            let link =
                dial.open(&address, peer).await.ok().filter(|it| it.info.server_id == server_id);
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
            Found::Successor(mut link) => {
                let (lines, until_live) = (self.subscriptions(), link.round_trip + TICK);
                self.for_successor = Some(Overlap::new(Instant::now() + until_live));
                self.second = Some(Box::pin(async move {
                    // A failure is left for its own session to find.
                    for (bytes, pause) in [(lines.as_bytes(), until_live + TICK), (PING, TICK)] {
                        let _ = link.writer.write_all(bytes).await;
                        sleep(pause).await;
                    }
                    Found::Subscribed(link)
                }));
            }
            Found::Subscribed(link) => {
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
        self.side.border.expire_routes(now);
        (self.ticks, self.silent_ticks) = (self.ticks.wrapping_add(1), self.silent_ticks + 1);
        if TICK * self.silent_ticks > self.window.patience() {
            return Err(End::Lost(anyhow!(
                "it has been silent for {:?}",
                TICK * self.silent_ticks
            )));
        }
        // While input flows, the answers date it. None may keep the window from emptying at the end.
        let is_dating = std::mem::take(&mut self.has_imported) && self.ending.is_none();
        if is_dating && self.window.pongs_awaited() < PINGS_MAX
            || self.silent_ticks >= TICKS_PER_ROUND && self.window.is_empty()
        {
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
        let (state, now) = (self.side.state, read_clocks());
        self.turn(now.instant);
        let siblings = state.siblings.list();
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
                        Some(twin) => probe(&mut self.window, self.side, twin),
                        None => {}
                    }
                }
                Ok(Some(Operation::Message(message)))
                    if self.from_predecessor.is_some() && self.side.border.is_echo(&message) => {}
                Ok(Some(Operation::Message(message))) => {
                    self.has_imported = true;
                    self.for_successor.iter_mut().for_each(|it| it.note(&message, now.instant));
                    match self.from_predecessor.as_mut().map(|it| it.judge(&message)) {
                        None | Some(Verdict::New) => {
                            let arrived = self.window.arrival(now.instant);
                            self.deliveries.extend(self.side.border.import(&message, arrived, now));
                        }
                        Some(Verdict::Copy) => {}
                        Some(Verdict::Ambiguous) => state.ledger.lose(
                            Direction::Import,
                            Loss::Ambiguous,
                            1,
                            message.subject,
                        ),
                    }
                }
                Ok(Some(Operation::Oversized(subject))) => {
                    state.ledger.lose(Direction::Import, Loss::Oversized, 1, subject);
                }
                Ok(Some(Operation::Ping)) => self.window.command(PONG),
                Ok(Some(Operation::Pong)) => self.take_pong(),
                Ok(Some(Operation::Ok)) => {}
                Ok(Some(Operation::Info(info))) => self.take_info(*info),
                Ok(Some(Operation::Error(text))) if text.starts_with("Maximum Payload") => {
                    break Err(End::PayloadViolation);
                }
                Ok(Some(Operation::Error(text))) => self.take_error(text),
            }
        };
        state.inbound.push(&mut self.deliveries, |shed| {
            state.ledger.lose(Direction::Import, Loss::QueueFull, 1, shed.frame().uri);
        });
        outcome
    }

    fn take_pong(&mut self) {
        let ledger = &self.side.state.ledger;
        ledger.pass(Direction::Export, self.window.note_pong());
        self.from_predecessor.iter_mut().for_each(Overlap::pass_mark);
        // Every copy has come by now.
        self.from_predecessor.take_if(|_| self.has_confirmed && self.ticks >= TICKS_PER_ROUND);
        if self.pongs_to_confirm == 1 {
            let is_new = !std::mem::replace(&mut self.has_confirmed, true);
            ledger.connections.fetch_add(is_new.into(), Ordering::Relaxed);
            if !self.must_resubscribe {
                ledger.is_connected.store(true, Ordering::Relaxed);
                info!("the bridge is connected to NATS, at {}", self.link.name());
            }
        }
        self.pongs_to_confirm = self.pongs_to_confirm.saturating_sub(1);
    }

    fn take_info(&mut self, info: Info) {
        self.link.info = info;
        if self.link.info.is_lame_duck && !std::mem::replace(&mut self.is_leaving, true) {
            info!(
                "NATS at {} is in lame-duck mode, so the bridge looks for another",
                self.link.name()
            );
            // It has stopped listening, so it cannot be its own successor.
            let (dial, servers) = (self.side.dial, self.side.dial.candidates(Some(&self.link)));
            self.second = Some(Box::pin(async move {
                Found::Successor(dial.connect(&servers, Duration::ZERO).await.into())
            }));
        }
    }

    fn take_error(&mut self, text: String) {
        if let Some(rest) = text.strip_prefix("Permissions Violation for Publish") {
            let subject = rest.split('"').nth(1).unwrap_or_default();
            let root = &self.side.border.policy.root;
            if is_under(root, subject) || !subject.ends_with(&format!(".twin.{root}")) {
                self.window.note_denial();
                return self.side.border.lose_export(subject.as_bytes(), Loss::Denied);
            }
        }
        let is_refusal = SUBSCRIPTION_REFUSALS.iter().any(|it| text.to_lowercase().starts_with(it))
            && !text.contains(&self.twin_subject());
        let mut consequence = "";
        if is_refusal {
            self.must_resubscribe = true;
            self.side.state.ledger.is_connected.store(false, Ordering::Relaxed);
            consequence =
                "; the bridge misses imports, so it counts as not connected, and keeps asking";
        }
        if !self.errors.contains(&text) && self.errors.len() < 1024 {
            warn!("NATS says: {}{consequence}", text.escape_debug());
            self.errors.push(text);
        }
    }
}

/// Tells a sibling this bridge's origin through NATS. Only a twin hears it.
fn probe(window: &mut Window, side: &Side<'_>, sibling: &Sibling) {
    let subject = side.border.twin_subject(&sibling.inbox_prefix, sibling.origin);
    let origin = side.border.origin.to_string();
    let (subject, payload) = (subject.as_bytes(), origin.as_bytes());
    window.command(&protocol::publish(Message {
        subject,
        reply: None,
        headers: b"NATS/1.0\r\n\r\n",
        payload,
    }));
}
