//! The clients' sorting of what a server sends, among questions, requests and reconnections.
#![no_main]

use std::task::{Poll, Waker};

use fims_client::Features;
use fims_client::logic::{Ask, Core, Edit, Scheme, Terms};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let terms = Terms { features: Features::all(), message_bytes_max: 1024 };
    let mut core = Core::new(b"fuzz", &Scheme::Plain, terms, 0);
    let inbox = core.queues.open(None);
    let mut tickets = Vec::new();
    for (choice, packet) in fims_fuzz::packets(bytes) {
        match choice % 8 {
            0 => tickets.push(core.ask(Ask::Edit(Edit::add(inbox, "/a".into())))),
            1 => tickets.push(core.ask(Ask::Stats)),
            2 => tickets.extend(core.call().map(|(ticket, _)| ticket)),
            3 => drop(tickets.pop().map(|ticket| core.abandon(ticket))),
            4 => {
                core.disconnected(true);
                core.reconnected(terms, core.restoration().as_deref());
            }
            5 if core.is_only_messages(&packet) => {}
            _ => core.take_packet(&packet),
        }
        core.transmit(|_| true);
    }
    core.disconnected(false);
    assert!(tickets.into_iter().all(|ticket| core.has_outcome(ticket)), "a wait never ends");
    let mut body_bytes = 0;
    while let Poll::Ready(Some(item)) = core.queues.poll_next(inbox, Waker::noop()) {
        body_bytes += item.map_or(0, |message| message.body().len());
    }
    assert!(body_bytes <= bytes.len(), "a message was handed out twice");
});
