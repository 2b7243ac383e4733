//! A worker fed any packets by three clients whose sockets are sometimes full. It must write only
//! whole frames, and its counters must add up.
#![no_main]

use std::sync::Arc;
use std::time::Instant;

use fims_broker_logic::{
    Action, Bus, Credentials, LastValues, Packets, Received, Settings, Stop, Transport, Worker,
    Writer, Written,
};
use fims_wire::{Dialect, Frame};

struct Fake;

impl Transport for Fake {
    fn shut_down(&self) {}
    fn shut_down_input(&self) {}
    fn hung_up(sockets: &[&Self]) -> Vec<bool> {
        vec![false; sockets.len()]
    }
}

struct Inspector {
    is_full: bool,
}

impl Writer<Fake> for Inspector {
    fn write(&mut self, _socket: &Fake, packets: &Packets<'_>) -> Written {
        for piece in
            packets.iter().flatten().filter(|piece| !piece.starts_with(b"\x01\0\0\0\0\x04"))
        {
            let is_whole = |dialect| {
                let mut rest = &piece[..];
                while let Ok((_, after)) = Frame::split_first(rest, dialect) {
                    rest = after;
                }
                rest.is_empty()
            };
            assert!(piece.len() <= 1024 && (is_whole(Dialect::Long) || is_whole(Dialect::Short)));
        }
        match self.is_full {
            true => Written { packets: 0, stop: Some(Stop::Full) },
            false => Written { packets: packets.iter().len(), stop: None },
        }
    }
}

static SETTINGS: std::sync::LazyLock<Settings> = std::sync::LazyLock::new(|| Settings {
    workers: 1,
    message_bytes_max: 1024,
    backlog_bytes: 400,
    ..Settings::default()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let last_values = LastValues::new(vec!["/".into()], 2000);
    let bus = Arc::new(Bus { last_values, ..Bus::new(*SETTINGS) });
    let mut worker = Worker::new(bus.clone(), 0, Instant::now());
    let writer = &mut Inspector { is_full: false };
    for key in 0..3 {
        worker.handle_accepted(writer, Fake, Credentials::default());
        // The third's handshake is left to the input.
        if key < 2 {
            let handshake = [&b"\x01\0\0\0\0\0\0\0"[..], b"name"];
            worker.handle_packets(writer, &handshake.map(|bytes| Received { key, bytes }));
        }
    }
    for (choice, packet) in fims_fuzz::packets(bytes) {
        writer.is_full = choice & 4 != 0;
        worker.handle_packets(
            writer,
            &[Received { key: usize::from(choice & 3) % 3, bytes: &packet }],
        );
        while let Some(action) = (!writer.is_full).then(|| worker.poll_action()).flatten() {
            if let Action::AwaitRoom { key, .. } = action {
                worker.handle_room(writer, key);
            }
        }
    }
    let stats = fims_broker_logic::stats(&bus, Instant::now());
    assert!(stats.inbound.adds_up() && stats.outbound.adds_up() && stats.last_values.adds_up());
});
