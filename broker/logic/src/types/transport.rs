//! The seam between the logic and whatever carries a client's bytes.
//!
//! The logic writes to a [`Transport`] through a [`Writer`] until that is [`Stop::Full`], and then
//! asks its driver to await room. How packets travel, and how room is noticed, it does not know.

use std::io;

use super::descriptor::Descriptor;
use super::lane::Lane;
use super::packets::Packets;

/// What carries one connection. It closes when the last worker lets go of it, so its descriptor is
/// never reused while anyone could still write to it.
pub trait Transport: Sized {
    /// Ends both directions. What the client has already sent can still be read.
    fn shut_down(&self);

    /// Makes the client's further sends fail. What it has already sent can still be read.
    fn shut_down_input(&self);

    /// For each, whether its client can send no more.
    fn hung_up(transports: &[&Self]) -> Vec<bool>;

    /// A measure of what has been written and not yet read. It falls whenever the client reads.
    fn unread_bytes(&self) -> usize {
        0
    }

    /// About how much these packets have added to that measure.
    fn charge_for(&self, _packets: usize, bytes: usize) -> usize {
        bytes
    }

    /// Whether the client has closed with something unread, which that measure no longer shows.
    fn was_closed_unread(&self) -> bool {
        false
    }

    /// The supplementary groups that the client had when it connected.
    fn groups(&self) -> Vec<u32> {
        Vec::new()
    }

    /// Makes a lane and passes it to the client with this packet, or else does neither.
    fn open_lane(&self, _answer: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Once it has one, it keeps it.
    fn lane(&self) -> Option<&dyn Lane> {
        None
    }

    /// Makes the channel for a descriptor and passes it to the client with this packet, or else
    /// does neither. It fails with `WouldBlock` while the socket is full.
    fn open_descriptor(&self, _answer: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Once it has one, it keeps it, and only the broker's own packets go to the socket.
    fn descriptor(&self) -> Option<&dyn Descriptor> {
        None
    }
}

/// Writes without waiting.
pub trait Writer<T> {
    /// Writes packets in order, until one fails.
    fn write(&mut self, transport: &T, packets: &Packets<'_>) -> Written;

    /// Moves the next frame of one lane, with this [head](Lane::peek_head) and size, into another.
    /// It gives `None` if it has neither taken nor written anything.
    fn forward(&mut self, _frame: (&T, &[u8], usize), _to: &T) -> Option<Forwarded> {
        None
    }
}

/// A frame has been written. An error says that its sender has spoilt its lane meanwhile.
pub type Forwarded = Result<(), Box<dyn std::error::Error>>;

/// How far a write got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Written {
    /// How many packets the transport took.
    pub packets: usize,
    /// Why it did not take the next one, if there is a next one.
    pub stop: Option<Stop>,
}

/// Why a packet was not written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// There is no room now, in the transport or in the kernel.
    Full,
    /// The transport will never take a packet of this size.
    TooLarge,
    /// The client will read no more.
    Gone,
    /// The client has spoilt its lane.
    BadLane,
}

/// A packet that a driver has read.
#[derive(Clone, Copy, Debug)]
pub struct Received<'a> {
    /// Names the connection on this worker.
    pub key: usize,
    /// Longer than the message limit if the packet was, though perhaps not all of it.
    pub bytes: &'a [u8],
}

/// Who the kernel says connected.
#[derive(Clone, Copy, Debug, Default)]
pub struct Credentials {
    /// 0 if it is outside the broker's pid namespace.
    pub pid: u32,
    /// Its effective user.
    pub uid: u32,
    /// Its effective group.
    pub gid: u32,
}
