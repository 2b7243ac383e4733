//! Reading and dropping last values.

use fims_wire::{Frame, extension};
use tracing::warn;

use super::list::List;
use crate::peer::Session;
use crate::routing::Turn;
use crate::types::sync::RwLockWriteGuard;
use crate::types::{Answer, Reason, Selection, Subscriptions, Transport, Writer};

/// Sends the values once, or gives the first URI of which the access rules let nothing be heard.
pub fn send<T: Transport>(
    turn: &mut Turn<'_, T, impl Writer<T>>,
    session: &Session<T>,
    list: List<'_>,
) -> Result<(), Vec<u8>> {
    list.check_access(session, &Subscriptions::default())?;
    let answer = list.acceptance(turn.context.bus.legacy_key.as_ref());
    let (routing_held, snapshot) = take_snapshot(turn, session, &list.asked, &list);
    turn.delivery.with_outbox(turn.context, &session.peer, |outbox, _| {
        std::mem::drop(routing_held);
        outbox.answer((turn.writer, &session.peer.transport), answer);
        outbox.push_snapshot(snapshot);
    });
    Ok(())
}

/// Drops some values, or gives the first URI under which the access rules do not allow that.
pub fn drop<T: Transport>(
    turn: &mut Turn<'_, T, impl Writer<T>>,
    session: &Session<T>,
    List { asked, tag: from, dialect, .. }: List<'_>,
) -> Result<(), Vec<u8>> {
    if let Some(denied) = session.permit.as_ref().and_then(|it| it.first_not_droppable(&asked)) {
        return Err(denied.path());
    }
    let (count, next) = turn.last_values.drop_some(&Selection::of(asked), from);
    let mut body = count.to_string().into_bytes();
    body.extend(next.iter().flat_map(|key| b" ".iter().chain(key.iter())));
    let answer = Frame { method: extension::DROP, body: &body, ..Frame::default() };
    turn.answer(&session.peer, Answer::new(answer, dialect));
    Ok(())
}

/// Gives the answer that carries the values. Until the caller has locked the client's outbox it
/// must keep the guard, so that every newer message comes after them.
pub fn take_snapshot<'a, T: Transport, W>(
    turn: &mut Turn<'a, T, W>,
    session: &Session<T>,
    wanted: &Subscriptions,
    list: &List<'_>,
) -> (RwLockWriteGuard<'a, ()>, Answer) {
    make_room(turn);
    let selection = Selection::of(session.narrow(wanted));
    let end = Frame { method: extension::AGES, uri: list.tag, ..Frame::default() };
    let (end, routing_held) = (Answer::new(end, list.dialect), turn.last_values.hold_routing());
    (routing_held, Answer { snapshot: Some(turn.last_values.snapshot(selection).into()), ..end })
}

/// A snapshot that is not read keeps every value alive that has been replaced since it was taken.
/// One alone cannot keep too many, so it is enough to look before each new one.
fn make_room<T: Transport, W>(turn: &mut Turn<'_, T, W>) {
    if !turn.last_values.are_snapshots_over_limit() {
        return;
    }
    let mut readers = turn.context.bus.registry.select(|peer| {
        Some((peer.outbox.lock().backlog().snapshots().next()?.number, peer.clone()))
    });
    readers.sort_unstable_by_key(|&(oldest, _)| oldest);
    for (_, peer) in readers.iter().take_while(|_| turn.last_values.are_snapshots_over_limit()) {
        warn!("{peer} has left last values unread while they were replaced, and is cut off");
        let cut_off = Reason::UnreadAnswers;
        turn.delivery.with_outbox(turn.context, peer, |outbox, _| outbox.cut_off_for(cut_off));
    }
}
