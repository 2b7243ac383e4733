//! The fast path: from a packet's frames to their subscribers.

mod access;
mod control;

use std::sync::Arc;

use fims_wire::extension::Features;
use fims_wire::stats::Inbound;
use fims_wire::{Dialect, Frame, Malformed};
use tracing::warn;

pub use self::control::set_interests;
use super::bus::Subscriber;
use super::courier::Courier;
use super::outbox::Copies;
use super::session::Session;
use super::staging::{Run, Share, Staging};
use super::table::{Alike, Table};
use super::watchlist::Trouble;
use super::{Peer, Received, Socket, Writer};

/// What a worker is handling now: its driver's writer, and the packets that staged frames lie in.
pub struct Turn<'a, W> {
    pub writer: &'a mut W,
    pub packets: &'a [Received<'a>],
}

/// Why a frame is skipped.
#[derive(Clone, Copy, Debug, thiserror::Error)]
enum Flaw {
    #[error(transparent)]
    Lengths(#[from] Malformed),
    #[error("it is over the message limit")]
    Oversized,
    #[error("it has no {0}")]
    Missing(&'static str),
}

pub struct Router<S> {
    pub courier: Courier<S>,
    /// Lossless senders, by key, and the subscribers that they should now wait for.
    pub congestion: Vec<(usize, Arc<Peer<S>>)>,
    staging: Staging<S>,
    copies: Copies,
    /// Of the packet in hand, not yet added to its sender's profile.
    tally: Inbound,
    /// Made once a turn at most, since its cost grows with the number of clients.
    stats_document: Option<Arc<[u8]>>,
}

impl<S: Socket> Router<S> {
    pub fn new(courier: Courier<S>) -> Self {
        Self {
            courier,
            congestion: Vec::new(),
            staging: Staging::new(),
            copies: Copies::default(),
            tally: Inbound::default(),
            stats_document: None,
        }
    }

    /// Handles every frame of the turn's packet number `source`.
    pub fn take_packet(
        &mut self,
        turn: &mut Turn<'_, impl Writer<S>>,
        source: usize,
        session: &mut Session<S>,
    ) {
        let packet = turn.packets[source].bytes;
        self.tally.bytes += packet.len() as u64;
        let is_oversized = packet.len() > self.courier.bus.rules.message_bytes_max;
        if session.dialect.is_none() && !is_oversized {
            session.dialect = Dialect::detect(packet);
        }
        match session.dialect {
            _ if is_oversized => self.skip(turn, session, packet, Flaw::Oversized),
            Some(dialect) => self.take_frames(turn, source, session, dialect),
            None => {
                let flaw = Frame::parse(packet, Dialect::Long).err().unwrap_or(Malformed::CutShort);
                self.skip(turn, session, packet, flaw.into());
            }
        }
        session.work += 1 + packet.len() as u64 / 4096;
        self.publish_tally(&session.peer);
    }

    /// Delivers what is staged.
    pub fn flush(&mut self, turn: &mut Turn<'_, impl Writer<S>>) {
        let Self { courier, congestion, staging, copies, .. } = self;
        staging.flush(turn.packets, |share| {
            if deliver(courier, turn.writer, &share, copies) {
                let senders = share.runs.iter().filter_map(|run| run.lossless_sender);
                congestion.extend(senders.map(|key| (key as usize, share.peer.clone())));
                congestion.dedup_by(|a, b| a.0 == b.0 && Arc::ptr_eq(&a.1, &b.1));
            }
        });
        if !copies.is_empty() {
            *copies = Copies::default();
        }
    }

    pub fn end_turn(&mut self, turn: &mut Turn<'_, impl Writer<S>>) {
        self.flush(turn);
        self.stats_document = None;
    }

    fn take_frames(
        &mut self,
        turn: &mut Turn<'_, impl Writer<S>>,
        source: usize,
        session: &mut Session<S>,
        dialect: Dialect,
    ) {
        let Received { key, bytes: packet } = turn.packets[source];
        let is_batch = session.features.contains(Features::BATCH);
        let lossless_sender = session.features.contains(Features::LOSSLESS).then_some(key as u32);
        // Loaded after the read, so it has every subscription that the sender can know of.
        let table = self.courier.bus.table.load();
        let mut rest = packet;
        loop {
            let (frame, mut after) = match Frame::split_first(rest, dialect) {
                Ok((frame, after)) if is_batch || after.is_empty() => (frame, after),
                Ok(_) => return self.skip(turn, session, rest, Malformed::TrailingBytes.into()),
                Err(flaw) => return self.skip(turn, session, rest, flaw.into()),
            };
            if let Some(field) = missing_field(&frame) {
                self.skip(turn, session, rest, Flaw::Missing(field));
            } else if frame.is_for_broker() {
                self.take_control(turn, session, &frame, dialect);
            } else if session.permit.is_none() || self.admit(turn, session, &frame, dialect) {
                let (start, end) = (packet.len() - rest.len(), packet.len() - after.len());
                let run = Run {
                    source: source as u32,
                    start: start as u32,
                    end: end as u32,
                    frames: 1,
                    lossless_sender,
                };
                // Under access rules each frame is judged by itself.
                if let Some(alike) = self.route(turn, &table, session, &frame, run)
                    && !after.is_empty()
                    && session.permit.is_none()
                {
                    let frames = take_alike(&mut after, alike, frame.is_pub());
                    self.staging.extend_last((packet.len() - after.len()) as u32, frames);
                    self.tally.received += u64::from(frames);
                    self.tally.routed += u64::from(frames);
                }
                if self.staging.is_full() {
                    self.flush(turn);
                }
            }
            if after.is_empty() {
                return;
            }
            rest = after;
        }
    }

    /// Stages one frame. If it went somewhere unconverted, says which URIs would go the same way.
    #[inline]
    fn route<'a>(
        &mut self,
        turn: &mut Turn<'_, impl Writer<S>>,
        table: &Table<Subscriber<S>>,
        session: &Session<S>,
        frame: &Frame<'a>,
        run: Run,
    ) -> Option<Alike<'a>> {
        let is_pub = frame.is_pub();
        let (mut is_routed, mut converted) = (false, None);
        let staging = &mut self.staging;
        staging.next_frame();
        let alike = table.for_each_match(frame.uri, |subscriber| {
            if (is_pub || !subscriber.pub_only) && !Arc::ptr_eq(&subscriber.peer, &session.peer) {
                is_routed = true;
                let run = match Some(subscriber.dialect) == session.dialect {
                    true => run,
                    false => *converted
                        .get_or_insert_with(|| staging.convert(frame, subscriber.dialect, run)),
                };
                staging.add(&subscriber.peer, run);
            }
        });
        self.tally.received += 1;
        if is_routed {
            self.tally.routed += 1;
        } else {
            self.tally.unrouted += 1;
            if !is_pub || !frame.replyto.is_empty() {
                self.report_unheard(turn, session, frame);
            }
        }
        (is_routed && converted.is_none()).then_some(alike)
    }

    /// Counts and reports the unusable frame at the start of `bytes`.
    #[cold]
    fn skip(
        &mut self,
        turn: &mut Turn<'_, impl Writer<S>>,
        session: &Session<S>,
        bytes: &[u8],
        flaw: Flaw,
    ) {
        self.publish_tally(&session.peer);
        let peer = &session.peer;
        let mut profile = peer.profile.lock();
        let skipped_before = profile.inbound.malformed;
        profile.inbound.received += 1;
        profile.inbound.malformed += 1;
        if !std::mem::replace(&mut profile.is_watched, true) {
            warn!("{peer} sent a malformed frame, which was skipped: {flaw}");
            self.courier.watchlist.watch(
                peer,
                Trouble::Malformed,
                skipped_before,
                self.courier.now,
            );
        }
        drop(profile);
        self.refuse_if_subscription(turn, session, bytes);
    }

    fn publish_tally(&mut self, peer: &Peer<S>) {
        peer.profile.lock().inbound += std::mem::take(&mut self.tally);
    }
}

/// Takes the frames at the start of a batch's rest that go where the one before them went, and
/// counts them. A sender's stream mostly stays under one prefix, and these need no search.
#[inline]
fn take_alike(rest: &mut &[u8], alike: Alike<'_>, are_pubs: bool) -> u32 {
    let mut frames = 0;
    while let Ok((frame, after)) = Frame::split_first(rest, Dialect::Long)
        && alike.includes(frame.uri)
        && frame.is_pub() == are_pubs
        && !frame.is_for_broker()
        && missing_field(&frame).is_none()
    {
        frames += 1;
        *rest = after;
    }
    frames
}

#[inline]
fn missing_field(frame: &Frame<'_>) -> Option<&'static str> {
    match frame {
        Frame { method: [], .. } => Some("method"),
        Frame { process_name: [], .. } => Some("process name"),
        Frame { uri: [], .. } if !frame.is_for_broker() => Some("uri"),
        _ => None,
    }
}

/// Says whether the share's lossless senders must wait for its subscriber.
fn deliver<S: Socket>(
    courier: &mut Courier<S>,
    writer: &mut impl Writer<S>,
    share: &Share<'_, S>,
    copies: &mut Copies,
) -> bool {
    let is_congested = courier.with_outbox(share.peer, |outbox, bus| {
        (!outbox.is_retired).then(|| {
            outbox.deliver((writer, &share.peer.socket), share.parcels(), copies, &bus.rules);
            outbox.is_congested(&bus.rules)
        })
    });
    is_congested.unwrap_or_else(|| {
        courier.bus.count_too_late(share.parcels().map(|parcel| parcel.frames).sum());
        false
    })
}
