//! Who may do what. Rules only ever allow, so their order does not matter.

use std::sync::Arc;

use fims_wire::Frame;
use fims_wire::uri::{covers, segments};

use super::Credentials;
use super::session::{Interest, sorted};

/// Where the client library awaits replies, each connection under a name that cannot be guessed.
const REPLIES: &[u8] = b"/_reply";

/// Some peers, and what they may do. URIs are prefixes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rule {
    pub is_for_everyone: bool,
    pub uids: Vec<u32>,
    pub gids: Vec<u32>,
    pub subscribe: Vec<String>,
    pub send: Vec<String>,
    /// Those that `send` allows, if not all.
    pub methods: Option<Vec<String>>,
    pub replyto: Vec<String>,
    pub may_read_stats: bool,
}

/// The rules that apply to one peer.
pub struct Permit(Vec<Arc<Rule>>);

impl Permit {
    pub fn new(rules: &[Arc<Rule>], Credentials { uid, gid, .. }: Credentials) -> Self {
        let applies = |rule: &Rule| {
            rule.is_for_everyone || rule.uids.contains(&uid) || rule.gids.contains(&gid)
        };
        Self(rules.iter().filter(|rule| applies(rule)).cloned().collect())
    }

    pub fn may_read_stats(&self) -> bool {
        self.0.iter().any(|rule| rule.may_read_stats)
    }

    /// Says what is not allowed.
    pub fn check_send(&self, frame: &Frame<'_>) -> Result<(), &'static str> {
        let has_method =
            |methods: &Vec<String>| methods.iter().any(|method| method.as_bytes() == frame.method);
        let allows = |rule: &Rule| {
            any_covers(&rule.send, frame.uri) && rule.methods.as_ref().is_none_or(has_method)
        };
        if !self.0.iter().any(|rule| allows(rule)) {
            Err("no rule lets it send that")
        } else if !frame.replyto.is_empty() && !self.may_name_as_replyto(frame.replyto) {
            Err("no rule lets it name that replyto")
        } else {
            Ok(())
        }
    }

    /// The first subscription of which nothing at all may be heard. One for replies passes, since
    /// the client library holds it in place of an empty list.
    pub fn first_denied<'a>(&self, asked: &'a [Interest]) -> Option<&'a Interest> {
        asked.iter().find(|one| {
            !is_for_replies(&one.uri) && self.narrow(std::slice::from_ref(one)).is_empty()
        })
    }

    /// The parts of these subscriptions that may be heard.
    pub fn narrow(&self, asked: &[Interest]) -> Vec<Interest> {
        let allowed = || self.0.iter().flat_map(|rule| &rule.subscribe).map(String::as_bytes);
        let mut granted = Vec::new();
        for interest in asked {
            let uri = &*interest.uri;
            if allowed().any(|prefix| covers(prefix, uri))
                || is_for_replies(uri) && self.may_name_as_replyto(uri)
            {
                granted.push(interest.clone());
            } else {
                let below = allowed().filter(|prefix| covers(uri, prefix));
                granted.extend(below.map(|prefix| Interest::new(prefix, interest.pub_only)));
            }
        }
        sorted(granted)
    }

    fn may_name_as_replyto(&self, uri: &[u8]) -> bool {
        self.0.iter().any(|rule| any_covers(&rule.replyto, uri))
    }
}

fn any_covers(prefixes: &[String], uri: &[u8]) -> bool {
    prefixes.iter().any(|prefix| covers(prefix.as_bytes(), uri))
}

fn is_for_replies(uri: &[u8]) -> bool {
    covers(REPLIES, uri) && segments(uri).nth(1).is_some()
}
