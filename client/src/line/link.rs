//! One connection, from its handshake to its end.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};

use fims_wire::extension::{self, Features};
use fims_wire::{Dialect, Frame, Greeting, LAYOUT_VERSION, MESSAGE_BYTES_MAX};

use super::Deadline;
use super::socket::{Socket, Waiter};
use crate::logic::Terms;
use crate::{Error, Options};

/// The original can deliver a few messages ahead of its answer.
const EARLY_BYTES_MAX: usize = 16 << 20;

pub struct Link {
    pub socket: Socket,
    pub terms: Terms,
    is_down: AtomicBool,
}

/// A link that has not been put to use, and the messages that came on it meanwhile.
pub struct Dialled {
    pub link: Link,
    pub early_packets: Vec<Vec<u8>>,
}

impl Link {
    #[inline]
    pub fn is_down(&self) -> bool {
        self.is_down.load(Ordering::Relaxed)
    }

    /// Makes sends fail, and reads end after what has already arrived.
    pub fn hang_up(&self) {
        self.is_down.store(true, Ordering::Relaxed);
        self.socket.shut_down();
    }

    /// Sends one packet. After a time-out nothing has been sent.
    pub fn send(&self, pieces: &[IoSlice<'_>], deadline: Deadline) -> Result<(), Error> {
        let outcome = self.socket.send(pieces, deadline);
        if let Err(Error::Disconnected) = outcome {
            self.is_down.store(true, Ordering::Relaxed);
        }
        outcome
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Dialled {
    /// Connects, and settles the features.
    pub fn new(options: &Options) -> Result<Self, Error> {
        let dial = || {
            let mut dialled = Self { link: shake_hands(options)?, early_packets: Vec::new() };
            if !options.features.is_empty() {
                dialled.negotiate(options)?;
            }
            Ok(dialled)
        };
        dial().map_err(|error| {
            let cause = match error {
                Error::Io(cause) => cause,
                Error::TimedOut => io::Error::new(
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
        let deadline = Deadline::after(options.answer_timeout);
        self.link.send(&[IoSlice::new(question)], deadline)?;
        let (mut buffer, mut early_bytes) = (vec![0; MESSAGE_BYTES_MAX], 0);
        while early_bytes < EARLY_BYTES_MAX {
            let bytes = Waiter::default().receive(&self.link.socket, &mut buffer, deadline)?;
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
        self.link.terms.features = granted & options.features;
        Ok(())
    }
}

fn shake_hands(options: &Options) -> Result<Link, Error> {
    let socket = Socket::connect(&options.socket, options.answer_timeout)?;
    let deadline = Deadline::after(options.answer_timeout);
    let mut packet = [0; 9];
    let bytes = Waiter::default().receive(&socket, &mut packet, deadline)?;
    let Some(greeting @ Greeting { layout_version: LAYOUT_VERSION, .. }) =
        Greeting::parse(&packet[..bytes])
    else {
        let cause = "the server does not speak fims layout 1";
        return Err(io::Error::new(io::ErrorKind::InvalidData, cause).into());
    };
    socket.send(&[IoSlice::new(&greeting.to_bytes())], deadline)?;
    socket.send(&[IoSlice::new(&options.process_name)], deadline)?;

    let advertised = MESSAGE_BYTES_MAX.min(greeting.max_message_size as usize);
    // The original advertises the same size whatever the host can carry.
    let message_bytes_max = advertised.min(socket.packet_bytes_max()?);
    let terms = Terms { features: Features::empty(), message_bytes_max };
    Ok(Link { socket, terms, is_down: AtomicBool::new(false) })
}
