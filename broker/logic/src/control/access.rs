use tracing::warn;

use crate::bus::Bus;
use crate::peer::Session;
use crate::types::Transport;

/// Puts the session under the access rules as they now stand, its subscriptions too.
pub fn apply_rules<T: Transport>(bus: &Bus<T>, session: &mut Session<T>) {
    session.permit = bus.access.permit(&session.peer);
    let allowed = session.allowed_subscriptions();
    if allowed != session.subscriptions {
        warn!("{} has had its subscriptions changed by the access rules", session.peer);
        bus.routes.replace(session, allowed);
    }
}
