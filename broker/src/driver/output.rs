//! The writer that a driver lends to its worker.

use fims_broker_logic::{Forwarded, Packets, Writer, Written};
use fims_wire::stats::Io;

use crate::sys::{Bells, UnixTransport};

pub struct Output<B> {
    pub bells: B,
    /// Also what has been read.
    pub moved: Io,
}

impl<B> Output<B> {
    pub fn new(bells: B) -> Self {
        Self { bells, moved: Io::default() }
    }
}

impl<B: Bells> Writer<UnixTransport> for Output<B> {
    fn write(&mut self, to: &UnixTransport, packets: &Packets<'_>) -> Written {
        let written = to.send(packets, &mut self.bells);
        self.moved.written_bytes += packets.bytes_in(written.packets) as u64;
        written
    }

    fn forward(
        &mut self,
        (from, head, bytes): (&UnixTransport, &[u8], usize),
        to: &UnixTransport,
    ) -> Option<Forwarded> {
        let forwarded = to.forward_from(from, head, &mut self.bells)?;
        self.moved.written_bytes += bytes as u64;
        Some(forwarded)
    }
}
