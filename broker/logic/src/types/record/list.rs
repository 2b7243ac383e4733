//! Subscriptions as a hand-over carries them.

use fims_wire::subscription;
use fims_wire::{FIELD_BYTES_MAX, uri};
use serde::{Deserialize, Serialize};

use super::{Invalid, require};
use crate::types::subscription::{Subscription, Subscriptions};

#[derive(Debug, Serialize, Deserialize)]
pub struct List(Vec<Entry>);

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Entry {
    /// A URI, and whether it hears only `pub`s.
    Plain(String, bool),
    /// The same, whether it is passive, and its group.
    Extended(String, bool, bool, Option<String>),
}

impl From<&Subscriptions> for List {
    fn from(subscriptions: &Subscriptions) -> Self {
        // Every field is named, so that a new one cannot be forgotten here.
        let entry = |one @ Subscription { uri: _, group, is_passive, pub_only }: &Subscription| {
            let uri = String::from_utf8_lossy(&one.path()).into_owned();
            match (*is_passive, group.as_deref().cloned()) {
                (false, None) => Entry::Plain(uri, *pub_only),
                (is_passive, group) => Entry::Extended(uri, *pub_only, is_passive, group),
            }
        };
        Self(subscriptions.iter().map(entry).collect())
    }
}

impl TryFrom<List> for Subscriptions {
    type Error = Invalid;

    fn try_from(list: List) -> Result<Self, Invalid> {
        let subscription = |entry| {
            let (path, pub_only, is_passive, group) = match entry {
                Entry::Plain(path, pub_only) => (path, pub_only, false, None),
                Entry::Extended(path, pub_only, is_passive, group) => {
                    (path, pub_only, is_passive, group)
                }
            };
            // Narrowed by an access rule, it can be longer than a field of a frame.
            let segments: Vec<_> = uri::segments(path.as_bytes()).collect();
            // The table recurses once for each segment.
            require(segments.len() <= FIELD_BYTES_MAX, "a subscription is too long")?;
            let is_sound =
                !path.contains('*') || subscription::Subscription::to(&path).check().is_ok();
            require(is_sound, "a subscription is no valid pattern")?;
            let (uri, group) = (segments.join(&b'/').into(), group.map(Into::into));
            Ok(Subscription { uri, group, is_passive, pub_only })
        };
        list.0.into_iter().map(subscription).collect()
    }
}
