/// Why a connection ended, in the order of `DISCONNECT_REASONS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    ClosedByClient,
    BadGreeting,
    WrongVersion,
    BadName,
    HandshakeTimeout,
    TooManyConnections,
    UnreadAnswers,
    SocketError,
    BadLane,
    Shutdown,
}

impl Reason {
    /// As logs and counters name it.
    pub fn name(self) -> &'static str {
        fims_wire::stats::DISCONNECT_REASONS[self as usize]
    }
}
