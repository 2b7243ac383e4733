//! Writing what waits in the backlog, when the transport has room again.

use std::time::Instant;

use fims_wire::Frame;
use fims_wire::extension::{self, Features};

use super::{Outbox, write_answer};
use crate::peer::backlog::Next;
use crate::types::{Answer, Packets, Reason, Settings, Stop, Transport, Writer, Written};

/// What one drain may do before the worker turns to others.
const DRAIN_WRITES_MAX: usize = 4;

/// What the worker that drains a backlog should do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drain {
    Done,
    WhenThereIsRoom,
    /// The transport claimed to have room and took nothing, so awaiting room would spin.
    AfterBackoff,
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
            let written = step.unwrap_or_else(|| self.write_next(writer, transport, settings));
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
        match (self.is_draining, has_written) {
            (false, _) => Drain::Done,
            (true, true) => Drain::WhenThereIsRoom,
            (true, false) => Drain::AfterBackoff,
        }
    }

    fn write_next<T: Transport>(
        &mut self,
        writer: &mut impl Writer<T>,
        transport: &T,
        settings: &Settings,
    ) -> Written {
        let reports_gaps = self.features.contains(Features::GAP);
        if let (Next::Gap(frames), false) = (self.backlog.next(), reports_gaps) {
            self.backlog.pass_gap(frames);
        }
        let stop = match self.backlog.next() {
            Next::Nothing => return Written { packets: 0, stop: None },
            Next::Frames => {
                let mut packets = Packets::new(self.gather_bytes_max(transport, settings));
                self.backlog.frames_in_order(reports_gaps).all(|frame| packets.push(frame, 1));
                let written = writer.write(transport, &packets);
                let frames = packets.frames_in(written.packets);
                drop(packets);
                self.backlog.pop_frames(frames);
                self.counts.written += frames;
                return written;
            }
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
                let stop = write_answer(writer, transport, answer);
                if stop.is_none() {
                    self.features |= self.backlog.pop_answer();
                }
                stop
            }
        };
        Written { packets: usize::from(stop.is_none()), stop }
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
