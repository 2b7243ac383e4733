//! Routed messages, on their way into the transport or the backlog. This is the fast path.

use std::time::Instant;

use fims_wire::extension::{Features, Terms};
use fims_wire::{Dialect, Frame};
use itertools::Either;

use super::Outbox;
use super::writing::{Piece, Told, Write};
use crate::peer::backlog::{self, Limit, Queued};
use crate::types::{Class, Forwarded, Packets, Settings, Stop, Transport, Writer};

/// Frames that lie back to back, in the subscriber's dialect.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub bytes: &'a [u8],
    pub frames: u64,
    pub is_lossless: bool,
}

/// The copies made in one flush, by the address of the original, so that backlogs share them.
pub type Copies = foldhash::HashMap<usize, Queued>;

impl Outbox {
    /// `terms` are those that the messages have whatever the age limits are.
    pub fn deliver<'a, T: Transport>(
        &mut self,
        (writer, transport): (&mut impl Writer<T>, &T),
        (runs, terms): (impl Iterator<Item = Run<'a>> + Clone, Option<&'a Terms>),
        copies: &mut Copies,
        (settings, now): (&Settings, Instant),
    ) {
        let frames: u64 = runs.clone().map(|run| run.frames).sum();
        self.counts.deliveries += frames;
        let dialect = self.dialect;
        let one_by_one = runs.clone().flat_map(move |run| run.split(dialect));
        let (out, gather) = ((writer, transport), self.gather_bytes_max(transport, settings));
        let is_plain = terms.is_none() && self.needs_no_terms(settings);
        let written = match (self.is_idle() && !self.is_closed, gather) {
            (false, _) => 0,
            _ if !is_plain => self.write_under_terms(out, runs, terms, (settings, now)),
            (true, 0) => self.write_directly(out, one_by_one.clone(), 0, (settings, now)),
            (true, _) => self.write_directly(out, runs, gather, (settings, now)),
        };
        self.counts.written += written;
        if self.is_closed {
            self.counts.shed.disconnected += frames - written;
        } else if written < frames {
            // What is too old must not push out what is fresh.
            self.shed_old(settings, now);
            for frame in one_by_one.skip(written as usize) {
                self.queue(Piece { run: frame, came_at: now, terms }, copies, settings);
            }
        }
    }

    /// Has `forward` write one frame of this size, unless that would have to wait or have terms.
    pub fn forward(
        &mut self,
        (bytes, forward): (usize, impl FnOnce() -> Option<Forwarded>),
        (settings, now): (&Settings, Instant),
    ) -> Option<Forwarded> {
        let is_next = self.is_idle() && !self.is_closed && !self.is_retired;
        let forwarded = (is_next && self.needs_no_terms(settings)).then(forward)??;
        if self.writing.unread.note(self.counts.written, bytes, now) {
            self.ask_for_review();
        }
        self.counts.deliveries += 1;
        self.counts.written += 1;
        Some(forwarded)
    }

    #[inline]
    fn needs_no_terms(&self, settings: &Settings) -> bool {
        !settings.has_age_limit() && matches!(self.writing.told, Told::Nothing)
    }

    /// Gives the number of frames written.
    fn write_directly<'a, T: Transport>(
        &mut self,
        (writer, transport): (&mut impl Writer<T>, &T),
        runs: impl Iterator<Item = Run<'a>>,
        gather_bytes_max: usize,
        (settings, now): (&Settings, Instant),
    ) -> u64 {
        let mut packets = Packets::new(gather_bytes_max);
        let mut runs =
            runs.take_while(|run| run.bytes.len() <= settings.message_bytes_max).peekable();
        let (mut frames, mut charge) = (0, 0);
        while runs.peek().is_some() {
            packets.clear();
            while runs.next_if(|run| packets.push(run.bytes, run.frames)).is_some() {}
            let written = writer.write(transport, &packets);
            frames += packets.frames_in(written.packets);
            charge += transport.charge_for(written.packets, packets.bytes_in(written.packets));
            if let Some(stop) = written.stop {
                self.is_closed = stop == Stop::Gone;
                break;
            }
        }
        if frames > 0 && self.writing.unread.note(self.counts.written, charge, now) {
            self.ask_for_review();
        }
        frames
    }

    /// The same, for frames that may expire or that follow such.
    #[inline(never)]
    fn write_under_terms<'a, T: Transport>(
        &mut self,
        out: (&mut impl Writer<T>, &T),
        runs: impl Iterator<Item = Run<'a>>,
        terms: Option<&'a Terms>,
        (settings, now): (&Settings, Instant),
    ) -> u64 {
        if has_timed_out(terms, settings, now) {
            return 0;
        }
        let mut write = self.begin_write(out, settings, now);
        let (dialect, is_split) = (self.dialect, write.gather_bytes_max == 0 || write.has_window());
        let runs = runs.flat_map(|run| match is_split {
            true => Either::Left(run.split(dialect)),
            false => Either::Right(std::iter::once(run)),
        });
        let runs = runs.take_while(|run| run.bytes.len() <= settings.message_bytes_max);
        let mut pieces = runs.map(|run| Piece { run, came_at: now, terms }).peekable();
        let mut frames = 0;
        while pieces.peek().is_some() {
            let (written, more) =
                self.writing.write(&mut write, &mut pieces, self.counts.written + frames);
            frames += more;
            if let Some(stop) = written.stop {
                self.is_closed = stop == Stop::Gone;
                break;
            }
        }
        self.ask_for_review();
        frames
    }

    pub(super) fn begin_write<'a, T: Transport, W>(
        &self,
        (writer, transport): (&'a mut W, &'a T),
        settings: &'a Settings,
        now: Instant,
    ) -> Write<'a, T, W> {
        let features = match transport.descriptor() {
            Some(_) => Features::empty(),
            None => self.features & (Features::EXPIRY | Features::JOBS),
        };
        let (dialect, gather_bytes_max) =
            (self.dialect, self.gather_bytes_max(transport, settings));
        Write { writer, transport, settings, now, features, dialect, gather_bytes_max }
    }

    fn queue(&mut self, piece: Piece<'_>, copies: &mut Copies, settings: &Settings) {
        let Piece { run: frame, came_at: now, terms } = piece;
        let is_lossless = frame.is_lossless && !self.congestion.is_stalled;
        if frame.bytes.len() > settings.message_bytes_max {
            self.backlog.push_gap();
            self.counts.shed.oversized += 1;
        } else if has_timed_out(terms, settings, now) {
            self.backlog.push_gap();
            self.counts.shed.timed_out += 1;
        } else if !is_lossless && backlog::charge(frame.bytes) > settings.backlog_bytes {
            // It could never fit, so it must not push others out first.
            self.backlog.push_gap();
            self.counts.shed.backlog_full += 1;
        } else {
            let new = || Queued::new(frame.bytes, self.dialect, now, terms);
            // The groups are this subscriber's own.
            let copy = match terms.is_some_and(|terms| !terms.other_members_groups.is_empty()) {
                true => new(),
                false => copies.entry(frame.bytes.as_ptr().addr()).or_insert_with(new).clone(),
            };
            let class = match (is_lossless, copy.is_pub()) {
                (true, _) => Class::Lossless,
                (false, true) => Class::Pub,
                (false, false) => Class::Command,
            };
            self.backlog.push(class, copy);
            self.counts.shed.backlog_full +=
                self.backlog.shed_down_to(settings.backlog_bytes, Limit::Own);
        }
    }
}

impl<'a> Run<'a> {
    #[inline]
    fn split(mut self, dialect: Dialect) -> impl Iterator<Item = Run<'a>> + Clone {
        (1..=self.frames).rev().map(move |frames_left| {
            let after = match frames_left {
                1 => 0,
                _ => Frame::split_first(self.bytes, dialect).map_or(0, |(_, after)| after.len()),
            };
            let (bytes, rest) = self.bytes.split_at(self.bytes.len() - after);
            self.bytes = rest;
            Run { bytes, frames: 1, ..self }
        })
    }
}

fn has_timed_out(terms: Option<&Terms>, settings: &Settings, now: Instant) -> bool {
    terms.is_some_and(|terms| terms.commands_expire_at <= settings.moment(now))
}
