//! Comparing all that was written, and the broker's counters, with what the model says was owed.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use fims_broker_logic::Settings;
use fims_wire::extension::{self, Features, Terms};
use fims_wire::stats::{Inbound, Stats};
use fims_wire::{BROKER_NAME, Dialect, Frame};

use crate::ages::{Delivery, Job};
use crate::client::{Client, MESSAGE_BYTES_MAX};
use crate::model::{Account, Model, Owed};
use crate::reader::is_message;
use crate::world::Coverage;

/// One client's stream, as far as it has been compared.
struct Stream<'a> {
    model: &'a Model,
    settings: &'a Settings,
    index: usize,
    dialect: Dialect,
    account: &'a Account,
    /// Of what is still owed.
    places: Range<usize>,
    /// Those that have been announced for the next frames.
    ages: VecDeque<(Duration, Instant)>,
    messages: Vec<(&'a Delivery, Instant)>,
    shares: Vec<usize>,
    /// The shares that came to it as messages which it would have had anyway.
    jobs: Vec<usize>,
    terms: Terms,
    /// Once its messages go to a descriptor, how many more answers have come than have been passed.
    answers_ahead: Option<isize>,
    last_values: usize,
    notices: [usize; 2],
    gaps: usize,
}

pub fn audit(model: &Model, clients: &[Client], stats: &Stats, settings: &Settings) -> Coverage {
    let streams: Vec<_> = clients
        .iter()
        .enumerate()
        .map(|(index, one)| Stream::audit((model, settings), index, one))
        .collect();
    let total = |count: fn(&Stream<'_>) -> usize| streams.iter().map(count).sum::<usize>() as u64;
    let mut takers = vec![0; model.shares.len()];
    streams
        .iter()
        .flat_map(|stream| stream.shares.iter().chain(&stream.jobs))
        .for_each(|&share| takers[share] += 1);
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
    let most =
        owed + model.shares.len() as u64 + total(|it| it.last_values) - total(|it| it.jobs.len());
    let unsure = model.overlapping_shares - total(|it| it.jobs.len());
    assert!((most - unsure..=most).contains(&outbound.deliveries));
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
        ("a job for one that hears it anyway", total(|it| it.jobs.len())),
        ("descriptors", total(|it| it.answers_ahead.iter().count())),
        ("presence written", total(presence)),
    ])
}

impl<'a> Stream<'a> {
    fn audit((model, settings): (&'a Model, &'a Settings), index: usize, client: &Client) -> Self {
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
            settings,
            jobs: Vec::new(),
            terms: Terms::NONE,
            answers_ahead: None,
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
            if wire.descriptor_from == Some(number + 1) {
                stream.answers_ahead = Some(0);
            }
        }
        assert!(stream.notices.iter().zip(account.notices).all(|(&got, owed)| got <= owed));
        if client.has_read_all() {
            // With a descriptor, counts wait for a review, which the shutdown does not.
            assert!(stream.notices == account.notices || stream.answers_ahead.is_some());
            stream.places.clone().for_each(|place| stream.pass_over(place, model.now));
            assert_eq!(stream.answers_ahead.unwrap_or(0), 0);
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
        let count = || {
            if frame.uri.is_empty() {
                extension::parse_gap(frame.body).unwrap() as usize
            } else {
                1
            }
        };
        match frame.method {
            extension::NO_RESPONDERS => self.notices[0] += count(),
            extension::DENIED => self.notices[1] += count(),
            extension::TERMS => {
                let features = self.account.features;
                assert!(
                    features.intersects(Features::EXPIRY | Features::JOBS)
                        && self.answers_ahead.is_none()
                );
                self.terms = Terms::parse(frame.body).unwrap();
            }
            _ if !is_message(&frame) && self.answers_ahead.is_some() => {
                self.answers_ahead
                    .iter_mut()
                    .for_each(|it| *it += isize::from(frame.method != extension::GAP));
            }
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
                    self.check_terms(one);
                    return self.messages.push((one, at));
                }
                Owed::Share(one, share) if one.message.is(frame) => {
                    self.check_terms(one);
                    return self.shares.push(*share);
                }
                _ => self.pass_over(place, at),
            }
        }
        panic!("client {} got {frame:?} unowed, twice or late", self.index)
    }

    fn check_terms(&mut self, one: &Delivery) {
        if self.account.features.contains(Features::EXPIRY) && self.answers_ahead.is_none() {
            self.model.ages.audit_terms(one, &self.terms, self.settings);
        }
        match (one.job, self.terms.other_members_groups.len()) {
            (Some(Job::Shared(share)), 0) => self.jobs.push(share),
            (Some(_), 1) | (None, 0) => {}
            _ => panic!("client {} got {one:?} under {:?}", self.index, self.terms),
        }
    }

    fn pass_over(&mut self, place: usize, at: Instant) {
        let (index, owed) = (self.index, &self.account.owed[place]);
        if let (Owed::Answer(_), Some(ahead)) = (owed, &mut self.answers_ahead) {
            *ahead -= 1;
        } else if !matches!(owed, Owed::Share(..)) {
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
                || one.has_timed_out(shed_by)
                || !is_spared && (!promises.backlogs_never_fill || may_be_too_old),
            "client {} lost {one:?}",
            self.index
        );
    }

    fn reports_gaps(&self) -> bool {
        self.account.features.contains(Features::GAP) && self.answers_ahead.is_none()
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
