//! The client's sorting of what a server sends, with and without an answer awaited.
#![no_main]

#[expect(dead_code, reason = "the client's I/O uses the rest")]
#[path = "../../../client/src/inbox.rs"]
mod inbox;

use fims_client::Error;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut inbox = inbox::Inbox::new(1000);
    let mut body_bytes = 0;
    let mut hand_out = |inbox: &mut inbox::Inbox, size| {
        let _ = inbox.take_packet(size);
        while inbox.has_message() {
            body_bytes += inbox.next_message().map_or(0, |frame| frame.body.len());
        }
    };
    for (choice, packet) in fims_fuzz::packets(bytes) {
        inbox.buffer()[..packet.len()].copy_from_slice(&packet);
        match choice % 3 {
            0 => hand_out(&mut inbox, packet.len()),
            1 => inbox.expect_answer(),
            _ => assert!(
                inbox
                    .take_while_awaiting(packet.len())
                    .is_none_or(|answer| answer.method.is_empty() || answer.is_for_broker())
            ),
        }
    }
    while let Some(size) = inbox.restore() {
        hand_out(&mut inbox, size);
    }
    assert!(body_bytes <= bytes.len(), "a message was handed out twice");
});
