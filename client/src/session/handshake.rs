//! Making a connection: the greeting, and the questions that come before it is put to use.

use std::io;
use std::time::{Duration, Instant};

use fims_os::guest::Buffer;
use fims_wire::extension::{self, Features, Moment};
use fims_wire::{Dialect, Frame, Greeting, LAYOUT_VERSION, MESSAGE_BYTES_MAX};
use rustix::time::{ClockId, clock_gettime};

use crate::deadline::Deadline;
use crate::logic::BrokerClock;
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
    reader: Reader,
}

impl NewConnection {
    /// Connects, and settles the features and the lane.
    pub fn open(options: &Options, deadline: Deadline) -> Result<Self, Error> {
        let open = || {
            let mut new = Self::negotiate(options, options.wants_lane, deadline)?;
            let descriptors = new.reader.descriptors.take().unwrap_or_default();
            // The broker writes to a lane that it has granted, so this connection is of no use.
            if new.connection.why_no_lane.is_none()
                && let Err(error) = new.connection.open_lane(descriptors)
            {
                drop(new);
                new = Self::negotiate(options, false, deadline)?;
                new.connection.why_no_lane = Some(format!("the client cannot map one: {error}"));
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
        self.connection.send(&[question], 1, deadline)?;
        let (mut buffer, mut early_bytes) = (Buffer::new(MESSAGE_BYTES_MAX), 0);
        while early_bytes < EARLY_BYTES_MAX {
            let bytes = self.reader.read(&self.connection, &mut buffer, deadline, None)?;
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

    fn negotiate(options: &Options, wants_lane: bool, deadline: Deadline) -> Result<Self, Error> {
        let (connection, mut reader) = (shake_hands(options, deadline)?, Reader::default());
        reader.descriptors = wants_lane.then(Vec::new);
        let mut new = Self { connection, early_packets: Vec::new(), deadline, reader };
        new.connection.why_no_lane = Some("the client asked for none (FIMS_LANE=off)".into());
        let asked = options.features;
        let list = if wants_lane { asked.to_list_with_lane() } else { asked.to_list() };
        if list.is_empty() {
            return Ok(new);
        }
        let question = |list: &str| {
            let (method, process_name) = (extension::NEGOTIATE, &options.process_name[..]);
            let (uri, mut packet) = (list.as_bytes(), Vec::new());
            let frame = Frame { method, uri, process_name, ..Frame::default() };
            frame.append_to(&mut packet, Dialect::Long).map(|()| packet)
        };
        if options.is_drop_in {
            let is_granted = |answer: Frame<'_>| !Features::from_list(answer.uri).is_empty();
            if !new.ask(options, &question(&Features::DESCRIPTOR.to_list())?, is_granted)? {
                new.connection.why_no_lane = Some("the server cannot write to a descriptor".into());
                return Ok(new);
            }
        }
        // The original refuses it as an empty subscription, with no method and no uri.
        let (question, asked_at) = (question(&list)?, Instant::now());
        let (granted, why_not, clock) = new.ask(options, &question, |answer| {
            let told = str::from_utf8(answer.replyto).ok().and_then(|digits| digits.parse().ok());
            let clock = told.map(|it| BrokerClock::corrected(own_clock(), asked_at, Moment(it)));
            (Features::from_list(answer.uri), why_no_lane(answer), clock)
        })?;
        let negotiated = &mut new.connection.negotiated;
        (negotiated.asked, negotiated.features) = (asked, granted & asked);
        negotiated.clock = clock.filter(|_| negotiated.features.contains(Features::EXPIRY));
        if wants_lane {
            new.connection.why_no_lane = why_not;
        }
        Ok(new)
    }
}

/// An `Instant` does not show its number. Of three readings, one is hardly ever interrupted.
fn own_clock() -> BrokerClock {
    let read = || {
        let (instant, time) = (Instant::now(), clock_gettime(ClockId::Monotonic));
        let moment = Moment(Duration::try_from(time).unwrap_or_default().as_micros() as u64);
        (instant.elapsed(), instant, moment)
    };
    let (_, instant, moment) = read().min(read()).min(read());
    BrokerClock { instant, moment }
}

fn why_no_lane(answer: Frame<'_>) -> Option<String> {
    (!extension::is_listed(answer.uri, extension::LANE)).then(|| match answer {
        Frame { method: [], .. } => "the original's server has none".into(),
        Frame { body, .. } => format!("{:.200}", body.escape_ascii().to_string()),
    })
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
    connection.send(&[&greeting.to_bytes()], 1, deadline)?;
    connection.send(&[&options.process_name], 1, deadline)?;

    let advertised = MESSAGE_BYTES_MAX.min(greeting.max_message_size as usize);
    // The original advertises the same size whatever the host can carry.
    let carried = &mut connection.negotiated.message_bytes_max;
    *carried = advertised.min(*carried);
    Ok(connection)
}
