/// A connection's shared memory: the up ring, which its client writes, and the down ring, which
/// takes all that is written to the transport.
pub trait Lane {
    /// Copies whole frames out of the up ring, and gives their size, which is 0 if there are none.
    fn read(&self, buffer: &mut [u8]) -> Result<usize, Box<dyn std::error::Error>>;

    /// Has the client ring the bell after its next send, unless there is something to read.
    fn sleep(&self) -> LaneState;

    /// How many bytes of frames may be gathered into one packet for the down ring.
    fn gather_bytes_max(&self) -> usize;

    /// Goes on from where a predecessor has left the rings.
    fn resume(&self);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaneState {
    /// A bell comes when there is something to read.
    Asleep,
    /// No bell comes, so the worker must look.
    Awake,
}
