//! Reading the answer to a list of subscriptions.

use fims_os::text::name_invisible;
use fims_wire::subscription::{ACCEPTED, Refusal, Subscription};

use crate::Error;
use crate::cipher::Scheme;

const INVALID_URI: &str = "Invalid Uri: ";

pub fn read_subscription_answer(scheme: &Scheme, body: &[u8]) -> Result<(), Error> {
    let is_text = |text: &[u8]| text.is_ascii() || text.starts_with(INVALID_URI.as_bytes());
    let is_plain_refusal = body == Refusal::Malformed.to_answer();
    let mismatch = |how| Err(Error::LegacyKeyMismatch(how));
    let text = match scheme {
        Scheme::Legacy(key) => match key.decrypt(body).filter(|text| is_text(text)) {
            Some(text) => text,
            None if is_text(body) => return mismatch("this client has one, the broker none"),
            None => return mismatch("the broker has another"),
        },
        _ if is_plain_refusal || !is_text(body) => {
            return mismatch("the broker seems to have one, and this client has none");
        }
        _ => body.to_vec(),
    };
    match text == ACCEPTED {
        true => Ok(()),
        false => Err(Error::Refused(explained(&String::from_utf8_lossy(&text)))),
    }
}

/// The answer to a plain list is in the original's words, which give no cause.
fn explained(refusal: &str) -> String {
    let Some(uri) = refusal.strip_prefix(INVALID_URI) else { return refusal.into() };
    match (name_invisible(uri), Subscription::to(uri).check()) {
        (Some(character), _) => format!("{refusal} (it has {character})"),
        (None, Err(Refusal::InvalidPattern(_, why))) if !uri.ends_with(')') => {
            format!("{refusal} ({why})")
        }
        _ => refusal.into(),
    }
}
