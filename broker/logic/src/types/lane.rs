use fims_lane::Broken;

/// A connection's shared memory: the up ring, which its client writes, and the down ring. What is
/// written to the transport goes to the down ring, until the client gives that back.
pub trait Lane {
    /// Copies whole frames out of the up ring, and gives their size, which is 0 if there are none.
    fn read(&self, buffer: &mut [u8]) -> Result<usize, Broken>;

    /// Has the client ring the bell after its next send, unless there is something to read. Says
    /// whether it will.
    fn sleep(&self) -> bool;

    /// Whether writes go to the down ring, where frames need no packets of their own. It changes
    /// only during a write.
    fn takes_writes(&self) -> bool;

    /// Whether the client has given the down ring back, and the next write must first move what
    /// was left there to the socket.
    fn has_leftovers(&self) -> bool;

    /// Goes on from where a predecessor has left the rings.
    fn resume(&self);
}
