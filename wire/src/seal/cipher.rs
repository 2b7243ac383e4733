//! AES-256-GCM, from `ring`, which chooses the processor's widest instructions.

use ring::aead::{self, AES_256_GCM, Aad, LessSafeKey, UnboundKey};

pub type Nonce = [u8; 12];
pub type Tag = [u8; 16];

/// An expanded key.
pub struct Cipher(Box<LessSafeKey>);

impl Cipher {
    pub fn new(key: &[u8; 32]) -> Self {
        Self(expand(key).into())
    }

    #[inline]
    pub fn encrypt(&self, nonce: Nonce, bound: &[u8], text: &mut [u8]) -> Tag {
        let nonce = aead::Nonce::assume_unique_for_key(nonce);
        let tag = self.0.seal_in_place_separate_tag(nonce, Aad::from(bound), text);
        let tag = tag.expect("a frame's body is under GCM's limit");
        tag.as_ref().try_into().expect("GCM's tag is that long")
    }

    /// Says whether the tag is right. If not, the text is zeros.
    #[inline]
    pub fn decrypt(&self, nonce: Nonce, bound: &[u8], text: &mut [u8], tag: Tag) -> bool {
        let nonce = aead::Nonce::assume_unique_for_key(nonce);
        self.0.open_in_place_separate_tag(nonce, Aad::from(bound), tag.into(), text, 0..).is_ok()
    }
}

/// `ring` does not wipe its keys, so another is written over this one.
impl Drop for Cipher {
    fn drop(&mut self) {
        *self.0 = expand(&[0; 32]);
        std::hint::black_box(&*self.0);
    }
}

fn expand(key: &[u8; 32]) -> LessSafeKey {
    LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).expect("the key has AES-256's length"))
}
