//! Replacing a client's subscriptions.

use super::last_values;
use super::list::List;
use crate::peer::Session;
use crate::routing::Turn;
use crate::types::{Transport, Writer};

/// Answers the list, or gives the first URI of which the access rules let nothing be heard.
pub fn replace<T: Transport>(
    turn: &mut Turn<'_, T, impl Writer<T>>,
    session: &mut Session<T>,
    list: List<'_>,
) -> Result<(), Vec<u8>> {
    // One that has been revoked must not spoil every later list.
    list.check_access(session, &session.asked)?;
    let bus = turn.context.bus.clone();
    let answer = list.acceptance(bus.legacy_key.as_ref());
    let (routing_held, snapshot) = (list.with_last_values.as_ref())
        .map(|wanted| last_values::take_snapshot(turn, session, wanted, &list))
        .unzip();
    session.asked = list.asked;
    let allowed = session.allowed_subscriptions();
    let edit = bus.routes.edit(session, allowed);
    // A worker that sees the new table must take this lock to write, and so comes after the
    // answer. One that read its frame after the answer could be read sees the new table.
    let old_table = turn.delivery.with_outbox(turn.context, &session.peer, |outbox, _| {
        let old_table = edit.publish();
        drop(routing_held);
        outbox.answer((turn.writer, &session.peer.transport), answer);
        snapshot.into_iter().for_each(|snapshot| outbox.push_snapshot(snapshot));
        old_table
    });
    drop(old_table);
    Ok(())
}
