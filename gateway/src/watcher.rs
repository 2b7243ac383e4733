//! The gateway's own connection to the broker, for its health, its counters and the heartbeats.

use std::time::Duration;

use fims_client::asynchronous::Client;
use fims_client::{Error, Features, Options};

/// A broker that takes longer to answer is not healthy.
const TIMEOUT: Duration = Duration::from_secs(2);

pub struct Watcher(pub Client);

impl Watcher {
    pub async fn connect(bus: &Options) -> Result<Self, Error> {
        let options = bus.clone().features(Features::STATS).answer_timeout(TIMEOUT);
        Client::connect(&options).await.map(Self)
    }

    pub async fn check_health(&self) -> Result<(), Error> {
        match self.0.features().contains(Features::FLUSH) {
            true => self.0.flush().await,
            // The original cannot be asked.
            false => self.0.wait_until_connected(Duration::ZERO).await,
        }
    }
}
