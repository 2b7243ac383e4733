//! Sealed bodies: AES-256-GCM over the body, bound to the frame's readable strings.
//!
//! A site shares one key and sends too many messages for random nonces under it. So each
//! [`Sealer`] derives a key of its own from a random salt and counts its nonces, and every sealed
//! body carries that salt and count. The salt also holds the time, by which a [`ReplayGuard`]
//! accepts each command once.
//!
//! ```
//! use fims_wire::Frame;
//! use fims_wire::seal::{Keys, OpenError, Opener, Sealer};
//!
//! # let key_file = "5f".repeat(32).into_bytes();
//! let keys = Keys::parse(&key_file)?;
//! let (mut sealer, mut opener) = (Sealer::new(&keys), Opener::new(&keys));
//!
//! let sealed = sealer.seal(Frame { uri: b"/ess/1/kw", body: b"500", ..Frame::default() })?;
//! assert_eq!(opener.open(sealed)?.body, b"500");
//! assert_eq!(opener.open(Frame { uri: b"/ess/2/kw", ..sealed }), Err(OpenError::Altered));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cipher;
mod keys;
mod opener;
mod replay;
mod salt;
mod sealer;

use arrayvec::ArrayVec;

use self::cipher::Nonce;
pub use self::keys::{KeyFileError, KeyId, Keys};
pub use self::opener::{OpenError, Opener};
pub use self::replay::ReplayGuard;
use self::salt::{SALT_BYTES, Salt};
pub use self::sealer::{SealError, Sealer};
use crate::{Dialect, FIELD_BYTES_MAX, FieldTooLong, Frame};

/// The environment variable that names a key file, and so turns sealing on.
pub const KEY_FILE_VARIABLE: &str = "FIMS_KEY_FILE";

/// How much longer a sealed body is than its plain one.
pub const OVERHEAD_BYTES: usize = PREAMBLE_BYTES + TAG_BYTES;

/// No UTF-8 text begins with this.
const MAGIC: [u8; 4] = *b"\xf5FIM";
const VERSION: u8 = 1;
const PREAMBLE_BYTES: usize = MAGIC.len() + 1 + 4 + SALT_BYTES + 4;
const TAG_BYTES: usize = 16;

/// Whether the body claims to be sealed, in any version. Only a key can tell if it really is.
pub fn is_sealed(body: &[u8]) -> bool {
    body.starts_with(&MAGIC)
}

/// What stands in the clear ahead of the ciphertext.
#[derive(Clone, Copy)]
struct Preamble {
    key: KeyId,
    salt: Salt,
    count: u32,
}

type AssociatedData = ArrayVec<u8, { PREAMBLE_BYTES + 5 * (1 + FIELD_BYTES_MAX) }>;

impl Preamble {
    fn split_first(body: &[u8]) -> Result<(Self, &[u8]), OpenError> {
        fn take<const N: usize>(bytes: &[u8]) -> Result<([u8; N], &[u8]), OpenError> {
            bytes.split_first_chunk().map(|(first, rest)| (*first, rest)).ok_or(OpenError::Altered)
        }
        let ([version], rest) = take(body.strip_prefix(&MAGIC).ok_or(OpenError::NotSealed)?)?;
        if version != VERSION {
            return Err(OpenError::UnknownVersion(version));
        }
        let (key, rest) = take(rest)?;
        let (salt, rest) = take(rest)?;
        let (count, rest) = take(rest)?;
        Ok((Self { key: KeyId(key), salt: Salt(salt), count: u32::from_le_bytes(count) }, rest))
    }

    fn nonce(&self) -> Nonce {
        let mut nonce = [0; 12];
        nonce[..4].copy_from_slice(&self.count.to_le_bytes());
        nonce
    }

    /// Writes all that the tag covers besides the ciphertext. It begins with the preamble's bytes.
    #[inline]
    fn bind(&self, frame: &Frame<'_>, bound: &mut AssociatedData) -> Result<(), FieldTooLong> {
        let header = frame.header(Dialect::Long)?;
        let [strings @ .., _] = frame.parts(Dialect::Long);
        // Inlined, so that the copies of a fixed size are no calls.
        #[inline(always)]
        fn append(bound: &mut AssociatedData, part: &[u8]) {
            if !part.is_empty() {
                bound.try_extend_from_slice(part).expect("the header has checked the lengths")
            }
        }
        append(bound, &MAGIC);
        append(bound, &[VERSION]);
        append(bound, &self.key.0);
        append(bound, &self.salt.0);
        append(bound, &self.count.to_le_bytes());
        append(bound, &header[..strings.len()]);
        strings.into_iter().for_each(|string| append(bound, string));
        Ok(())
    }
}

/// The start of a buffer that only ever grows, so that it is not cleared for each message.
fn room(buffer: &mut Vec<u8>, bytes: usize) -> &mut [u8] {
    if buffer.len() < bytes {
        buffer.resize(bytes, 0);
    }
    &mut buffer[..bytes]
}

/// For a longer step glibc has an instruction that some processors run several times slower when the
/// two places are about a preamble apart in their pages.
#[inline]
fn copy(from: &[u8], to: &mut [u8]) {
    const STEP_BYTES: usize = 2048;
    to.chunks_mut(STEP_BYTES)
        .zip(from.chunks(STEP_BYTES))
        .for_each(|(to, from)| to.copy_from_slice(from));
}
