//! `fims_server`: the broker as a program.

mod arguments;
mod log;

use std::process::ExitCode;

use clap::Parser;
use fims_broker::{Broker, Config};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing::{error, info, warn};

fn main() -> ExitCode {
    let arguments = arguments::Arguments::parse();
    let log = log::start(arguments.log_level);
    let outcome = serve(&arguments.into_config());
    if let Err(error) = &outcome {
        error!("{error}");
    }
    log.finish();
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn serve(config: &Config) -> Result<(), Box<dyn std::error::Error>> {
    raise_descriptor_limit();
    // Caught from before the socket exists, so that no signal can leave it behind.
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    let broker = Broker::start(config)?;
    let stopper = broker.stopper();
    std::thread::Builder::new().name("fims-signals".into()).spawn(move || {
        for _ in signals.forever() {
            info!("stopping");
            stopper.stop();
        }
    })?;
    let totals = broker.wait()?;
    let (inbound, outbound) = (totals.inbound, totals.outbound);
    info!(
        "stopped; frames: {} received, {} routed, {} unrouted, {} control, {} malformed; \
         deliveries: {} written, {} shed",
        inbound.received,
        inbound.routed,
        inbound.unrouted,
        inbound.control,
        inbound.malformed,
        outbound.written,
        outbound.shed.total()
    );
    Ok(())
}

fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        warn!("cannot raise the descriptor limit: {error}");
    }
}
