/// What kind of frame waits in a backlog. They give way in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Class {
    Pub,
    Command,
    /// From a sender that is held back instead.
    Lossless,
}

impl Class {
    pub const ALL: [Self; 3] = [Self::Pub, Self::Command, Self::Lossless];
}
