//! Whole-envelope encryption for the JSON baseline: the cipher that seals our bodies, used in place
//! and with no key derivation. It protects nothing, as its key stands here.

use aes_gcm::aead::inout::InOutBuf;
use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use anyhow::{Context, anyhow};

use super::relay::PACKET_BYTES_MAX;

pub struct EnvelopeCipher {
    cipher: Aes256Gcm,
    next_nonce: u128,
    plain: Vec<u8>,
}

impl EnvelopeCipher {
    pub fn new() -> Self {
        let cipher = Aes256Gcm::new(&[7; 32].into());
        Self { cipher, next_nonce: fastrand::u128(..1 << 95), plain: vec![0; PACKET_BYTES_MAX] }
    }

    /// Encrypts the packet from `start` on, and appends the nonce and the tag.
    pub fn encrypt(&mut self, packet: &mut Vec<u8>, start: usize) -> anyhow::Result<()> {
        let [nonce @ .., _, _, _, _] = self.next_nonce.to_le_bytes();
        self.next_nonce += 1;
        let tag =
            self.cipher.encrypt_inout_detached(&nonce.into(), &[], packet[start..].as_mut().into());
        packet.extend_from_slice(&nonce);
        packet.extend_from_slice(&tag.map_err(|_| anyhow!("an envelope is too long"))?);
        Ok(())
    }

    pub fn decrypt(&mut self, packet: &[u8]) -> anyhow::Result<&[u8]> {
        let (rest, tag) = packet.split_last_chunk::<16>().context("an envelope has no tag")?;
        let (ciphertext, nonce) =
            rest.split_last_chunk::<12>().context("an envelope has no nonce")?;
        let plain = &mut self.plain[..ciphertext.len()];
        let buffers = InOutBuf::new(ciphertext, plain).expect("the lengths are equal");
        let outcome = self.cipher.decrypt_inout_detached(nonce.into(), &[], buffers, tag.into());
        outcome.map_err(|_| anyhow!("an envelope was altered"))?;
        Ok(plain)
    }
}
