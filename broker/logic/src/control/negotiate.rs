//! Which extensions a client gets.

use fims_wire::extension::{self, Features};
use fims_wire::{Dialect, Frame};

use crate::peer::{Peer, Session};
use crate::routing::Turn;
use crate::types::{Answer, Transport, Writer};

/// Those that this broker implements and must remember. That `fims_wire` has a name for one is not enough.
const SERVED: Features = Features::BATCH
    .union(Features::GAP)
    .union(Features::NO_RESPONDERS)
    .union(Features::FLUSH)
    .union(Features::LOSSLESS)
    .union(Features::STATS)
    .union(Features::DENIED)
    .union(Features::EXPIRY)
    .union(Features::RECEIPTS)
    .union(Features::JOBS)
    .union(Features::REVOKED);

/// Grants what it can of the list, and answers. The answer's body says why a lane was refused.
pub fn grant<T: Transport>(
    turn: &mut Turn<'_, T, impl Writer<T>>,
    Session { peer, subscriptions, .. }: &Session<T>,
    list: &[u8],
    dialect: Dialect,
) {
    let mut grants = Features::from_list(list) & SERVED;
    if dialect == Dialect::Short {
        grants -= Features::BATCH;
    }
    let (settings, now) = (&turn.context.bus.settings, turn.context.now);
    if settings.epoch.is_none() {
        grants -= Features::EXPIRY;
    }
    // Receipts count from the first message.
    if !subscriptions.is_empty() || peer.outbox.lock().counts().deliveries > 0 {
        grants -= Features::RECEIPTS - peer.features();
    }
    peer.add_features(grants);
    let clock = grants.contains(Features::EXPIRY).then(|| settings.moment(now).0.to_string());
    let replyto = clock.as_deref().unwrap_or_default().as_bytes();
    let listed = grants | (Features::from_list(list) & extension::ON_DEMAND);
    let answer = |list: String, body: &str| {
        let (method, uri, body) = (extension::NEGOTIATE, list.as_bytes(), body.as_bytes());
        Answer {
            grants,
            ..Answer::new(Frame { method, uri, replyto, body, ..Frame::default() }, dialect)
        }
    };
    let why_not = match dialect {
        _ if !extension::is_listed(list, extension::LANE) => String::new(),
        Dialect::Short => "a lane needs the long header".into(),
        Dialect::Long => match open_lane(turn, peer, answer(listed.to_list_with_lane(), "")) {
            Ok(()) => return,
            Err(why_not) => why_not,
        },
    };
    let needs_lane = if peer.has_lane() { Features::empty() } else { Features::USERS };
    turn.answer(peer, answer((listed - needs_lane).to_list(), &why_not));
}

fn open_lane<T: Transport>(
    turn: &mut Turn<'_, T, impl Writer<T>>,
    peer: &Peer<T>,
    answer: Answer,
) -> Result<(), String> {
    let bus = &turn.context.bus;
    match bus.settings.lanes_max {
        _ if peer.has_lane() => Err("this client has one already".into()),
        0 => Err("the broker grants none (--no-lane)".into()),
        most if !bus.registry.reserve_lane(most) => {
            Err(format!("all {most} are in use (--max-lanes)"))
        }
        _ => {
            let opened = peer.outbox.lock().answer_with_lane(&peer.transport, answer);
            opened.map_err(|error| {
                bus.registry.cancel_lane();
                format!("the broker cannot make one: {error}")
            })
        }
    }
}
