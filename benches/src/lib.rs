//! Work for the I/O-free core, in one thread. `cargo bench` times it and the gate counts it.
#![forbid(unsafe_code)]

mod calls;
mod extended;
mod lanes;
mod rig;
mod shedding;

use std::hint::black_box;

use fims_wire::seal::{self, Keys, Opener, Sealer};
use fims_wire::{Dialect, Frame};

use self::rig::{Rig, encode, sub};

/// Every case does this many operations in one call.
pub const OPERATIONS: usize = 250;

const BODY_BYTES: usize = 128;

/// The frame that accepts a subscription.
const ANSWER_BYTES: usize = 12 + "fims_serverSUCCESS".len();

/// The names that [`prepare`] knows. A number counts subscribers, bytes, URIs, subscriptions or
/// waiting frames.
pub const CASES: [&str; 38] = [
    "frame/parse",
    "frame/encode",
    "route/plain/1",
    "route/plain/8",
    "route/sealed/1",
    "route/batch/1",
    "route/batch/8",
    "route/ruled/1",
    "extended/patterns/0",
    "extended/patterns/1000",
    "extended/retained/250",
    "extended/group/8",
    "lane/ring/128",
    "lane/ring/4096",
    "lane/route/1000",
    "shed/superseded/2000",
    "shed/superseded/20000",
    "shed/latest/2000",
    "shed/latest/20000",
    "shed/command/2000",
    "shed/command/20000",
    "shed/too-old/2000",
    "shed/too-old/20000",
    "shed/total/2000",
    "shed/total/20000",
    "flow/call",
    "body/seal/128",
    "body/seal/4096",
    "body/open/128",
    "body/open/4096",
    "table/route/one-segment/1000",
    "table/route/one-segment/100000",
    "table/route/many-segments/1000",
    "table/route/many-segments/100000",
    "table/subscribe/one-segment/1000",
    "table/subscribe/one-segment/100000",
    "table/subscribe/many-segments/1000",
    "table/subscribe/many-segments/100000",
];

/// A warmed-up case.
///
/// # Panics
///
/// If the name is not among [`CASES`], or if the core does not do the work.
pub fn prepare(case: &str) -> Box<dyn FnMut()> {
    let number = |text: &str| text.parse().expect("a case ends in a number");
    let mut work: Box<dyn FnMut()> = match case.split('/').collect::<Vec<_>>()[..] {
        ["frame", "parse"] => {
            let packet = message("/components/ess_01");
            Box::new(move || {
                (0..OPERATIONS).for_each(|_| {
                    assert!(black_box(Frame::parse(black_box(&packet), Dialect::Long)).is_ok())
                })
            })
        }
        ["frame", "encode"] => {
            let (packet, mut batch) = (message("/components/ess_01"), Vec::new());
            Box::new(move || {
                let frame = Frame::parse(&packet, Dialect::Long).expect("it was just encoded");
                batch.clear();
                (0..OPERATIONS).for_each(|_| {
                    black_box(&frame).append_to(&mut batch, Dialect::Long).expect("it fits")
                });
            })
        }
        ["flow", "call"] => calls::calls(),
        ["route", kind, subscribers] => fan_out(kind, number(subscribers)),
        ["extended", "patterns", count] => extended::among_patterns(number(count)),
        ["extended", "retained", uris] => extended::retained(number(uris)),
        ["extended", "group", members] => extended::to_group(number(members)),
        ["lane", "ring", bytes] => lanes::ring(number(bytes)),
        ["lane", "route", size] => lanes::varied_stream(number(size)),
        ["shed", kind, frames] => shedding::shedding(kind, number(frames)),
        ["body", operation, bytes] => sealing(operation == "seal", number(bytes)),
        ["table", operation, shape, size] => {
            in_table(operation == "route", shape == "one-segment", number(size))
        }
        _ => panic!("there is no case {case}"),
    };
    work();
    work
}

fn message(uri: &str) -> Vec<u8> {
    encode("pub", uri, &[b'x'; BODY_BYTES])
}

fn keys() -> Keys {
    Keys::parse(&[b'7'; 64]).expect("that is a key")
}

/// As long as the plain one.
fn sealed_message(uri: &str) -> Vec<u8> {
    let plain = encode("pub", uri, &[b'x'; BODY_BYTES - seal::OVERHEAD_BYTES]);
    let frame = Frame::parse(&plain, Dialect::Long).expect("it was just encoded");
    encode("pub", uri, Sealer::new(&keys()).seal(frame).expect("it fits").body)
}

fn sealing(is_sealing: bool, bytes: usize) -> Box<dyn FnMut()> {
    let bare = Frame {
        method: b"pub",
        uri: b"/components/ess_01",
        process_name: b"bench",
        ..Frame::default()
    };
    let (mut sealer, mut opener) = (Sealer::new(&keys()), Opener::new(&keys()));
    let plain = vec![b'x'; bytes];
    let sealed = sealer.seal(Frame { body: &plain, ..bare }).expect("it fits").body.to_vec();
    Box::new(move || {
        for _ in 0..OPERATIONS {
            assert!(match is_sealing {
                true => black_box(sealer.seal(Frame { body: &plain, ..bare })).is_ok(),
                false => black_box(opener.open(Frame { body: &sealed, ..bare })).is_ok(),
            });
        }
    })
}

fn fan_out(kind: &str, subscribers: usize) -> Box<dyn FnMut()> {
    let is_batch = kind == "batch";
    let message = if kind == "sealed" { sealed_message } else { message };
    let mut rig = Rig::new();
    if kind == "ruled" {
        rig.allow_only("/components");
    }
    for _ in 0..subscribers {
        let subscriber = rig.connect(is_batch);
        rig.feed(subscriber, &[sub(&["/components".to_owned()])]);
    }
    let sender = rig.connect(is_batch);
    let frames: Vec<_> =
        (0..OPERATIONS).map(|n| message(&format!("/components/ess_{:02}", n % 16))).collect();
    let bytes_out = frames.concat().len() * subscribers;
    let packets = if is_batch { vec![frames.concat()] } else { frames };
    Box::new(move || assert_eq!(rig.feed(sender, &packets), bytes_out))
}

fn table_of(size: usize, uri: impl Fn(usize) -> String, wants_batch: bool) -> Rig {
    let mut rig = Rig::new();
    for first in (0..size).step_by(OPERATIONS) {
        let subscriber = rig.connect(wants_batch);
        rig.feed(subscriber, &[sub(&Vec::from_iter((first..first + OPERATIONS).map(&uri)))]);
    }
    rig
}

fn in_table(is_routing: bool, has_one_segment: bool, size: usize) -> Box<dyn FnMut()> {
    let uri = move |n: usize| {
        if has_one_segment { format!("/components/d{n:06}") } else { format!("/d{n:06}/status") }
    };
    let mut rig = table_of(size, uri, false);
    let client = rig.connect(false);
    let packets: Vec<_> = match is_routing {
        true => (0..OPERATIONS).map(|n| message(&uri(n))).collect(),
        false => (0..OPERATIONS).map(|n| sub(&[uri(size + n)])).collect(),
    };
    let bytes_out = if is_routing { packets.concat().len() } else { OPERATIONS * ANSWER_BYTES };
    Box::new(move || assert_eq!(rig.feed(client, &packets), bytes_out))
}
