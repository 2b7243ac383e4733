//! From a packet's frames to their subscribers.

use std::sync::Arc;

use fims_wire::extension::{self, Features, Terms};
use fims_wire::stats::Inbound;
use fims_wire::{Dialect, Frame, Malformed};

use super::fan_out::{Match, other_members_groups, stage, stage_by_kind};
use super::groups::Picker;
use super::lone_frame::{LoneFrame, deadline_for};
use super::recent::{Handling, RecentRoutes};
use super::staging::{Span, Staged, Staging};
use super::target::Target;
use super::turn::Turn;
use crate::bus::{Alike, Edition};
use crate::peer::{Copies, Peer, Session};
use crate::types::sync::Loaded;
use crate::types::{Received, Transport, Writer};

/// A frame that goes to no subscriber, and needs more than the count that it has been given.
pub enum Diverted<'a> {
    /// It is for the broker itself.
    Control(Frame<'a>, Dialect),
    /// It may not be sent, for this reason.
    Denied(Frame<'a>, Dialect, &'static str),
    /// It is a command or a request, and has no responder.
    Unheard(Frame<'a>, Dialect),
    /// What begins with these bytes cannot be used.
    Malformed(&'a [u8], Flaw),
    /// None does, but the router has stopped short of the packet's end.
    Nothing,
}

/// Why a frame is skipped.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Flaw {
    #[error(transparent)]
    Lengths(#[from] Malformed),
    #[error("it is over the message limit")]
    Oversized,
    #[error("it has no {0}")]
    Missing(&'static str),
}

/// How far the router is in one of the turn's packets.
pub struct Cursor<'a> {
    source: usize,
    /// `None` once the packet is finished.
    rest: Option<&'a [u8]>,
}

pub struct Router<T> {
    /// Lossless senders, by key, and the subscribers that they should now wait for.
    pub congestion: Vec<(usize, Arc<Peer<T>>)>,
    /// It is loaded after the turn's packets were read, so it has every subscription that their
    /// senders can know of. A flush lets it go.
    edition: Option<Loaded<Edition<T>>>,
    pub(super) recent: RecentRoutes<T>,
    staging: Staging<T>,
    picker: Picker<T>,
    lone: LoneFrame,
    copies: Copies,
    /// Of one sender's packets in a row, not yet added to its profile.
    tally: Inbound,
}

impl<T: Transport> Router<T> {
    pub fn new() -> Self {
        Self {
            congestion: Vec::new(),
            edition: None,
            recent: RecentRoutes::new(),
            staging: Staging::new(),
            picker: Picker::new(),
            lone: LoneFrame::default(),
            copies: Copies::default(),
            tally: Inbound::default(),
        }
    }

    /// For when the access rules have changed.
    pub fn forget_routes(&mut self) {
        self.recent.forget();
    }

    /// Begins on the turn's packet number `source`.
    #[inline]
    pub fn begin<'a>(&mut self, source: usize, packet: &'a [u8]) -> Cursor<'a> {
        self.tally.bytes += packet.len() as u64;
        Cursor { source, rest: Some(packet) }
    }

    /// Stages and counts frames, up to the end of the packet or the next one that it diverts.
    #[inline]
    pub fn route<'a>(
        &mut self,
        turn: &mut Turn<'a, T, impl Writer<T>>,
        cursor: &mut Cursor<'a>,
        session: &mut Session<T>,
    ) -> Option<Diverted<'a>> {
        let rest = cursor.rest.take()?;
        let is_oversized = rest.len() > turn.context.bus.settings.message_bytes_max;
        if session.dialect.is_none() && !is_oversized {
            session.dialect = Dialect::detect(rest);
        }
        let diverted = match session.dialect {
            _ if is_oversized => self.skip(rest, Flaw::Oversized),
            Some(dialect) => {
                let (frames, after) = match session.deadline.is_empty() {
                    true => (rest, &[][..]),
                    false => self.split_off_request(turn, rest, session, dialect),
                };
                let diverted = self.route_frames(turn, cursor, frames, session, dialect);
                if self.lone.is_staged() {
                    self.flush(turn);
                }
                match after {
                    [] => diverted,
                    _ => {
                        cursor.rest = Some(after);
                        diverted.or(Some(Diverted::Nothing))
                    }
                }
            }
            None => {
                let flaw = Frame::parse(rest, Dialect::Long).err().unwrap_or(Malformed::CutShort);
                self.skip(rest, flaw.into())
            }
        };
        let key = turn.packets[cursor.source].key;
        let sends_more = turn.packets.get(cursor.source + 1).is_some_and(|next| next.key == key);
        if diverted.is_some() || !sends_more {
            session.peer.profile.lock().inbound += std::mem::take(&mut self.tally);
        }
        diverted
    }

    /// Delivers the turn's one packet, which is a `pub` of the broker's own.
    pub fn publish(&mut self, turn: &mut Turn<'_, T, impl Writer<T>>) {
        let bytes = turn.packets[0].bytes;
        let frame = Frame::parse(bytes, Dialect::Long).expect("the broker has just encoded it");
        let mut targets = Vec::new();
        turn.context.bus.routes.load().table.for_each_match(frame.uri, |route| {
            targets.extend(route.subscription.names_the_bus().then(|| Target::of(route)));
        });
        Target::sort(&mut targets);
        let span =
            Span { source: 0, start: 0, end: bytes.len() as u32, frames: 1, lossless_sender: None };
        let stagers = (&mut self.staging, &mut self.picker);
        stage_by_kind(stagers, turn.context, &targets, (&frame, Dialect::Long), span);
        self.lone.groups.extend(other_members_groups((&self.staging, &self.picker), &targets));
        self.flush(turn);
    }

    /// Delivers what is staged.
    pub fn flush(&mut self, turn: &mut Turn<'_, T, impl Writer<T>>) {
        let Self { congestion, edition, staging, copies, lone, .. } = self;
        *edition = None;
        let is_lone = lone.is_staged();
        staging.flush(turn.packets, |staged| {
            let terms = if is_lone { lone.terms_for(staged.peer.index) } else { None };
            if deliver(turn, &staged, terms.as_ref(), copies) {
                let senders = staged.spans.iter().filter_map(|span| span.lossless_sender);
                congestion.extend(senders.map(|key| (key as usize, staged.peer.clone())));
                congestion.dedup_by(|a, b| a.0 == b.0 && Arc::ptr_eq(&a.1, &b.1));
            }
        });
        turn.snapshots_held = None;
        if is_lone {
            *lone = LoneFrame::default();
        }
        if !copies.is_empty() {
            *copies = Copies::default();
        }
    }

    /// For the frames after a deadline. If that is the first one's, gives it apart from the rest.
    #[inline(never)]
    fn split_off_request<'a>(
        &mut self,
        turn: &mut Turn<'_, T, impl Writer<T>>,
        frames: &'a [u8],
        session: &mut Session<T>,
        dialect: Dialect,
    ) -> (&'a [u8], &'a [u8]) {
        let first = Frame::split_first(frames, dialect).ok();
        let first = first.filter(|(_, after)| {
            after.is_empty() || sends_batches(session, session.peer.features())
        });
        let deadline =
            first.and_then(|(frame, _)| deadline_for(&frame, &session.deadline, dialect));
        session.deadline.clear();
        let (Some((_, after)), Some(_)) = (first, deadline) else { return (frames, &[]) };
        self.flush(turn);
        self.lone.deadline = deadline;
        frames.split_at(frames.len() - after.len())
    }

    #[inline]
    fn route_frames<'a>(
        &mut self,
        turn: &mut Turn<'a, T, impl Writer<T>>,
        cursor: &mut Cursor<'a>,
        mut rest: &'a [u8],
        session: &mut Session<T>,
        dialect: Dialect,
    ) -> Option<Diverted<'a>> {
        let Received { key, bytes: packet } = turn.packets[cursor.source];
        let features = session.peer.features();
        let is_batch = sends_batches(session, features);
        let offset = |part: &[u8]| (part.as_ptr().addr() - packet.as_ptr().addr()) as u32;
        let lossless_sender = features.contains(Features::LOSSLESS).then_some(key as u32);
        loop {
            let (frame, mut after) = match Frame::split_first(rest, dialect) {
                Ok((frame, after)) if is_batch || after.is_empty() => (frame, after),
                Ok((frame, after)) if begins_with_deadline(rest, dialect, features) => {
                    (frame, after)
                }
                Ok(_) => return self.skip(rest, Malformed::TrailingBytes.into()),
                Err(flaw) => return self.skip(rest, flaw.into()),
            };
            let mut divert = |diverted| {
                cursor.rest = (!after.is_empty()).then_some(after);
                diverted
            };
            if let Some(field) = missing_field(&frame) {
                return divert(self.skip(rest, Flaw::Missing(field)));
            }
            if frame.is_for_broker() {
                if begins_with_deadline(rest, dialect, features) {
                    session.deadline.extend_from_slice(&rest[..rest.len() - after.len()]);
                    return divert(Some(Diverted::Nothing));
                }
                self.tally.received += 1;
                self.tally.control += 1;
                return divert(Some(Diverted::Control(frame, dialect)));
            }
            self.tally.received += 1;
            let edition = self.edition.get_or_insert_with(|| turn.load_table());
            let strings = &rest[dialect.header_bytes()..][..frame.method.len() + frame.uri.len()];
            let found = self.recent.find((edition, turn.last_values), session, &frame, strings);
            let (targets, alike, handling) = match found {
                Ok(found) => found,
                Err(why) => {
                    self.tally.denied += 1;
                    return divert(Some(Diverted::Denied(frame, dialect, why)));
                }
            };
            let span = Span {
                source: cursor.source as u32,
                start: offset(rest),
                end: offset(after),
                frames: 1,
                lossless_sender,
            };
            let matched = match handling {
                Handling::Plain => stage(&mut self.staging, targets, (&frame, dialect), span),
                Handling::Alone if !self.staging.is_empty() => {
                    self.tally.received -= 1;
                    self.flush(turn);
                    continue;
                }
                _ => {
                    // A copy, or the usual case too would have to keep the frame in memory.
                    let (stagers, copy) =
                        ((&mut self.staging, &mut self.picker), Frame { ..frame });
                    let matched =
                        keep_and_stage(stagers, turn, (targets, handling), (copy, dialect), span);
                    if handling == Handling::Alone {
                        let stagers = (&self.staging, &self.picker);
                        self.lone.groups.extend(other_members_groups(stagers, targets));
                        self.flush(turn);
                    }
                    matched
                }
            };
            self.tally.unrouted += u64::from(matched == Match::Nobody);
            self.tally.routed += u64::from(matched != Match::Nobody);
            match matched {
                Match::Nobody | Match::NoResponder
                    if !frame.is_pub() || !frame.replyto.is_empty() =>
                {
                    if self.staging.is_full() {
                        self.flush(turn);
                    }
                    return divert(Some(Diverted::Unheard(frame, dialect)));
                }
                // Under access rules each frame is judged by itself.
                Match::WithAlike if !after.is_empty() && session.permit.is_none() => {
                    let frames = take_alike(&mut after, (alike, frame.uri), frame.is_pub());
                    self.staging.extend_last(offset(after), frames);
                    self.tally.received += u64::from(frames);
                    self.tally.routed += u64::from(frames);
                }
                _ => {}
            }
            if self.staging.is_full() {
                self.flush(turn);
            }
            if after.is_empty() {
                return None;
            }
            rest = after;
        }
    }

    #[cold]
    fn skip<'a>(&mut self, bytes: &'a [u8], flaw: Flaw) -> Option<Diverted<'a>> {
        self.tally.received += 1;
        self.tally.malformed += 1;
        Some(Diverted::Malformed(bytes, flaw))
    }
}

/// Keeps and stages a frame that is not [plain](Handling::Plain).
#[inline(never)]
fn keep_and_stage<T: Transport, W>(
    stagers: (&mut Staging<T>, &mut Picker<T>),
    turn: &Turn<'_, T, W>,
    (targets, handling): (&[Target<T>], Handling),
    (frame, dialect): (Frame<'_>, Dialect),
    span: Span,
) -> Match {
    let may_be_retained = handling == Handling::Alone && frame.is_pub();
    if handling == Handling::Retained || may_be_retained && turn.last_values.retains(frame.uri) {
        let packet = turn.packets[span.source as usize].bytes;
        let bytes = &packet[span.start as usize..span.end as usize];
        turn.last_values.keep(frame.uri, (bytes, dialect), turn.context.now);
    }
    match stage_by_kind(stagers, turn.context, targets, (&frame, dialect), span) {
        Match::WithAlike if handling != Handling::ByKind => Match::Singly,
        matched => matched,
    }
}

/// Takes the frames at the start of a batch's rest that go where the one before them went, and
/// counts them. A sender's stream mostly stays under one prefix, and these need no search.
#[inline]
fn take_alike(rest: &mut &[u8], (alike, searched): (Alike, &[u8]), are_pubs: bool) -> u32 {
    let mut frames = 0;
    while let Ok((frame, after)) = Frame::split_first(rest, Dialect::Long)
        && alike.includes(searched, frame.uri)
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
fn sends_batches<T: Transport>(session: &Session<T>, features: Features) -> bool {
    features.contains(Features::BATCH) || session.peer.has_lane()
}

/// Such a frame gives the next one a deadline, and so is a part of that. It is parsed again here, so
/// that the usual case need not keep its frame in memory.
#[inline(never)]
fn begins_with_deadline(frames: &[u8], dialect: Dialect, features: Features) -> bool {
    features.contains(Features::EXPIRY)
        && Frame::split_first(frames, dialect)
            .is_ok_and(|(first, _)| first.method == extension::DEADLINE && first.body.len() == 8)
}

#[inline]
pub(super) fn missing_field(frame: &Frame<'_>) -> Option<&'static str> {
    match frame {
        Frame { method: [], .. } => Some("method"),
        Frame { process_name: [], .. } => Some("process name"),
        Frame { uri: [], .. } if !frame.is_for_broker() => Some("uri"),
        _ => None,
    }
}

/// Says whether the lossless senders among these frames must wait for their subscriber.
fn deliver<T: Transport>(
    turn: &mut Turn<'_, T, impl Writer<T>>,
    staged: &Staged<'_, T>,
    terms: Option<&Terms>,
    copies: &mut Copies,
) -> bool {
    let Turn { context, delivery, writer, .. } = turn;
    let now = context.now;
    let is_congested = delivery.with_outbox(context, staged.peer, |outbox, bus| {
        (!outbox.is_retired).then(|| {
            outbox.deliver(
                (*writer, &staged.peer.transport),
                (staged.runs(), terms),
                copies,
                (&bus.settings, now),
            );
            outbox.is_congested(&bus.settings)
        })
    });
    is_congested.unwrap_or_else(|| {
        context.bus.registry.count_too_late(staged.runs().map(|run| run.frames).sum());
        false
    })
}
