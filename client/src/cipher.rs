//! How bodies are encrypted. A client does all of this by itself, so it is only for a program that
//! moves frames in some other way too.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use fims_wire::seal::{self, OpenError, Opener, ReplayGuard, SealError, Sealer};
use fims_wire::{Dialect, Frame, legacy};
use parking_lot::Mutex;

use crate::Error;

/// A send never waits for a sealer, which the thread that it has interrupted may hold, or one that a
/// fork has left behind. If all of these are taken it makes its own, at some cost to each receiver.
const SEALERS: usize = 8;

/// A bus's one way of treating bodies, with its key.
#[derive(Clone, Debug)]
pub enum Scheme {
    /// They are left as they are.
    Plain,
    /// They are sealed.
    Sealed(seal::Keys),
    /// They are encrypted as the original does it.
    Legacy(legacy::Key),
}

/// Encodes frames with their bodies encrypted.
pub struct Encryptor(Encryption);

enum Encryption {
    Plain,
    Sealed(Box<[Mutex<Sealer>; SEALERS]>, seal::Keys),
    Legacy(legacy::Key),
}

/// Decrypts bodies. On its own it does not refuse a repeated command, as a client does.
pub struct Decryptor(Decryption);

enum Decryption {
    Plain,
    Sealed(Opener, Option<Arc<Mutex<ReplayGuard>>>),
    Legacy { key: legacy::Key, plain: Vec<u8> },
}

impl Scheme {
    /// An encryptor with this key.
    pub fn encryptor(&self) -> Encryptor {
        Encryptor(match self {
            Self::Plain => Encryption::Plain,
            Self::Sealed(keys) => Encryption::Sealed(
                Box::new(std::array::from_fn(|_| Sealer::new(keys).into())),
                keys.clone(),
            ),
            Self::Legacy(key) => Encryption::Legacy(key.clone()),
        })
    }

    /// A decryptor with this key.
    pub fn decryptor(&self) -> Decryptor {
        self.guarded_decryptor(None)
    }

    /// All the decryptors of one client share a guard.
    pub(crate) fn guarded_decryptor(&self, guard: Option<Arc<Mutex<ReplayGuard>>>) -> Decryptor {
        Decryptor(match self {
            Self::Plain => Decryption::Plain,
            Self::Sealed(keys) => Decryption::Sealed(Opener::new(keys), guard),
            Self::Legacy(key) => Decryption::Legacy { key: key.clone(), plain: Vec::new() },
        })
    }

    pub(crate) fn list_for_broker<'a>(&self, list: &'a [u8]) -> Cow<'a, [u8]> {
        match self {
            Self::Legacy(key) => key.encrypt(list).into(),
            _ => list.into(),
        }
    }
}

impl Encryptor {
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        matches!(self.0, Encryption::Plain)
    }

    /// The most that a body grows by.
    #[inline]
    pub fn overhead_bytes(&self) -> usize {
        match &self.0 {
            Encryption::Plain => 0,
            Encryption::Sealed(..) => seal::OVERHEAD_BYTES,
            Encryption::Legacy(_) => legacy::OVERHEAD_BYTES_MAX,
        }
    }

    /// Encodes the frame at the end of `packet`, which an error leaves as it was.
    #[inline(always)]
    pub fn append(&self, frame: Frame<'_>, packet: &mut Vec<u8>) -> Result<(), Error> {
        match &self.0 {
            Encryption::Plain => Ok(frame.append_to(packet, Dialect::Long)?),
            // A copy, or the plain case too would have to keep the frame in memory.
            _ => self.append_encrypted(Frame { ..frame }, packet),
        }
    }

    #[cold]
    #[inline(never)]
    fn append_encrypted(&self, frame: Frame<'_>, packet: &mut Vec<u8>) -> Result<(), Error> {
        self.with_encrypted(frame, |frame| Ok(frame.append_to(packet, Dialect::Long)?))
    }

    /// Lends out the frame with its body encrypted. That is done in private memory, since the broker
    /// could read a plain body that lay in a lane for a moment.
    #[inline(never)]
    pub(crate) fn with_encrypted(
        &self,
        frame: Frame<'_>,
        take: impl FnOnce(&Frame<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        match &self.0 {
            Encryption::Plain => take(&frame),
            Encryption::Sealed(sealers, keys) => {
                let (mut shared, mut own) = (sealers.iter().find_map(Mutex::try_lock), None);
                let sealer = match &mut shared {
                    Some(sealer) => &mut **sealer,
                    None => own.insert(Sealer::new(keys)),
                };
                take(&sealer.seal(frame).map_err(|error| match error {
                    SealError::FieldTooLong(error) => Error::from(error),
                    error => std::io::Error::other(error).into(),
                })?)
            }
            Encryption::Legacy(key) => take(&Frame { body: &key.encrypt(frame.body), ..frame }),
        }
    }
}

impl Decryptor {
    /// Whether it leaves bodies as they are.
    #[inline]
    pub fn is_plain(&self) -> bool {
        matches!(self.0, Decryption::Plain)
    }

    /// The plain body, which is never longer.
    #[cold]
    #[inline(never)]
    pub fn decrypt<'a>(&'a mut self, frame: Frame<'a>) -> Result<&'a [u8], Error> {
        self.decrypt_if(frame, ReplayGuard::admit)
    }

    /// Decrypts the body of an encoded frame where it lies, and gives the place of the plain one.
    pub(crate) fn decrypt_in_place(&mut self, encoded: &mut [u8]) -> Result<Range<usize>, Error> {
        let Decryption::Sealed(opener, guard) = &mut self.0 else {
            let frame = Frame::parse(encoded, Dialect::Long)?;
            let (start, body) = (encoded.len() - frame.body.len(), self.decrypt(frame)?.to_vec());
            encoded[start..][..body.len()].copy_from_slice(&body);
            return Ok(start..start + body.len());
        };
        let opened = opener.open_in_place(encoded);
        let frame = Frame::parse(encoded, Dialect::Long)?;
        admitted(opened, &frame, guard.as_deref(), ReplayGuard::admit)
    }

    /// For a frame at one of this client's reply URIs.
    pub(crate) fn decrypt_reply<'a>(&'a mut self, frame: Frame<'a>) -> Result<&'a [u8], Error> {
        self.decrypt_if(frame, ReplayGuard::admit_reply)
    }

    fn decrypt_if<'a>(&'a mut self, frame: Frame<'a>, admit: Admit) -> Result<&'a [u8], Error> {
        let Frame { uri, process_name, .. } = frame;
        match &mut self.0 {
            Decryption::Plain => Ok(frame.body),
            Decryption::Sealed(opener, guard) => {
                admitted(opener.open(frame).map(|it| it.body), &frame, guard.as_deref(), admit)
            }
            Decryption::Legacy { key, plain } => {
                *plain = key.decrypt(frame.body).ok_or_else(|| Error::BadLegacyBody {
                    uri: uri.into(),
                    process_name: process_name.into(),
                })?;
                Ok(plain)
            }
        }
    }
}

type Admit = fn(&mut ReplayGuard, &Frame<'_>) -> Result<(), OpenError>;

/// What has come of opening a sealed frame, unless the guard refuses that.
#[inline]
fn admitted<T>(
    opened: Result<T, OpenError>,
    sealed: &Frame<'_>,
    guard: Option<&Mutex<ReplayGuard>>,
    admit: Admit,
) -> Result<T, Error> {
    // A `pub` is spared the lock.
    let guard = guard.filter(|_| !sealed.is_pub());
    let admit = |body| guard.map_or(Ok(()), |it| admit(&mut it.lock(), sealed)).map(|()| body);
    opened.and_then(admit).map_err(|cause| Error::BadSeal {
        uri: sealed.uri.into(),
        process_name: sealed.process_name.into(),
        cause,
    })
}
