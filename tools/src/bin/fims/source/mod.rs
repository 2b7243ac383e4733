//! The one source of messages for every command that watches traffic: the bus, or a recording.
//!
//! A command is a [`Sink`]. The source applies the selection, tells the user of each loss, and counts
//! those for the exit status.

mod bus;
mod clock;
mod recorded;

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use fims_client::{Frame, Sender};
use fims_tools::note;
use indicatif::ProgressBar;

use self::bus::Watcher;
use self::recorded::Player;
use crate::BusFlags;
use crate::selection::Selection;
use crate::time::Now;

/// How soon an interruption is noticed on a quiet bus.
pub const LOOK_INTERVAL: Duration = Duration::from_millis(100);

pub trait Sink {
    /// Says whether it counts towards `--count`. Only a last value has an age.
    fn message(&mut self, now: Now, frame: &Frame<'_>, age: Option<Duration>) -> Result<bool>;

    /// Messages are missing here.
    fn gap(&mut self, _now: Now, _notice: &str) -> Result<()> {
        Ok(())
    }

    /// The clock has been set, and would otherwise show `was`.
    fn clock_step(&mut self, _now: Now, _was: SystemTime) -> Result<()> {
        Ok(())
    }

    /// Comes before each wait and each notice, at the end, and on the bus every [`LOOK_INTERVAL`].
    fn tick(&mut self, _now: Now) -> Result<()> {
        Ok(())
    }

    fn is_done(&self) -> bool {
        false
    }
}

/// What a command wants beyond its selection.
#[derive(Default)]
pub struct Wishes<'a> {
    /// Without one it is passive.
    pub group: Option<&'a str>,
    pub last_values: LastValues,
    /// Otherwise it also gets a request whose sender has given up, which belongs in an account of the bus.
    pub skips_expired: bool,
    /// It gets every message, and applies the filter itself.
    pub hears_all: bool,
    pub awaits_broker: bool,
}

#[derive(Clone, Copy, Default)]
pub enum LastValues {
    #[default]
    Unwanted,
    IfGranted,
    Required,
}

pub struct Source<'a> {
    input: Input,
    relay: Relay<'a>,
}

enum Input {
    Bus(Box<Watcher>),
    Recording(Box<Player>),
}

/// What both inputs do with what they find.
struct Relay<'a> {
    selection: &'a Selection,
    hears_all: bool,
    messages_left: u64,
    gaps: u64,
    /// Notices are printed round it. With none they are not printed.
    progress: Option<ProgressBar>,
}

impl<'a> Source<'a> {
    pub fn open(
        selection: &'a Selection,
        bus: &BusFlags,
        command: &str,
        wishes: Wishes<'_>,
    ) -> Result<Self> {
        let filter = &selection.filter;
        let input = match &selection.recording {
            Some(path) => Input::Recording(Player::open(path, filter, bus)?.into()),
            None => Input::Bus(Watcher::subscribe(filter, bus, command, &wishes)?.into()),
        };
        let messages_left = selection.count.map_or(u64::MAX, u64::from);
        let (hears_all, progress) = (wishes.hears_all, Some(ProgressBar::hidden()));
        Ok(Self { input, relay: Relay { selection, hears_all, messages_left, gaps: 0, progress } })
    }

    /// A recording has none.
    pub fn sender(&self) -> Option<Sender> {
        match &self.input {
            Input::Bus(watcher) => Some(watcher.sender()),
            Input::Recording(_) => None,
        }
    }

    /// For a command that draws on the terminal: its progress bar, or none if it shows the gaps itself.
    pub fn report_round(&mut self, progress: Option<ProgressBar>) {
        self.relay.progress = progress;
    }

    /// Gives the moment at which it ended.
    pub fn follow(&mut self, sink: &mut impl Sink) -> Result<Now> {
        let end = match &mut self.input {
            Input::Bus(watcher) => watcher.follow(&mut self.relay, sink)?,
            Input::Recording(player) => player.follow(&mut self.relay, sink)?,
        };
        sink.tick(end).map(|()| end)
    }

    pub fn gaps(&self) -> u64 {
        self.relay.gaps
    }

    pub fn check_gaps(&self) -> Result<()> {
        ensure!(self.gaps() == 0, "messages were missed; gaps: {}", self.gaps());
        Ok(())
    }
}

impl Relay<'_> {
    fn wants_more(&self, sink: &impl Sink) -> bool {
        self.messages_left > 0 && !sink.is_done()
    }

    fn is_in_time(&self, now: Now) -> bool {
        self.selection.duration.is_none_or(|duration| now.elapsed < *duration)
    }

    fn message(
        &mut self,
        sink: &mut impl Sink,
        now: Now,
        frame: &Frame<'_>,
        age: Option<Duration>,
    ) -> Result<()> {
        self.messages_left -= u64::from(sink.message(now, frame, age)?);
        Ok(())
    }

    fn report(&self, sink: &mut impl Sink, now: Now, text: &str) -> Result<()> {
        sink.tick(now)?;
        self.progress.iter().for_each(|bar| bar.suspend(|| note(format_args!("fims: {text}"))));
        Ok(())
    }
}
