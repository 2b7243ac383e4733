//! The original's encryption: AES-256-CBC with a fixed IV. It cannot detect tampering and shows
//! when two bodies start alike, so it is here for migration only.

use std::fmt;
use std::sync::Arc;

use aes::Aes256;
use aes::cipher::block_padding::Pkcs7;
use aes::cipher::{BlockModeDecrypt, BlockModeEncrypt, InnerIvInit, KeyInit};
use zeroize::Zeroizing;

/// Where the original's programs look for their key.
pub const DEFAULT_KEY_FILE: &str = "/usr/local/etc/config/fims_aes";

/// The environment variable that names another key file. Set to nothing, it means none.
pub const KEY_FILE_VARIABLE: &str = "FIMS_LEGACY_KEY_FILE";

/// How much of a key file counts.
pub const KEY_FILE_BYTES: usize = 31;

/// What to say of a key file that is shorter than that.
pub const SHORT_FILE_WARNING: &str = "is shorter than 31 bytes; the original's programs read past \
                                      its end, and may arrive at another key";

/// The most that encryption adds to a body.
pub const OVERHEAD_BYTES_MAX: usize = 16;

const IV: [u8; 16] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];

/// A key, which is wiped when its last clone is dropped.
#[derive(Clone)]
pub struct Key(Arc<Aes256>);

impl Key {
    /// The key that the original takes from a file: the bytes before any NUL, a newline included.
    pub fn from_file_contents(file: &[u8]) -> Self {
        let mut key = Zeroizing::new([0; 32]);
        let counted = file.iter().take(KEY_FILE_BYTES).take_while(|&&byte| byte != 0);
        key.iter_mut().zip(counted).for_each(|(place, &byte)| *place = byte);
        Self(Arc::new(Aes256::new((&*key).into())))
    }

    /// Encrypts a body. An absent one stays absent.
    pub fn encrypt(&self, body: &[u8]) -> Vec<u8> {
        match body {
            [] => Vec::new(),
            _ => cbc::Encryptor::inner_iv_init(&*self.0, &IV.into())
                .encrypt_padded_vec::<Pkcs7>(body),
        }
    }

    /// Gives `None` if the length or the padding is wrong. About one body in 256 that has another
    /// key passes both, and decrypts to noise.
    pub fn decrypt(&self, body: &[u8]) -> Option<Vec<u8>> {
        match body {
            [] => Some(Vec::new()),
            _ => cbc::Decryptor::inner_iv_init(&*self.0, &IV.into())
                .decrypt_padded_vec::<Pkcs7>(body)
                .ok(),
        }
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Key").finish_non_exhaustive()
    }
}
