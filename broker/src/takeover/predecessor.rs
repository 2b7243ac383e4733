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
use fims_broker_logic::Credentials;
use fims_broker_logic::handover::{self, Export};
use fims_broker_logic::record::{Hello, Offer, Record, Version};
use crate::sys::{Channel, Claim, Listener, stopping};

/// What a successor has for all that it does while the bus still runs.
const PREPARATION_MAX: Duration = Duration::from_secs(10);

/// What it has once the bus is paused. Existing clients wait two seconds for their greeting.
const PAUSE_MAX: Duration = Duration::from_secs(1);

/// At the descriptor limit `accept` fails, and the socket stays readable.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(250);

/// How long the bus runs between pauses, while it has more newcomers than the version can carry.
const GREETING_TIME: Duration = Duration::from_millis(10);

struct Predecessor {
    shared: Arc<Shared>,
    private: Arc<Listener>,
    listener: Arc<Listener>,
    succession: Succession,
}

/// Starts the thread that listens at the private socket, until the broker stops. Gives that
/// socket back.
pub fn await_successors(
    broker: &mut Broker,
    private: Listener,
    succession: &Succession,
) -> io::Result<Arc<Listener>> {
    let private = Arc::new(private);
    let predecessor = Predecessor {
        shared: broker.shared.clone(),
        private: private.clone(),
        listener: broker.listener.clone(),
        succession: succession.clone(),
    };
    broker.spawn("fims-takeover".into(), move || {
        predecessor.run();
        Ok(())
    })?;
    Ok(private)
}

impl Predecessor {
    fn run(&self) {
        while !self.shared.bus.lifecycle.is_stopping() {
            let waited = self.shared.limit(None).wait(self.private.socket().as_fd(), PollFlags::IN);
            match waited.and_then(|()| self.private.accept_socket()) {
                Ok(Some(socket)) => {
                    self.serve(Channel::new(socket, self.shared.limit(Some(PREPARATION_MAX))))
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

    fn serve<'a>(&'a self, mut channel: Channel<'a>) {
        let Ok(successor @ Credentials { pid, .. }) = channel.peer() else { return };
        let outcome = self.agree(&mut channel, successor).and_then(|version| {
            let export = Export::new(version, &self.shared.bus)?;
            let mut claims = [self.listener.claim(), self.private.claim()];
            self.offer(&mut channel, version, &mut claims)?;
            self.hand_over(&mut channel, export, &claims)
        });
        match outcome {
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

    fn agree(&self, channel: &mut Channel<'_>, successor: Credentials) -> io::Result<Version> {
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
        Ok(version)
    }

    fn offer(
        &self,
        channel: &mut Channel<'_>,
        version: Version,
        [public, private]: &mut [Claim<'_>; 2],
    ) -> io::Result<()> {
        // A successor of an earlier release would not put them back.
        public.restore()?;
        private.restore()?;
        if self.shared.bus.lifecycle.is_stopping() {
            return Err(stopping());
        }
        if public.is_given_up() {
            return Err(io::Error::other("another server has taken the running broker's path"));
        }
        let offer = Offer {
            version: version.number,
            message_bytes_max: self.shared.bus.settings.message_bytes_max,
            socket_file: public.file_identity(),
            takeover_file: private.file_identity(),
            watchdog_us: self.succession.watchdog.map(|limit| limit.as_micros() as u64),
        };
        let sockets = [public.socket(), private.socket()];
        let descriptors: Vec<_> = sockets.iter().map(AsFd::as_fd).chain(public.lock()).collect();
        channel.send(Record::Offer(offer), &descriptors)
    }

    /// Gives how long the bus was paused before COMMIT.
    fn hand_over<'a>(
        &'a self,
        channel: &mut Channel<'a>,
        mut export: Export,
        claims: &[Claim<'_>],
    ) -> io::Result<Duration> {
        let bus = &*self.shared.bus;
        loop {
            match channel.receive()?.record {
                Record::Copy => {
                    export.copy(bus, Instant::now(), channel).and_then(|()| channel.flush(&[]))?
                }
                Record::Pause => break,
                _ => return Err(out_of_turn()),
            }
        }

        channel.stop_yielding();
        let paused_at = self.pause(channel, &export)?;
        export.finish(bus, Instant::now(), channel)?;
        channel.flush(&[])?;
        if !matches!(channel.receive()?.record, Record::Ready) {
            return Err(out_of_turn());
        }
        let commit = || {
            channel.send(Record::Commit, &[])?;
            claims.iter().for_each(|claim| claim.set_ours(false));
            Ok(())
        };
        handover::commit(bus, commit)
            .unwrap_or_else(|| Err(stopping()))
            .map(|()| paused_at.elapsed())
    }

    /// Brings the bus to rest, and gives when its pause began.
    fn pause<'a>(&'a self, channel: &mut Channel<'a>, export: &Export) -> io::Result<Instant> {
        let (bus, preparation) = (&*self.shared.bus, channel.limit);
        loop {
            let paused_at = Instant::now();
            channel.limit = self.shared.limit(Some(PAUSE_MAX));
            if !export.pause(bus)? {
                return Err(stopping());
            }
            self.shared.wake_all();
            while !handover::is_at_rest(bus) {
                channel.limit.wait(self.shared.vacated.as_fd(), PollFlags::IN)?;
                self.shared.vacated.clear();
            }
            if export.can_carry_newcomers(bus) {
                return Ok(paused_at);
            }
            handover::carry_on(bus);
            self.shared.wake_all();
            self.shared.limit(Some(GREETING_TIME)).sleep()?;
            preparation.check()?;
        }
    }
}
