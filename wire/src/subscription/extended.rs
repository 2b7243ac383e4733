//! Lists whose entries can be patterns, passive, in a queue group, or ask for last values.
//!
//! Such a list begins with a zero, so a broker that does not know it takes it for an empty one,
//! refuses it, and changes nothing.
//!
//! ```
//! use fims_wire::subscription::{Subscription, extended};
//!
//! let wanted = [
//!     Subscription::to("/components/*/soc").with_last_values(),
//!     Subscription::to("/jobs").group("workers"),
//! ];
//! assert_eq!(extended::parse(&extended::encode(&wanted)?), Ok(wanted.to_vec()));
//! # Ok::<(), fims_wire::subscription::EncodeError>(())
//! ```

use super::{EncodeError, Refusal, Subscription};
use crate::FieldTooLong;

const PUB_ONLY: u8 = 1;
const PASSIVE: u8 = 2;
const LAST_VALUES: u8 = 4;
const GROUP: u8 = 8;

/// Reads and validates a whole list.
pub fn parse(body: &[u8]) -> Result<Vec<Subscription<'_>>, Refusal<'_>> {
    let [0, count @ 1..=u8::MAX, rest @ ..] = body else { return Err(Refusal::Malformed) };
    let mut rest = rest;
    let list: Option<Vec<_>> = (0..*count).map(|_| take_entry(&mut rest)).collect();
    let list = list.filter(|_| rest.is_empty()).ok_or(Refusal::Malformed)?;
    list.iter().try_for_each(Subscription::check).map(|()| list)
}

/// Writes a list. Whether its entries are valid is left for the broker to say.
pub fn encode(list: &[Subscription<'_>]) -> Result<Vec<u8>, EncodeError> {
    let count = u8::try_from(list.len()).map_err(|_| EncodeError::TooMany(list.len()))?;
    let mut body = vec![0, count];
    for entry in list {
        let flags = (u8::from(entry.pub_only) * PUB_ONLY)
            | (u8::from(entry.is_passive) * PASSIVE)
            | (u8::from(entry.wants_last_values) * LAST_VALUES)
            | (u8::from(entry.group.is_some()) * GROUP);
        body.extend([flags, FieldTooLong::check("uri", entry.uri)?]);
        body.extend(entry.uri);
        if let Some(name) = entry.group {
            body.push(FieldTooLong::check("group", name)?);
            body.extend(name);
        }
    }
    Ok(body)
}

fn take_entry<'a>(rest: &mut &'a [u8]) -> Option<Subscription<'a>> {
    let flags = *rest.split_off_first()?;
    let mut take_text = || rest.split_off_first().and_then(|&bytes| rest.split_off(..bytes.into()));
    let entry = Subscription {
        uri: take_text()?,
        pub_only: flags & PUB_ONLY != 0,
        is_passive: flags & PASSIVE != 0,
        wants_last_values: flags & LAST_VALUES != 0,
        group: if flags & GROUP != 0 { Some(take_text()?) } else { None },
    };
    (flags < 2 * GROUP).then_some(entry)
}
