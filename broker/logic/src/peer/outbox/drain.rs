//! Writing what waits in the backlog, when the transport has room again.

use std::time::Instant;

use fims_wire::Frame;
use fims_wire::extension::{self, Features};

use super::writing::Piece;
use super::{Notice, Outbox, Run, write_answer};
use crate::peer::backlog::Next;
use crate::types::{Answer, Class, Reason, Settings, Stop, Transport, Writer, Written};

/// What one drain may do before the worker turns to others.
const DRAIN_WRITES_MAX: usize = 4;

/// What the worker that drains a backlog should do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drain {
    Done,
    WhenThereIsRoom,
    /// The transport claimed to have room and took nothing, so awaiting room would spin.
    AfterBackoff,
    /// The same, and its reader has long taken nothing.
    AfterLongBackoff,
}

impl Outbox {
    pub fn drain<T: Transport>(
        &mut self,
        writer: &mut impl Writer<T>,
        transport: &T,
        settings: &Settings,
        now: Instant,
    ) -> Drain {
        self.shed_old(settings, now);
        let mut has_written = false;
        for _ in 0..DRAIN_WRITES_MAX {
            let step = self.write_snapshot_step((writer, transport), settings, now);
            let written =
                step.unwrap_or_else(|| self.write_next((writer, transport), settings, now));
            has_written |= written.packets > 0;
            match written.stop {
                None if step.is_some() => break,
                None => {}
                Some(Stop::Full) => break,
                Some(Stop::Gone) => self.close(|shed| &mut shed.disconnected),
                Some(Stop::TooLarge) => self.give_up_next(),
                Some(Stop::BadLane) => self.cut_off_for(Reason::BadLane),
            }
        }
        self.congestion.is_stalled &= !has_written;
        self.is_draining = !self.is_idle();
        let has_stopped = self.writing.window.as_ref().is_some_and(|it| it.has_reader_stopped(now));
        match (self.is_draining, has_written) {
            (false, _) => Drain::Done,
            (true, true) => Drain::WhenThereIsRoom,
            (true, false) if has_stopped => Drain::AfterLongBackoff,
            (true, false) => Drain::AfterBackoff,
        }
    }

    fn write_next<T: Transport>(
        &mut self,
        (writer, transport): (&mut impl Writer<T>, &T),
        settings: &Settings,
        now: Instant,
    ) -> Written {
        let moment = settings.moment(now);
        self.counts.shed.timed_out += self.backlog.shed_timed_out(moment);
        let had_descriptor = transport.descriptor().is_some();
        let reports_gaps = self.features.contains(Features::GAP) && !had_descriptor;
        if let (Next::Gap(frames), false) = (self.backlog.next(), reports_gaps) {
            self.backlog.pass_gap(frames);
            self.count_gap(frames);
        }
        let mut write = self.begin_write((&mut *writer, transport), settings, now);
        let stop = match self.backlog.next() {
            Next::Nothing => return Written { packets: 0, stop: None },
            Next::Frames => {
                let frames = self.backlog.frames_in_order(self.features.contains(Features::GAP));
                let pieces =
                    frames.take_while(|(_, it)| !it.has_timed_out(moment)).map(|(class, it)| {
                        let run = Run {
                            bytes: it.bytes(),
                            frames: 1,
                            is_lossless: class == Class::Lossless,
                        };
                        Piece { run, came_at: it.queued_at(), terms: it.terms() }
                    });
                let (written, frames) =
                    self.writing.write(&mut write, &mut pieces.peekable(), self.counts.written);
                self.backlog.pop_frames(frames);
                self.counts.written += frames;
                return written;
            }
            // A client that is not reading would be told of each loss by itself.
            Next::Gap(_) if self.writing.room(&write) == 0 => Some(Stop::Full),
            Next::Gap(frames) => {
                let count = frames.to_string();
                let notice =
                    Frame { method: extension::GAP, body: count.as_bytes(), ..Frame::default() };
                let stop = write_answer(writer, transport, &Answer::new(notice, self.dialect));
                if stop.is_none() {
                    self.backlog.pass_gap(frames);
                }
                stop
            }
            Next::Answer(answer) => {
                let stop = self.carry_out((writer, transport), answer);
                if stop.is_none() {
                    self.features |= self.backlog.pop_answer();
                    self.tell_counts((writer, transport));
                }
                if !had_descriptor && transport.descriptor().is_some() {
                    self.begin_with_descriptor();
                }
                stop
            }
        };
        Written { packets: usize::from(stop.is_none()), stop }
    }

    /// For one that has no notice in its place.
    fn count_gap(&mut self, frames: u64) {
        if self.features.contains(Features::GAP) {
            self.untold[Notice::Gap as usize] += frames;
        }
    }

    /// The transport has become too small for a packet, as a socket does when `wmem_max` is lowered.
    fn give_up_next(&mut self) {
        if let Next::Gap(frames) = self.backlog.next() {
            self.backlog.pass_gap(frames);
        }
        if let Next::Frames = self.backlog.next() {
            self.backlog.shed_next();
            self.counts.shed.oversized += 1;
        } else {
            self.cut_off_for(Reason::SocketError);
        }
    }
}
