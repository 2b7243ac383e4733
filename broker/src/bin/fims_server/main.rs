//! `fims_server`: the broker as a program.

mod arguments;
mod log;
mod systemd;
mod upgrade;

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arguments::Arguments;
use clap::Parser;
use fims_broker::takeover::{self, Commit, Succession};
use fims_broker::{AccessRules, Broker, Config, Error, Handle, Stats};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use tracing::{error, info, warn};

fn main() -> ExitCode {
    let arguments = Arguments::try_parse().unwrap_or_else(|error| {
        if let Some(note) = arguments::invisible_character().filter(|_| error.use_stderr()) {
            eprintln!("note: {note}");
        }
        error.exit()
    });
    let inherited = systemd::inherited_socket();
    // A log that has reached the limit on a file's size must not end the broker.
    let _ = signal_hook::flag::register(SIGXFSZ, Arc::default());
    let log = log::start(arguments.log_level);
    let outcome = serve(arguments, inherited);
    if let Err(error) = &outcome {
        let note = arguments::invisible_character().map(|note| format!("; {note}"));
        error!("{error}{}", note.unwrap_or_default());
    }
    log.finish();
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

type Failure = Box<dyn std::error::Error>;

/// What to do about a broker that is running.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Entry {
    LeaveAlone,
    ReplaceIfAny,
    Replace,
    /// Another process is to replace it.
    HaveReplaced,
}

fn serve(mut arguments: Arguments, inherited: io::Result<Option<OwnedFd>>) -> Result<(), Failure> {
    let (access_file, is_only_checking) = (arguments.access_file.clone(), arguments.check);
    let entry = match arguments {
        Arguments { upgrade: true, check: false, in_background, .. } => match in_background {
            0 => Entry::HaveReplaced,
            1 => return Ok(upgrade::start_successor()?),
            _ => upgrade::await_adoption().map(|()| Entry::Replace)?,
        },
        Arguments { takeover: true, .. } => Entry::ReplaceIfAny,
        _ => Entry::LeaveAlone,
    };
    let socket = arguments.takeover_socket.take();
    let mut config = arguments.into_config();
    let mut succession = Succession {
        socket,
        supervisor: systemd::invocation(),
        watchdog: sd_notify::watchdog_enabled(),
        on_commit: Arc::new(drop),
    };
    if entry == Entry::HaveReplaced {
        return Ok(upgrade::launch(&config, &succession)?);
    }
    let read_rules = if is_only_checking { AccessRules::check } else { AccessRules::load };
    config.access = access_file.as_deref().map(read_rules).transpose()?;
    if is_only_checking {
        return Ok(takeover::check(&config, &succession)?);
    }
    access_file.iter().for_each(|path| info!("access is by the rules in {}", path.display()));
    raise_descriptor_limit();

    // Signals are caught from before the socket exists, so that none can leave it behind. Before
    // COMMIT they must kill instead, or they would stop the bus as soon as it had been taken over.
    let is_only_asking = Arc::new(AtomicBool::new(true));
    for signal in [SIGTERM, SIGINT] {
        signal_hook::flag::register_conditional_default(signal, is_only_asking.clone())?;
    }
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let has_handed_over = Arc::new(AtomicBool::new(false));
    let (asking, handed_over) = (is_only_asking.clone(), has_handed_over.clone());
    succession.on_commit = Arc::new(move |commit| match commit {
        Commit::TookOver => asking.store(false, Ordering::SeqCst),
        Commit::HandedOver { pid } => {
            handed_over.store(true, Ordering::SeqCst);
            systemd::notify(NotifyState::MainPid(pid));
        }
    });
    let mut broker = enter(entry, &config, inherited?, &mut succession, &is_only_asking)?;
    if succession.supervisor.is_some()
        && let Err(error) = upgrade::await_reloads(&mut broker, &succession)
    {
        warn!("this broker cannot start its own successor: {error}");
    }
    systemd::notify(NotifyState::Ready);
    systemd::start_watchdog(broker.handle(), succession.watchdog)?;
    if entry == Entry::Replace {
        upgrade::report_success();
    }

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
    if !has_handed_over.load(Ordering::SeqCst) {
        log_totals(&totals);
    }
    Ok(())
}

/// Takes over or starts anew, as `entry` allows.
fn enter(
    entry: Entry,
    config: &Config,
    inherited: Option<OwnedFd>,
    succession: &mut Succession,
    is_only_asking: &AtomicBool,
) -> Result<Broker, Failure> {
    if entry != Entry::LeaveAlone
        && let Some(broker) = takeover::take_over(config, succession)?
    {
        return Ok(broker);
    }
    let mut preface = String::new();
    if entry != Entry::Replace {
        is_only_asking.store(false, Ordering::SeqCst);
        match takeover::start(config, inherited, succession) {
            Err(error @ Error::AlreadyRunning(_)) if entry == Entry::ReplaceIfAny => {
                preface = format!("{error}, but ");
            }
            outcome => return Ok(outcome?),
        }
        is_only_asking.store(true, Ordering::SeqCst);
    }
    takeover::await_private_socket(config, succession);
    takeover::take_over(config, succession)?.ok_or_else(|| {
        let path = succession.socket_for(&config.socket);
        format!(
            "{preface}no broker answers at {}; one without takeovers can only be restarted, and a \
             systemd service is upgraded by systemctl reload",
            path.display()
        )
        .into()
    })
}

fn log_totals(&Stats { inbound, outbound, .. }: &Stats) {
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
