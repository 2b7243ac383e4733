//! Routing where patterns, last values or a queue group are in use.

use fims_broker::Config;
use fims_wire::subscription::{Subscription, extended};

use crate::rig::{Rig, encode};
use crate::{ANSWER_BYTES, OPERATIONS, message};

/// More than a worker remembers the routes of, so that every message needs a search.
const URIS: usize = 16 * OPERATIONS;

/// None of them matches, but each shape leads a search some way down.
pub fn among_patterns(count: usize) -> Box<dyn FnMut()> {
    let pattern = |n: usize| match n % 3 {
        0 => format!("/components/*/register_{n}"),
        1 => format!("/*/device_{n:04}/other"),
        _ => format!("/*/*/register_{n}"),
    };
    let (mut rig, patterns) = (Rig::new(), Vec::from_iter((0..count).map(pattern)));
    let uris = Vec::from_iter((0..URIS).map(uri));
    for list in patterns.chunks(OPERATIONS).chain(uris.chunks(OPERATIONS)) {
        subscribe(&mut rig, &Vec::from_iter(list.iter().map(Subscription::to)));
    }
    to_one_subscriber(rig, URIS)
}

pub fn retained(uris: usize) -> Box<dyn FnMut()> {
    let mut config = Config::default();
    config.retain = vec!["/".into()];
    let mut rig = Rig::with(&config);
    subscribe(&mut rig, &["/components".into()]);
    to_one_subscriber(rig, uris)
}

pub fn to_group(members: usize) -> Box<dyn FnMut()> {
    let mut rig = Rig::new();
    (0..members).for_each(|_| subscribe(&mut rig, &[Subscription::to("/components").group("g")]));
    to_one_subscriber(rig, OPERATIONS)
}

fn uri(n: usize) -> String {
    format!("/components/device_{n:04}/active_power")
}

fn subscribe(rig: &mut Rig, list: &[Subscription<'_>]) {
    let (subscriber, body) = (rig.connect(false), extended::encode(list).expect("it is short"));
    let answered = rig.feed(subscriber, &[encode("sub+list", "", &body)]);
    assert_eq!(answered, ANSWER_BYTES);
}

fn to_one_subscriber(mut rig: Rig, uris: usize) -> Box<dyn FnMut()> {
    let packets = Vec::from_iter((0..uris).map(|n| message(&uri(n))));
    let (sender, bytes_out) = (rig.connect(false), OPERATIONS * packets[0].len());
    // Twice, so that all that is reused has its full size.
    (0..2).for_each(|_| _ = rig.feed(sender, &packets));
    let mut starts = (0..uris).step_by(OPERATIONS).cycle();
    Box::new(move || {
        let next = &packets[starts.next().expect("it cycles")..][..OPERATIONS];
        assert_eq!(rig.feed(sender, next), bytes_out);
    })
}
