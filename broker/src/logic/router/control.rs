//! Frames for the broker itself, and its answers.

use std::sync::Arc;

use fims_wire::extension::{self, Features};
use fims_wire::subscription::{self, Refusal};
use fims_wire::{BROKER_NAME, Dialect, Frame, legacy};
use tracing::{info, warn};

use super::{Router, Turn};
use crate::logic::backlog::Answer;
use crate::logic::bus::Subscriber;
use crate::logic::outbox::from_broker;
use crate::logic::session::{Interest, Session, interests_in};
use crate::logic::table::Table;
use crate::logic::{Bus, Socket, Writer};

impl<S: Socket> Router<S> {
    #[cold]
    pub(super) fn take_control(
        &mut self,
        turn: &mut Turn<'_, impl Writer<S>>,
        session: &mut Session<S>,
        frame: &Frame<'_>,
        dialect: Dialect,
    ) {
        // Whoever reads an answer may rely on all that came before it being routed and counted.
        self.flush(turn);
        self.tally.received += 1;
        self.tally.control += 1;
        self.publish_tally(&session.peer);
        session.peer.outbox.lock().dialect = dialect;
        match frame.method {
            extension::NEGOTIATE if frame.body.is_empty() => {
                self.negotiate(turn.writer, session, frame, dialect)
            }
            extension::FLUSH if session.features.contains(Features::FLUSH) => {
                let answer = Frame { method: extension::FLUSH, uri: frame.uri, ..Frame::default() };
                self.answer(turn.writer, session, plain_answer(answer, dialect));
            }
            extension::STATS if session.features.contains(Features::STATS) => {
                if session.permit.as_ref().is_none_or(|permit| permit.may_read_stats()) {
                    return self.report_stats(turn.writer, session, dialect);
                }
                self.deny_control(turn.writer, session, b"stats", dialect);
            }
            _ => self.take_list(turn.writer, session, frame.body, dialect),
        }
    }

    /// A client waits for the answer to any `sub`, so even an unreadable one gets it.
    pub(super) fn refuse_if_subscription(
        &mut self,
        turn: &mut Turn<'_, impl Writer<S>>,
        session: &Session<S>,
        bytes: &[u8],
    ) {
        let possible = [Dialect::Long, Dialect::Short].into_iter();
        let mut possible =
            possible.filter(|&dialect| session.dialect.is_none_or(|known| known == dialect));
        if let Some(dialect) = possible.find(|dialect| dialect.is_for_broker(bytes)) {
            self.flush(turn);
            let key = self.courier.bus.legacy_key.clone();
            self.refuse(turn.writer, session, Refusal::Malformed, dialect, key.as_ref());
        }
    }

    #[cold]
    pub(super) fn report_unheard(
        &mut self,
        turn: &mut Turn<'_, impl Writer<S>>,
        session: &Session<S>,
        frame @ &Frame { uri, replyto, .. }: &Frame<'_>,
    ) {
        self.courier.bus.unheard.lock().note(frame, session.peer.credentials.pid, self.courier.now);
        if let Some(dialect) = session.dialect
            && session.features.contains(Features::NO_RESPONDERS)
            && !replyto.is_empty()
        {
            let answer =
                Frame { method: extension::NO_RESPONDERS, uri, replyto, ..Frame::default() };
            self.answer(turn.writer, session, plain_answer(answer, dialect));
        }
    }

    /// Takes a connection that has ended out of the table.
    pub fn unsubscribe(&mut self, session: &mut Session<S>) {
        set_interests(&self.courier.bus, session, Arc::default());
    }

    pub fn answer(&mut self, writer: &mut impl Writer<S>, session: &Session<S>, answer: Answer) {
        let peer = &session.peer;
        self.courier.with_outbox(peer, |outbox, _| outbox.answer((writer, &peer.socket), answer));
    }

    fn take_list(
        &mut self,
        writer: &mut impl Writer<S>,
        session: &mut Session<S>,
        body: &[u8],
        dialect: Dialect,
    ) {
        let key = self.courier.bus.legacy_key.clone();
        let (mut key, peer) = (key.as_ref(), &session.peer);
        let decrypted = key.map(|key| key.decrypt(body));
        let list = decrypted.as_ref().map_or(Some(body), Option::as_deref);
        let refusal = match list.ok_or(Refusal::Malformed).and_then(subscription::parse) {
            Ok(list) => {
                let asked = interests_in(list);
                return match session.permit.as_ref().and_then(|permit| permit.first_denied(&asked))
                {
                    Some(denied) => {
                        self.deny_control(writer, session, &[b"/", &*denied.uri].concat(), dialect)
                    }
                    None => self.subscribe(writer, session, asked.into(), dialect),
                };
            }
            Err(refusal) => refusal,
        };
        match (refusal, key) {
            (Refusal::Malformed, Some(_)) if subscription::parse(body).is_ok() => {
                warn!("{peer} subscribed without the legacy key that this broker has; refused");
                // It could not read an encrypted refusal.
                key = None;
            }
            (Refusal::Malformed, Some(_)) => warn!(
                "{peer} sent a subscription that the legacy key does not decrypt; refused. \
                 Is its key file the same as the broker's?"
            ),
            (Refusal::Malformed, None) if body.len().is_multiple_of(16) => warn!(
                "{peer} sent a subscription that looks encrypted; refused. \
                 If it has the original's key file, the broker needs --legacy-key-file"
            ),
            _ => {}
        }
        self.refuse(writer, session, refusal, dialect, key);
    }

    fn subscribe(
        &mut self,
        writer: &mut impl Writer<S>,
        session: &mut Session<S>,
        asked: Arc<[Interest]>,
        dialect: Dialect,
    ) {
        session.asked = asked;
        let interests = session.allowed_interests();
        let bus = self.courier.bus.clone();
        let answer = verdict(subscription::ACCEPTED, dialect, bus.legacy_key.as_ref());
        let editing = bus.table_editor.lock();
        // Kept to the end, so that its paths are freed outside both locks.
        let old_table = bus.table.load();
        let new_table = edited(&old_table, session, interests);
        // A worker that sees the new table must take this lock to write, and so comes after the
        // answer. One that read its frame after the answer could be read sees the new table.
        self.courier.with_outbox(&session.peer, |outbox, bus| {
            bus.table.store(new_table);
            drop(editing);
            outbox.subscriptions = session.interests.len();
            outbox.answer((writer, &session.peer.socket), answer);
        });
    }

    pub(super) fn refuse(
        &mut self,
        writer: &mut impl Writer<S>,
        session: &Session<S>,
        refusal: Refusal<'_>,
        dialect: Dialect,
        key: Option<&legacy::Key>,
    ) {
        let body = &refusal.to_answer();
        info!("{} had a subscription refused: {}", session.peer, body.escape_ascii());
        self.answer(writer, session, verdict(body, dialect, key));
    }

    fn negotiate(
        &mut self,
        writer: &mut impl Writer<S>,
        session: &mut Session<S>,
        frame: &Frame<'_>,
        dialect: Dialect,
    ) {
        let mut grants = Features::from_list(frame.uri);
        if dialect == Dialect::Short {
            grants -= Features::BATCH;
        }
        if grants.contains(Features::BATCH) {
            session.peer.allow_batches();
        }
        session.features |= grants;
        let list = grants.to_list();
        let answer =
            Frame { method: extension::NEGOTIATE, uri: list.as_bytes(), ..Frame::default() };
        self.answer(writer, session, Answer { bytes: from_broker(answer, dialect), grants });
    }

    fn report_stats(
        &mut self,
        writer: &mut impl Writer<S>,
        session: &Session<S>,
        dialect: Dialect,
    ) {
        let (bus, now) = (&self.courier.bus, self.courier.now);
        let make = || {
            serde_json::to_vec(&bus.stats(now)).expect("counters and names always serialise").into()
        };
        let document: Arc<[u8]> = self.stats_document.get_or_insert_with(make).clone();
        let part = Frame {
            method: extension::STATS,
            uri: extension::STATS_CONTINUES,
            process_name: BROKER_NAME,
            ..Frame::default()
        };
        let mut bodies =
            document.chunks(bus.rules.message_bytes_max - part.encoded_len(dialect)).peekable();
        while let Some(body) = bodies.next()
            && session.peer.outbox.lock().is_open()
        {
            let uri = if bodies.peek().is_some() { part.uri } else { &[] };
            self.answer(writer, session, plain_answer(Frame { uri, body, ..part }, dialect));
        }
    }
}

pub(super) fn plain_answer(frame: Frame<'_>, dialect: Dialect) -> Answer {
    Answer { bytes: from_broker(frame, dialect), grants: Features::empty() }
}

/// The answer to a subscription list.
fn verdict(text: &[u8], dialect: Dialect, key: Option<&legacy::Key>) -> Answer {
    let encrypted = key.map(|key| key.encrypt(text));
    plain_answer(Frame { body: encrypted.as_deref().unwrap_or(text), ..Frame::default() }, dialect)
}

/// Changes the table with no answer to the client.
pub fn set_interests<S>(bus: &Bus<S>, session: &mut Session<S>, interests: Arc<[Interest]>) {
    if session.interests != interests {
        let _editing = bus.table_editor.lock();
        bus.table.store(edited(&bus.table.load(), session, interests));
    }
}

/// The table with the session's interests replaced. Those that stay are not touched.
fn edited<S>(
    table: &Table<Subscriber<S>>,
    session: &mut Session<S>,
    new: Arc<[Interest]>,
) -> Arc<Table<Subscriber<S>>> {
    let mut table = table.clone();
    let (peer, dialect) = (&session.peer, session.dialect.unwrap_or(Dialect::Long));
    let old = &session.interests;
    for interest in old.iter().filter(|interest| new.binary_search(interest).is_err()) {
        table.remove(&interest.uri, |subscriber| Arc::ptr_eq(&subscriber.peer, peer));
    }
    for interest in new.iter().filter(|interest| old.binary_search(interest).is_err()) {
        table.insert(
            &interest.uri,
            Subscriber { peer: peer.clone(), dialect, pub_only: interest.pub_only },
        );
    }
    session.peer.profile.lock().interests = new.clone();
    session.interests = new;
    Arc::new(table)
}
