/// Why a connection ended.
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
        match self {
            Self::ClosedByClient => "closed-by-client",
            Self::BadGreeting => "bad-greeting",
            Self::WrongVersion => "wrong-version",
            Self::BadName => "bad-name",
            Self::HandshakeTimeout => "handshake-timeout",
            Self::TooManyConnections => "too-many-connections",
            Self::UnreadAnswers => "unread-answers",
            Self::SocketError => "socket-error",
            Self::BadLane => "bad-lane",
            Self::Shutdown => "shutdown",
        }
    }
}
