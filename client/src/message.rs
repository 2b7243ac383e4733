use std::time::Instant;

use fims_wire::Frame;

use crate::Error;
use crate::deadline::Deadline;

/// A message to send. It borrows its parts, which may be text or bytes.
///
/// ```
/// # use fims_client::Message;
/// let request = Message::new("set", "/site/mode").body(r#"{"value":2}"#).replyto("/me");
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Message<'a> {
    frame: Frame<'a>,
    pub(crate) expires_at: Option<Instant>,
}

impl<'a> Message<'a> {
    /// A message with no body. Usual methods are `pub`, `set`, `get`, `post` and `del`.
    #[inline]
    pub fn new(
        method: &'a (impl AsRef<[u8]> + ?Sized),
        uri: &'a (impl AsRef<[u8]> + ?Sized),
    ) -> Self {
        let frame = Frame { method: method.as_ref(), uri: uri.as_ref(), ..Frame::default() };
        Self { frame, expires_at: None }
    }

    /// A reply with no body: a `set` to the request's replyto, under its username.
    pub fn reply_to(request: &Frame<'a>) -> Result<Self, Error> {
        match request.replyto {
            [] => Err(Error::MissingField("request's replyto")),
            uri => Ok(Self::new("set", uri).username(request.username)),
        }
    }

    /// Sets the body, which the broker never looks at.
    #[inline]
    pub fn body(self, body: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { frame: Frame { body: body.as_ref(), ..self.frame }, ..self }
    }

    /// Asks for a `set` to this URI in reply. Subscribe to it first, or use
    /// [`request`](crate::Sender::request), which does both.
    #[inline]
    pub fn replyto(self, replyto: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { frame: Frame { replyto: replyto.as_ref(), ..self.frame }, ..self }
    }

    /// Says on whose behalf the message is sent. Nothing checks it.
    #[inline]
    pub fn username(self, username: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { frame: Frame { username: username.as_ref(), ..self.frame }, ..self }
    }

    /// Sends it under another name than the client's own, as when replaying.
    #[inline]
    pub fn process_name(self, process_name: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { frame: Frame { process_name: process_name.as_ref(), ..self.frame }, ..self }
    }

    /// Has it expire then, so that it is skipped wherever it still waits. Of several deadlines the
    /// earliest holds, and a [request](crate::Sender::request) adds that of its time-out. A `pub`
    /// does not expire so, nor does anything without [`Features::EXPIRY`](crate::Features::EXPIRY).
    #[inline]
    pub fn deadline(self, deadline: Instant) -> Self {
        Self { expires_at: Some(self.expires_at.map_or(deadline, |it| it.min(deadline))), ..self }
    }

    /// As a request with this replyto, whose sender gives up at the deadline.
    pub(crate) fn requesting(self, replyto: &'a str, deadline: Deadline) -> Self {
        deadline.instant().into_iter().fold(self.replyto(replyto), Self::deadline)
    }

    /// Fails as a send would on any broker: for a field that is missing, reserved or too long.
    pub fn check(&self) -> Result<(), Error> {
        Ok(self.signed(b"")?.header(fims_wire::Dialect::Long).map(drop)?)
    }

    /// The frame, if a broker would route it.
    #[inline(always)]
    pub(crate) fn signed(&self, process_name: &'a [u8]) -> Result<Frame<'a>, Error> {
        match self.frame {
            Frame { method: [], .. } => Err(Error::MissingField("method")),
            Frame { uri: [], .. } => Err(Error::MissingField("uri")),
            frame if frame.is_for_broker() => Err(Error::ReservedMethod),
            frame @ Frame { process_name: [], .. } => Ok(Frame { process_name, ..frame }),
            frame => Ok(frame),
        }
    }
}
