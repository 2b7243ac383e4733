//! Publishes a value ten times a second, through restarts and stalls of the broker.
//!
//! `cargo run -p fims-client --example publish`, and watch it with `fims_listen`.

use std::time::Duration;

use fims_client::{Client, Error, Message};

fn main() -> Result<(), Error> {
    let client = Client::connect("publish")?;
    for soc in (0..=100).cycle() {
        match client.try_send(&Message::new("pub", "/site/soc").body(&soc.to_string())) {
            Err(cause @ (Error::Disconnected | Error::Full)) => eprintln!("{soc}: {cause}"),
            outcome => outcome?,
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}
