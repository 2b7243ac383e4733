//! Recording to a folder. One thread gathers messages into blocks and another packs and stores
//! them, so that a pause of the disk is no pause in reading the bus.

use std::io;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use fims_client::Frame;
use fims_tools::note;
use indicatif::ProgressBar;

use super::store::Store;
use crate::recording::blocks::{Block, Packer};
use crate::source::{Sink, Source};
use crate::time::Now;

/// With the wait for the next tick, this leaves `kill -9` well under a second to take.
const BLOCK_AGE_MAX: Duration = Duration::from_millis(500);

/// When more wait for the disk, the bus's own backlog takes over.
const BLOCKS_WAITING_MAX: usize = 32;

struct Gatherer {
    block: Block,
    /// When the block was begun.
    begun: Option<Now>,
    has_started: bool,
    is_live: bool,
    blocks: SyncSender<(Now, Block)>,
}

struct Writer {
    store: Store,
    packer: Packer,
    packed: Vec<u8>,
    progress: ProgressBar,
    outage: Option<Outage>,
    outages: u64,
}

/// A stretch in which nothing could be stored.
struct Outage {
    cause: io::Error,
    messages: u64,
    latest: Now,
}

pub fn record(source: &mut Source<'_>, store: Store, progress: ProgressBar) -> Result<()> {
    let (packer, packed) = (Packer::new()?, Vec::new());
    let mut writer = Writer { store, packer, packed, progress, outage: None, outages: 0 };
    let (blocks, waiting) = sync_channel(BLOCKS_WAITING_MAX);
    let thread = std::thread::Builder::new().spawn(move || {
        waiting.into_iter().for_each(|(begun, block)| writer.write(begun, &block));
        writer.finish()
    })?;
    let is_live = source.sender().is_some();
    let mut gatherer =
        Gatherer { block: Block::default(), begun: None, has_started: false, is_live, blocks };
    let outcome = source.follow(&mut gatherer).map(drop).and(gatherer.hand_over());
    drop(gatherer);
    thread.join().map_err(|_| anyhow!("the thread that writes has failed"))?.and(outcome)
}

impl Gatherer {
    fn add(&mut self, now: Now, add: impl FnOnce(&mut Block) -> Result<()>) -> Result<()> {
        self.begun.get_or_insert(now);
        if !std::mem::replace(&mut self.has_started, true) {
            self.block.add_start(now.time);
        }
        add(&mut self.block)?;
        if self.block.is_full() { self.hand_over() } else { Ok(()) }
    }

    fn hand_over(&mut self) -> Result<()> {
        let Some(begun) = self.begun.take() else { return Ok(()) };
        Ok(self.blocks.send((begun, std::mem::take(&mut self.block)))?)
    }
}

impl Sink for Gatherer {
    fn message(&mut self, now: Now, frame: &Frame<'_>, _: Option<Duration>) -> Result<bool> {
        self.add(now, |block| block.add_message(now.time, frame)).map(|()| true)
    }

    fn gap(&mut self, now: Now, notice: &str) -> Result<()> {
        self.add(now, |block| {
            block.add_gap(now.time, notice);
            Ok(())
        })
    }

    fn clock_step(&mut self, now: Now, was: SystemTime) -> Result<()> {
        self.add(Now { time: was, ..now }, |block| {
            block.add_step(was, now.time);
            Ok(())
        })
    }

    fn tick(&mut self, now: Now) -> Result<()> {
        // A quiet bus must not look like a recorder that is not running.
        if self.is_live && !self.has_started {
            self.add(now, |_| Ok(()))?;
        }
        match self.begun {
            Some(begun) if now.elapsed - begun.elapsed >= BLOCK_AGE_MAX => self.hand_over(),
            _ => Ok(()),
        }
    }
}

impl Writer {
    fn write(&mut self, begun: Now, block: &Block) {
        let (outcome, folder) = (self.try_write(begun, block), self.store.folder().display());
        let say = |text: String| self.progress.suspend(|| note(format_args!("fims: {text}")));
        match (outcome, &mut self.outage) {
            (Ok(()), outage) => {
                self.progress.inc(block.messages);
                if let Some(outage) = outage.take() {
                    say(format!("{folder} can be written again; {}", outage.notice()));
                }
            }
            (Err(_), Some(outage)) => {
                (outage.messages, outage.latest) = (outage.messages + block.messages, begun);
            }
            (Err(cause), outage @ None) => {
                say(format!(
                    "cannot write to {folder}: {cause}; its files are kept, and new messages are \
                     lost until it can be written again"
                ));
                *outage = Some(Outage { cause, messages: block.messages, latest: begun });
                self.outages += 1;
            }
        }
    }

    fn try_write(&mut self, begun: Now, block: &Block) -> io::Result<()> {
        self.packed.clear();
        if let Some(outage) = &self.outage {
            let mut gap = Block::default();
            gap.add_gap(begun.time, &outage.notice());
            self.packer.pack(&gap, &mut self.packed)?;
        }
        self.packer.pack(block, &mut self.packed)?;
        self.store.append(begun, &self.packed)
    }

    fn finish(mut self) -> Result<()> {
        if let Some(outage) = &self.outage {
            self.write(outage.latest, &Block::default());
        }
        let folder = self.store.folder().display();
        self.store.sync().with_context(|| format!("cannot tell how much is stored in {folder}"))?;
        if let Some(outage) = &self.outage {
            anyhow::bail!("{}", outage.notice());
        }
        ensure!(self.outages == 0, "times that {folder} could not be written: {}", self.outages);
        Ok(())
    }
}

impl Outage {
    fn notice(&self) -> String {
        format!("{} messages could not be written: {}", self.messages, self.cause)
    }
}
