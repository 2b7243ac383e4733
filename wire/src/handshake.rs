/// The only layout that exists.
pub const LAYOUT_VERSION: u16 = 1;

/// The first packet in each direction. The client's second packet is its process name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Greeting {
    /// The layout that the sender speaks.
    pub layout_version: u16,
    /// The largest packet, in bytes. A client echoes the broker's value.
    pub max_message_size: u32,
}

impl Greeting {
    /// Reads a greeting, or gives `None` if the packet is not eight bytes long.
    pub fn parse(packet: &[u8]) -> Option<Self> {
        let [low, high, _, _, size @ ..] = <[u8; 8]>::try_from(packet).ok()?;
        Some(Self {
            layout_version: u16::from_le_bytes([low, high]),
            max_message_size: u32::from_le_bytes(size),
        })
    }

    /// The packet, with its padding zeroed.
    pub fn to_bytes(self) -> [u8; 8] {
        let mut packet = [0; 8];
        packet[..2].copy_from_slice(&self.layout_version.to_le_bytes());
        packet[4..].copy_from_slice(&self.max_message_size.to_le_bytes());
        packet
    }
}
