//! One write of messages that may have terms, or that must fit a window.

use std::iter::Peekable;
use std::time::{Duration, Instant};

use fims_wire::extension::{self, Features, Moment, Terms};
use fims_wire::{BROKER_NAME, Dialect, Frame};

use super::Run;
use super::unread::{Unread, stretch};
use super::window::Window;
use crate::types::{Packets, Settings, Stop, Transport, Writer, Written};

/// The expiry under an age limit is rounded down to this fraction of it, so that few terms are sent.
const ROUNDING_DIVISOR: u64 = 64;

/// Messages that came together.
#[derive(Clone, Copy)]
pub struct Piece<'a> {
    pub run: Run<'a>,
    pub came_at: Instant,
    /// Those that they have whatever the age limits are.
    pub terms: Option<&'a Terms>,
}

/// What is written to one client in, and with, one call.
pub struct Write<'a, T, W> {
    pub writer: &'a mut W,
    pub transport: &'a T,
    pub settings: &'a Settings,
    pub now: Instant,
    /// Those of the client's that bear on terms.
    pub features: Features,
    pub dialect: Dialect,
    pub gather_bytes_max: usize,
}

/// What outlasts a write.
#[derive(Default)]
pub struct Writing {
    pub unread: Unread,
    pub told: Told,
    pub window: Option<Box<Window>>,
    /// Kept for its allocation.
    packet: Vec<u8>,
}

/// The terms that the client was last told.
#[derive(Default, PartialEq)]
pub enum Told {
    #[default]
    Nothing,
    Terms(Terms),
    /// They were a predecessor's.
    Unknown,
}

impl Writing {
    /// Writes the first of the pieces, and as many more as go with it. Gives the messages written
    /// too. If there is no stop, those are all that it has taken.
    pub fn write<'a, T: Transport>(
        &mut self,
        write: &mut Write<'_, T, impl Writer<T>>,
        pieces: &mut Peekable<impl Iterator<Item = Piece<'a>>>,
        messages_before: u64,
    ) -> (Written, u64) {
        let Some(&first) = pieces.peek() else { return (Written { packets: 0, stop: None }, 0) };
        let mut room = self.room(write);
        if room == 0 {
            return (Written { packets: 0, stop: Some(Stop::Full) }, 0);
        }
        let (terms, mut packet) = (write.terms_of(&first), std::mem::take(&mut self.packet));
        let is_news = terms != self.told;
        if is_news {
            terms.encode(&mut packet, write.dialect);
        }
        let mut packets = Packets::new(write.gather_bytes_max);
        if is_news {
            packets.push(&packet, 0);
        }
        let stretch_ends_at =
            first.came_at + stretch(write.now.saturating_duration_since(first.came_at));
        let goes_with_first = |piece: &Piece<'_>| {
            piece.came_at < stretch_ends_at
                && piece.terms == first.terms
                && (!write.settings.has_age_limit() || write.terms_of(piece) == terms)
        };
        while let Some(Piece { run, .. }) = pieces.next_if(|it| {
            room > 0 && goes_with_first(it) && packets.push(it.run.bytes, it.run.frames)
        }) {
            if room != u64::MAX {
                let packets = usize::from(write.gather_bytes_max == 0);
                room = room
                    .saturating_sub(write.transport.charge_for(packets, run.bytes.len()) as u64);
            }
        }
        let written = write.writer.write(write.transport, &packets);
        let messages = packets.frames_in(written.packets);
        if messages > 0 {
            let charge =
                write.transport.charge_for(written.packets, packets.bytes_in(written.packets));
            self.unread.note(messages_before, charge, first.came_at);
        }
        drop(packets);
        if written.packets > 0 {
            self.told = terms;
        }
        self.packet = packet;
        (written, messages)
    }

    /// How much more the transport may be charged.
    pub fn room<T: Transport, W>(&mut self, write: &Write<'_, T, W>) -> u64 {
        if !write.has_window() {
            return u64::MAX;
        }
        let charge = self.unread.charge;
        let window = self.window.get_or_insert_with(|| Window::new(charge, write.now).into());
        window.room(charge, write.transport, write.settings, write.now)
    }
}

impl<T, W> Write<'_, T, W> {
    /// Whether there is an age limit that the client will not apply itself.
    pub fn has_window(&self) -> bool {
        self.settings.has_age_limit() && !self.features.contains(Features::EXPIRY)
    }

    fn terms_of(&self, piece: &Piece<'_>) -> Told {
        let mut terms = piece.terms.cloned().unwrap_or(Terms::NONE);
        let expiry = |limit: Option<Duration>| match limit.filter(|_| !piece.run.is_lossless) {
            Some(limit) => {
                let Moment(exact) = self.settings.moment(piece.came_at + limit);
                Moment(exact - exact % (limit.as_micros() as u64 / ROUNDING_DIVISOR).max(1))
            }
            None => Moment::NEVER,
        };
        if self.features.contains(Features::EXPIRY) {
            terms.commands_expire_at =
                terms.commands_expire_at.min(expiry(self.settings.command_age_max));
            terms.pubs_expire_at = expiry(self.settings.pub_age_max);
        } else {
            terms.commands_expire_at = Moment::NEVER;
        }
        if self.features.is_empty() || terms == Terms::NONE {
            Told::Nothing
        } else {
            Told::Terms(terms)
        }
    }
}

impl Told {
    fn encode(&self, packet: &mut Vec<u8>, dialect: Dialect) {
        let mut body = Vec::new();
        match self {
            Self::Terms(terms) => terms.append_to(&mut body),
            _ => Terms::NONE.append_to(&mut body),
        }
        packet.clear();
        Frame {
            method: extension::TERMS,
            process_name: BROKER_NAME,
            body: &body,
            ..Frame::default()
        }
        .append_to(packet, dialect)
        .expect("the fields are the broker's own");
    }
}
