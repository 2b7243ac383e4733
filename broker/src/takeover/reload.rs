//! Asking the running broker to start its own successor. systemd 219 kills all that a reload's
//! command leaves behind, but not what the service's main process has started.
//!
//! The request is one JSON object, ended by a shutdown. The broker answers with one byte if it
//! agrees, and leaves the connection to the successor, which writes another when it has taken over.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::process::geteuid;
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::Succession;
use crate::sys::{Channel, Listener, WaitLimit, beside};
use crate::{Broker, Config};

const REQUEST_BYTES_MAX: u64 = 1 << 20;
const REQUEST_TIME_MAX: Duration = Duration::from_secs(10);

/// At the descriptor limit `accept` fails, and the socket stays readable.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(250);

/// How a command that asks for a successor was started.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reload {
    /// Its path. A broker agrees only if this is its own, so asking never chooses what is run.
    pub program: OsString,
    /// The successor's flags.
    pub arguments: Vec<OsString>,
    /// The variables that stand for flags.
    pub variables: BTreeMap<String, OsString>,
}

impl Reload {
    /// Asks the broker with this pid. Gives the connection on which its successor reports, or
    /// `None` if that broker starts none.
    pub fn request(
        &self,
        config: &Config,
        succession: &Succession,
        pid: u32,
    ) -> io::Result<Option<UnixStream>> {
        let path = socket_of(succession, &config.socket, pid);
        let Some(channel) = Channel::dial(&path, WaitLimit::default())? else { return Ok(None) };
        let mut stream = if_trusted(&channel)?;
        stream.set_nonblocking(false)?;
        stream.write_all(&serde_json::to_vec(self)?)?;
        stream.shutdown(Shutdown::Write)?;
        Ok(stream.read_exact(&mut [0]).is_ok().then_some(stream))
    }
}

/// Starts the thread that calls `start` for each request that names `program`, until the broker
/// stops. Only the broker's own user and root may ask.
pub fn await_reloads(
    broker: &mut Broker,
    succession: &Succession,
    program: PathBuf,
    start: impl Fn(Reload, OwnedFd) -> io::Result<()> + Send + 'static,
) -> io::Result<()> {
    let path = socket_of(succession, &broker.listener.path, std::process::id());
    let (listener, runtime) = (Listener::bind_private(&path)?, broker.runtime.clone());
    broker.spawn("fims-reload".into(), move || {
        let serve_next = || {
            runtime.limit(None).wait(listener.socket().as_fd(), PollFlags::IN)?;
            let Some(socket) = listener.accept_socket()? else { return Ok(()) };
            let channel = Channel::new(socket, runtime.limit(Some(REQUEST_TIME_MAX)));
            let mut stream = if_trusted(&channel)?;
            let reload = read_request(&stream, channel.limit)?;
            if reload.program != program {
                return Err(io::Error::other(format!("it starts no program but {program:?}")));
            }
            stream.write_all(b"\n")?;
            start(reload, stream.into())
        };
        while !runtime.bus.lifecycle.is_stopping() {
            if let Err(error) = serve_next()
                && !runtime.bus.lifecycle.is_stopping()
            {
                warn!("this broker was asked for a successor, and has not started one: {error}");
                let _ = runtime.limit(Some(ACCEPT_BACKOFF)).sleep();
            }
        }
        Ok(())
    })
}

/// The pid is in the name, so that a successor need not wait for its predecessor's to go.
fn socket_of(succession: &Succession, broker: &Path, pid: u32) -> PathBuf {
    beside(&succession.socket_for(broker), &format!(".{pid}"))
}

fn if_trusted(channel: &Channel<'_>) -> io::Result<UnixStream> {
    match channel.peer()?.uid {
        uid if [0, geteuid().as_raw()].contains(&uid) => {
            Ok(channel.as_fd().try_clone_to_owned()?.into())
        }
        uid => Err(io::Error::other(format!("the other side of a reload is another user, {uid}"))),
    }
}

fn read_request(stream: &UnixStream, limit: WaitLimit<'_>) -> io::Result<Reload> {
    let (mut bounded, mut request) = (stream.take(REQUEST_BYTES_MAX), Vec::new());
    while let Err(error) = bounded.read_to_end(&mut request) {
        match error.kind() {
            io::ErrorKind::WouldBlock => limit.wait(stream.as_fd(), PollFlags::IN)?,
            _ => return Err(error),
        }
    }
    serde_json::from_slice(&request).map_err(|_| io::Error::other("the request cannot be read"))
}
