use fims_wire::extension::{self, Features};
use fims_wire::{Dialect, Frame, uri};
use tracing::warn;

use crate::bus::Context;
use crate::delivery::Delivery;
use crate::peer::Session;
use crate::types::{Answer, Subscription, Subscriptions, Transport};

/// Puts the session under the access rules as they now stand, its subscriptions too.
pub fn apply_rules<T: Transport>(
    context: &mut Context<T>,
    delivery: &mut Delivery<T>,
    session: &mut Session<T>,
) {
    session.permit = context.bus.access.permit(&session.peer);
    let (before, allowed) = (session.subscriptions.clone(), session.allowed_subscriptions());
    if allowed == before {
        return;
    }
    warn!("{} has had its subscriptions changed by the access rules", session.peer);
    context.bus.routes.replace(session, allowed);
    if session.peer.features().contains(Features::REVOKED) {
        let is_revoked = |asked: &&Subscription| {
            has_part_of(&before, asked) && !has_part_of(&session.subscriptions, asked)
        };
        let mut uris: Vec<_> =
            session.asked.iter().filter(is_revoked).map(Subscription::path).collect();
        uris.dedup();
        for uri in &uris {
            // One that a predecessor has passed on could be longer than a client can ask for.
            let uri = &uri[..uri.len().min(fims_wire::FIELD_BYTES_MAX)];
            let notice = Frame { method: extension::REVOKED, uri, ..Frame::default() };
            let notice = Answer::new(notice, session.dialect.unwrap_or(Dialect::Long));
            delivery.with_outbox(context, &session.peer, |outbox, _| outbox.queue_answer(notice));
        }
    }
}

fn has_part_of(allowed: &Subscriptions, asked: &Subscription) -> bool {
    allowed.iter().any(|part| uri::matches(&asked.uri, &part.uri))
}
