//! What the age limits allow a broker to shed, and forbid it to write.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fims_broker_logic::Settings;
use fims_wire::extension::{Moment, Terms};

use crate::client::Message;

/// A message that one subscriber is owed.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub message: Message,
    pub is_lossless: bool,
    pub routed_at: Instant,
    /// For a member of a group that gets it anyway, and is to be told whose job it is.
    pub job: Option<Job>,
}

#[derive(Clone, Copy, Debug)]
pub enum Job {
    /// By its place among the model's shares.
    Shared(usize),
    AnotherMembers,
}

#[derive(Clone, Copy)]
pub struct AgeLimits {
    pub pubs: Option<Duration>,
    pub commands: Option<Duration>,
}

impl AgeLimits {
    /// `later` are those that the subscriber is owed after it.
    pub fn allow_shedding<'a>(
        self,
        one: &Delivery,
        mut later: impl Iterator<Item = &'a Delivery>,
        shed_by: Instant,
    ) -> bool {
        let supersedes = |other: &Delivery| {
            other.is_pub() && other.message.uri == one.message.uri && other.routed_at <= shed_by
        };
        self.limit_for(one).is_some_and(|limit| shed_by - one.routed_at >= limit)
            && (!one.is_pub() || later.any(supersedes))
    }

    /// Checks all that one subscriber was written, each with its time.
    pub fn audit_written(self, written: &[(&Delivery, Instant)]) {
        let mut next_pubs: BTreeMap<&str, Instant> = BTreeMap::new();
        for &(one, written_at) in written.iter().rev() {
            let is_superseded = one.is_pub()
                && (next_pubs.insert(&one.message.uri, one.routed_at))
                    .is_some_and(|routed_at| routed_at <= written_at);
            assert!(!one.has_timed_out(written_at), "{one:?} was written past its deadline");
            let since = one.routed_at;
            let is_too_old = self.limit_for(one).is_some_and(|limit| written_at >= since + limit);
            assert!(
                !is_too_old || one.is_lossless || one.is_pub() && !is_superseded,
                "{one:?} was written at the age of {:?}",
                written_at - since
            );
        }
    }

    /// A client that follows these terms neither hands the message over too late, nor skips it early.
    pub fn audit_terms(self, one: &Delivery, terms: &Terms, settings: &Settings) {
        let told = if one.is_pub() { terms.pubs_expire_at } else { terms.commands_expire_at };
        let moment = |at: Option<Instant>| at.map_or(Moment::NEVER, |at| settings.moment(at));
        let (limit, own) = (self.limit_for(one), moment(one.message.deadline));
        let [earliest, latest] =
            [63, 64].map(|part| own.min(moment(limit.map(|it| one.routed_at + it * part / 64))));
        assert!(
            (earliest..=latest).contains(&told) || one.is_lossless && told == own,
            "{one:?} came under {terms:?}"
        );
    }

    fn limit_for(self, one: &Delivery) -> Option<Duration> {
        if one.is_pub() { self.pubs } else { self.commands }
    }
}

impl Delivery {
    pub fn has_timed_out(&self, now: Instant) -> bool {
        self.message.deadline.is_some_and(|deadline| deadline <= now)
    }

    pub fn is_pub(&self) -> bool {
        self.message.method == "pub"
    }
}
