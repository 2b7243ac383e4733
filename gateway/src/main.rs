//! `fims-gateway`: a client of the broker that lets WebSocket peers take part in the bus, serves
//! the monitor page, and joins the bus to others through NATS.

mod admission;
mod arguments;
mod bridge;
mod bus_schema;
mod http;
mod link;
mod metrics;
mod orders;
mod outbox;
mod permissions;
mod queue;
mod session;
mod transit;
mod warnings;

use std::io::ErrorKind;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use fims_os::LogQueue;
use log::{info, warn};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use self::admission::Admission;
use self::arguments::Arguments;
use self::bridge::Bridge;
use self::http::Gateway;

/// What may wait unsent in a peer's socket, where it can neither expire nor show as lag.
const UNSENT_BYTES_MAX: u32 = 16 << 10;

/// Each message is allocated on one of the bridge's threads and freed on the other.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments = Arguments::read();
    let log = LogQueue::start();
    // The libraries' own lines could contain a peer's text unescaped.
    env_logger::Builder::new()
        .filter_module("fims", arguments.log_level)
        .format_target(false)
        .target(env_logger::Target::Pipe(Box::new(log.clone())))
        .init();
    let outcome = serve(arguments, &log).await;
    if let Err(error) = &outcome {
        log.offer(format!("fims-gateway: {error:#}\n").as_bytes());
    }
    log.finish();
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

async fn serve(arguments: Arguments, log: &LogQueue) -> anyhow::Result<()> {
    let config = arguments.bridge.as_deref().map(bridge::Config::load).transpose()?;
    let admission = Admission::new(&arguments)?;
    let link = link::Destination::choose(&arguments)?;
    for doubt in arguments.writable.iter().filter_map(|it| fims_os::uri::doubt_about_prefix(it)) {
        warn!("--writable: {doubt}");
    }
    let address = arguments.listen;
    let cannot_listen = || format!("cannot listen on {address}");
    if arguments.check {
        arguments.bus_options("fims-gateway").scheme()?;
        // The gateway that is to be restarted may still have the port.
        match TcpListener::bind(address).await {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            bound => drop(bound.with_context(cannot_listen)?),
        }
        return config.iter().try_for_each(bridge::Config::check);
    }
    let mut hangups = signal(SignalKind::hangup())?;
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            info!(
                "SIGHUP changes nothing; a change of flags or of the bridge's file needs a restart"
            );
        }
    });
    let (bus, socket) = (arguments.bus_options("fims-gateway bridge"), arguments.bus.socket());
    let token = admission.token.clone();
    let mut gateway = Gateway::new(arguments, admission).await?;
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    if gateway.environment.watcher.is_keyed() {
        info!(
            "this gateway has the key: it opens bodies for every peer that it admits, and encrypts what they send"
        );
    }
    info!("peers may {}", gateway.environment.permissions);
    let listener = TcpListener::bind(address).await.with_context(cannot_listen)?;
    // Accepted sockets inherit it.
    socket2::SockRef::from(&listener).set_tcp_notsent_lowat(UNSENT_BYTES_MAX)?;
    let bridge = match config {
        Some(config) => Some(Bridge::start(config, bus, &socket).await?),
        None => None,
    };
    gateway.bridge = bridge.as_ref().map(Bridge::ledger);
    let address = listener.local_addr()?;
    let (directions, _link_file) =
        link.deliver(address, &token).context("cannot write the link")?;
    info!("listening on http://{address}/");
    log.offer(directions.as_bytes());
    tokio::spawn(Arc::new(gateway).accept(listener));
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    match bridge {
        Some(bridge) => bridge.run(stop).await?,
        None => stop.await,
    }
    Ok(())
}
