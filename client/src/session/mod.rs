//! What the blocking and the async client share above the transport: connecting, sending and
//! reconnecting. A [`Session`] outlasts the connections that carry it.

mod batcher;
mod connector;
mod handshake;
mod key_files;
mod receiving;
mod reconnect;
mod responder_wait;
mod retries;

use std::cell::Cell;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::{ArcSwap, Guard};
use fims_os::guest::Entry;
use fims_wire::extension;
use fims_wire::seal::ReplayGuard;
use fims_wire::{Dialect, Frame};
use parking_lot::Mutex;

pub use self::batcher::Batcher;
pub use self::connector::Connector;
pub use self::receiving::next_item;
use self::receiving::send_receipts;
pub use self::reconnect::{Attempt, Reconnector};
pub use self::responder_wait::ResponderWait;
use crate::cipher::{Decryptor, Encryptor, Scheme};
use crate::deadline::Deadline;
use crate::fork::ForkGuard;
use crate::logic::Core;
use crate::report::report;
use crate::transport::{Connection, Route, frames_in};
use crate::{Error, Message, Options};

pub struct Session {
    pub options: Options,
    pub scheme: Scheme,
    /// It passes the processes that may send.
    pub fork: ForkGuard,
    is_interrupted: AtomicBool,
    encryptor: Encryptor,
    replay_guard: Arc<Mutex<ReplayGuard>>,
    /// It has no lock, so that a forked child can look at it.
    connection: ArcSwap<Connection>,
}

impl Session {
    fn new(
        options: &Options,
        scheme: &Scheme,
        connection: Connection,
    ) -> Result<(Self, Core), Error> {
        let mut identity = [0; 16];
        getrandom::fill(&mut identity).map_err(io::Error::other)?;
        let identity = u128::from_ne_bytes(identity);
        let negotiated = connection.negotiated;
        let session = Self {
            options: options.clone(),
            scheme: scheme.clone(),
            fork: ForkGuard::new()?,
            is_interrupted: false.into(),
            encryptor: scheme.encryptor(),
            replay_guard: Arc::new(Mutex::new(ReplayGuard::new())),
            connection: ArcSwap::from_pointee(connection),
        };
        let core =
            Core::new(&options.process_name, scheme, session.decryptor(), negotiated, identity);
        Ok((session, core))
    }

    /// It refuses a command that any other of this session's has accepted.
    pub fn decryptor(&self) -> Decryptor {
        self.scheme.guarded_decryptor(Some(self.replay_guard.clone()))
    }

    pub fn is_decrypting(&self) -> bool {
        self.replay_guard.is_locked()
    }

    /// For a process that is about to fork.
    pub fn share(&self) {
        if !self.fork.is_forked() {
            self.connection().share(&self.options.process_name);
        }
    }

    /// Lets this forked child send.
    pub fn join(&self) {
        let connection = self.connection();
        if !connection.is_released() {
            connection.join(&self.options.process_name);
        }
        self.fork.admit();
    }

    /// The latest connection, which may be down.
    pub fn connection(&self) -> Arc<Connection> {
        self.connection.load_full()
    }

    /// The same, for no longer than a call. That is cheaper.
    #[inline]
    pub fn borrow_connection(&self) -> Guard<Arc<Connection>> {
        self.connection.load()
    }

    /// For a send that begins now.
    #[inline]
    pub fn send_deadline(&self) -> Deadline {
        Deadline::after_optional(self.options.send_timeout)
    }

    /// Fails unless there is a connection, as far as is known.
    pub fn check_connected(&self) -> Result<(), Error> {
        self.fork.check()?;
        let connection = self.connection();
        if connection.is_down() { Err(connection.down_error()) } else { Ok(()) }
    }

    /// The largest frame, before its body is encrypted.
    pub fn message_bytes_max(&self, connection: &Connection) -> usize {
        connection.negotiated.message_bytes_max.saturating_sub(self.encryptor.overhead_bytes())
    }

    /// Sends one packet: frames that are already encoded, and then this message. A plain body is
    /// not copied. Nothing may be gathered ahead of a message that expires.
    pub fn send(
        &self,
        connection: &Connection,
        gathered: &[u8],
        message: &Message<'_>,
        deadline: Deadline,
    ) -> Result<(), Error> {
        self.fork.check()?;
        let entry = Entry::begin();
        let route = if entry.is_nested() { Route::Socket } else { Route::Any };
        self.send_by(route, connection, gathered, message, deadline)
    }

    #[inline(always)]
    fn send_by(
        &self,
        route: Route,
        connection: &Connection,
        gathered: &[u8],
        message: &Message<'_>,
        deadline: Deadline,
    ) -> Result<(), Error> {
        if message.expires_at.is_some() {
            return self.send_expiring(route, connection, *message, deadline);
        }
        let frame = message.signed(&self.options.process_name)?;
        let header = frame.header(Dialect::Long)?;
        self.check_size(connection, frame.encoded_len(Dialect::Long))?;
        if self.encryptor.is_plain() {
            return send_frame((connection, route), gathered, (&header, &frame), deadline);
        }
        self.encryptor.with_encrypted(Frame { ..frame }, |frame| {
            send_frame(
                (connection, route),
                gathered,
                (&frame.header(Dialect::Long)?, frame),
                deadline,
            )
        })
    }

    #[inline(always)]
    fn check_size(&self, connection: &Connection, bytes: usize) -> Result<(), Error> {
        let bytes_max = self.message_bytes_max(connection);
        if bytes > bytes_max { Err(Error::MessageTooLarge { bytes, bytes_max }) } else { Ok(()) }
    }

    /// Sends the message with a body of up to `room` bytes that `build` writes, in the lane if it can.
    pub fn send_built(
        &self,
        connection: &Connection,
        message: &Message<'_>,
        (room, mut build): (usize, impl FnMut(&mut [u8]) -> usize),
        deadline: Deadline,
    ) -> Result<(), Error> {
        self.fork.check()?;
        let frame = Frame { body: &[], ..message.signed(&self.options.process_name)? };
        let header = frame.header(Dialect::Long)?;
        self.check_size(connection, frame.encoded_len(Dialect::Long).saturating_add(room))?;
        let length = Cell::new(0);
        let mut build = |body: &mut [u8]| {
            length.set(build(body));
            length.get()
        };
        let checked = || match length.get() {
            bytes if bytes > room => Err(Error::MessageTooLarge { bytes, bytes_max: room }),
            bytes => Ok(bytes),
        };
        if self.encryptor.is_plain() && message.expires_at.is_none() {
            let ([_, head @ .., _], entry) = (pieces(&[], &header, &frame), Entry::begin());
            if !entry.is_nested() && connection.send_built(head, (room, &mut build), deadline)? {
                return checked().map(drop);
            }
        }
        let mut body = vec![0; room];
        build(&mut body);
        self.send(connection, &[], &message.body(&body[..checked()?]), deadline)
    }

    /// Sends the frame with its deadline, and then the message.
    #[inline(never)]
    fn send_expiring(
        &self,
        route: Route,
        connection: &Connection,
        mut message: Message<'_>,
        deadline: Deadline,
    ) -> Result<(), Error> {
        let frame = message.signed(&self.options.process_name)?;
        let expiry = connection.negotiated.clock.zip(message.expires_at.take());
        let mut ahead = Vec::new();
        if let Some((clock, instant)) = expiry.filter(|_| !frame.is_pub()) {
            let (method, body) = (extension::DEADLINE, &clock.moment_of(instant).to_bytes());
            let own = Frame { method, body, username: b"", ..frame };
            ahead.reserve(own.encoded_len(Dialect::Long));
            own.append_to(&mut ahead, Dialect::Long)?;
            let room =
                self.message_bytes_max(connection).checked_sub(frame.encoded_len(Dialect::Long));
            if room.is_some_and(|room| room < ahead.len()) {
                connection.send_by(route, &[&std::mem::take(&mut ahead)], 1, deadline)?;
            }
        }
        self.send_by(route, connection, &ahead, &message, deadline)
    }

    /// Sends what the core has for the broker, unless there is no room.
    pub fn transmit(&self, core: &mut Core) {
        self.give_receipts(core);
        core.transmit(|packet| {
            let connection = self.connection();
            match connection.send(&[packet], 1, Deadline::Now) {
                Err(Error::Full) => return false,
                // The end of the connection fails the question, once it has been read.
                Ok(()) | Err(Error::Disconnected) => {}
                Err(error) => {
                    log::warn!("closing the connection to the broker: {error}");
                    connection.hang_up();
                }
            }
            true
        });
    }

    /// Ends the connection for good, at the program's wish.
    #[cfg(feature = "tokio")]
    pub fn close(&self, core: &mut Core) {
        self.leave(core);
        self.connection().close();
        core.close();
    }

    /// Closes with no lock, for a signal handler. Whoever reads the end closes the core.
    pub fn interrupt(&self) {
        self.is_interrupted.store(true, Ordering::SeqCst);
        self.connection().close();
    }

    fn follow_interruption(&self, core: &mut Core) {
        if self.is_interrupted.load(Ordering::SeqCst) {
            self.connection().close();
            core.close();
        }
    }

    /// Settles the accounts ahead of hanging up, after which the program may take no notice.
    pub fn leave(&self, core: &mut Core) {
        core.queues.untaken_loss.take().into_iter().for_each(report);
        if core.is_connected() {
            let connection = self.connection();
            connection.take_loss().into_iter().for_each(report);
            self.give_receipts(core);
            send_receipts(&connection, core, true);
        }
    }

    /// Tells of what has died with the broker, if anything has.
    pub fn tell_loss(&self, core: &mut Core) {
        if let Some(loss) = core.is_connected().then(|| self.connection().take_loss()).flatten() {
            let untold = match core.queues.tell_all(&loss) {
                true => core.queues.untaken_loss.replace(loss),
                false => Some(loss),
            };
            untold.into_iter().for_each(report);
        }
    }

    /// The connection has been read to its end, or has failed.
    pub fn disconnected(&self, core: &mut Core, cause: &Error) {
        self.follow_interruption(core);
        self.tell_loss(core);
        self.connection().hang_up();
        if self.options.reconnects && !core.has_ended() {
            log::warn!("reconnecting to {}: {cause}", self.options.socket.display());
        }
        core.disconnected(self.options.reconnects);
    }
}

#[inline(always)]
fn send_frame(
    (connection, route): (&Connection, Route),
    gathered: &[u8],
    (header, frame): (&[u8], &Frame<'_>),
    deadline: Deadline,
) -> Result<(), Error> {
    let is_usual = route == Route::Any && gathered.is_empty();
    if is_usual && connection.send_at_once(&pieces(&[], header, frame))? {
        return Ok(());
    }
    let frames = frames_for(connection, gathered) + 1;
    connection.send_by(route, &pieces(gathered, header, frame), frames, deadline)
}

#[inline(always)]
fn pieces<'a>(gathered: &'a [u8], header: &'a [u8], frame: &Frame<'a>) -> [&'a [u8]; 8] {
    let [method, uri, replyto, name, username, body] = frame.parts(Dialect::Long);
    [gathered, header, method, uri, replyto, name, username, body]
}

/// Only a lane needs them counted.
fn frames_for(connection: &Connection, packet: &[u8]) -> usize {
    if connection.has_lane() { frames_in(packet).count() } else { 0 }
}
