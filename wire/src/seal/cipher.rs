//! AES-256-GCM, from `graviola` on the processors that it supports and from `aes-gcm` on all others.
//! Both wipe their keys on drop.

use aes_gcm::aead::inout::InOutBuf;
use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};

pub type Nonce = [u8; 12];
pub type Tag = [u8; 16];

pub enum Cipher {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    Fast(Box<graviola::aead::AesGcm>),
    Portable(Box<Aes256Gcm>),
}

impl Cipher {
    pub fn new(key: &[u8; 32]) -> Self {
        #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
        if has_fast_instructions() {
            return Self::Fast(graviola::aead::AesGcm::new(key).into());
        }
        Self::portable(key)
    }

    fn portable(key: &[u8; 32]) -> Self {
        Self::Portable(Aes256Gcm::new(key.into()).into())
    }

    /// `output` must be as long as `plain`.
    pub fn encrypt(&self, nonce: Nonce, bound: &[u8], plain: &[u8], output: &mut [u8]) -> Tag {
        match self {
            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
            Self::Fast(cipher) => {
                let mut tag = Tag::default();
                output.copy_from_slice(plain);
                cipher.encrypt(&nonce, bound, output, &mut tag);
                tag
            }
            Self::Portable(cipher) => {
                let buffers = InOutBuf::new(plain, output).expect("the lengths are equal");
                let tag = cipher.encrypt_inout_detached(&nonce.into(), bound, buffers);
                tag.expect("a frame's body is under GCM's limit").into()
            }
        }
    }

    /// Says whether the tag is right. `output` must be as long as `ciphertext`.
    pub fn decrypt(
        &self,
        nonce: Nonce,
        bound: &[u8],
        (ciphertext, tag): (&[u8], &Tag),
        output: &mut [u8],
    ) -> bool {
        match self {
            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
            Self::Fast(cipher) => {
                output.copy_from_slice(ciphertext);
                cipher.decrypt(&nonce, bound, output, tag).is_ok()
            }
            Self::Portable(cipher) => {
                let buffers = InOutBuf::new(ciphertext, output).expect("the lengths are equal");
                cipher.decrypt_inout_detached(&nonce.into(), bound, buffers, tag.into()).is_ok()
            }
        }
    }
}

/// Without any of these, `graviola` panics.
#[cfg(target_arch = "x86_64")]
fn has_fast_instructions() -> bool {
    use std::arch::is_x86_feature_detected as has;
    has!("aes") && has!("pclmulqdq") && has!("bmi1") && has!("adx") && has!("avx") && has!("avx2")
}

#[cfg(target_arch = "aarch64")]
fn has_fast_instructions() -> bool {
    use std::arch::is_aarch64_feature_detected as has;
    has!("neon") && has!("aes") && has!("pmull") && has!("sha2")
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn both_give_the_same_bytes_and_refuse_the_same_changes() {
        let bytes: Vec<u8> =
            (0..70_000u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
        let key = bytes[7..].first_chunk().unwrap();
        let ciphers = [Cipher::new(key), Cipher::portable(key)];
        if let Cipher::Portable(_) = ciphers[0] {
            assert!(std::env::var_os("CI").is_none(), "CI must test the fast cipher");
            writeln!(std::io::stderr(), "SKIPPED: the fast cipher, on this processor").unwrap();
        }
        for length in (0..1100).chain([4096, 65_535, 69_000]) {
            let (nonce, bound) = (*bytes[length..].first_chunk().unwrap(), &bytes[..length % 300]);
            let (plain, mut sealed) = (&bytes[9..][..length], [0, 1].map(|_| vec![0; length]));
            let tags =
                [0, 1].map(|one| ciphers[one].encrypt(nonce, bound, plain, &mut sealed[one]));
            assert!(sealed[0] == sealed[1] && tags[0] == tags[1], "{length}");
            for cipher in &ciphers {
                let mut opened = vec![0; length];
                assert!(!cipher.decrypt(nonce, &bytes[..301], (&sealed[0], &tags[0]), &mut opened));
                assert!(cipher.decrypt(nonce, bound, (&sealed[0], &tags[0]), &mut opened));
                assert!(opened == plain);
            }
        }
    }
}
