//! `fims_server`: the broker as a program.

mod arguments;
mod log;
mod systemd;

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::ExitCode;

use arguments::Arguments;
use clap::Parser;
use fims_broker::{AccessRules, Broker, Handle};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing::{error, info, warn};

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let inherited = systemd::inherited_socket();
    let log = log::start(arguments.log_level);
    let outcome = serve(arguments, inherited);
    if let Err(error) = &outcome {
        error!("{error}");
    }
    log.finish();
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn serve(
    arguments: Arguments,
    inherited: io::Result<Option<OwnedFd>>,
) -> Result<(), Box<dyn std::error::Error>> {
    let (access_file, is_only_checking) = (arguments.access_file.clone(), arguments.check);
    let mut config = arguments.into_config();
    config.access = access_file.as_deref().map(AccessRules::load).transpose()?;
    if is_only_checking {
        return Ok(());
    }
    access_file.iter().for_each(|path| info!("access is by the rules in {}", path.display()));
    raise_descriptor_limit();
    // Caught from before the socket exists, so that no signal can leave it behind.
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let broker = match inherited? {
        Some(socket) => Broker::start_on(&config, socket)?,
        None => Broker::start(&config)?,
    };
    systemd::start_watchdog(broker.handle())?;
    systemd::notify(NotifyState::Ready);
    let handle = broker.handle();
    std::thread::Builder::new().name("fims-signals".into()).spawn(move || {
        for signal in signals.forever() {
            if signal == SIGHUP {
                reload(access_file.as_deref(), &handle);
            } else {
                info!("stopping");
                systemd::notify(NotifyState::Stopping);
                handle.stop();
            }
        }
    })?;
    let totals = broker.wait()?;
    let (inbound, outbound) = (totals.inbound, totals.outbound);
    info!(
        "stopped; frames: {} received, {} routed, {} unrouted, {} control, {} malformed, {} denied; \
         deliveries: {} written, {} shed",
        inbound.received,
        inbound.routed,
        inbound.unrouted,
        inbound.control,
        inbound.malformed,
        inbound.denied,
        outbound.written,
        outbound.shed.total()
    );
    Ok(())
}

fn reload(access_file: Option<&Path>, broker: &Handle) {
    match access_file.map(AccessRules::load) {
        None => info!("there is no --access-file to read again"),
        Some(Ok(rules)) => {
            broker.set_access(Some(rules));
            info!("the access rules have been read again");
        }
        Some(Err(error)) => error!("{error}; the old rules stay"),
    }
}

fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        warn!("cannot raise the descriptor limit: {error}");
    }
}
