//! What a broker owes each client, worked out in the plainest way.

use std::collections::BTreeMap;
use std::time::Instant;

use fims_wire::Dialect;
use fims_wire::extension::Features;
use fims_wire::stats::Inbound;

use crate::ages::{AgeLimits, Delivery, Job};
use crate::client::{Meaning, Message, Sent};
use crate::interest::Interest;
use crate::store::{Retention, Store};
use crate::world::Coverage;

#[derive(Debug)]
pub enum Owed {
    /// With its body, if that matters.
    Answer(Option<String>),
    Message(Delivery),
    /// It is owed to this member of a group or to another, by their place in [`Model::shares`].
    Share(Delivery, usize),
    LastValue(Delivery),
}

impl Owed {
    pub fn delivery(&self) -> Option<&Delivery> {
        match self {
            Self::Message(delivery) => Some(delivery),
            _ => None,
        }
    }
}

#[derive(Default)]
pub struct Account {
    pub features: Features,
    pub owed: Vec<Owed>,
    /// Notices of a request with no responder, and of a denial.
    pub notices: [usize; 2],
    pub packets_handled: usize,
    pub was_reset: bool,
    is_short: bool,
    subscriptions: Vec<Interest>,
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
    pub accounts: Vec<Account>,
    pub promises: Promises,
    pub ages: AgeLimits,
    pub now: Instant,
    pub stopping_since: Option<Instant>,
    pub inbound: Inbound,
    pub store: Store,
    /// For each message to a group, its members.
    pub shares: Vec<Vec<usize>>,
    /// Of those, how many some member gets anyway.
    pub overlapping_shares: u64,
    pub coverage: Coverage,
}

impl Model {
    pub fn new(promises: Promises, ages: AgeLimits, retention: Retention, now: Instant) -> Self {
        let (accounts, stopping_since, inbound, shares, overlapping_shares) = Default::default();
        let events = ["heard only passively", "responder found", "last values dropped", "denied"];
        let (mut store, coverage) = (Store::default(), events.map(|event| (event, 0)).into());
        store.retention = retention;
        Self {
            accounts,
            promises,
            ages,
            now,
            stopping_since,
            inbound,
            store,
            shares,
            overlapping_shares,
            coverage,
        }
    }

    pub fn may_be_too_old(&self, client: usize, id: &[u8]) -> bool {
        let (one, later) = self.find(client, id);
        one.has_timed_out(self.now) || self.ages.allow_shedding(one, later, self.now)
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

    pub fn connect(&mut self, dialect: Dialect, predecessors: Vec<usize>) {
        self.accounts.push(Account {
            is_short: dialect == Dialect::Short,
            predecessors,
            ..Account::default()
        });
    }

    pub fn end_input(&mut self, client: usize, was_reset: bool) {
        let account = &mut self.accounts[client];
        let had_ended = std::mem::replace(&mut account.has_ended, true);
        account.was_reset = was_reset;
        if was_reset || self.stopping_since.is_none() {
            account.subscriptions.clear();
            if !had_ended && account.packets_handled >= 2 {
                self.publish_presence(client, "down");
            }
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
        if sent.number == 1 {
            self.publish_presence(from, "up");
        }
        for meaning in &sent.meanings {
            match meaning {
                Meaning::Malformed => self.inbound.malformed += 1,
                Meaning::Message(message) => self.route(from, message),
                question => self.answer(from, question),
            }
        }
    }

    fn answer(&mut self, from: usize, question: &Meaning) {
        let (mut body, mut snapshot) = (Some("SUCCESS".to_owned()), Vec::new());
        match question {
            Meaning::Subscribe(list) => {
                self.accounts[from].subscriptions = list.clone();
                snapshot.extend(list.iter().filter(|one| one.wants_last_values));
            }
            Meaning::ReadLastValues(list) => snapshot.extend(list),
            Meaning::DropLastValues(list) => {
                let count = self.store.drop(list);
                self.note("last values dropped", count > 0);
                body = Some(count.to_string());
            }
            Meaning::LookForResponder(uri) => {
                let is_found = self.hearers(Some(from), "get", uri).any(|(_, one)| !one.is_passive);
                self.note("responder found", is_found);
                body = Some(u8::from(is_found).to_string());
            }
            &Meaning::Negotiate(features) => {
                (self.accounts[from].features, body) = (features, None)
            }
            _ => body = None,
        }
        let owed = &mut self.accounts[from].owed;
        owed.push(Owed::Answer(body));
        if !snapshot.is_empty() {
            owed.extend(self.store.heard_by(&snapshot).cloned().map(Owed::LastValue));
            owed.push(Owed::Answer(Some(String::new())));
        }
        self.inbound.control += 1;
    }

    fn route(&mut self, from: usize, message: &Message) {
        let Account { features, is_short, .. } = self.accounts[from];
        if message.uri.starts_with("/_bus") {
            self.note("denied", true);
            self.inbound.denied += 1;
            self.accounts[from].notices[1] += usize::from(features.contains(Features::DENIED));
            return;
        }
        let is_lossless = features.contains(Features::LOSSLESS);
        let one =
            Delivery { message: message.clone(), is_lossless, routed_at: self.now, job: None };
        self.store.offer(&one, if is_short { Dialect::Short } else { Dialect::Long });
        let hearers = self.deliver(Some(from), &one);
        let has_responder = hearers.iter().any(|(_, hearer)| !hearer.is_passive);
        self.note("heard only passively", !hearers.is_empty() && !has_responder);
        self.inbound.routed += u64::from(!hearers.is_empty());
        self.inbound.unrouted += u64::from(hearers.is_empty());
        if !has_responder && message.is_request && features.contains(Features::NO_RESPONDERS) {
            self.accounts[from].notices[0] += 1;
        }
    }

    fn publish_presence(&mut self, client: usize, state: &str) {
        let message = Message::presence(client + 1, state);
        let one = Delivery { message, is_lossless: false, routed_at: self.now, job: None };
        self.store.set_presence(&one, state == "up");
        self.deliver(None, &one);
    }

    /// Gives the subscriptions that hear it.
    fn deliver(&mut self, from: Option<usize>, one: &Delivery) -> Vec<(usize, Interest)> {
        let hearers: Vec<_> = self.hearers(from, one.message.method, &one.message.uri).collect();
        let mut groups: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        hearers.iter().for_each(|&(client, it)| groups.entry(it.group).or_default().push(client));
        groups.values_mut().for_each(Vec::dedup);
        let ungrouped = groups.remove(&None).unwrap_or_default();
        let mut jobs = BTreeMap::new();
        for members in groups.into_values() {
            let (anyway, others): (Vec<usize>, Vec<_>) =
                members.iter().partition(|it| ungrouped.contains(it));
            let knows_jobs =
                |member: &&usize| self.accounts[**member].features.contains(Features::JOBS);
            // A member that gets it anyway, and cannot be told otherwise, is the one.
            let is_settled = !anyway.iter().all(|member| knows_jobs(&member));
            let job = if is_settled { Job::AnotherMembers } else { Job::Shared(self.shares.len()) };
            jobs.extend(anyway.iter().filter(knows_jobs).map(|&member| (member, job)));
            if !is_settled {
                for member in others {
                    self.accounts[member].owed.push(Owed::Share(one.clone(), self.shares.len()));
                }
                self.overlapping_shares += u64::from(!anyway.is_empty());
                self.shares.push(members);
            }
        }
        for client in ungrouped {
            self.accounts[client]
                .owed
                .push(Owed::Message(Delivery { job: jobs.remove(&client), ..one.clone() }));
        }
        hearers
    }

    fn hearers<'a>(
        &'a self,
        from: Option<usize>,
        method: &'a str,
        uri: &'a str,
    ) -> impl Iterator<Item = (usize, Interest)> {
        let others =
            self.accounts.iter().enumerate().filter(move |&(index, _)| Some(index) != from);
        others
            .flat_map(|(index, account)| account.subscriptions.iter().map(move |&one| (index, one)))
            .filter(|(_, one)| one.hears(method, uri))
    }

    fn note(&mut self, event: &'static str, has_happened: bool) {
        *self.coverage.entry(event).or_default() += u64::from(has_happened);
    }
}
