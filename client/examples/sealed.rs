//! Shows one sealed message as a client with the key sees it, and as one without.
//!
//! ```sh
//! fims keygen site.key
//! cargo run -p fims-client --example sealed site.key
//! ```

use std::time::Duration;

use fims_client::{Message, Options};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let key_file = std::env::args_os().nth(1).ok_or("name a key file")?;
    let keyed = Options::new("keyed").key_file(key_file);
    let listeners = [keyed.connect()?, Options::new("keyless").key_file("").connect()?];
    listeners.iter().try_for_each(|listener| listener.subscribe(["/ess"]))?;

    keyed.connect()?.send(&Message::new("set", "/ess/1/kw").body("500"))?;
    for mut listener in listeners {
        println!("{:?}", listener.receive(Some(Duration::from_secs(5)))?);
    }
    Ok(())
}
