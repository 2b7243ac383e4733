//! Keeps a value, and answers requests for it.
//!
//! `cargo run -p fims-client --example serve`, and then `fims_send -m get -u /site/mode -r /me`.

use fims_client::{Client, Error};

fn main() -> Result<(), Error> {
    let mut client = Client::connect("serve")?;
    client.subscribe(["/site/mode"])?;
    let mut mode = b"\"standby\"".to_vec();
    loop {
        let outcome = client.receive(None).and_then(|request| {
            if request.method == b"set" {
                mode = request.body.to_vec();
            }
            if request.replyto.is_empty() { Ok(()) } else { request.reply(&mode) }
        });
        // A gap, a lost connection or its return. The client carries on by itself.
        if let Err(notice) = outcome {
            eprintln!("{notice}");
        }
    }
}
