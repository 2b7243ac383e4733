//! How bodies are encrypted. A client does all of this by itself, so it is only for a program that
//! moves frames in some other way too.

use std::borrow::Cow;
use std::sync::Arc;

use fims_wire::seal::{self, OpenError, Opener, ReplayGuard, Sealer};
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
        frame.header(Dialect::Long)?;
        let mut append = |frame: Frame<'_>| Ok(frame.append_to(packet, Dialect::Long)?);
        match &self.0 {
            Encryption::Plain => append(frame),
            Encryption::Sealed(sealers, keys) => {
                let mut seal = |sealer: &mut Sealer| {
                    append(sealer.seal(frame).map_err(std::io::Error::other)?)
                };
                match sealers.iter().find_map(Mutex::try_lock) {
                    Some(mut sealer) => seal(&mut sealer),
                    None => seal(&mut Sealer::new(keys)),
                }
            }
            Encryption::Legacy(key) => append(Frame { body: &key.encrypt(frame.body), ..frame }),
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

    /// For a frame at one of this client's reply URIs.
    pub(crate) fn decrypt_reply<'a>(&'a mut self, frame: Frame<'a>) -> Result<&'a [u8], Error> {
        self.decrypt_if(frame, ReplayGuard::admit_reply)
    }

    fn decrypt_if<'a>(
        &'a mut self,
        frame: Frame<'a>,
        admit: fn(&mut ReplayGuard, &Frame<'_>) -> Result<(), OpenError>,
    ) -> Result<&'a [u8], Error> {
        let Frame { uri, process_name, .. } = frame;
        match &mut self.0 {
            Decryption::Plain => Ok(frame.body),
            Decryption::Sealed(opener, guard) => {
                let refusal = |cause| Error::BadSeal {
                    uri: uri.into(),
                    process_name: process_name.into(),
                    cause,
                };
                let body = opener.open(frame).map_err(refusal)?.body;
                // A `pub` is spared the lock.
                if let Some(guard) = guard.as_ref().filter(|_| !frame.is_pub()) {
                    admit(&mut guard.lock(), &frame).map_err(refusal)?;
                }
                Ok(body)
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
