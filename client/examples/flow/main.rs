//! Takes setpoints from WebSocket peers, limits them, and asks the peer before it cuts one down.
//! docs/flow.md walks through it.
//!
//! `cargo run -p fims-client --example flow 127.0.0.1:9000 [ORIGIN…]`

#[allow(warnings, unsafe_code, unsafe_op_in_unsafe_fn, missing_docs)]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
#[rustfmt::skip]
mod generated;

use std::time::Duration;

use fims_client::flow::{Error, Flow, Listener, ListenerLimits, Outgoing, Received, Status};
use flatbuffers::FlatBufferBuilder;
use generated::site::{Setpoint, SetpointArgs, root_as_setpoint};

const KW_MAX: f64 = 500.0;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (address, origins) = arguments.split_first().ok_or("name an address to listen on")?;
    let origins: Vec<&str> = origins.iter().map(String::as_str).collect();
    let socket = tokio::net::TcpListener::bind(address).await?;
    println!("ws://{}", socket.local_addr()?);
    let mut listener = Listener::websocket(socket, &origins, ListenerLimits::default());
    while let Some(next) = listener.accept().await {
        match next {
            Ok(transport) => _ = tokio::spawn(serve(Flow::new(transport))),
            Err(notice) => eprintln!("{notice}"),
        }
    }
    Ok(())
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
