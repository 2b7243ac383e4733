//! The new broker's side. It starts its workers paused, and touches no client before COMMIT.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fims_os::SendBuffer;
use rustix::process::geteuid;
use tracing::{info, warn};

use super::succession::{Commit, Succession, out_of_turn};
use super::{omissions, predecessor};
use crate::sys::{Channel, Incoming, Listener, UnixTransport, WaitLimit, host};
use crate::{Broker, Config, Error};
use fims_broker_logic::handover::Import;
use fims_broker_logic::record::{Hello, Offer, Record, VERSION};

/// Outlasts the old broker's limits, also behind another successor that hangs.
const WAIT_MAX: Duration = Duration::from_secs(30);

/// Rounds are repeated until one is this short, since the last is made during the pause.
const SHORT_ROUND: Duration = Duration::from_millis(1);
const ROUNDS_MAX: usize = 5;

/// How long the old broker has after COMMIT to tell its supervisor.
const EXIT_WAIT_MAX: Duration = Duration::from_secs(1);

/// With more than these the pause is long anyway.
const RESERVED_CONNECTIONS_MAX: usize = 1 << 16;

/// Beside the connections and the workers' own.
const SPARE_DESCRIPTORS: usize = 1024;

/// Longer than a broker takes to put a removed socket back.
const RESTORING_MAX: Duration = Duration::from_secs(2);
const LOOK_INTERVAL: Duration = Duration::from_millis(20);

/// Waits up to two seconds for a running broker's private socket, which may have just been removed.
pub fn await_private_socket(config: &Config, succession: &Succession) {
    let (path, until) = (succession.socket_for(&config.socket), Instant::now() + RESTORING_MAX);
    // It gets its mode just before it listens.
    while !std::fs::metadata(&path).is_ok_and(|file| file.mode() & 0o777 != 0)
        && Instant::now() < until
    {
        std::thread::sleep(LOOK_INTERVAL);
    }
}

/// Takes over from the broker that is running, or gives `None` if there is none. After an error that
/// broker is as it was.
pub fn take_over(config: &Config, succession: &mut Succession) -> Result<Option<Broker>, Error> {
    let key = Broker::prepare(config)?;
    let path = succession.socket_for(&config.socket);
    let limit = WaitLimit { until: Some(Instant::now() + WAIT_MAX), stop: None };
    let Some(mut channel) = Channel::dial(&path, limit).map_err(Error::Takeover)? else {
        return Ok(None);
    };
    let (offer, listener, private) =
        ask(&mut channel, config, &path, succession).map_err(Error::Takeover)?;
    succession.watchdog = succession.watchdog.or(offer.watchdog_us.map(Duration::from_micros));
    host::reserve_descriptors(
        channel.as_fd(),
        config.max_connections.min(RESERVED_CONNECTIONS_MAX) + SPARE_DESCRIPTORS,
    );
    let carried = SendBuffer::probe().map_err(Error::Takeover)?.packet_bytes_max();
    if offer.message_bytes_max != carried.min(config.max_message_size) {
        warn!(
            "the message limit stays {} bytes, as the clients were told; only a restart changes it",
            offer.message_bytes_max
        );
    }
    let mut broker =
        Broker::launch(config, key, Arc::new(listener), offer.message_bytes_max, true)?;

    let mut import = Import::new(broker.runtime.bus.clone());
    copy(&mut channel, &mut import, config)
        .and_then(|()| await_commit(&mut channel))
        .map_err(Error::Takeover)?;
    (succession.on_commit)(Commit::TookOver);
    broker.listener.claim().set_ours(true);
    private.claim().set_ours(true);
    let connections = import.commit();
    broker.runtime.wake_all();

    channel.limit.until = Some(Instant::now() + EXIT_WAIT_MAX);
    while channel.receive().is_ok() {}
    let private = predecessor::await_successors(&mut broker, private, succession);
    if let Err(error) = &private {
        warn!("takeovers are off: {error}");
    }
    info!("took over {connections} connection(s)");
    broker.announce(private.ok()).map(Some)
}

/// Gives the offer, the clients' listener and the private one.
fn ask(
    channel: &mut Channel<'_>,
    config: &Config,
    path: &Path,
    succession: &Succession,
) -> io::Result<(Offer, Listener, Listener)> {
    // The folder may be /tmp, where anyone can listen under this name.
    let uid = channel.peer()?.uid;
    let owns_the_bus = || std::fs::metadata(&config.socket).is_ok_and(|file| file.uid() == uid);
    if ![0, geteuid().as_raw()].contains(&uid) && !owns_the_bus() {
        return Err(io::Error::other(format!(
            "{} is served by another user, uid {uid}",
            path.display()
        )));
    }
    let supervisor = succession.supervisor.clone();
    let hello = Hello {
        versions: vec![VERSION],
        supervisor,
        skips_unknown_fields: true,
        derives_snapshots: true,
    };
    request(channel, Record::Hello(hello))?;
    let pid = channel.await_sender()?;
    let Incoming { record: Record::Offer(mut offer), descriptors, .. } = receive(channel)? else {
        return Err(out_of_turn());
    };
    if offer.version != VERSION {
        return Err(io::Error::other(format!(
            "the running broker hands over in version {}, and this one knows only {VERSION}",
            offer.version
        )));
    }
    omissions::check_safeguards(config, offer.safeguards.take(), pid)?;
    if !Config::MESSAGE_BYTES.contains(&offer.message_bytes_max) {
        return Err(io::Error::other("its message limit is out of range"));
    }
    let mut next = || descriptors.pop_front().ok_or(io::Error::other("a descriptor is missing"));
    let (public, private) = (next()?, next()?);
    let lock = offer.socket_file.map(|_| next()).transpose()?;
    let public = Listener::borrow(public, config, offer.socket_file, lock)?;
    let private = Listener::borrow_private(private, (path, offer.takeover_file))?;
    channel.expect_no_descriptors()?;
    Ok((offer, public, private))
}

fn copy(
    channel: &mut Channel<'_>,
    import: &mut Import<UnixTransport>,
    config: &Config,
) -> io::Result<()> {
    for _ in 0..ROUNDS_MAX {
        let started = Instant::now();
        round(channel, import, Record::Copy)?;
        omissions::check_last_values(config, import.first_value_lost())?;
        if started.elapsed() <= SHORT_ROUND {
            break;
        }
    }
    channel.stop_yielding();
    round(channel, import, Record::Pause)?;
    omissions::check_last_values(config, import.first_value_lost())
}

fn round(
    channel: &mut Channel<'_>,
    import: &mut Import<UnixTransport>,
    kind: Record,
) -> io::Result<()> {
    let is_last = matches!(kind, Record::Pause);
    let asked_at = Instant::now();
    request(channel, kind)?;
    loop {
        let Incoming { record, raw, descriptors } = receive(channel)?;
        let ends_round = match (&record, is_last) {
            (Record::Copied, false) | (Record::Totals(_), true) => true,
            (Record::Copied | Record::Totals(_), _) => return Err(out_of_turn()),
            _ => false,
        };
        let connection = match record {
            Record::Opened { .. } => UnixTransport::inherited(descriptors, &record)?,
            _ => None,
        };
        import.apply(record, raw, connection, asked_at).map_err(io::Error::other)?;
        if ends_round {
            return channel.expect_no_descriptors();
        }
    }
}

fn await_commit(channel: &mut Channel<'_>) -> io::Result<()> {
    request(channel, Record::Ready)?;
    let mut verdict = receive(channel).map(|incoming| incoming.record);
    if verdict.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::TimedOut) {
        // Now a COMMIT has either come or will fail, so one of the two serves.
        channel.stop_listening();
        verdict = receive(channel).map(|incoming| incoming.record).or(verdict);
    }
    match verdict? {
        Record::Commit => Ok(()),
        _ => Err(out_of_turn()),
    }
}

/// If the old broker has hung up, it is the next receive that finds out why.
fn request(channel: &mut Channel<'_>, record: Record) -> io::Result<()> {
    match channel.send(record, &[]) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
        outcome => outcome,
    }
}

fn receive<'a>(channel: &'a mut Channel<'_>) -> io::Result<Incoming<'a>> {
    let incoming = channel.receive()?;
    match &incoming.record {
        Record::Refused { why } => {
            let why = why.replace(char::is_control, " ");
            Err(io::Error::other(format!("it was refused: {why:.300}")))
        }
        _ => Ok(incoming),
    }
}
