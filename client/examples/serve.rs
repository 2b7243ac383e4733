//! Keeps a value, and answers requests for it.
//!
//! `cargo run -p fims-client --example serve`, and then `fims_send -m get -u /site/mode -r /me`.

use std::time::Duration;

use fims_client::{Error, Options};

fn main() -> Result<(), Error> {
    let mut client = Options::new("serve").connect_timeout(Duration::from_secs(10)).connect()?;
    client.subscribe(["/site/mode"])?;
    let mut mode = b"\"standby\"".to_vec();
    // A notice tells of a gap, a lost connection or its return. The loop carries on by itself.
    while let Some(request) = client.next_message(|notice| eprintln!("{notice}")) {
        if request.method == b"set" {
            mode = request.body.to_vec();
        }
        if !request.replyto.is_empty()
            && let Err(error) = request.reply(&mode)
        {
            eprintln!("no reply was sent: {error}");
        }
    }
    Ok(())
}
