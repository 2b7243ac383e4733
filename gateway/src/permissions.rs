//! What an admitted peer may put on the bus.

use std::fmt;

use fims_os::uri::is_safe_for_existing_clients;
use fims_wire::FIELD_BYTES_MAX;
use fims_wire::uri::{REPLY_PREFIX, covers};

pub struct Permissions {
    pub writable: Vec<String>,
}

impl Permissions {
    pub fn check_send(&self, method: &str, uri: &str, body: &[u8]) -> Result<(), &'static str> {
        match (method, body) {
            // One that is empty or too long is refused later, as a bad request.
            _ if (1..=FIELD_BYTES_MAX).contains(&uri.len())
                && !is_safe_for_existing_clients(uri.as_bytes()) =>
            {
                Err("a URI must have 1 to 63 slashes, or existing programs would crash")
            }
            // A peer that listens can learn where clients await their replies.
            _ if covers(REPLY_PREFIX.as_bytes(), uri.as_bytes()) => {
                Err("only replies go to /_reply")
            }
            _ if self.is_writable(uri.as_bytes()) => Ok(()),
            ("get", []) => Ok(()),
            // A program that awaits a reply takes the next body for it, whatever the method.
            ("get", _) => Err("a get may have a body only under a --writable prefix"),
            _ => Err("only a get may be sent outside the --writable prefixes"),
        }
    }

    /// To reply for a URI is to speak as its owner, which is no less than writing to it.
    pub fn is_writable(&self, uri: &[u8]) -> bool {
        self.writable.iter().any(|prefix| covers(prefix.as_bytes(), uri))
    }
}

impl fmt::Display for Permissions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.writable[..] {
            [] => formatter.write_str("only listen and get"),
            prefixes => {
                write!(formatter, "listen and get, and write under {}", prefixes.join(", "))
            }
        }
    }
}
