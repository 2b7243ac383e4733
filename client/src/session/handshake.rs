//! Making a connection: the greeting, and the questions that come before it is put to use.

use std::io::{self, IoSlice};
use std::time::Duration;

use fims_wire::extension::{self, Features};
use fims_wire::{Dialect, Frame, Greeting, LAYOUT_VERSION, MESSAGE_BYTES_MAX};

use crate::deadline::Deadline;
use crate::transport::{Connection, Reader};
use crate::{Error, Options};

/// The original can deliver a few messages ahead of its answer.
const EARLY_BYTES_MAX: usize = 16 << 20;

/// A connection that has not been put to use, and the messages that came on it meanwhile.
pub struct NewConnection {
    pub connection: Connection,
    pub early_packets: Vec<Vec<u8>>,
    /// Of all its questions together. Each has the answer time-out too.
    deadline: Deadline,
}

impl NewConnection {
    /// Connects, and settles the features.
    pub fn open(options: &Options, deadline: Deadline) -> Result<Self, Error> {
        let open = || {
            let connection = shake_hands(options, deadline)?;
            let mut new = Self { connection, early_packets: Vec::new(), deadline };
            if !options.features.is_empty() {
                new.negotiate(options)?;
            }
            Ok(new)
        };
        open().map_err(|error| {
            let cause = match error {
                Error::Io(cause) => cause,
                Error::TimedOut | Error::Full => io::Error::new(
                    io::ErrorKind::TimedOut,
                    "the broker sent no greeting, or no answer",
                )
                .into(),
                _ => io::Error::new(
                    io::ErrorKind::ConnectionAborted,
                    "the broker hung up; it may be stopping, or at its connection limit",
                )
                .into(),
            };
            Error::Connect { path: options.socket.clone(), cause }
        })
    }

    /// Sends a question, and reads its answer.
    pub fn ask<T>(
        &mut self,
        options: &Options,
        question: &[u8],
        read: impl FnOnce(Frame<'_>) -> T,
    ) -> Result<T, Error> {
        let deadline = Deadline::after(options.answer_timeout).min(self.deadline);
        self.connection.send(&[IoSlice::new(question)], deadline)?;
        let (mut buffer, mut early_bytes) = (vec![0; MESSAGE_BYTES_MAX], 0);
        while early_bytes < EARLY_BYTES_MAX {
            let bytes = Reader::default().read(&self.connection, &mut buffer, deadline, None)?;
            match Frame::parse(&buffer[..bytes], Dialect::Long) {
                Ok(answer @ Frame { method: [] | extension::NEGOTIATE, .. }) => {
                    return Ok(read(answer));
                }
                _ => self.early_packets.push(buffer[..bytes].to_vec()),
            }
            early_bytes += bytes + size_of::<Vec<u8>>();
        }
        Err(Error::BadAnswer)
    }

    fn negotiate(&mut self, options: &Options) -> Result<(), Error> {
        let (list, mut question) = (options.features.to_list(), Vec::new());
        let (method, process_name) = (extension::NEGOTIATE, &options.process_name[..]);
        Frame { method, uri: list.as_bytes(), process_name, ..Frame::default() }
            .append_to(&mut question, Dialect::Long)?;
        // The original refuses it as an empty subscription, with no method and no uri.
        let granted = self.ask(options, &question, |answer| Features::from_list(answer.uri))?;
        self.connection.negotiated.features = granted & options.features;
        Ok(())
    }
}

fn shake_hands(options: &Options, deadline: Deadline) -> Result<Connection, Error> {
    let timeout = options.answer_timeout.min(deadline.left().unwrap_or(Duration::MAX));
    let mut connection = Connection::open(&options.socket, timeout)?;
    let deadline = Deadline::after(options.answer_timeout).min(deadline);
    let mut packet = [0; 9];
    let bytes = Reader::default().read(&connection, &mut packet, deadline, None)?;
    let Some(greeting @ Greeting { layout_version: LAYOUT_VERSION, .. }) =
        Greeting::parse(&packet[..bytes])
    else {
        let cause = "the server does not speak fims layout 1";
        return Err(io::Error::new(io::ErrorKind::InvalidData, cause).into());
    };
    connection.send(&[IoSlice::new(&greeting.to_bytes())], deadline)?;
    connection.send(&[IoSlice::new(&options.process_name)], deadline)?;

    let advertised = MESSAGE_BYTES_MAX.min(greeting.max_message_size as usize);
    // The original advertises the same size whatever the host can carry.
    let carried = &mut connection.negotiated.message_bytes_max;
    *carried = advertised.min(*carried);
    Ok(connection)
}
