//! Socket activation, readiness and the watchdog. Without systemd none of it does anything.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use fims_broker::Handle;
use listenfd::ListenFd;
use sd_notify::NotifyState;
use tracing::{error, warn};

/// It changes the environment, so it must be called before there is a second thread.
pub fn inherited_socket() -> io::Result<Option<OwnedFd>> {
    let mut inherited = ListenFd::from_env();
    if inherited.len() > 1 {
        return Err(io::Error::other(
            "systemd has passed several sockets, and the broker takes one",
        ));
    }
    inherited.take_custom(
        0,
        libc::AF_UNIX,
        libc::SOCK_SEQPACKET,
        "socket of ListenSequentialPacket=",
    )
}

pub fn notify(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        warn!("cannot notify systemd: {error}");
    }
}

/// What every process of this run of the service has in common, if systemd listens to them.
pub fn invocation() -> Option<String> {
    std::env::var_os("NOTIFY_SOCKET").map(|_| std::env::var("INVOCATION_ID").unwrap_or_default())
}

/// The running broker, if this is a command of its service.
pub fn main_pid() -> Option<u32> {
    std::env::var("MAINPID").ok()?.parse().ok()
}

/// Before version 236, systemd runs a reload's command in a group `control` below the service's, and
/// kills all in it when the command ends. This moves the process up into the service's own group.
pub fn leave_control_group() -> io::Result<()> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let service = groups
        .lines()
        .find_map(|line| line.split_once(":name=systemd:")?.1.strip_suffix("/control"));
    let Some(service) = service else { return Ok(()) };
    let members = format!("/sys/fs/cgroup/systemd{service}/cgroup.procs");
    std::fs::write(&members, std::process::id().to_string()).map_err(|error| {
        io::Error::other(format!(
            "the running broker has not started its successor, and this systemd would kill one \
             that the reload starts; restart the service, or let its user write {members}: {error}"
        ))
    })
}

/// Feeds the watchdog at once, and then for as long as every worker answers.
pub fn start_watchdog(broker: Handle, limit: Option<Duration>) -> io::Result<()> {
    let Some(limit) = limit else { return Ok(()) };
    let interval = (limit / 4).max(Duration::from_millis(1));
    notify(NotifyState::Watchdog);
    let feed = move || loop {
        if broker.is_responsive(interval) {
            notify(NotifyState::Watchdog);
        } else {
            error!("a worker has not answered for {interval:?}");
        }
    };
    std::thread::Builder::new().name("fims-watchdog".into()).spawn(feed).map(drop)
}
