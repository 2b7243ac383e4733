//! The bus's one way of treating bodies.

use std::borrow::Cow;

use fims_wire::seal::{self, Opener, Sealer};
use fims_wire::subscription::{ACCEPTED, Refusal};
use fims_wire::{Dialect, Frame, legacy};
use parking_lot::Mutex;

use crate::{Error, OwnedFrame};

#[derive(Clone, Debug)]
pub enum Scheme {
    Plain,
    Sealed(seal::Keys),
    Legacy(legacy::Key),
}

pub enum Encryptor {
    Plain,
    Sealed(Mutex<Sealer>),
    Legacy(legacy::Key),
}

pub enum Decryptor {
    Plain,
    Sealed(Opener),
    Legacy { key: legacy::Key, plain: Vec<u8> },
}

impl Scheme {
    pub fn encryptor(&self) -> Encryptor {
        match self {
            Self::Plain => Encryptor::Plain,
            Self::Sealed(keys) => Encryptor::Sealed(Mutex::new(Sealer::new(keys))),
            Self::Legacy(key) => Encryptor::Legacy(key.clone()),
        }
    }

    pub fn decryptor(&self) -> Decryptor {
        match self {
            Self::Plain => Decryptor::Plain,
            Self::Sealed(keys) => Decryptor::Sealed(Opener::new(keys)),
            Self::Legacy(key) => Decryptor::Legacy { key: key.clone(), plain: Vec::new() },
        }
    }

    pub fn list_for_broker<'a>(&self, list: &'a [u8]) -> Cow<'a, [u8]> {
        match self {
            Self::Legacy(key) => key.encrypt(list).into(),
            _ => list.into(),
        }
    }

    /// Reads the answer to a subscription list.
    pub fn read_subscription_answer(&self, body: &[u8]) -> Result<(), Error> {
        let is_text = |text: &[u8]| text.is_ascii() || text.starts_with(b"Invalid Uri: ");
        let is_plain_refusal = body == Refusal::Malformed.to_answer();
        let mismatch = |how| Err(Error::LegacyKeyMismatch(how));
        let text = match self {
            Self::Legacy(key) => match key.decrypt(body).filter(|text| is_text(text)) {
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
            false => Err(Error::Refused(String::from_utf8_lossy(&text).into_owned())),
        }
    }
}

impl Encryptor {
    /// The most that a body grows by.
    #[inline]
    pub fn overhead_bytes(&self) -> usize {
        match self {
            Self::Plain => 0,
            Self::Sealed(_) => seal::OVERHEAD_BYTES,
            Self::Legacy(_) => legacy::OVERHEAD_BYTES_MAX,
        }
    }

    /// Encodes the frame at the end of `packet`, which an error leaves as it was.
    #[inline(always)]
    pub fn append(&self, frame: Frame<'_>, packet: &mut Vec<u8>) -> Result<(), Error> {
        match self {
            Self::Plain => Ok(frame.append_to(packet, Dialect::Long)?),
            // A copy, or the plain case too would have to keep the frame in memory.
            _ => self.append_encrypted(Frame { ..frame }, packet),
        }
    }

    #[cold]
    #[inline(never)]
    fn append_encrypted(&self, frame: Frame<'_>, packet: &mut Vec<u8>) -> Result<(), Error> {
        frame.header(Dialect::Long)?;
        let mut append = |frame: Frame<'_>| Ok(frame.append_to(packet, Dialect::Long)?);
        match self {
            Self::Plain => append(frame),
            Self::Sealed(sealer) => {
                append(sealer.lock().seal(frame).map_err(std::io::Error::other)?)
            }
            Self::Legacy(key) => append(Frame { body: &key.encrypt(frame.body), ..frame }),
        }
    }
}

impl Decryptor {
    /// A copy with the plain body.
    pub fn open(&mut self, frame: Frame<'_>) -> Result<OwnedFrame, Error> {
        Ok(OwnedFrame::copy_of(Frame { body: self.decrypt(frame)?, ..frame }))
    }
    /// The plain body, which is never longer.
    #[cold]
    #[inline(never)]
    pub fn decrypt<'a>(&'a mut self, frame: Frame<'a>) -> Result<&'a [u8], Error> {
        let Frame { uri, process_name, .. } = frame;
        match self {
            Self::Plain => Ok(frame.body),
            Self::Sealed(opener) => opener.open(frame).map(|frame| frame.body).map_err(|cause| {
                Error::BadSeal { uri: uri.into(), process_name: process_name.into(), cause }
            }),
            Self::Legacy { key, plain } => {
                *plain = key.decrypt(frame.body).ok_or_else(|| Error::BadLegacyBody {
                    uri: uri.into(),
                    process_name: process_name.into(),
                })?;
                Ok(plain)
            }
        }
    }
}
