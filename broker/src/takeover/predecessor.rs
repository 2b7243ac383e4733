//! The old broker's side. Whatever goes wrong before COMMIT, it carries on.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::process::geteuid;
use tracing::{info, warn};

use super::{Commit, Succession, out_of_turn};
use crate::Broker;
use crate::driver::{Channel, Listener, Patience, Shared, stopping};
use crate::logic::Credentials;
use crate::logic::handover::Export;
use crate::logic::handover::record::{Offer, Record, VERSION};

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

/// Starts the thread that answers at the private socket, until the broker stops.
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
        while !self.shared.bus.is_stopping() {
            let waited = self.patience(None).wait(self.private.as_fd(), PollFlags::IN);
            match waited.and_then(|()| self.private.accept_socket()) {
                Ok(Some(socket)) => {
                    self.answer(Channel::new(socket, self.patience(Some(PREPARATION_MAX))))
                }
                Ok(None) => {}
                Err(_) if self.shared.bus.is_stopping() => {}
                Err(error) => {
                    warn!("cannot accept a takeover: {error}");
                    std::thread::sleep(ACCEPT_BACKOFF);
                }
            }
        }
    }

    fn patience(&self, time: Option<Duration>) -> Patience<'_> {
        Patience {
            until: time.map(|time| Instant::now() + time),
            stop: Some(&self.shared.stopping),
        }
    }

    fn answer<'a>(&'a self, mut channel: Channel<'a>) {
        let Ok(successor @ Credentials { pid, .. }) = channel.peer() else { return };
        match self.offer(&mut channel, successor).and_then(|()| self.hand_over(&mut channel)) {
            Ok(paused_for) => {
                (self.succession.on_commit)(Commit::HandedOver { pid });
                self.shared.request_stop();
                info!("handed over to pid {pid}, after a pause of {paused_for:.1?}");
            }
            Err(error) => {
                self.shared.bus.carry_on();
                self.shared.wake_all();
                warn!("the takeover by pid {pid} is off, and this broker carries on: {error}");
                // It may have gone, or not be reading.
                channel.patience.until = Some(Instant::now());
                let _ = channel.send(Record::Refused { why: error.to_string() }, &[]);
            }
        }
    }

    fn offer(&self, channel: &mut Channel<'_>, successor: Credentials) -> io::Result<()> {
        if ![0, geteuid().as_raw()].contains(&successor.uid) {
            return Err(io::Error::other("only the broker's own user or root may take over"));
        }
        let Record::Hello { versions, supervisor } = channel.receive()?.record else {
            return Err(out_of_turn());
        };
        if !versions.contains(&VERSION) {
            return Err(io::Error::other(format!(
                "the running broker hands over in version {VERSION}, which the new one does not know"
            )));
        }
        // The service would end with this process, and might start a second broker on the socket.
        if self.succession.supervisor.is_some() && supervisor != self.succession.supervisor {
            return Err(io::Error::other(
                "the running broker is a systemd service, and its successor must start within that: \
                 use systemctl reload",
            ));
        }
        let offer = Offer {
            version: VERSION,
            message_bytes_max: self.shared.bus.rules.message_bytes_max,
            socket_file: self.listener.file_identity(),
            takeover_file: self.private.file_identity(),
            watchdog_us: self.succession.watchdog.map(|limit| limit.as_micros() as u64),
        };
        let mut descriptors = vec![self.listener.as_fd(), self.private.as_fd()];
        descriptors.extend(self.listener.lock());
        channel.send(Record::Offer(offer), &descriptors)
    }

    /// Gives how long the bus was paused before COMMIT.
    fn hand_over<'a>(&'a self, channel: &mut Channel<'a>) -> io::Result<Duration> {
        let (bus, mut export) = (&*self.shared.bus, Export::default());
        loop {
            match channel.receive()?.record {
                Record::Copy => export.copy(bus, channel).and_then(|()| channel.flush(&[]))?,
                Record::Pause => break,
                _ => return Err(out_of_turn()),
            }
        }

        let paused_at = Instant::now();
        channel.patience = self.patience(Some(PAUSE_MAX));
        channel.hurry();
        if !bus.pause() {
            return Err(stopping());
        }
        self.shared.wake_all();
        while !bus.is_at_rest() {
            channel.patience.wait(self.shared.vacated.as_fd(), PollFlags::IN)?;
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
        bus.hand_over(commit).unwrap_or_else(|| Err(stopping())).map(|()| paused_at.elapsed())
    }
}
