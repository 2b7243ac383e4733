//! The old broker's side. Whatever goes wrong before COMMIT, it carries on.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::process::geteuid;
use tracing::{info, warn};

use super::omissions;
use super::succession::{Commit, Succession, out_of_turn};
use crate::Broker;
use crate::driver::Runtime;
use crate::sys::{Channel, Claim, Listener, stopping};
use fims_broker_logic::Credentials;
use fims_broker_logic::handover::{self, Export};
use fims_broker_logic::record::{Hello, Offer, Record, VERSION};

/// What a successor has for all that it does while the bus still runs.
const PREPARATION_MAX: Duration = Duration::from_secs(10);

/// What it has once the bus is paused. Existing clients wait two seconds for their greeting.
const PAUSE_MAX: Duration = Duration::from_secs(1);

/// At the descriptor limit `accept` fails, and the socket stays readable.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(250);

struct Predecessor {
    runtime: Arc<Runtime>,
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
        runtime: broker.runtime.clone(),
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
        while !self.runtime.bus.lifecycle.is_stopping() {
            let waited =
                self.runtime.limit(None).wait(self.private.socket().as_fd(), PollFlags::IN);
            match waited.and_then(|()| self.private.accept_socket()) {
                Ok(Some(socket)) => {
                    self.serve(Channel::new(socket, self.runtime.limit(Some(PREPARATION_MAX))))
                }
                Ok(None) => {}
                Err(_) if self.runtime.bus.lifecycle.is_stopping() => {}
                Err(error) => {
                    warn!("cannot accept a takeover: {error}");
                    std::thread::sleep(ACCEPT_BACKOFF);
                }
            }
        }
    }

    fn serve<'a>(&'a self, mut channel: Channel<'a>) {
        let Ok(successor @ Credentials { pid, .. }) = channel.peer() else { return };
        let outcome = self.agree(&mut channel, successor).and_then(|hello| {
            let mut claims = [self.listener.claim(), self.private.claim()];
            self.offer(&mut channel, &hello, &mut claims)?;
            self.hand_over(&mut channel, &hello, &claims)
        });
        match outcome {
            Ok(paused_for) => {
                (self.succession.on_commit)(Commit::HandedOver { pid });
                self.runtime.request_stop();
                info!("handed over to pid {pid}, after a pause of {paused_for:.1?}");
            }
            Err(error) => {
                handover::carry_on(&self.runtime.bus);
                self.runtime.wake_all();
                warn!("the takeover by pid {pid} is off, and this broker carries on: {error}");
                // It may have gone, or not be reading.
                channel.limit.until = Some(Instant::now());
                let _ = channel.send(Record::Refused { why: error.to_string() }, &[]);
            }
        }
    }

    fn agree(&self, channel: &mut Channel<'_>, successor: Credentials) -> io::Result<Hello> {
        if ![0, geteuid().as_raw()].contains(&successor.uid) {
            return Err(io::Error::other("only the broker's own user or root may take over"));
        }
        let Record::Hello(hello) = channel.receive()?.record else { return Err(out_of_turn()) };
        if !hello.versions.contains(&VERSION) {
            return Err(io::Error::other(format!(
                "the running broker hands over in version {VERSION}, which the new one does not know"
            )));
        }
        // The service would end with this process, and might start a second broker on the socket.
        if self.succession.supervisor.is_some() && hello.supervisor != self.succession.supervisor {
            return Err(io::Error::other(
                "the running broker is a systemd service, and its successor must start within that: \
                 use systemctl reload",
            ));
        }
        Ok(hello)
    }

    fn offer(
        &self,
        channel: &mut Channel<'_>,
        hello: &Hello,
        [public, private]: &mut [Claim<'_>; 2],
    ) -> io::Result<()> {
        // A successor learns from the files what mode and group they are to have.
        public.restore()?;
        private.restore()?;
        if self.runtime.bus.lifecycle.is_stopping() {
            return Err(stopping());
        }
        if public.is_given_up() {
            return Err(io::Error::other("another server has taken the running broker's path"));
        }
        let offer = Offer {
            version: VERSION,
            message_bytes_max: self.runtime.bus.settings.message_bytes_max,
            socket_file: public.file_identity(),
            takeover_file: private.file_identity(),
            watchdog_us: self.succession.watchdog.map(|limit| limit.as_micros() as u64),
            safeguards: hello.skips_unknown_fields.then(|| omissions::in_force(&self.runtime.bus)),
        };
        let sockets = [public.socket(), private.socket()];
        let descriptors: Vec<_> = sockets.iter().map(AsFd::as_fd).chain(public.lock()).collect();
        channel.send(Record::Offer(offer), &descriptors)
    }

    /// Gives how long the bus was paused before COMMIT.
    fn hand_over<'a>(
        &'a self,
        channel: &mut Channel<'a>,
        hello: &Hello,
        claims: &[Claim<'_>],
    ) -> io::Result<Duration> {
        let (bus, mut export) = (&*self.runtime.bus, Export::new(hello));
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
        let paused_at = Instant::now();
        self.pause(channel)?;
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

    /// Brings the bus to rest.
    fn pause<'a>(&'a self, channel: &mut Channel<'a>) -> io::Result<()> {
        channel.limit = self.runtime.limit(Some(PAUSE_MAX));
        if !self.runtime.bus.lifecycle.pause() {
            return Err(stopping());
        }
        self.runtime.wake_all();
        while !handover::is_at_rest(&self.runtime.bus) {
            channel.limit.wait(self.runtime.vacated.as_fd(), PollFlags::IN)?;
            self.runtime.vacated.clear();
        }
        Ok(())
    }
}
