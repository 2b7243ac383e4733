//! `fims-gateway`: a client of the broker that lets WebSocket peers take part in the bus, and
//! serves the monitor page.

mod admission;
mod arguments;
mod bus_schema;
mod http;
mod metrics;
mod outbox;
mod permissions;
mod session;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use clap::Parser;

use log::{info, warn};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use self::arguments::Arguments;
use self::http::Gateway;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments = Arguments::parse();
    // The libraries' own lines could hold a peer's text unescaped.
    env_logger::Builder::new()
        .filter_module("fims", arguments.log_level)
        .format_target(false)
        .init();
    match serve(arguments).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("fims-gateway: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn serve(arguments: Arguments) -> anyhow::Result<()> {
    let (address, gateway) = (arguments.listen, Gateway::new(arguments).await?);
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    if gateway.watcher.is_keyed() {
        warn!(
            "this gateway has the key: it opens bodies for every peer that it admits, and encrypts what they send"
        );
    }
    if !gateway.admission.has_token() {
        warn!("there is no token, so every user of this host is admitted");
    }
    info!("peers may {}", gateway.permissions);
    let listener =
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    info!("listening on http://{}/", listener.local_addr()?);
    tokio::select! {
        () = Arc::new(gateway).accept(listener) => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    Ok(())
}
