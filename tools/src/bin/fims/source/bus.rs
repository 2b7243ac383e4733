//! Messages from the bus.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use fims_client::{Client, Error, Features, Sender, Subscription};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::clock::Clock;
use super::{LOOK_INTERVAL, LastValues, Relay, Sink, Wishes};
use crate::BusFlags;
use crate::selection::Filter;
use crate::time::{Now, describe_step};

pub struct Watcher {
    client: Client,
    is_passive: bool,
    clock: Clock,
    is_interrupted: Arc<AtomicBool>,
}

impl Watcher {
    pub fn subscribe(
        filter: &Filter,
        bus: &BusFlags,
        command: &str,
        wishes: &Wishes<'_>,
    ) -> Result<Self> {
        let mut options = bus.options(command).features(Features::BATCH).reconnect(true);
        if !wishes.skips_expired {
            options = options.without_features(Features::EXPIRY);
        }
        if wishes.awaits_broker {
            options = options.connect_timeout(Duration::MAX);
        }
        let client = options.connect()?;
        let is_interrupted = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            // A second signal ends it even if the output is blocked.
            signal_hook::flag::register_conditional_default(signal, is_interrupted.clone())?;
            signal_hook::flag::register(signal, is_interrupted.clone())?;
        }
        let mut usual = Subscription::to("/");
        (usual.group, usual.is_passive) = (wishes.group.map(str::as_bytes), wishes.group.is_none());
        usual.wants_last_values = match wishes.last_values {
            LastValues::Unwanted => false,
            LastValues::IfGranted => client.features().contains(Features::LAST_VALUES),
            LastValues::Required => true,
        };
        let mut list = vec![usual; (filter.uris.len() + usize::from(wishes.hears_all)).max(1)];
        list.iter_mut().zip(&filter.uris).for_each(|(entry, uri)| entry.uri = uri.as_bytes());
        client.subscribe(list)?;
        Ok(Self { client, is_passive: usual.is_passive, clock: Clock::start(), is_interrupted })
    }

    pub fn sender(&self) -> Sender {
        self.client.sender()
    }

    /// At the end it passes on all that had arrived.
    pub fn follow(&mut self, relay: &mut Relay<'_>, sink: &mut impl Sink) -> Result<Now> {
        let mut now = read(&mut self.clock, relay, sink)?;
        let (mut wait, mut ticked) = (LOOK_INTERVAL, now.elapsed);
        while relay.wants_more(sink)
            && relay.is_in_time(now)
            && !self.is_interrupted.load(Ordering::Relaxed)
        {
            let has_come;
            (now, has_come) = self.pass_on(relay, sink, wait)?;
            wait = if has_come { Duration::ZERO } else { LOOK_INTERVAL };
            if !has_come || now.elapsed - ticked >= LOOK_INTERVAL {
                ticked = now.elapsed;
                sink.tick(now)?;
            }
        }
        sink.tick(now)?;
        if !relay.wants_more(sink) {
            self.discard_rest();
            return Ok(now);
        }
        // The broker answers this after the last message for the old subscriptions.
        let ended = self.client.subscribe([""; 0]);
        let deadline = read(&mut self.clock, relay, sink)?.elapsed + Duration::from_secs(1);
        let mut has_come = true;
        while has_come && relay.wants_more(sink) && (ended.is_ok() || now.elapsed < deadline) {
            (now, has_come) = self.pass_on(relay, sink, Duration::ZERO)?;
        }
        // Without that answer, the broker may still have had messages waiting.
        if let Err(notice) = ended {
            pass_on_notice(relay, sink, now, &notice)?;
        }
        Ok(now)
    }

    /// What a watcher does not want is no loss, and must not raise the broker's count of unread
    /// messages. A job that a member of a group leaves is one.
    fn discard_rest(&mut self) {
        if self.is_passive
            && self.client.features().contains(Features::RECEIPTS)
            && self.client.subscribe([""; 0]).is_ok()
        {
            while !matches!(self.client.receive(Some(Duration::ZERO)), Err(Error::TimedOut)) {}
        }
    }

    /// Also says whether anything came.
    fn pass_on(
        &mut self,
        relay: &mut Relay<'_>,
        sink: &mut impl Sink,
        wait: Duration,
    ) -> Result<(Now, bool)> {
        let received = self.client.receive(Some(wait));
        let now = read(&mut self.clock, relay, sink)?;
        match received {
            Ok(message) if relay.hears_all || relay.selection.filter.has_method(message.method) => {
                relay.message(sink, now, &message, message.last_value_age())?
            }
            Ok(_) => {}
            Err(Error::TimedOut) => return Ok((now, false)),
            Err(notice) => pass_on_notice(relay, sink, now, &notice)?,
        }
        Ok((now, true))
    }
}

fn read(clock: &mut Clock, relay: &Relay<'_>, sink: &mut impl Sink) -> Result<Now> {
    let (now, step) = clock.read();
    if let Some(was) = step {
        relay.report(sink, now, &describe_step(was, now.time))?;
        sink.clock_step(now, was)?;
    }
    Ok(now)
}

fn pass_on_notice(
    relay: &mut Relay<'_>,
    sink: &mut impl Sink,
    now: Now,
    notice: &Error,
) -> Result<()> {
    // The lost connection was the gap.
    relay.gaps += u64::from(!matches!(notice, Error::Reconnected));
    let notice = notice.to_string();
    sink.gap(now, &notice)?;
    relay.report(sink, now, &notice)
}
