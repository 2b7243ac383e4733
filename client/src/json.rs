//! Bodies to and from JSON.

use serde::{Deserialize, Serialize};

use crate::{Error, Incoming, OwnedFrame};

/// A value as a JSON body.
///
/// ```
/// # use fims_client::{Message, json};
/// let body = json(&[("kw", 500)].into_iter().collect::<std::collections::HashMap<_, _>>())?;
/// let message = Message::new("set", "/ess/1").body(&body);
/// # assert_eq!(body, br#"{"kw":500}"#);
/// # Ok::<(), fims_client::Error>(())
/// ```
pub fn json(value: &(impl Serialize + ?Sized)) -> Result<Vec<u8>, Error> {
    serde_json::to_vec(value).map_err(|cause| Error::Json(cause.into()))
}

fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Error> {
    serde_json::from_slice(body).map_err(|cause| Error::Json(cause.into()))
}

impl<'a> Incoming<'a> {
    /// Reads the body as JSON.
    pub fn json<T: Deserialize<'a>>(&self) -> Result<T, Error> {
        parse(self.body)
    }
}

impl OwnedFrame {
    /// Reads the body as JSON.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        parse(self.body())
    }
}
