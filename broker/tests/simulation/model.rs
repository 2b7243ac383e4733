//! What a broker owes each client, worked out in the plainest way.

use std::time::Instant;

use fims_wire::extension::{self, Features};
use fims_wire::stats::Stats;
use fims_wire::{Dialect, Frame};

use crate::ages::{AgeLimits, Delivery};
use crate::client::{Client, MESSAGE_BYTES_MAX, Meaning, Message, Sent};

#[derive(Debug)]
enum Owed {
    Answer,
    Message(Delivery),
}

impl Owed {
    fn delivery(&self) -> Option<&Delivery> {
        match self {
            Self::Answer => None,
            Self::Message(delivery) => Some(delivery),
        }
    }
}

#[derive(Default)]
struct Account {
    features: Features,
    subscriptions: Vec<(&'static str, bool)>,
    owed: Vec<Owed>,
    no_responders: usize,
    packets_handled: usize,
    was_reset: bool,
    has_ended: bool,
    /// Clients that had closed before this one connected.
    predecessors: Vec<usize>,
}

/// What a run's settings rule out.
#[derive(Clone, Copy)]
pub struct Promises {
    pub backlogs_never_fill: bool,
    pub holds_never_expire: bool,
    pub admission_never_expires: bool,
}

pub struct Model {
    accounts: Vec<Account>,
    promises: Promises,
    pub ages: AgeLimits,
    pub now: Instant,
    pub stopping_since: Option<Instant>,
    /// Routed, unrouted, control and malformed.
    inbound: [u64; 4],
    pub gap_notices: u64,
}

impl Model {
    pub fn new(promises: Promises, ages: AgeLimits, now: Instant) -> Self {
        let (accounts, stopping_since, inbound, gap_notices) = Default::default();
        Self { accounts, promises, ages, now, stopping_since, inbound, gap_notices }
    }

    /// Whether the client has been owed a newer `pub` for the URI of the one with this id.
    pub fn was_superseded(&self, client: usize, id: &[u8]) -> bool {
        let (one, mut later) = self.find(client, id);
        later.any(|other| other.is_pub() && other.message.uri == one.message.uri)
    }

    pub fn may_be_too_old(&self, client: usize, id: &[u8]) -> bool {
        let (one, later) = self.find(client, id);
        self.ages.allow_shedding(one, later, self.now)
    }

    /// A delivery, and those after it.
    fn find(&self, client: usize, id: &[u8]) -> (&Delivery, impl Iterator<Item = &Delivery>) {
        let owed = &self.accounts[client].owed;
        let is_it =
            |owed: &Owed| owed.delivery().is_some_and(|one| one.message.body.starts_with(id));
        let mut from =
            owed[owed.iter().rposition(is_it).unwrap()..].iter().filter_map(Owed::delivery);
        (from.next().unwrap(), from)
    }

    pub fn connect(&mut self, predecessors: Vec<usize>) {
        self.accounts.push(Account { predecessors, ..Account::default() });
    }

    pub fn end_input(&mut self, client: usize, was_reset: bool) {
        let account = &mut self.accounts[client];
        (account.has_ended, account.was_reset) = (true, was_reset);
        if was_reset || self.stopping_since.is_none() {
            account.subscriptions.clear();
        }
    }

    /// Called as the broker is handed the packet.
    pub fn handle(&mut self, from: usize, sent: &Sent) {
        assert_eq!(
            sent.number, self.accounts[from].packets_handled,
            "a sender's packets were reordered"
        );
        self.accounts[from].packets_handled += 1;
        // The slow clock runs faster in a shutdown, and a long one outlasts a newcomer's second.
        let is_late = self.stopping_since.is_some_and(|since| (self.now - since).as_millis() > 800);
        if self.promises.admission_never_expires && !is_late {
            let overtaken = self.accounts[from]
                .predecessors
                .iter()
                .find(|&&earlier| !self.accounts[earlier].has_ended);
            assert_eq!(
                overtaken, None,
                "client {from} overtook one that had closed before it connected"
            );
        }
        for meaning in &sent.meanings {
            let account = &mut self.accounts[from];
            match meaning {
                Meaning::Negotiate(features) => account.features = *features,
                Meaning::Subscribe(list) => account.subscriptions = list.clone(),
                Meaning::Ping => {}
                Meaning::Malformed => {
                    self.inbound[3] += 1;
                    continue;
                }
                Meaning::Message(message) => {
                    self.route(from, message);
                    continue;
                }
            }
            account.owed.push(Owed::Answer);
            self.inbound[2] += 1;
        }
    }

    fn route(&mut self, from: usize, message: &Message) {
        let features = self.accounts[from].features;
        let hears = |&(prefix, pub_only): &(&str, bool)| {
            let is_below =
                prefix == "/" || format!("{}/", message.uri).starts_with(&format!("{prefix}/"));
            is_below && (!pub_only || message.method == "pub")
        };
        let mut is_routed = false;
        for (index, account) in self.accounts.iter_mut().enumerate() {
            if index != from && account.subscriptions.iter().any(hears) {
                account.owed.push(Owed::Message(Delivery {
                    message: message.clone(),
                    is_lossless: features.contains(Features::LOSSLESS),
                    routed_at: self.now,
                }));
                is_routed = true;
            }
        }
        self.inbound[usize::from(!is_routed)] += 1;
        if !is_routed && message.is_request && features.contains(Features::NO_RESPONDERS) {
            self.accounts[from].no_responders += 1;
        }
    }

    /// Compares all that was written, and the broker's counters, with what was owed.
    pub fn audit(&mut self, clients: &[Client], stats: &Stats) {
        let written: usize = clients
            .iter()
            .enumerate()
            .map(|(index, client)| self.audit_stream(index, client))
            .sum();
        let owed =
            self.accounts.iter().flat_map(|account| &account.owed).filter_map(Owed::delivery);
        let is_unexplained = |(client, account): &(&Client, &Account)| {
            client.was_cut_off && !account.was_reset && !client.has_lane_failed()
        };
        let cut_off = clients.iter().zip(&self.accounts).filter(is_unexplained).count() as u64;
        assert!(
            cut_off <= stats.disconnects.get("unread-answers").copied().unwrap_or(0),
            "a client was cut off with no reason given"
        );
        let (inbound, outbound) = (stats.inbound, stats.outbound);
        assert_eq!(
            [inbound.routed, inbound.unrouted, inbound.control, inbound.malformed],
            self.inbound
        );
        assert_eq!(
            (outbound.deliveries, outbound.written, outbound.queued),
            (owed.count() as u64, written as u64, 0)
        );
        assert!(inbound.adds_up() && outbound.adds_up());
    }

    /// Gives the number of messages in the client's stream.
    fn audit_stream(&mut self, index: usize, client: &Client) -> usize {
        let account = &self.accounts[index];
        let wire = client.wire.borrow();
        let greeting = wire.written.first();
        assert!(
            greeting.is_none()
                || account.was_reset
                || client.has_lane_failed()
                || account.packets_handled == client.packets_sent,
            "input was left unread"
        );
        let reports_gaps = account.features.contains(Features::GAP);
        let (promises, ages) = (self.promises, self.ages);
        let assert_may_be_shed = |place: usize, shed_by: Instant| {
            let Owed::Message(one) = &account.owed[place] else {
                panic!("client {index} missed an answer")
            };
            let later = account.owed[place + 1..].iter().filter_map(Owed::delivery);
            // Only a hold that has expired makes an ordinary message of a lossless one.
            let is_spared = one.is_lossless && promises.holds_never_expire;
            let may_be_too_old = !(one.is_lossless && promises.backlogs_never_fill)
                && ages.allow_shedding(one, later, shed_by);
            assert!(
                one.message.frame().encoded_len(client.dialect) > MESSAGE_BYTES_MAX
                    || !is_spared && (!promises.backlogs_never_fill || may_be_too_old),
                "client {index} lost {one:?}"
            );
        };
        let mut places = 0..account.owed.len();
        let (mut messages, mut no_responders) = (Vec::new(), 0);
        let packets = wire.written.iter().enumerate().skip(1);
        for (at, frame) in packets.flat_map(|(number, (at, packet))| {
            let frames = frames_in(packet, client.dialect);
            let may_batch = account.features.contains(Features::BATCH);
            assert!(frames.len() == 1 || may_batch || wire.lane_packets.contains(&number));
            frames.into_iter().map(|frame| (*at, frame))
        }) {
            if frame.method == extension::NO_RESPONDERS {
                no_responders += 1;
            } else if frame.method == extension::GAP {
                assert!(reports_gaps, "client {index} got a notice that it did not ask for");
                self.gap_notices += 1;
                (0..extension::parse_gap(frame.body).unwrap())
                    .for_each(|_| assert_may_be_shed(places.next().unwrap(), at));
            } else {
                loop {
                    let place = places.next().unwrap_or_else(|| {
                        panic!("client {index} got {frame:?} unowed, twice or late")
                    });
                    match &account.owed[place] {
                        Owed::Answer if frame.process_name == b"fims_server" => break,
                        Owed::Message(one) if one.message.frame() == frame => {
                            break messages.push((one, at));
                        }
                        passed_over => {
                            assert!(
                                !reports_gaps,
                                "client {index} was not told that it missed {passed_over:?}"
                            );
                            assert_may_be_shed(place, at);
                        }
                    }
                }
            }
        }
        assert!(no_responders <= account.no_responders);
        if !client.has_closed && !client.was_cut_off && client.diligence == 100 {
            assert_eq!(no_responders, account.no_responders);
            assert!(
                !reports_gaps || places.is_empty(),
                "client {index} was not told of a gap at the end"
            );
            places.for_each(|place| assert_may_be_shed(place, self.now));
        }
        ages.audit_written(&messages);
        messages.len()
    }
}

pub fn frames_in(mut packet: &[u8], dialect: Dialect) -> Vec<Frame<'_>> {
    assert!(packet.len() <= MESSAGE_BYTES_MAX);
    let mut frames = Vec::new();
    while !packet.is_empty() {
        let frame;
        (frame, packet) = Frame::split_first(packet, dialect).unwrap();
        frames.push(frame);
    }
    assert!(frames.len() == 1 || frames.iter().all(|frame| frame.process_name == b"sim"));
    frames
}
