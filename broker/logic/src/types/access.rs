//! Who may do what. Settings only ever allow, so their order does not matter.

use std::cell::LazyCell;
use std::sync::Arc;

use fims_wire::uri::{covers, is_for_replies};

use super::subscription::{Subscription, Subscriptions};
use super::transport::Credentials;

/// Some peers, and what they may do. URIs are prefixes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rule {
    pub is_for_everyone: bool,
    pub uids: Vec<u32>,
    /// These match the primary group alone.
    pub gids: Vec<u32>,
    /// These match supplementary groups too.
    pub member_of: Vec<u32>,
    pub subscribe: Vec<String>,
    pub send: Vec<String>,
    /// Those that `send` allows, if not all.
    pub methods: Option<Vec<String>>,
    pub replyto: Vec<String>,
    pub may_read_stats: bool,
}

/// All the rules of a bus.
#[derive(Clone, Debug)]
pub struct Rules(Arc<[Arc<Rule>]>);

impl Rules {
    /// `groups` gives the peer's supplementary groups, and is called only if a rule needs them.
    pub fn permit(
        &self,
        Credentials { uid, gid, .. }: Credentials,
        groups: impl FnOnce() -> Vec<u32>,
    ) -> Permit {
        let groups = LazyCell::new(groups);
        let applies = |rule: &Rule| {
            rule.is_for_everyone
                || rule.uids.contains(&uid)
                || rule.gids.contains(&gid)
                || rule.member_of.iter().any(|group| *group == gid || groups.contains(group))
        };
        Permit(self.0.iter().filter(|rule| applies(rule)).cloned().collect())
    }
}

impl FromIterator<Rule> for Rules {
    fn from_iter<I: IntoIterator<Item = Rule>>(rules: I) -> Self {
        Self(rules.into_iter().map(Arc::new).collect())
    }
}

/// The rules that apply to one peer.
pub struct Permit(Vec<Arc<Rule>>);

impl Permit {
    pub fn may_read_stats(&self) -> bool {
        self.0.iter().any(|rule| rule.may_read_stats)
    }

    /// Says what is not allowed.
    pub fn check_send(&self, method: &[u8], uri: &[u8]) -> Result<(), &'static str> {
        let has_method = |methods: &Vec<String>| methods.iter().any(|one| one.as_bytes() == method);
        let allows = |rule: &Rule| {
            any_covers(&rule.send, uri) && rule.methods.as_ref().is_none_or(has_method)
        };
        self.0.iter().any(|rule| allows(rule)).then_some(()).ok_or("no rule lets it send that")
    }

    /// Whether it may learn if a URI has a responder, as it could by sending or listening there.
    pub fn may_ask_about(&self, uri: &[u8]) -> bool {
        self.0.iter().any(|rule| any_covers(&rule.send, uri) || any_covers(&rule.subscribe, uri))
    }

    /// The first entry under which there could be a last value that it may not replace by a `pub`.
    pub fn first_not_droppable<'a>(&self, asked: &'a [Subscription]) -> Option<&'a Subscription> {
        asked.iter().find(|one| self.check_send(b"pub", one.stem()).is_err())
    }

    /// Says why a replyto that is not empty is not allowed.
    #[inline(never)]
    pub fn check_replyto(&self, replyto: &[u8]) -> Result<(), &'static str> {
        self.may_name_as_replyto(replyto).then_some(()).ok_or("no rule lets it name that replyto")
    }

    /// The first subscription of which nothing at all may be heard. One for replies passes, since
    /// the client library uses it in place of an empty list.
    pub fn first_denied<'a>(&self, asked: &'a [Subscription]) -> Option<&'a Subscription> {
        asked.iter().find(|one| {
            !is_for_own_replies(one) && self.narrow(std::slice::from_ref(one)).is_empty()
        })
    }

    /// The parts of these subscriptions that may be heard.
    pub fn narrow(&self, asked: &[Subscription]) -> Subscriptions {
        let allowed = || self.0.iter().flat_map(|rule| &rule.subscribe).map(String::as_bytes);
        let mut granted = Vec::new();
        for subscription in asked {
            let uri = &*subscription.uri;
            if allowed().any(|prefix| covers(prefix, uri))
                || is_for_own_replies(subscription) && self.may_name_as_replyto(uri)
            {
                granted.push(subscription.clone());
            } else {
                granted.extend(allowed().filter_map(|prefix| subscription.within(prefix)));
            }
        }
        granted.into_iter().collect()
    }

    fn may_name_as_replyto(&self, uri: &[u8]) -> bool {
        self.0.iter().any(|rule| any_covers(&rule.replyto, uri))
    }
}

/// A pattern would hear other clients' replies too.
fn is_for_own_replies(subscription: &Subscription) -> bool {
    is_for_replies(&subscription.uri) && !subscription.is_pattern()
}

fn any_covers(prefixes: &[String], uri: &[u8]) -> bool {
    prefixes.iter().any(|prefix| covers(prefix.as_bytes(), uri))
}
