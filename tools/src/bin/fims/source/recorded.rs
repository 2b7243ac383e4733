//! Messages from a recording.

use std::path::Path;

use anyhow::Result;

use super::{Relay, Sink};
use crate::BusFlags;
use crate::recording::{Entry, Recording};
use crate::selection::Filter;
use crate::time::{Now, describe_step};
use crate::unseal::Unsealer;

pub struct Player {
    recording: Recording,
    unsealer: Unsealer,
}

impl Player {
    pub fn open(path: &Path, filter: &Filter, bus: &BusFlags) -> Result<Self> {
        let recording = Recording::open(path)?.between(filter.from, filter.to)?;
        Ok(Self { recording, unsealer: Unsealer::new(bus) })
    }

    pub fn follow(&mut self, relay: &mut Relay<'_>, sink: &mut impl Sink) -> Result<Now> {
        let (mut end, mut is_empty) = (self.recording.now(), true);
        while relay.wants_more(sink) {
            let (entry, now) = (self.recording.next()?, self.recording.now());
            if let Some(duration) = relay.selection.duration.filter(|_| !relay.is_in_time(now)) {
                end = Now { elapsed: *duration, ..end };
                break;
            }
            end = now;
            let (notice, text) = match entry {
                None => break,
                Some(Entry::Message(mut message)) => {
                    if !relay.hears_all && !relay.selection.filter.matches(&message.frame()) {
                        continue;
                    }
                    is_empty = false;
                    let Err(why) = self.unsealer.open(&mut message, false) else {
                        relay.message(sink, now, &message.frame(), None)?;
                        if self.recording.bytes().is_none() {
                            sink.tick(now)?;
                        }
                        continue;
                    };
                    let text = format!("a message was skipped: {why:#}");
                    (Some(text.clone()), text)
                }
                Some(Entry::Damage(text)) => (Some(text.clone()), text),
                Some(Entry::Gap(notice)) => {
                    let text = format!("while it was recorded: {}", notice.escape_debug());
                    (Some(notice), text)
                }
                Some(Entry::Step(was)) => {
                    sink.clock_step(now, was)?;
                    (None, describe_step(was, now.time))
                }
                Some(Entry::Remark(text)) => (None, text),
            };
            if let Some(notice) = notice {
                relay.gaps += 1;
                sink.gap(now, &notice)?;
            }
            relay.report(sink, now, &format!("{}: {text}", self.recording.place()))?;
        }
        if is_empty {
            relay.report(sink, end, "no message is selected; fims info shows what there is")?;
        }
        Ok(end)
    }
}
