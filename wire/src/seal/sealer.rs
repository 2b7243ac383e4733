use std::fmt;

use super::cipher::Cipher;
use super::salt::{Salt, ticks_now};
use super::{AssociatedData, Keys, OVERHEAD_BYTES, PREAMBLE_BYTES, Preamble, copy, room};
use crate::{FieldTooLong, Frame};

/// AES blocks in one era, 64 GiB. Each message takes at least one, so its count fits too.
const BLOCKS_MAX: u64 = 1 << 32;

/// Why a body was not sealed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SealError {
    /// The frame could not be encoded either.
    #[error(transparent)]
    FieldTooLong(#[from] FieldTooLong),
    /// The system gave no random bytes, or cannot report a `fork`.
    #[error("no fresh salt could be drawn")]
    NoSalt,
}

/// Seals bodies under a key that no other sealer has. It draws a new salt after `fork`, and it
/// cannot be cloned, since either would repeat nonces.
///
/// ```compile_fail
/// fn twin(sealer: &fims_wire::seal::Sealer) -> fims_wire::seal::Sealer {
///     sealer.clone()
/// }
/// ```
pub struct Sealer {
    keys: Keys,
    era: Option<Era>,
    sealed: Vec<u8>,
}

/// The life of one random name, through which the count runs on.
struct Era {
    next: Preamble,
    cipher: Cipher,
    blocks_left: u64,
    fork: forkguard::Guard,
}

impl Sealer {
    /// A sealer with the first of the keys.
    pub fn new(keys: &Keys) -> Self {
        Self { keys: keys.clone(), era: None, sealed: Vec::new() }
    }

    /// The frame with its body sealed, also if that is empty.
    pub fn seal<'a>(&'a mut self, frame: Frame<'a>) -> Result<Frame<'a>, SealError> {
        let blocks = frame.body.len().div_ceil(16) as u64 + 1;
        self.era.take_if(|era| era.fork.detected_fork() || era.blocks_left < blocks);
        let era = match &mut self.era {
            Some(era) => era,
            none => none.insert(Era::begin(&self.keys)?),
        };
        // Only a command's age matters, so a `pub` is spared the clock.
        if !frame.is_pub() {
            era.set_time(&self.keys, ticks_now());
        }
        let (preamble, mut bound) = (era.next, AssociatedData::new());
        preamble.bind(&frame, &mut bound)?;
        era.next.count = preamble.count.wrapping_add(1);
        era.blocks_left -= blocks;

        let body = room(&mut self.sealed, frame.body.len() + OVERHEAD_BYTES);
        let (clear, rest) = body.split_at_mut(PREAMBLE_BYTES);
        let (ciphertext, tag) = rest.split_at_mut(frame.body.len());
        clear.copy_from_slice(&bound[..PREAMBLE_BYTES]);
        copy(frame.body, ciphertext);
        tag.copy_from_slice(&era.cipher.encrypt(preamble.nonce(), &bound, ciphertext));
        Ok(Frame { body, ..frame })
    }
}

impl Era {
    #[cold]
    fn begin(keys: &Keys) -> Result<Self, SealError> {
        let fork = forkguard::Guard::try_new().map_err(|_| SealError::NoSalt)?;
        let salt = Salt::new(getrandom::u64().map_err(|_| SealError::NoSalt)?, ticks_now());
        let key = keys.sealing();
        let next = Preamble { key: key.id, salt, count: 0 };
        Ok(Self { next, cipher: key.derive(&salt), blocks_left: BLOCKS_MAX, fork })
    }

    /// A clock that is set back repeats a salt, but never a count.
    fn set_time(&mut self, keys: &Keys, ticks: i64) {
        let salt = Salt::new(self.next.salt.sender(), ticks);
        if salt != self.next.salt {
            (self.next.salt, self.cipher) = (salt, keys.sealing().derive(&salt));
        }
    }
}

impl fmt::Debug for Sealer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Sealer").field("keys", &self.keys).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_salt_is_drawn_before_the_count_repeats() {
        let mut sealer = Sealer::new(&Keys::parse(&[b'7'; 64]).unwrap());
        let seal = |sealer: &mut Sealer| {
            Preamble::split_first(sealer.seal(Frame::default()).unwrap().body).unwrap().0
        };
        let first = seal(&mut sealer);
        let era = sealer.era.as_mut().unwrap();
        assert_eq!(u64::from(era.next.count) + era.blocks_left, 1 << 32);
        (era.next.count, era.blocks_left) = (u32::MAX, 1);
        let (last, fresh) = (seal(&mut sealer), seal(&mut sealer));
        assert_eq!((last.salt.sender(), last.count), (first.salt.sender(), u32::MAX));
        assert!(fresh.salt.sender() != first.salt.sender() && fresh.count == 0);
    }

    #[test]
    fn a_command_has_the_time_of_its_sealing_however_old_its_sealer_is() {
        let keys = Keys::parse(&[b'7'; 64]).unwrap();
        let (mut sealer, mut opener) = (Sealer::new(&keys), crate::seal::Opener::new(&keys));
        sealer.seal(Frame::default()).unwrap();
        sealer.era.as_mut().unwrap().set_time(&keys, 5);
        let before = ticks_now();
        for (count, method, times) in [(1, b"pub", 5..6), (2, b"set", before..before + 600)] {
            let sealed = sealer.seal(Frame { method, ..Frame::default() }).unwrap();
            let preamble = Preamble::split_first(sealed.body).unwrap().0;
            assert!(times.contains(&preamble.salt.ticks().unwrap()) && preamble.count == count);
            opener.open(sealed).unwrap();
        }
    }
}
