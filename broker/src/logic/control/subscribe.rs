//! Subscription lists, and the answers to them.

use fims_wire::subscription::{self, Refusal};
use fims_wire::{Dialect, Frame, legacy};
use tracing::{info, warn};

use crate::logic::peer::Session;
use crate::logic::routing::Turn;
use crate::logic::types::{Answer, Subscription, Subscriptions, Transport, Writer};

/// Answers the list, or gives the first URI of which the access rules let nothing be heard.
pub fn take_list<T: Transport>(
    turn: &mut Turn<'_, T, impl Writer<T>>,
    session: &mut Session<T>,
    body: &[u8],
    dialect: Dialect,
) -> Result<(), Vec<u8>> {
    let (key, peer) = (turn.context.bus.legacy_key.as_ref(), &session.peer);
    let decrypted = key.map(|key| key.decrypt(body));
    let list = decrypted.as_ref().map_or(Some(body), Option::as_deref);
    let refusal = match list.ok_or(Refusal::Malformed).and_then(subscription::parse) {
        Ok(list) => {
            let asked: Subscriptions = list.map(Subscription::from).collect();
            if let Some(denied) = session.permit.as_ref().and_then(|one| one.first_denied(&asked)) {
                return Err(denied.path());
            }
            subscribe(turn, session, asked, dialect);
            return Ok(());
        }
        Err(refusal) => refusal,
    };
    let key = match (refusal, key) {
        (Refusal::Malformed, Some(_)) if subscription::parse(body).is_ok() => {
            warn!("{peer} subscribed without the legacy key that this broker has; refused");
            // It could not read an encrypted refusal.
            None
        }
        (Refusal::Malformed, Some(_)) => {
            warn!(
                "{peer} sent a subscription that the legacy key does not decrypt; refused. \
                 Is its key file the same as the broker's?"
            );
            key
        }
        (Refusal::Malformed, None) if body.len().is_multiple_of(16) => {
            warn!(
                "{peer} sent a subscription that looks encrypted; refused. \
                 If it has the original's key file, the broker needs --legacy-key-file"
            );
            None
        }
        _ => key,
    };
    turn.answer(peer, refuse(session, refusal, dialect, key));
    Ok(())
}

/// If a malformed frame was meant for the broker, the dialect that it was meant in.
pub fn dialect_of_list<T>(session: &Session<T>, bytes: &[u8]) -> Option<Dialect> {
    [Dialect::Long, Dialect::Short]
        .into_iter()
        .filter(|&dialect| session.dialect.is_none_or(|known| known == dialect))
        .find(|dialect| dialect.is_for_broker(bytes))
}

/// Logs a refusal, and gives the answer.
pub fn refuse<T>(
    session: &Session<T>,
    refusal: Refusal<'_>,
    dialect: Dialect,
    key: Option<&legacy::Key>,
) -> Answer {
    let text = &refusal.to_answer();
    info!("{} had a subscription refused: {}", session.peer, text.escape_ascii());
    verdict(text, dialect, key)
}

fn subscribe<T: Transport>(
    turn: &mut Turn<'_, T, impl Writer<T>>,
    session: &mut Session<T>,
    asked: Subscriptions,
    dialect: Dialect,
) {
    session.asked = asked;
    let allowed = session.allowed_subscriptions();
    let bus = turn.context.bus.clone();
    let answer = verdict(subscription::ACCEPTED, dialect, bus.legacy_key.as_ref());
    let edit = bus.routes.edit(session, allowed);
    // A worker that sees the new table must take this lock to write, and so comes after the
    // answer. One that read its frame after the answer could be read sees the new table.
    let old_table = turn.delivery.with_outbox(turn.context, &session.peer, |outbox, _| {
        let old_table = edit.publish();
        outbox.answer((turn.writer, &session.peer.transport), answer);
        old_table
    });
    drop(old_table);
}

fn verdict(text: &[u8], dialect: Dialect, key: Option<&legacy::Key>) -> Answer {
    let encrypted = key.map(|key| key.encrypt(text));
    Answer::new(Frame { body: encrypted.as_deref().unwrap_or(text), ..Frame::default() }, dialect)
}
