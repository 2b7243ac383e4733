//! What `fims listen` and `fims record` hear, and until when.

use std::ffi::OsString;
use std::io;
use std::num::NonZero;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::ensure;
use fims_client::{Client, Error, Features, Incoming, Subscription};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::{BusFlags, parsers};

/// How soon an interruption is noticed on a quiet bus.
pub const LOOK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Selection {
    /// Hear these URIs and all below them; a segment * matches any one segment [default: /]
    #[arg(value_parser = parsers::uri())]
    uris: Vec<OsString>,
    /// Keep only these methods, which commas separate [default: all]
    #[arg(long, short, value_delimiter = ',', value_parser = parsers::method())]
    method: Vec<OsString>,
    /// Stop after this many messages [default: no limit]
    #[arg(long, short = 'n')]
    count: Option<NonZero<u64>>,
    /// Stop after this long, such as 90s [default: no limit]
    #[arg(long, value_name = "TIME")]
    duration: Option<humantime::Duration>,
}

/// Where what is heard goes.
pub trait Sink {
    fn message(&mut self, message: &Incoming<'_>) -> io::Result<()>;
    fn notice(&mut self, notice: &Error) -> io::Result<()>;
    fn flush(&mut self) -> io::Result<()>;
}

pub struct Subscribed<'a> {
    selection: &'a Selection,
    client: Client,
    is_interrupted: Arc<AtomicBool>,
    messages_left: u64,
    /// How often messages were missed: shed, refused, or sent while the broker was away.
    gaps: u64,
}

impl Selection {
    /// Each URI is subscribed to as `usual` is, and that itself if none is given.
    pub fn subscribe(
        &self,
        bus: &BusFlags,
        command: &str,
        usual: Subscription<'_>,
    ) -> anyhow::Result<Subscribed<'_>> {
        let client = bus.options(command).features(Features::BATCH).reconnect(true).connect()?;
        let is_interrupted = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            // A second signal ends it even if the output is blocked.
            signal_hook::flag::register_conditional_default(signal, is_interrupted.clone())?;
            signal_hook::flag::register(signal, is_interrupted.clone())?;
        }
        let mut list = vec![usual; self.uris.len().max(1)];
        list.iter_mut().zip(&self.uris).for_each(|(entry, uri)| entry.uri = uri.as_bytes());
        client.subscribe(list)?;
        let messages_left = self.count.map_or(u64::MAX, NonZero::get);
        Ok(Subscribed { selection: self, client, is_interrupted, messages_left, gaps: 0 })
    }
}

impl Subscribed<'_> {
    /// Flushes whenever the bus is quiet. At the end it passes on all that had arrived.
    pub fn follow(&mut self, sink: &mut impl Sink) -> io::Result<()> {
        let (started, mut wait) = (Instant::now(), LOOK_INTERVAL);
        while self.messages_left > 0
            && !self.is_interrupted.load(Ordering::Relaxed)
            && self.selection.duration.is_none_or(|duration| started.elapsed() < *duration)
        {
            wait = match self.pass_on(sink, wait)? {
                true => Duration::ZERO,
                false => sink.flush().map(|()| LOOK_INTERVAL)?,
            };
        }
        sink.flush()?;
        if self.messages_left > 0 {
            // The broker answers this after the last message for the old subscriptions.
            let ended = self.client.subscribe([""; 0]);
            let deadline = Instant::now() + Duration::from_secs(1);
            while self.messages_left > 0
                && (ended.is_ok() || Instant::now() < deadline)
                && self.pass_on(sink, Duration::ZERO)?
            {}
            // Without that answer, the broker may still have had messages waiting.
            if let Err(notice) = ended {
                self.pass_on_notice(sink, &notice)?;
            }
        }
        sink.flush()
    }

    pub fn check_gaps(&self) -> anyhow::Result<()> {
        ensure!(self.gaps == 0, "messages were missed; gaps: {}", self.gaps);
        Ok(())
    }

    /// Says whether anything came.
    fn pass_on(&mut self, sink: &mut impl Sink, wait: Duration) -> io::Result<bool> {
        let methods = &self.selection.method;
        let is_wanted =
            |method| methods.is_empty() || methods.iter().any(|it| it.as_bytes() == method);
        match self.client.receive(Some(wait)) {
            Ok(message) if is_wanted(message.method) => {
                sink.message(&message)?;
                self.messages_left -= 1;
            }
            Ok(_) => {}
            Err(Error::TimedOut) => return Ok(false),
            Err(notice) => self.pass_on_notice(sink, &notice)?,
        }
        Ok(true)
    }

    fn pass_on_notice(&mut self, sink: &mut impl Sink, notice: &Error) -> io::Result<()> {
        self.gaps += u64::from(!matches!(notice, Error::Reconnected));
        sink.notice(notice)
    }
}
