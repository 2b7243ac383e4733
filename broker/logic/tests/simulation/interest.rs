//! What a subscription hears, worked out in the plainest way.

use fastrand::Rng;
use fims_wire::subscription::Subscription;

pub const URIS: [&str; 7] = ["/", "/a", "/a/b", "/a/b/c", "/ab", "/b", "/b/a"];

const PATTERNS: [&str; 5] = ["/*", "/*/a", "/*/b", "/a/*/c", "/*/*/*"];
const PRESENCE: [&str; 3] = ["/_bus", "/_bus/clients/*/3", "/_bus/clients/sim"];

/// What a run's clients ask for. Each has all of those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Repertoire {
    Plain,
    /// Patterns, passive subscriptions, last values and looking for a responder.
    Extended,
    /// Groups and presence too, for runs in which nothing is shed. A gap would not say which member
    /// had been picked.
    All,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Interest {
    pub uri: &'static str,
    pub pub_only: bool,
    pub is_passive: bool,
    pub wants_last_values: bool,
    pub group: Option<&'static str>,
}

impl Interest {
    pub fn plain(rng: &mut Rng) -> Self {
        Self { uri: rng.choice(URIS).unwrap(), pub_only: rng.usize(..4) == 0, ..Self::default() }
    }

    /// `group` is the only one that its client ever joins.
    pub fn extended(rng: &mut Rng, repertoire: Repertoire, group: &'static str) -> Self {
        let (plain, has_all) = (Self::plain(rng), repertoire == Repertoire::All);
        let uri = match rng.usize(..8) {
            0..3 => rng.choice(PATTERNS).unwrap(),
            3 if has_all => rng.choice(PRESENCE).unwrap(),
            _ => plain.uri,
        };
        let group = (has_all && rng.bool()).then_some(group);
        let is_passive = group.is_none() && rng.usize(..3) == 0;
        Self { uri, group, is_passive, wants_last_values: rng.usize(..4) == 0, ..plain }
    }

    pub fn hears(&self, method: &str, uri: &str) -> bool {
        is_at_or_below(self.uri, uri)
            && (method == "pub" || !self.pub_only)
            && (self.uri.starts_with("/_bus") || !uri.starts_with("/_bus"))
    }

    pub fn to_plain(self) -> Subscription<'static> {
        Subscription { pub_only: self.pub_only, ..Subscription::to(self.uri) }
    }

    pub fn to_extended(self) -> Subscription<'static> {
        let mut entry = self.to_plain();
        (entry.is_passive, entry.wants_last_values) = (self.is_passive, self.wants_last_values);
        entry.group = self.group.map(str::as_bytes);
        entry
    }
}

pub fn is_at_or_below(pattern: &str, uri: &str) -> bool {
    let [wanted, given] = [pattern, uri]
        .map(|it| it.split('/').filter(|segment| !segment.is_empty()).collect::<Vec<_>>());
    wanted.len() <= given.len() && wanted.iter().zip(given).all(|(&a, b)| a == "*" || a == b)
}
