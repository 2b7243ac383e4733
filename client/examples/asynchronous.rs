//! Answers and makes requests, on `tokio-uring` or, where the host forbids it, on plain tokio.
//!
//! `cargo run -p fims-client --example asynchronous`

use std::time::Duration;

use fims_client::asynchronous::{Client, Incoming};
use fims_client::{Error, Message, Options, json};

fn main() -> Result<(), Error> {
    let options = Options::new("asynchronous");
    match tokio_uring::Runtime::new(&tokio_uring::builder()) {
        Ok(runtime) => runtime.block_on(talk(async || Client::connect_uring(&options).await)),
        Err(_) => {
            tokio::runtime::Runtime::new()?.block_on(talk(async || Client::connect(&options).await))
        }
    }
}

async fn talk(connect: impl AsyncFn() -> Result<Client, Error>) -> Result<(), Error> {
    let mut requests = connect().await?.subscribe("/double").await?;
    tokio::spawn(async move {
        while let Some(request) = requests.next_message(|notice| eprintln!("{notice}")).await {
            if let Err(error) = reply_with_double(&request).await {
                eprintln!("no reply was sent: {error}");
            }
        }
    });

    let caller = connect().await?;
    let double = async |number: f64| {
        let body = json(&number)?;
        let request = Message::new("get", "/double").body(&body);
        caller.request(&request, Duration::from_secs(5)).await?.json::<f64>()
    };
    println!("{:?}", tokio::try_join!(double(1.5), double(21.0))?);
    Ok(())
}

async fn reply_with_double(request: &Incoming) -> Result<(), Error> {
    request.reply(json(&(2.0 * request.json::<f64>()?))?).await
}
