//! What a client asks of the broker, and what it is told of frames that reach nobody.

mod access;
mod last_values;
mod list;
mod negotiate;
mod responder;
mod stats;
mod subscribe;

use std::time::Instant;

use fims_wire::extension::{self, Features, Receipts};
use fims_wire::subscription::Refusal;
use fims_wire::{Dialect, Frame};

pub use self::access::apply_rules;
use self::list::List;
use self::stats::StatsAnswers;
use super::peer::{Notice, Session};
use super::report::Watchlist;
use super::routing::{Diverted, Router, Turn};
use super::types::{Answer, Transport, Writer};

/// Handles the frames that the router diverts.
pub struct Control<T> {
    /// The senders of malformed and denied frames.
    watchlist: Watchlist<T>,
    stats: StatsAnswers,
    /// The last frame's sender has said so. It is for the worker to take back.
    pub have_users_changed: bool,
}

impl<T: Transport> Control<T> {
    pub fn new() -> Self {
        Self {
            watchlist: Watchlist::new(),
            stats: StatsAnswers::default(),
            have_users_changed: false,
        }
    }

    #[cold]
    pub fn handle(
        &mut self,
        turn: &mut Turn<'_, T, impl Writer<T>>,
        router: &mut Router<T>,
        session: &mut Session<T>,
        diverted: Diverted<'_>,
    ) {
        let now = turn.context.now;
        match diverted {
            Diverted::Nothing => {}
            Diverted::Control(frame, dialect) => {
                // Whoever reads an answer may rely on all that came before it being routed.
                router.flush(turn);
                session.peer.outbox.lock().dialect = dialect;
                if let Err(what) = self.serve(turn, session, &frame, dialect) {
                    session.peer.profile.lock().inbound.control_denied += 1;
                    let verb = if frame.method == extension::DROP { "dropping" } else { "reading" };
                    let reading = format_args!("{verb} {}", what.escape_ascii());
                    self.watchlist.note_denial(&session.peer, reading, now);
                    refuse(turn, session, Refusal::NotAllowed(&what), dialect);
                }
            }
            Diverted::Denied(frame, dialect, why) => {
                let [method, uri, replyto] =
                    [frame.method, frame.uri, frame.replyto].map(<[u8]>::escape_ascii);
                let what = format_args!("{method} to {uri} with the replyto \"{replyto}\": {why}");
                self.watchlist.note_denial(&session.peer, what, now);
                if session.peer.features().contains(Features::DENIED) {
                    notify(turn, session, Notice::Denied, &frame, dialect);
                }
            }
            Diverted::Unheard(frame, dialect) => {
                turn.context.bus.unheard.lock().note(&frame, session.peer.credentials.pid, now);
                if session.peer.features().contains(Features::NO_RESPONDERS)
                    && !frame.replyto.is_empty()
                {
                    notify(turn, session, Notice::NoResponders, &frame, dialect);
                }
            }
            Diverted::Malformed(bytes, flaw) => {
                self.watchlist.note_malformed(&session.peer, flaw, now);
                // A client waits for the answer to any `sub`, so even an unreadable one gets it.
                if let Some(dialect) = list::dialect_of_list(session, bytes) {
                    router.flush(turn);
                    refuse(turn, session, Refusal::Malformed, dialect);
                }
            }
        }
    }

    pub fn end_turn(&mut self) {
        self.stats = StatsAnswers::default();
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.watchlist.deadline()
    }

    pub fn handle_time(&mut self, now: Instant) {
        self.watchlist.handle_time(now);
    }

    /// Answers a frame for the broker, or says what the access rules do not let the client read.
    fn serve(
        &mut self,
        turn: &mut Turn<'_, T, impl Writer<T>>,
        session: &mut Session<T>,
        frame: &Frame<'_>,
        dialect: Dialect,
    ) -> Result<(), Vec<u8>> {
        let (peer, features) = (&session.peer, session.peer.features());
        match frame.method {
            extension::NEGOTIATE if frame.body.is_empty() => {
                negotiate::grant(turn, session, frame.uri, dialect);
            }
            extension::FLUSH if features.contains(Features::FLUSH) => {
                let answer = Frame { method: extension::FLUSH, uri: frame.uri, ..Frame::default() };
                turn.answer(peer, Answer::new(answer, dialect));
            }
            extension::STATS if features.contains(Features::STATS) => {
                if session.permit.as_ref().is_some_and(|permit| !permit.may_read_stats()) {
                    return Err(b"stats".into());
                }
                self.stats.send(turn, peer, dialect);
            }
            extension::RECEIPTS if features.contains(Features::RECEIPTS) => {
                turn.delivery.with_outbox(turn.context, peer, |outbox, _| {
                    outbox.take_receipts(Receipts::parse(frame.body).unwrap_or_default());
                    outbox.ask_for_review();
                });
            }
            extension::USERS if frame.body.is_empty() && peer.has_lane() => {
                (session.has_forked, self.have_users_changed) = (true, true);
            }
            extension::DESCRIPTOR if frame.body.is_empty() => {
                turn.delivery.with_outbox(turn.context, peer, |outbox, _| outbox.redirect());
            }
            extension::RESPONDER if frame.body.is_empty() => {
                return responder::look_for(turn, session, frame.uri, dialect);
            }
            _ => {
                let Some(list) = List::read(turn, session, frame, dialect) else {
                    return Ok(());
                };
                return match frame.method {
                    extension::LAST if list.is_extended => last_values::send(turn, session, list),
                    extension::DROP if list.is_extended => last_values::drop(turn, session, list),
                    _ => subscribe::replace(turn, session, list),
                };
            }
        }
        Ok(())
    }
}

fn refuse<T: Transport>(
    turn: &mut Turn<'_, T, impl Writer<T>>,
    session: &Session<T>,
    refusal: Refusal<'_>,
    dialect: Dialect,
) {
    let key = turn.context.bus.legacy_key.as_ref();
    turn.answer(&session.peer, list::refuse(session, refusal, dialect, key));
}

/// Tells a sender what became of its frame.
fn notify<T: Transport>(
    turn: &mut Turn<'_, T, impl Writer<T>>,
    Session { peer, .. }: &Session<T>,
    notice: Notice,
    &Frame { uri, replyto, .. }: &Frame<'_>,
    dialect: Dialect,
) {
    let answer =
        Answer::new(Frame { method: notice.method(), uri, replyto, ..Frame::default() }, dialect);
    turn.delivery.with_outbox(turn.context, peer, |outbox, _| {
        outbox.notify((turn.writer, &peer.transport), notice, answer)
    });
}
