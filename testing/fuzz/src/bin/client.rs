//! The clients' sorting of what a server sends, among questions, requests and reconnections.
#![no_main]
#![allow(dead_code, unexpected_cfgs, unused_imports, reason = "these are parts of another crate")]

#[path = "../../../../client/src/cipher.rs"]
mod cipher;
#[path = "../../../../client/src/logic/mod.rs"]
mod logic;
#[path = "../../../../client/src/owned.rs"]
mod owned;

use std::time::Instant;

use fims_client::{Error, Features};
use fims_wire::extension::Moment;

use self::cipher::Scheme;
use self::logic::{BrokerClock, Core, Edit, Negotiated, Next, OwnedSubscription, Question};
use self::owned::OwnedFrame;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let now = Instant::now();
    let (all, clock) = (Features::all(), Some(BrokerClock { instant: now, moment: Moment(1000) }));
    let negotiated = Negotiated { asked: all, features: all, message_bytes_max: 1024, clock };
    let mut core = Core::new(b"fuzz", &Scheme::Plain, Scheme::Plain.decryptor(), negotiated, 0);
    let queue = core.queues.open(None);
    let mut wait_ids = Vec::new();
    for (choice, packet) in fims_fuzz::packets(bytes) {
        match choice % 8 {
            0 => wait_ids
                .push(core.ask(Question::Edit(Edit::add(queue, OwnedSubscription::new("/a"))))),
            1 => wait_ids.push(core.ask(Question::Stats)),
            2 => wait_ids.extend(core.begin_request().map(|(wait_id, _)| wait_id)),
            3 => drop(wait_ids.pop().map(|wait_id| core.abandon(wait_id))),
            4 => {
                core.disconnected(true);
                core.reconnected(negotiated, &core.restoration());
            }
            6 if choice & 8 != 0 => {
                let (call, list) =
                    (core.queues.open_for_call(), vec![OwnedSubscription::new("/*")]);
                wait_ids.push(core.ask(Question::LastValues(call, list)));
            }
            7 if choice & 8 != 0 => drop(core.begin_request_to_all()),
            5 if core.is_only_messages(&packet) => {}
            _ => core.take_packet(&packet),
        }
        core.transmit(|_| true);
    }
    core.disconnected(false);
    assert!(wait_ids.into_iter().all(|wait_id| core.has_outcome(wait_id)), "a wait never ends");
    let mut body_bytes = 0;
    while let Next::Item(item) = core.queues.next(queue, || now, false) {
        body_bytes += item.map_or(0, |message| message.body().len());
    }
    assert!(body_bytes <= bytes.len(), "a message was handed out twice");
});
