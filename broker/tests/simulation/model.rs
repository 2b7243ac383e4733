//! What a broker owes each client, worked out in the plainest way.

use fims_wire::extension::{self, Features};
use fims_wire::stats::Stats;
use fims_wire::{Dialect, Frame};

use crate::client::{Client, MESSAGE_BYTES_MAX, Meaning, Message, Sent};

#[derive(Debug)]
enum Owed {
    Answer,
    Message { message: Message, is_lossless: bool },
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
    pub is_stopping: bool,
    /// Routed, unrouted, control and malformed.
    inbound: [u64; 4],
    pub gap_notices: u64,
}

impl Model {
    pub fn new(promises: Promises) -> Self {
        Self { accounts: Vec::new(), promises, is_stopping: false, inbound: [0; 4], gap_notices: 0 }
    }

    pub fn connect(&mut self, predecessors: Vec<usize>) {
        self.accounts.push(Account { predecessors, ..Account::default() });
    }

    pub fn end_input(&mut self, client: usize, was_reset: bool) {
        let account = &mut self.accounts[client];
        (account.has_ended, account.was_reset) = (true, was_reset);
        if was_reset || !self.is_stopping {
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
        if self.promises.admission_never_expires {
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
                account.owed.push(Owed::Message {
                    message: message.clone(),
                    is_lossless: features.contains(Features::LOSSLESS),
                });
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
        let owed = self
            .accounts
            .iter()
            .flat_map(|account| &account.owed)
            .filter(|owed| matches!(owed, Owed::Message { .. }));
        let is_unexplained =
            |(client, account): &(&Client, &Account)| client.was_cut_off && !account.was_reset;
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
                || account.packets_handled == client.packets_sent,
            "input was left unread"
        );
        let reports_gaps = account.features.contains(Features::GAP);
        let promises = self.promises;
        let assert_may_be_shed = |owed: &Owed| match owed {
            Owed::Answer => panic!("client {index} missed an answer"),
            Owed::Message { message, is_lossless } => assert!(
                message.frame().encoded_len(client.dialect) > MESSAGE_BYTES_MAX
                    || !(promises.backlogs_never_fill
                        || *is_lossless && promises.holds_never_expire),
                "client {index} lost {message:?}"
            ),
        };
        let mut owed = account.owed.iter();
        let (mut messages, mut no_responders) = (0, 0);
        for frame in wire
            .written
            .iter()
            .skip(1)
            .flat_map(|packet| frames_in(packet, client.dialect, account.features))
        {
            if frame.method == extension::NO_RESPONDERS {
                no_responders += 1;
            } else if frame.method == extension::GAP {
                assert!(reports_gaps, "client {index} got a notice that it did not ask for");
                self.gap_notices += 1;
                (0..extension::parse_gap(frame.body).unwrap())
                    .for_each(|_| assert_may_be_shed(owed.next().unwrap()));
            } else {
                loop {
                    match owed.next().unwrap_or_else(|| {
                        panic!("client {index} got {frame:?} unowed, twice or late")
                    }) {
                        Owed::Answer if frame.process_name == b"fims_server" => break,
                        Owed::Message { message, .. } if message.frame() == frame => {
                            break messages += 1;
                        }
                        passed_over => {
                            assert!(
                                !reports_gaps,
                                "client {index} was not told that it missed {passed_over:?}"
                            );
                            assert_may_be_shed(passed_over);
                        }
                    }
                }
            }
        }
        assert!(no_responders <= account.no_responders);
        if !client.has_closed && !client.was_cut_off && client.diligence == 100 {
            assert_eq!(no_responders, account.no_responders);
            assert!(
                !reports_gaps || owed.len() == 0,
                "client {index} was not told of a gap at the end"
            );
            owed.for_each(assert_may_be_shed);
        }
        messages
    }
}

fn frames_in(mut packet: &[u8], dialect: Dialect, features: Features) -> Vec<Frame<'_>> {
    assert!(packet.len() <= MESSAGE_BYTES_MAX);
    let mut frames = Vec::new();
    while !packet.is_empty() {
        let frame;
        (frame, packet) = Frame::split_first(packet, dialect).unwrap();
        frames.push(frame);
    }
    let may_share = features.contains(Features::BATCH)
        && frames.iter().all(|frame| frame.process_name == b"sim");
    assert!(frames.len() == 1 || may_share);
    frames
}
