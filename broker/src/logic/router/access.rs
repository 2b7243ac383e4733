//! Enforcing the access rules.

use std::fmt;

use fims_wire::extension::{self, Features};
use fims_wire::stats::Inbound;
use fims_wire::subscription::Refusal;
use fims_wire::{Dialect, Frame};
use tracing::{debug, warn};

use super::control::{plain_answer, set_interests};
use super::{Router, Turn};
use crate::logic::session::Session;
use crate::logic::watchlist::Trouble;
use crate::logic::{Socket, Writer};

impl<S: Socket> Router<S> {
    /// Puts the session under the rules as they now stand, its subscriptions too.
    pub fn apply_access(&mut self, session: &mut Session<S>) {
        session.permit = self.courier.bus.permit(session.peer.credentials);
        let interests = session.allowed_interests();
        if interests != session.interests {
            warn!("{} has had its subscriptions changed by the access rules", session.peer);
            set_interests(&self.courier.bus, session, interests);
            session.peer.outbox.lock().subscriptions = session.interests.len();
        }
    }

    /// Says whether the frame may be routed, and deals with it if not.
    #[inline(never)]
    pub(super) fn admit(
        &mut self,
        turn: &mut Turn<'_, impl Writer<S>>,
        session: &Session<S>,
        frame @ &Frame { method, uri, replyto, .. }: &Frame<'_>,
        dialect: Dialect,
    ) -> bool {
        let Some(Err(why)) = session.permit.as_ref().map(|permit| permit.check_send(frame)) else {
            return true;
        };
        let [method_text, uri_text, replyto_text] =
            [method, uri, replyto].map(<[u8]>::escape_ascii);
        let what =
            format_args!("{method_text} to {uri_text} with the replyto \"{replyto_text}\": {why}");
        self.count_denial(session, what, |inbound| {
            inbound.received += 1;
            inbound.denied += 1;
        });
        if session.features.contains(Features::DENIED) {
            let notice = Frame { method: extension::DENIED, uri, replyto, ..Frame::default() };
            self.answer(turn.writer, session, plain_answer(notice, dialect));
        }
        false
    }

    pub(super) fn deny_control(
        &mut self,
        writer: &mut impl Writer<S>,
        session: &Session<S>,
        what: &[u8],
        dialect: Dialect,
    ) {
        self.count_denial(session, format_args!("reading {}", what.escape_ascii()), |inbound| {
            inbound.control_denied += 1
        });
        let key = self.courier.bus.legacy_key.clone();
        self.refuse(writer, session, Refusal::NotAllowed(what), dialect, key.as_ref());
    }

    fn count_denial(
        &mut self,
        session: &Session<S>,
        what: fmt::Arguments<'_>,
        count: impl FnOnce(&mut Inbound),
    ) {
        let (peer, credentials) = (&session.peer, session.peer.credentials);
        let mut profile = peer.profile.lock();
        let denials_before = profile.inbound.denied + profile.inbound.control_denied;
        count(&mut profile.inbound);
        let is_watched = std::mem::replace(&mut profile.are_denials_watched, true);
        drop(profile);
        let (uid, gid) = (credentials.uid, credentials.gid);
        let line = format_args!("{peer}, uid {uid} and gid {gid}, was denied {what}");
        if is_watched {
            debug!("{line}");
        } else {
            warn!("{line}");
            self.courier.watchlist.watch(peer, Trouble::Denial, denials_before, self.courier.now);
        }
    }
}
