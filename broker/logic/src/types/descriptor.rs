use super::transport::Stop;

/// A socket pair of the client's own, which takes its messages in place of its socket or lane.
pub trait Descriptor {
    /// Takes the pair's far end from the client, and writes there what the client has given back.
    /// Gives why that is not done yet.
    fn prepare(&self) -> Option<Stop>;

    /// Copies the next packet that the program has written to its end, and gives its size.
    fn read(&self, buffer: &mut [u8]) -> Option<usize>;
}
