//! The checks of the host and its broker. Limits are this process's own, which are the broker's if
//! it is started alike.

use std::io::ErrorKind;

use fims_broker::{Broker, Config, IoDriver};
use fims_client::{Client, Error, Features};
use fims_os::SendBuffer;
use fims_wire::MESSAGE_BYTES_MAX;
use rustix::process::{Resource, getrlimit};

use super::{Finding, failure, fine, warning, warning_if};
use crate::BusFlags;

/// The broker's default limit on connections, and its own few.
const DESCRIPTORS_WANTED: u64 = 16_384 + 256;

pub fn findings(bus: &BusFlags) -> anyhow::Result<Vec<Finding>> {
    // An empty list hears nothing, and shows whether the legacy keys agree.
    let client = bus.options("doctor").connect();
    let client = client.and_then(|client| client.subscribe([""; 0]).map(|()| client));
    let mut findings = vec![io_uring(), wmem_max()?, descriptors(), broker(&client)];
    findings.extend(client.as_ref().map(lane));
    findings.extend(super::original::findings(bus));
    Ok(findings)
}

/// Only starting a broker shows all that a driver needs, so this starts one in a folder of its own.
fn io_uring() -> Finding {
    let start = |driver| {
        let folder = tempfile::tempdir().map_err(fims_broker::Error::Worker)?;
        let mut config = Config::default();
        config.socket = folder.path().join("socket");
        (config.io, config.workers, config.pin_workers) = (driver, 1, false);
        Broker::start(&config)?.stop().map(|_| driver)
    };
    match start(IoDriver::Uring).or_else(|_| start(IoDriver::Uring510)) {
        Ok(IoDriver::Uring) => fine("io_uring", "available, for the uring driver"),
        Ok(_) => fine("io_uring", "older than that of Linux 6.1, so the broker uses epoll"),
        Err(fims_broker::Error::Driver { cause, .. }) => warning(
            "io_uring",
            format!("not available, so the broker uses epoll: {cause}"),
            "use Linux 6.1 or later with kernel.io_uring_disabled=0; in a container, allow io_uring_* in its seccomp profile",
        ),
        Err(error) => {
            warning("io_uring", format!("not known: {error}"), "name another folder in TMPDIR")
        }
    }
}

fn wmem_max() -> anyhow::Result<Finding> {
    let carried = SendBuffer::probe()?.packet_bytes_max().min(MESSAGE_BYTES_MAX);
    let found = format!("messages of up to {carried} bytes fit");
    let fix = format!("sysctl -w net.core.wmem_max={MESSAGE_BYTES_MAX}");
    Ok(warning_if(carried < MESSAGE_BYTES_MAX, "wmem_max", found, &fix))
}

fn descriptors() -> Finding {
    let limit = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
    let found = format!("the hard limit is {limit}; each client takes one");
    let fix = format!(
        "ulimit -Hn {DESCRIPTORS_WANTED} as root, or LimitNOFILE={DESCRIPTORS_WANTED} in the unit"
    );
    warning_if(limit < DESCRIPTORS_WANTED, "descriptors", found, &fix)
}

fn lane(client: &Client) -> Finding {
    let fix = "use fims-uring's broker, without --no-lane and with --max-lanes above the number \
               of clients, and leave FIMS_LANE unset";
    match client.has_lane() {
        true => fine("lane", "granted, so messages go through shared memory"),
        false => warning("lane", format!("none, as {}", client.why_no_lane()), fix),
    }
}

fn broker(outcome: &Result<Client, Error>) -> Finding {
    let fix = "stop it, and start fims-uring's fims_server";
    match outcome {
        Ok(client) if client.features().contains(Features::FLUSH) => {
            let bytes = client.max_message_size();
            fine("socket", format!("fims-uring answers, and takes {bytes} bytes"))
        }
        Ok(_) => warning("socket", "the original server answers", fix),
        Err(error) => failure("socket", error.to_string(), fix_for(error)),
    }
}

/// The client's own refusals say how to go on, and need none.
fn fix_for(error: &Error) -> Option<&'static str> {
    Some(match error {
        Error::Connect { cause, .. } => match cause.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
                "start fims_server, or name its socket in FIMS_SOCKET"
            }
            _ if cause.raw_os_error() == Some(libc::EACCES) => {
                "join the socket's group, or give the broker --socket-group"
            }
            ErrorKind::PermissionDenied => return None,
            _ => "see the broker's log; it may be stopped, or at its --max-connections",
        },
        Error::KeyFile { cause, .. } if cause.kind() == ErrorKind::PermissionDenied => {
            "let this user reach and read that file; if the bus has no key, name an empty one"
        }
        Error::KeyFile { cause, .. } if cause.kind() == ErrorKind::Other => return None,
        Error::KeyFile { .. } => "make a key with fims keygen, or name another file",
        _ => "give the broker and every client the same one key file",
    })
}
