//! What a message costs in a lane: its way through a real ring, and being routed among others.

use fims_lane::{Cut, End, Side};
use fims_wire::MESSAGE_BYTES_MAX;

use crate::rig::encode;
use crate::{OPERATIONS, message, table_of};

/// Each frame is published by itself, and they are read together.
pub fn ring(body_bytes: usize) -> Box<dyn FnMut()> {
    let (broker, [memory, room]) = End::create().expect("the host has memfd");
    let client = End::open(Side::Client, &memory, room).expect("it is a lane");
    let frame = encode("pub", "/components/ess_01", &vec![b'x'; body_bytes]);
    let mut buffer = vec![0; MESSAGE_BYTES_MAX];
    Box::new(move || {
        for _ in 0..OPERATIONS {
            let mut writer = client.writer();
            let written = writer.push(&[&frame[..]], 1).and_then(|()| writer.publish());
            written.expect("there is room");
        }
        let read = || broker.read(&mut buffer, Cut::Never).ok().filter(|&bytes| bytes > 0);
        assert_eq!(std::iter::from_fn(read).sum::<usize>(), OPERATIONS * frame.len());
    })
}

/// One packet, as a lane gives it, in which no frame goes by the subscription of the one before.
pub fn varied_stream(subscriptions: usize) -> Box<dyn FnMut()> {
    let uri = |n: usize| format!("/components/d{n:06}");
    let mut rig = table_of(subscriptions, uri, true);
    let sender = rig.connect(true);
    let packets = [(0..OPERATIONS).flat_map(|n| message(&uri(n))).collect::<Vec<_>>()];
    Box::new(move || assert_eq!(rig.feed(sender, &packets), packets[0].len()))
}
