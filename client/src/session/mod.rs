//! What the blocking and the async client share above the transport: connecting, sending and
//! reconnecting. A [`Session`] outlasts the connections that carry it.

mod batcher;
mod handshake;
mod key_files;
mod reconnect;

use std::io::{self, IoSlice};
use std::sync::Arc;

use arrayvec::ArrayVec;
use fims_wire::{Dialect, FIELD_BYTES_MAX, FieldTooLong};
use parking_lot::RwLock;

pub use self::batcher::Batcher;
use self::handshake::NewConnection;
pub use self::reconnect::{Attempt, Reconnector};
use crate::deadline::Deadline;
use crate::logic::{Core, Encryptor, Scheme};
use crate::transport::Connection;
use crate::{Error, Message, Options};

/// A header and five strings.
const HEAD_BYTES_MAX: usize = Dialect::Long.header_bytes() + 5 * FIELD_BYTES_MAX;

pub struct Session {
    pub options: Options,
    pub scheme: Scheme,
    encryptor: Encryptor,
    connection: RwLock<Arc<Connection>>,
}

impl Session {
    /// Blocks until the first connection is made.
    pub fn open(options: &Options) -> Result<(Self, Core), Error> {
        if FieldTooLong::check("process name", &options.process_name)? == 0 {
            return Err(Error::MissingField("process name"));
        }
        let scheme = key_files::load(options)?;
        let mut identity = [0; 16];
        getrandom::fill(&mut identity).map_err(io::Error::other)?;
        // Nothing has been subscribed to, so nothing came early.
        let connection = NewConnection::open(options)?.connection;
        let identity = u128::from_ne_bytes(identity);
        let core = Core::new(&options.process_name, &scheme, connection.negotiated, identity);
        let (encryptor, connection) = (scheme.encryptor(), RwLock::new(Arc::new(connection)));
        Ok((Self { options: options.clone(), scheme, encryptor, connection }, core))
    }

    /// The latest connection, which may be down.
    pub fn connection(&self) -> Arc<Connection> {
        self.connection.read().clone()
    }

    /// The largest frame, before its body is encrypted.
    pub fn message_bytes_max(&self, connection: &Connection) -> usize {
        connection.negotiated.message_bytes_max.saturating_sub(self.encryptor.overhead_bytes())
    }

    /// Sends one packet: frames that are already encoded, and then this message. A plain body is
    /// not copied.
    pub fn send(
        &self,
        connection: &Connection,
        gathered: &[u8],
        message: &Message<'_>,
        deadline: Deadline,
    ) -> Result<(), Error> {
        let frame = message.signed(&self.options.process_name)?;
        let header = frame.header(Dialect::Long)?;
        let (bytes, bytes_max) =
            (frame.encoded_len(Dialect::Long), self.message_bytes_max(connection));
        if bytes > bytes_max {
            return Err(Error::MessageTooLarge { bytes, bytes_max });
        }
        let (mut head, mut encrypted) = (ArrayVec::<u8, HEAD_BYTES_MAX>::new(), Vec::new());
        let rest = if let Encryptor::Plain = self.encryptor {
            let [strings @ .., body] = frame.parts(Dialect::Long);
            for part in [&header[..]].into_iter().chain(strings) {
                head.try_extend_from_slice(part).expect("the header has checked the lengths");
            }
            body
        } else {
            encrypted.reserve(bytes + self.encryptor.overhead_bytes());
            self.encryptor.append(frame, &mut encrypted)?;
            &encrypted
        };
        let pieces = [gathered, &head, rest].map(IoSlice::new);
        connection.send(&pieces[usize::from(gathered.is_empty())..], deadline)
    }

    /// Sends what the core has for the broker, unless the socket is full.
    pub fn transmit(&self, core: &mut Core) {
        core.transmit(|packet| {
            let connection = self.connection();
            match connection.send(&[IoSlice::new(packet)], Deadline::Now) {
                Err(Error::TimedOut) => return false,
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

    /// The connection has been read to its end, or has failed.
    pub fn disconnected(&self, core: &mut Core, cause: &Error) {
        self.connection().hang_up();
        if self.options.reconnects && !core.is_closed() {
            log::warn!("reconnecting to {}: {cause}", self.options.socket.display());
        }
        core.disconnected(self.options.reconnects);
    }
}
