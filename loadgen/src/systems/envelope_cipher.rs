//! Whole-envelope encryption for the JSON baseline, by the code that seals our bodies. It protects
//! nothing, as its key stands here.

use fims_wire::Frame;
use fims_wire::seal::{Keys, Opener, Sealer};

pub struct EnvelopeCipher {
    sealer: Sealer,
    opener: Opener,
}

impl EnvelopeCipher {
    pub fn new() -> Self {
        let keys = Keys::parse(&[b'7'; 64]).expect("that is a key");
        Self { sealer: Sealer::new(&keys), opener: Opener::new(&keys) }
    }

    /// Encrypts the packet from `start` on.
    pub fn encrypt(&mut self, packet: &mut Vec<u8>, start: usize) -> anyhow::Result<()> {
        let plain = packet.split_off(start);
        packet.extend_from_slice(self.sealer.seal(as_pub(&plain))?.body);
        Ok(())
    }

    pub fn decrypt<'a>(&'a mut self, packet: &'a [u8]) -> anyhow::Result<&'a [u8]> {
        Ok(self.opener.open(as_pub(packet))?.body)
    }
}

/// Spares the baseline the checks that a sealed command gets.
fn as_pub(body: &[u8]) -> Frame<'_> {
    Frame { method: b"pub", body, ..Frame::default() }
}
