//! The lists that clients send, and the verdicts on them.

use fims_wire::subscription::extended;
use fims_wire::subscription::{self, Refusal};
use fims_wire::{Dialect, Frame, extension, legacy};
use tracing::{info, warn};

use crate::peer::{Peer, Session};
use crate::routing::Turn;
use crate::types::{Answer, Subscription, Subscriptions, Transport, Writer};

pub struct List<'a> {
    pub asked: Subscriptions,
    /// Those of them that want last values, if any do.
    pub with_last_values: Option<Subscriptions>,
    pub is_extended: bool,
    /// The uri field of its frame.
    pub tag: &'a [u8],
    pub dialect: Dialect,
}

impl<'a> List<'a> {
    /// Gives `None` for a list that it has refused.
    pub fn read<T: Transport>(
        turn: &mut Turn<'_, T, impl Writer<T>>,
        session: &Session<T>,
        frame: &Frame<'a>,
        dialect: Dialect,
    ) -> Option<Self> {
        let key = turn.context.bus.legacy_key.as_ref();
        let decrypted = key.map(|key| key.decrypt(frame.body));
        let body = decrypted.as_ref().map_or(Some(frame.body), Option::as_deref);
        match body.ok_or(Refusal::Malformed).and_then(|body| Self::parse(frame, body, dialect)) {
            Ok(list) => return Some(list),
            Err(refusal) => {
                let key = key_for_refusal(&session.peer, refusal, frame, key);
                turn.answer(&session.peer, refuse(session, refusal, dialect, key));
            }
        }
        None
    }

    /// Gives the first URI of which the access rules let nothing be heard, apart from the spared.
    pub fn check_access<T>(
        &self,
        session: &Session<T>,
        spared: &Subscriptions,
    ) -> Result<(), Vec<u8>> {
        let Some(permit) = &session.permit else { return Ok(()) };
        let others: Vec<_> = self.asked.without(spared).cloned().collect();
        let denied = permit.first_denied(&others);
        denied.map_or(Ok(()), |denied| Err(denied.path()))
    }

    pub fn acceptance(&self, key: Option<&legacy::Key>) -> Answer {
        verdict(subscription::ACCEPTED, self.dialect, key)
    }

    fn parse<'b>(frame: &Frame<'a>, body: &'b [u8], dialect: Dialect) -> Result<Self, Refusal<'b>> {
        let is_extended =
            matches!(frame.method, extension::LIST | extension::LAST | extension::DROP)
                && body.starts_with(&[0]);
        let (asked, with_last_values) = if is_extended {
            let list = extended::parse(body)?;
            let wanting = list.iter().filter(|entry| entry.wants_last_values);
            let wanting: Subscriptions = wanting.copied().map(Subscription::from).collect();
            (
                list.into_iter().map(Subscription::from).collect(),
                (!wanting.is_empty()).then_some(wanting),
            )
        } else {
            let list = subscription::parse(body)?;
            (list.map(Subscription::from).collect(), None)
        };
        Ok(Self { asked, with_last_values, is_extended, tag: frame.uri, dialect })
    }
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

/// The key that the client could read a refusal with. If the keys seem to differ, it logs that.
fn key_for_refusal<'k, T>(
    peer: &Peer<T>,
    refusal: Refusal<'_>,
    frame: &Frame<'_>,
    key: Option<&'k legacy::Key>,
) -> Option<&'k legacy::Key> {
    let body = frame.body;
    match (refusal, key) {
        (Refusal::Malformed, Some(_)) if List::parse(frame, body, Dialect::Long).is_ok() => {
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
    }
}

fn verdict(text: &[u8], dialect: Dialect, key: Option<&legacy::Key>) -> Answer {
    let encrypted = key.map(|key| key.encrypt(text));
    Answer::new(Frame { body: encrypted.as_deref().unwrap_or(text), ..Frame::default() }, dialect)
}
