use std::fmt;
use std::ops::Range;

use super::cipher::{Cipher, Tag};
use super::{AssociatedData, KeyId, Keys, Preamble, Salt, TAG_BYTES, copy, room};
use crate::{Dialect, Frame};

/// The first byte of a salt is random, and chooses its set in the cache.
const SETS: usize = 256;
const KEYS_PER_SET: usize = 4;

/// Why a body is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// It does not begin as a sealed body does.
    #[error("it is not sealed")]
    NotSealed,
    /// It claims a format that this release does not know.
    #[error("it is sealed in version {0} of the format, which this program does not know")]
    UnknownVersion(u8),
    /// It names a key that is not loaded.
    #[error("it is sealed with the key {0}, which is not loaded")]
    UnknownKey(KeyId),
    /// The body, or a string of its frame, is not what was sealed.
    #[error("it has been altered")]
    Altered,
    /// It is a command that has been accepted before.
    #[error("it repeats a command that has been accepted before")]
    Repeated,
    /// It is a command so old that a repeat could not be told from the first.
    #[error(
        "it is a command that was sealed before this program connected, or too long ago to rule \
         out a repeat; if it is new, the sender's clock is behind"
    )]
    TooOld,
}

/// Opens what any [`Sealer`](super::Sealer) with one of its keys has sealed. It keeps up to 1,024
/// derived keys, and only those that have opened a body, so forgeries cannot push any out.
/// It opens a body of any age, any number of times, so a receiver needs a
/// [`ReplayGuard`](super::ReplayGuard) too.
pub struct Opener {
    ciphers: Ciphers,
    plain: Vec<u8>,
}

struct Ciphers {
    keys: Keys,
    cache: Vec<Vec<Derived>>,
}

struct Derived {
    origin: (KeyId, Salt),
    cipher: Cipher,
}

impl Opener {
    /// An opener with all of the keys.
    pub fn new(keys: &Keys) -> Self {
        let cache = std::iter::repeat_with(Vec::new).take(SETS).collect();
        Self { ciphers: Ciphers { keys: keys.clone(), cache }, plain: Vec::new() }
    }

    /// The frame with its plain body.
    pub fn open<'a>(&'a mut self, frame: Frame<'a>) -> Result<Frame<'a>, OpenError> {
        let mut bound = AssociatedData::new();
        let (preamble, ciphertext, tag) = split(&frame, &mut bound)?;
        let body = room(&mut self.plain, ciphertext.len());
        copy(ciphertext, body);
        self.ciphers.decrypt((preamble, &bound), body, tag)?;
        Ok(Frame { body, ..frame })
    }

    /// Opens the body of an encoded frame where it lies, and gives the place of the plain one. The
    /// rest of the frame stays as it is, which is all that a guard looks at.
    pub fn open_in_place(&mut self, encoded: &mut [u8]) -> Result<Range<usize>, OpenError> {
        let frame = Frame::parse(encoded, Dialect::Long).map_err(|_| OpenError::Altered)?;
        let mut bound = AssociatedData::new();
        let (preamble, ciphertext, tag) = split(&frame, &mut bound)?;
        let end = encoded.len() - TAG_BYTES;
        let place = end - ciphertext.len()..end;
        self.ciphers.decrypt((preamble, &bound), &mut encoded[place.clone()], tag)?;
        Ok(place)
    }
}

#[inline]
fn split<'a>(
    frame: &Frame<'a>,
    bound: &mut AssociatedData,
) -> Result<(Preamble, &'a [u8], Tag), OpenError> {
    let (preamble, rest) = Preamble::split_first(frame.body)?;
    let (ciphertext, tag) = rest.split_last_chunk().ok_or(OpenError::Altered)?;
    preamble.bind(frame, bound).map_err(|_| OpenError::Altered)?;
    Ok((preamble, ciphertext, *tag))
}

impl Ciphers {
    #[inline]
    fn decrypt(
        &mut self,
        (preamble, bound): (Preamble, &[u8]),
        text: &mut [u8],
        tag: Tag,
    ) -> Result<(), OpenError> {
        let mut decrypt = |cipher: &Cipher| {
            cipher
                .decrypt(preamble.nonce(), bound, text, tag)
                .then_some(())
                .ok_or(OpenError::Altered)
        };
        let origin = (preamble.key, preamble.salt);
        let set = &mut self.cache[usize::from(preamble.salt.0[0])];
        if let Some(derived) = set.iter().find(|derived| derived.origin == origin) {
            return decrypt(&derived.cipher);
        }
        let key = self.keys.find(preamble.key).ok_or(OpenError::UnknownKey(preamble.key))?;
        let cipher = key.derive(&preamble.salt);
        decrypt(&cipher)?;
        set.truncate(KEYS_PER_SET - 1);
        set.insert(0, Derived { origin, cipher });
        Ok(())
    }
}

impl fmt::Debug for Opener {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Opener").field("keys", &self.ciphers.keys).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seal::Sealer;

    #[test]
    fn the_cache_is_bounded_and_takes_only_keys_that_have_opened_a_body() {
        let keys = Keys::parse(&[b'7'; 64]).unwrap();
        let mut opener = Opener::new(&keys);
        let cached = |opener: &Opener| opener.ciphers.cache.iter().map(Vec::len).sum::<usize>();
        for _ in 0..3000 {
            let mut sealer = Sealer::new(&keys);
            let sealed = sealer.seal(Frame::default()).unwrap();
            let before = cached(&opener);
            assert!(opener.open(Frame { uri: b"/forged", ..sealed }).is_err());
            assert_eq!(cached(&opener), before);
            assert!(opener.open(sealed).is_ok());
        }
        assert!((900..=1024).contains(&cached(&opener)));
    }
}
