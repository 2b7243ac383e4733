//! The old broker's side. Whatever goes wrong before COMMIT, it carries on.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::process::geteuid;
use tracing::{info, warn};

use super::succession::{Commit, Succession, out_of_turn};
use crate::Broker;
use crate::driver::Shared;
use crate::logic::Credentials;
use crate::logic::handover::{self, Export};
use crate::logic::record::{Hello, Offer, Record, Version};
use crate::sys::{Channel, Listener, WaitLimit, stopping};

/// What a successor has for all that it does while the bus still runs.
const PREPARATION_MAX: Duration = Duration::from_secs(10);

/// What it has once the bus is paused. Existing clients wait two seconds for their greeting.
const PAUSE_MAX: Duration = Duration::from_secs(1);

/// At the descriptor limit `accept` fails, and the socket stays readable.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(250);

struct Predecessor {
    shared: Arc<Shared>,
    private: Listener,
    listener: Arc<Listener>,
    succession: Succession,
}

/// Starts the thread that listens at the private socket, until the broker stops.
pub fn await_successors(
    broker: &mut Broker,
    private: Listener,
    succession: &Succession,
) -> io::Result<()> {
    let predecessor = Predecessor {
        shared: broker.shared.clone(),
        private,
        listener: broker.listener.clone(),
        succession: succession.clone(),
    };
    broker.spawn("fims-takeover".into(), move || {
        predecessor.run();
        Ok(())
    })
}

impl Predecessor {
    fn run(&self) {
        while !self.shared.bus.lifecycle.is_stopping() {
            let waited = self.limit(None).wait(self.private.as_fd(), PollFlags::IN);
            match waited.and_then(|()| self.private.accept_socket()) {
                Ok(Some(socket)) => {
                    self.serve(Channel::new(socket, self.limit(Some(PREPARATION_MAX))))
                }
                Ok(None) => {}
                Err(_) if self.shared.bus.lifecycle.is_stopping() => {}
                Err(error) => {
                    warn!("cannot accept a takeover: {error}");
                    std::thread::sleep(ACCEPT_BACKOFF);
                }
            }
        }
    }

    fn limit(&self, time: Option<Duration>) -> WaitLimit<'_> {
        WaitLimit {
            until: time.map(|time| Instant::now() + time),
            stop: Some(&self.shared.stopping),
        }
    }

    fn serve<'a>(&'a self, mut channel: Channel<'a>) {
        let Ok(successor @ Credentials { pid, .. }) = channel.peer() else { return };
        match self
            .offer(&mut channel, successor)
            .and_then(|export| self.hand_over(&mut channel, export))
        {
            Ok(paused_for) => {
                (self.succession.on_commit)(Commit::HandedOver { pid });
                self.shared.request_stop();
                info!("handed over to pid {pid}, after a pause of {paused_for:.1?}");
            }
            Err(error) => {
                handover::carry_on(&self.shared.bus);
                self.shared.wake_all();
                warn!("the takeover by pid {pid} is off, and this broker carries on: {error}");
                // It may have gone, or not be reading.
                channel.limit.until = Some(Instant::now());
                let _ = channel.send(Record::Refused { why: error.to_string() }, &[]);
            }
        }
    }

    fn offer(&self, channel: &mut Channel<'_>, successor: Credentials) -> io::Result<Export> {
        if ![0, geteuid().as_raw()].contains(&successor.uid) {
            return Err(io::Error::other("only the broker's own user or root may take over"));
        }
        let Record::Hello(Hello { versions, supervisor }) = channel.receive()?.record else {
            return Err(out_of_turn());
        };
        let Some(version) = Version::agree(&versions) else {
            return Err(io::Error::other(format!(
                "the running broker hands over in version {}, which the new one does not know",
                Version::known()
            )));
        };
        // The service would end with this process, and might start a second broker on the socket.
        if self.succession.supervisor.is_some() && supervisor != self.succession.supervisor {
            return Err(io::Error::other(
                "the running broker is a systemd service, and its successor must start within that: \
                 use systemctl reload",
            ));
        }
        let export = Export::new(version, &self.shared.bus)?;
        let offer = Offer {
            version: version.number,
            message_bytes_max: self.shared.bus.settings.message_bytes_max,
            socket_file: self.listener.file_identity(),
            takeover_file: self.private.file_identity(),
            watchdog_us: self.succession.watchdog.map(|limit| limit.as_micros() as u64),
        };
        let mut descriptors = vec![self.listener.as_fd(), self.private.as_fd()];
        descriptors.extend(self.listener.lock());
        channel.send(Record::Offer(offer), &descriptors).map(|()| export)
    }

    /// Gives how long the bus was paused before COMMIT.
    fn hand_over<'a>(
        &'a self,
        channel: &mut Channel<'a>,
        mut export: Export,
    ) -> io::Result<Duration> {
        let bus = &*self.shared.bus;
        loop {
            match channel.receive()?.record {
                Record::Copy => export.copy(bus, channel).and_then(|()| channel.flush(&[]))?,
                Record::Pause => break,
                _ => return Err(out_of_turn()),
            }
        }

        let paused_at = Instant::now();
        channel.limit = self.limit(Some(PAUSE_MAX));
        channel.stop_yielding();
        if !export.pause(bus)? {
            return Err(stopping());
        }
        self.shared.wake_all();
        while !handover::is_at_rest(bus) {
            channel.limit.wait(self.shared.vacated.as_fd(), PollFlags::IN)?;
            self.shared.vacated.clear();
        }
        export.finish(bus, Instant::now(), channel)?;
        channel.flush(&[])?;
        if !matches!(channel.receive()?.record, Record::Ready) {
            return Err(out_of_turn());
        }
        let commit = || {
            channel.send(Record::Commit, &[])?;
            self.listener.set_ours(false);
            self.private.set_ours(false);
            Ok(())
        };
        handover::commit(bus, commit)
            .unwrap_or_else(|| Err(stopping()))
            .map(|()| paused_at.elapsed())
    }
}
