//! Comparing all that was written, and the broker's counters, with what the model says was owed.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use fims_wire::extension::{self, Features};
use fims_wire::stats::{Inbound, Stats};
use fims_wire::{BROKER_NAME, Dialect, Frame};

use crate::ages::Delivery;
use crate::client::{Client, MESSAGE_BYTES_MAX};
use crate::model::{Account, Model, Owed};
use crate::world::Coverage;

/// One client's stream, as far as it has been compared.
struct Stream<'a> {
    model: &'a Model,
    index: usize,
    dialect: Dialect,
    account: &'a Account,
    /// Of what is still owed.
    places: Range<usize>,
    /// Those that have been announced for the next frames.
    ages: VecDeque<(Duration, Instant)>,
    messages: Vec<(&'a Delivery, Instant)>,
    shares: Vec<usize>,
    last_values: usize,
    notices: [usize; 2],
    gaps: usize,
}

pub fn audit(model: &Model, clients: &[Client], stats: &Stats) -> Coverage {
    let streams: Vec<_> =
        clients.iter().enumerate().map(|(index, one)| Stream::audit(model, index, one)).collect();
    let total = |count: fn(&Stream<'_>) -> usize| streams.iter().map(count).sum::<usize>() as u64;
    let mut takers = vec![0; model.shares.len()];
    streams.iter().flat_map(|stream| &stream.shares).for_each(|&share| takers[share] += 1);
    for (members, takers) in model.shares.iter().zip(takers) {
        let is_sure = members.iter().all(|&member| clients[member].has_read_all());
        assert!(takers == 1 || takers == 0 && !is_sure, "{takers} of {members:?} got a message");
    }
    let is_unexplained = |(client, account): &(&Client, &Account)| {
        client.was_cut_off && !account.was_reset && !client.has_lane_failed()
    };
    let cut_off = clients.iter().zip(&model.accounts).filter(is_unexplained).count() as u64;
    assert!(
        cut_off <= stats.disconnects.get("unread-answers").copied().unwrap_or(0),
        "a client was cut off with no reason given"
    );
    let Stats { inbound, outbound, last_values, .. } = *stats;
    let parts = |it: Inbound| [it.routed, it.unrouted, it.control, it.malformed, it.denied];
    assert_eq!(parts(inbound), parts(model.inbound));
    let owed = total(|it| it.account.owed.iter().filter_map(Owed::delivery).count());
    assert_eq!(outbound.deliveries, owed + model.shares.len() as u64 + total(|it| it.last_values));
    assert_eq!(outbound.written, total(|it| it.messages.len() + it.shares.len() + it.last_values));
    assert_eq!((last_values.kept as usize, last_values.bytes as usize), model.store.counts());
    assert!(
        outbound.queued == 0 && inbound.adds_up() && outbound.adds_up() && last_values.adds_up()
    );
    let presence =
        |it: &Stream<'_>| it.messages.iter().filter(|m| m.0.message.is_presence()).count();
    Coverage::from([
        ("gap notices", total(|it| it.gaps)),
        ("last values written", total(|it| it.last_values)),
        ("last values with no room", last_values.no_room),
        ("shared in a group", model.shares.iter().filter(|it| it.len() > 1).count() as u64),
        ("presence written", total(presence)),
    ])
}

impl<'a> Stream<'a> {
    fn audit(model: &'a Model, index: usize, client: &Client) -> Self {
        let (account, dialect, wire) =
            (&model.accounts[index], client.dialect, client.wire.borrow());
        assert!(
            wire.written.is_empty()
                || account.was_reset
                || client.has_lane_failed()
                || account.packets_handled == client.packets_sent,
            "input was left unread"
        );
        let (ages, messages, shares, last_values, notices, gaps) = Default::default();
        let places = 0..account.owed.len();
        let mut stream = Self {
            model,
            index,
            dialect,
            account,
            places,
            ages,
            messages,
            shares,
            last_values,
            notices,
            gaps,
        };
        // The first packet is the greeting.
        for (number, (at, packet)) in wire.written.iter().enumerate().skip(1) {
            let frames = frames_in(packet, dialect);
            let may_batch = account.features.contains(Features::BATCH);
            assert!(frames.len() == 1 || may_batch || wire.lane_packets.contains(&number));
            frames.into_iter().for_each(|frame| stream.take(frame, *at));
        }
        assert!(stream.notices.iter().zip(account.notices).all(|(&got, owed)| got <= owed));
        if client.has_read_all() {
            assert_eq!(stream.notices, account.notices);
            stream.places.clone().for_each(|place| stream.pass_over(place, model.now));
        }
        model.ages.audit_written(&stream.messages);
        stream
    }

    fn take(&mut self, frame: Frame<'_>, at: Instant) {
        let index = self.index;
        if let Some((age, told_at)) = self.ages.pop_front() {
            let Owed::LastValue(one) = &self.account.owed[self.places.next().unwrap()] else {
                panic!("client {index} took {frame:?} for a last value")
            };
            assert!(one.message.is(frame), "client {index} got {frame:?} for {one:?}");
            // A successor makes presence anew, and knows only when each connection was opened.
            let is_right = age.as_millis() == (told_at - one.routed_at).as_millis();
            assert!(is_right || one.message.is_presence(), "{one:?} was not {age:?} old");
            return self.last_values += 1;
        }
        match frame.method {
            extension::NO_RESPONDERS => self.notices[0] += 1,
            extension::DENIED => self.notices[1] += 1,
            extension::AGES if !frame.body.is_empty() => {
                let ages = extension::parse_ages(frame.body).unwrap();
                self.ages.extend(ages.into_iter().map(|age| (age, at)));
            }
            extension::GAP => {
                assert!(self.reports_gaps(), "client {index} got a notice that it did not ask for");
                self.gaps += 1;
                for _ in 0..extension::parse_gap(frame.body).unwrap() {
                    let place = self.places.next().unwrap();
                    self.assert_may_be_shed(place, at);
                }
            }
            _ => self.find(frame, at),
        }
    }

    fn find(&mut self, frame: Frame<'_>, at: Instant) {
        while let Some(place) = self.places.next() {
            match &self.account.owed[place] {
                Owed::Answer(body) if is_answer(&frame) => {
                    return body.iter().for_each(|body| assert_eq!(frame.body, body.as_bytes()));
                }
                Owed::Message(one) if one.message.is(frame) => {
                    return self.messages.push((one, at));
                }
                Owed::Share(one, share) if one.message.is(frame) => {
                    return self.shares.push(*share);
                }
                _ => self.pass_over(place, at),
            }
        }
        panic!("client {} got {frame:?} unowed, twice or late", self.index)
    }

    fn pass_over(&self, place: usize, at: Instant) {
        let (index, owed) = (self.index, &self.account.owed[place]);
        if !matches!(owed, Owed::Share(..)) {
            assert!(!self.reports_gaps(), "client {index} was not told that it missed {owed:?}");
            self.assert_may_be_shed(place, at);
        }
    }

    fn assert_may_be_shed(&self, place: usize, shed_by: Instant) {
        let (Model { promises, ages, .. }, owed) = (self.model, &self.account.owed);
        let Owed::Message(one) = &owed[place] else {
            panic!("client {} missed {:?}", self.index, owed[place])
        };
        let later = owed[place + 1..].iter().filter_map(Owed::delivery);
        // Only a hold that has expired makes an ordinary message of a lossless one.
        let is_spared = one.is_lossless && promises.holds_never_expire;
        let may_be_too_old = !(one.is_lossless && promises.backlogs_never_fill)
            && ages.allow_shedding(one, later, shed_by);
        assert!(
            one.message.frame().encoded_len(self.dialect) > MESSAGE_BYTES_MAX
                || !is_spared && (!promises.backlogs_never_fill || may_be_too_old),
            "client {} lost {one:?}",
            self.index
        );
    }

    fn reports_gaps(&self) -> bool {
        self.account.features.contains(Features::GAP)
    }
}

fn is_answer(frame: &Frame<'_>) -> bool {
    frame.process_name == BROKER_NAME && !frame.is_pub()
}

pub fn frames_in(mut packet: &[u8], dialect: Dialect) -> Vec<Frame<'_>> {
    assert!(packet.len() <= MESSAGE_BYTES_MAX);
    let mut frames = Vec::new();
    while !packet.is_empty() {
        let frame;
        (frame, packet) = Frame::split_first(packet, dialect).unwrap();
        frames.push(frame);
    }
    assert!(frames.len() == 1 || !frames.iter().any(is_answer));
    frames
}
