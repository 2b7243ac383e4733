use fims_wire::extension::Receipts;

/// A connection's shared memory: the up ring, which its client writes, and the down ring, which
/// takes all that is written to the transport.
pub trait Lane {
    /// Copies whole frames out of the up ring, and gives their size, which is 0 if there are none.
    fn read(&self, buffer: &mut [u8]) -> Result<usize, Box<dyn std::error::Error>>;

    /// If the next frame is large, copies its header and strings to the buffer, and gives the
    /// frame's size, which the buffer has room for. It takes nothing.
    fn peek_head(&self, buffer: &mut [u8]) -> Option<usize>;

    /// Has the client ring the bell after its next send, unless there is something to read.
    fn sleep(&self) -> LaneState;

    /// How many bytes of frames may be gathered into one packet for the down ring.
    fn gather_bytes_max(&self) -> usize;

    /// Goes on from where a predecessor has left the rings.
    fn resume(&self);

    /// What the client says of its messages, which may be anything.
    fn receipts(&self) -> Receipts;

    /// Lets a client that has sent a packet on its socket know when it may turn to its ring again.
    fn note_socket_packet_routed(&self);

    /// Whether any process has said, by its lock, that it uses the connection.
    fn has_user(&self) -> bool;

    /// It changes whenever the broker reads or writes a frame.
    fn position(&self) -> [u64; 2];

    /// Whether it has more pages than a light load needs.
    fn has_spare_pages(&self) -> bool;

    /// Gives back those of each ring that is empty.
    fn release_pages(&self, rings: Rings);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rings {
    /// For a client that would not notice if its own ring's pages went.
    Down,
    Both,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaneState {
    /// A bell comes when there is something to read.
    Asleep,
    /// No bell comes, so the worker must look.
    Awake,
}
