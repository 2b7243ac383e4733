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
        packet
            .extend_from_slice(self.sealer.seal(Frame { body: &plain, ..Frame::default() })?.body);
        Ok(())
    }

    pub fn decrypt<'a>(&'a mut self, packet: &'a [u8]) -> anyhow::Result<&'a [u8]> {
        Ok(self.opener.open(Frame { body: packet, ..Frame::default() })?.body)
    }
}
