//! Takes setpoints from WebSocket peers, limits them, and asks the peer before it cuts one down.
//! docs/flow.md walks through it.
//!
//! `cargo run -p fims-client --example flow 127.0.0.1:9000`

#[allow(warnings, unsafe_code, unsafe_op_in_unsafe_fn, missing_docs)]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
#[rustfmt::skip]
mod generated;

use std::time::Duration;

use fims_client::flow::{Error, Flow, Outgoing, Received, Status, Transport};
use flatbuffers::FlatBufferBuilder;
use generated::site::{Setpoint, SetpointArgs, root_as_setpoint};

const KW_MAX: f64 = 500.0;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let address = std::env::args().nth(1).ok_or("name an address to listen on")?;
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("ws://{}", listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept().await?;
        tokio::spawn(async move {
            // A real server checks `Origin` here, or any page that its user visits can call it.
            let socket = tokio_tungstenite::accept_async(stream).await.ok()?;
            serve(Flow::new(Transport::websocket(socket))).await.ok()
        });
    }
}

async fn serve(flow: Flow) -> Result<(), Error> {
    let mut builder = FlatBufferBuilder::new();
    while let Some(received) = flow.receive().await {
        let Ok(Received::Message(call, Some(responder))) = received else {
            eprintln!("that was no call: {received:?}");
            continue;
        };
        let Ok(wanted) = root_as_setpoint(&call.message) else {
            responder.conclude(Status::BadRequest, "expected a Setpoint").await?;
            continue;
        };
        let (unit, kw) = (wanted.unit().unwrap_or_default(), wanted.kw().min(KW_MAX));
        if kw < wanted.kw()
            && let Err(error) =
                flow.call(setpoint(&mut builder, unit, kw), Duration::from_secs(30)).await
        {
            responder
                .conclude(Status::Failed, format!("the limit was not agreed to: {error}"))
                .await?;
            continue;
        }
        responder.respond(setpoint(&mut builder, unit, kw)).await?;
    }
    Ok(())
}

fn setpoint<'a, 'b>(
    builder: &'a mut FlatBufferBuilder<'b>,
    unit: &str,
    kw: f64,
) -> Outgoing<'a, 'b> {
    let unit = Some(builder.create_string(unit));
    let root = Setpoint::create(builder, &SetpointArgs { unit, kw });
    Outgoing::new(builder, root, *b"SETP")
}
