//! Looks into the backlogs between turns, for what a client's stream cannot show: which frames give
//! way first, and what they are charged.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use fims_broker_logic::{Bus, Class, stats};
use fims_wire::Frame;

use crate::audit::frames_in;
use crate::client::Client;
use crate::driver::FakeSocket;
use crate::model::Model;

/// As the manual has it.
const OVERHEAD_BYTES: usize = 96;

struct Waiting {
    number: u64,
    class: Class,
    /// Only a `pub` has one, whatever its class.
    uri: Option<Vec<u8>>,
    id: Vec<u8>,
}

/// What waited for each client at the last look, and how many packets it had been written.
#[derive(Default)]
pub struct Backlogs {
    last: BTreeMap<usize, (Vec<Waiting>, usize)>,
    /// How often a `pub` outlasted a newer one.
    pub outlasted: u64,
}

impl Backlogs {
    /// Whatever was shed for want of room since the last look must not have left a frame standing
    /// that should have gone before it.
    pub fn check_order(&mut self, bus: &Bus<FakeSocket>, clients: &[Client], model: &Model) {
        let mut last = std::mem::take(&mut self.last);
        for peer in bus.registry.peers() {
            let (outbox, wire) = (peer.outbox.lock(), peer.transport.0.borrow());
            let client = &clients[wire.client];
            let (mut before, written_before) = last.remove(&wire.client).unwrap_or_default();
            let next_number = before.last().map_or(0, |waiting| waiting.number + 1);
            let numbers: Vec<_> =
                outbox.backlog().frames_from(0).map(|(number, ..)| number).collect();
            let stays = |waiting: &Waiting| numbers.binary_search(&waiting.number).is_ok();
            let is_written = |waiting: &Waiting| {
                let packets = wire.written.iter().skip(written_before.max(1));
                let mut frames = packets.flat_map(|(_, packet)| frames_in(packet, client.dialect));
                frames.any(|frame| frame.body.starts_with(&waiting.id))
            };
            let shed =
                before.iter().filter(|one| outbox.is_open() && !stays(one) && !is_written(one));
            for one in shed {
                let mut pubs =
                    before.iter().filter(|other| other.class == Class::Pub && stays(other));
                let in_the_way = match one.class {
                    Class::Pub => {
                        self.outlasted +=
                            u64::from(pubs.clone().any(|other| other.number < one.number));
                        pubs.find(|other| other.number < one.number && other.uri == one.uri)
                    }
                    Class::Command | Class::Lossless
                        if model.may_be_too_old(wire.client, &one.id) =>
                    {
                        None
                    }
                    Class::Command | Class::Lossless => pubs.next(),
                };
                assert!(in_the_way.is_none(), "{} was shed out of its turn", one.id.escape_ascii());
            }
            before.retain(stays);
            before.extend(outbox.backlog().frames_from(next_number).map(
                |(number, class, frame)| {
                    let frame = Frame::parse(frame.bytes(), client.dialect).unwrap();
                    let uri = frame.is_pub().then(|| frame.uri.to_vec());
                    Waiting { number, class, uri, id: frame.body[..8].to_vec() }
                },
            ));
            self.last.insert(wire.client, (before, wire.written.len()));
        }
    }
}

/// Checks the total against the frames that wait, of which equal ones count once.
/// Gives what sharing saves.
pub fn check_charge(bus: &Bus<FakeSocket>, clients: &[Client]) -> u64 {
    let (mut distinct, mut unshared, mut places, mut answers) = (BTreeSet::new(), 0, 0, 0);
    for peer in bus.registry.peers() {
        let outbox = peer.outbox.lock();
        for (.., frame) in outbox.backlog().frames_from(0) {
            let is_own = frame.terms().is_some_and(|terms| !terms.other_members_groups.is_empty());
            distinct.insert((frame.bytes().to_vec(), is_own.then_some(peer.id)));
            (unshared, places) = (unshared + frame.bytes().len(), places + OVERHEAD_BYTES);
        }
        let each = outbox.backlog().answers().into_iter().map(|(_, answer)| answer.bytes.len());
        answers += each.map(|bytes| bytes + OVERHEAD_BYTES).sum::<usize>();
    }
    let shared: usize = distinct.iter().map(|(bytes, _)| bytes.len()).sum();
    let stats = stats(bus, Instant::now());
    assert_eq!(stats.outbound.queued_bytes as usize, unshared + places + answers);
    let charged = stats.total_backlog_bytes as usize - places - answers;
    // A connection that gains a descriptor during a takeover is copied anew, and then shares less.
    let was_copied_anew =
        clients.iter().any(|client| client.wire.borrow().descriptor_from.is_some());
    assert!(charged == shared || was_copied_anew && (shared..=unshared).contains(&charged));
    // Answers are never shed, so they alone may go over.
    assert!(charged + places <= bus.settings.total_backlog_bytes);
    (unshared - charged) as u64
}
