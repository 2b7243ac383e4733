/// How far a connection's handshake has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    AwaitingGreeting,
    AwaitingName,
    Open,
    /// The handshake failed, so what follows means nothing.
    Refused,
}
