//! The README's program.

use std::time::Duration;

use fims_client::{Client, Message, Subscription};

fn main() -> Result<(), fims_client::Error> {
    let (mut bus, timeout) = (Client::connect("commissioning")?, Duration::from_secs(2));
    println!("{}", bus.request(&Message::new("get", "/ess/1/soc"), timeout)?.json::<f64>()?);
    bus.request(&Message::new("set", "/site/mode").body(r#"{"value":"run"}"#), timeout)?;
    bus.subscribe([Subscription::to("/components/*/active_power").pub_only().with_last_values()])?;
    while let Some(message) = bus.next_message(|notice| eprintln!("{notice}")) {
        println!("{} {}", message.uri.escape_ascii(), String::from_utf8_lossy(message.body));
    }
    Ok(())
}
