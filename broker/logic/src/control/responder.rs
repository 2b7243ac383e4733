//! Telling a client whether a request of its own would have a responder.

use std::sync::Arc;

use fims_wire::{Dialect, FIELD_BYTES_MAX, Frame, extension, uri};

use crate::bus::Route;
use crate::peer::Session;
use crate::routing::Turn;
use crate::types::{Answer, Transport, Writer};

/// Answers, or gives the URI if the access rules do not let the client know.
pub fn look_for<T: Transport>(
    turn: &mut Turn<'_, T, impl Writer<T>>,
    session: &Session<T>,
    uri: &[u8],
    dialect: Dialect,
) -> Result<(), Vec<u8>> {
    if session.permit.as_ref().is_some_and(|permit| !permit.may_ask_about(uri)) {
        // Clients take a refusal that is not ASCII for an encrypted one.
        return Err(uri.escape_ascii().take(FIELD_BYTES_MAX).collect());
    }
    let mut is_served = false;
    turn.context.bus.routes.load().table.for_each_match(
        uri,
        |Route { subscription, peer, .. }| {
            is_served |= subscription.hears(false)
                && !subscription.is_passive
                && !peer.has_left()
                && !Arc::ptr_eq(peer, &session.peer);
        },
    );
    let body = if is_served && !uri::is_reserved(uri) { b"1" } else { b"0" };
    let answer = Frame { method: extension::RESPONDER, uri, body, ..Frame::default() };
    turn.answer(&session.peer, Answer::new(answer, dialect));
    Ok(())
}
