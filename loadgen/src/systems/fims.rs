//! Servers that speak layout 1. Unless `--mmsg` is given, the client that users get drives them.

use std::any::Any;
use std::cell::Cell;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use fims_broker::Config;
use fims_client::{Batch, Client, Error, Features, Message, Options, Subscription};
use fims_wire::{
    BROKER_NAME, Dialect, Frame, Greeting, LAYOUT_VERSION, MESSAGE_BYTES_MAX, subscription,
};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use tempfile::NamedTempFile;

use super::packets::{PacketSocket, limit_sending};
use super::relay::{self, Codec, Relay, Request};
use super::{Endpoint, Interests, RECEIVE_TIMEOUT, Server, Setup};
use crate::checker::Checker;

pub const PROCESS_NAME: &str = "loadgen";

/// A client that does only what a measurement asks for, whatever the environment says.
pub fn bare_options(name: &str) -> Options {
    Options::new(name)
        .without_features(Features::all())
        .lane(false)
        .reconnect(false)
        .key_file("")
        .legacy_key_file("")
}

/// Which clients have a lane.
pub enum Lanes {
    None,
    All,
    EveryOther { is_next: Cell<bool> },
}

pub struct Fims {
    pub socket: PathBuf,
    options: Options,
    lanes: Lanes,
    pid: Option<u32>,
    uses_mmsg: bool,
    is_busy_polling: bool,
    /// An embedded server and its folder.
    _running: Option<Box<dyn Any>>,
    key_file: Option<NamedTempFile>,
}

impl Fims {
    fn at(socket: PathBuf, running: Option<Box<dyn Any>>, setup: &Setup) -> Self {
        Self {
            options: bare_options(PROCESS_NAME).socket(&socket),
            socket,
            lanes: Lanes::None,
            pid: Some(std::process::id()),
            uses_mmsg: setup.uses_mmsg,
            is_busy_polling: false,
            _running: running,
            key_file: None,
        }
    }

    /// Our broker: the one at the socket in `setup`, or else an embedded one.
    pub fn broker(config: &Config, setup: &Setup, features: Features) -> anyhow::Result<Self> {
        let mut fims = if let Some(socket) = &setup.socket {
            let fims = Self::at(socket.clone(), None, setup);
            // A whole handshake first, for its clear error.
            fims.options.connect()?;
            let pid = getsockopt(&relay::dial(socket)?, PeerCredentials)?.pid();
            Self { pid: u32::try_from(pid).ok().filter(|&pid| pid > 0), ..fims }
        } else {
            let bus = setup.embed(config)?;
            Self::at(bus.socket.clone(), Some(Box::new(bus)), setup)
        };
        fims.options = fims.options.features(features).busy_poll(config.busy_poll);
        fims.uses_mmsg &= !features.contains(Features::BATCH);
        Ok(Self { is_busy_polling: !config.busy_poll.is_zero(), ..fims })
    }

    pub fn relay(setup: &Setup) -> anyhow::Result<Self> {
        let relay = Relay::start(|| Binary)?;
        Ok(Self::at(relay.socket(), Some(Box::new(relay)), setup))
    }

    pub fn with(self, lanes: Lanes) -> Self {
        Self { lanes, uses_mmsg: false, ..self }
    }

    /// Gives its clients a key of their own.
    pub fn sealed(mut self) -> anyhow::Result<Self> {
        ensure!(!self.uses_mmsg, "--mmsg goes round the client, which is what seals");
        let file = self.key_file.insert(NamedTempFile::new()?);
        write!(file, "{:032x}{:032x}", fastrand::u128(..), fastrand::u128(..))?;
        self.options = self.options.key_file(file.path());
        Ok(self)
    }
}

impl Server for Fims {
    fn connect(&self, interests: Interests<'_>) -> anyhow::Result<Box<dyn Endpoint>> {
        let wants_lane = match &self.lanes {
            Lanes::EveryOther { is_next } => is_next.replace(!is_next.get()),
            lanes => matches!(lanes, Lanes::All),
        };
        let client = self.options.clone().lane(wants_lane).connect()?;
        ensure!(client.has_lane() || !self.has_lanes(), "no lane, as {}", client.why_no_lane());
        let mut endpoint = FimsEndpoint { client, socket: None };
        if !interests.prefixes.is_empty() {
            endpoint.resubscribe(interests.prefixes)?;
        }
        if !endpoint.client.has_lane() {
            let socket = endpoint.client.duplicate_socket()?;
            if self.uses_mmsg {
                return Ok(Box::new(MmsgEndpoint(PacketSocket::new(socket, true)?)));
            }
            limit_sending(&socket)?;
            endpoint.socket = Some((socket, endpoint.client.batch()));
        }
        Ok(Box::new(endpoint))
    }

    fn pid(&self) -> Option<u32> {
        self.pid
    }

    fn has_busy_polling_clients(&self) -> bool {
        self.is_busy_polling
    }

    fn has_lanes(&self) -> bool {
        matches!(self.lanes, Lanes::All)
    }
}

struct FimsEndpoint {
    client: Client,
    /// With no lane: the socket, to be polled directly as the other systems' are, and a batch,
    /// which sends at once unless `batch` was granted.
    socket: Option<(OwnedFd, Batch)>,
}

impl Endpoint for FimsEndpoint {
    fn send(&mut self, method: &str, uri: &str, body: &[u8]) -> anyhow::Result<()> {
        let message = &Message::new(method, uri).body(body);
        Ok(match &mut self.socket {
            Some((_, batch)) => batch.send(message),
            None => self.client.send(message),
        }?)
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        Ok(self.socket.as_mut().map_or(Ok(()), |(_, batch)| batch.flush())?)
    }

    fn incoming(&self) -> BorrowedFd<'_> {
        self.socket.as_ref().map_or_else(|| self.client.as_fd(), |(socket, _)| socket.as_fd())
    }

    fn receive(&mut self, may_wait: bool) -> anyhow::Result<Option<&[u8]>> {
        match self.client.receive(Some(if may_wait { RECEIVE_TIMEOUT } else { Duration::ZERO })) {
            Ok(frame) => Ok(Some(frame.body)),
            Err(Error::TimedOut) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn check_next(&mut self, checker: &mut Checker) -> anyhow::Result<Option<(usize, u64)>> {
        match self.client.receive_with(Some(Duration::ZERO), |it| checker.check(it.body)) {
            Ok(checked) => checked.map(Some),
            Err(Error::TimedOut) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn resubscribe(&mut self, prefixes: &[String]) -> anyhow::Result<()> {
        Ok(self.client.subscribe(prefixes.iter().map(Subscription::to))?)
    }
}

struct MmsgEndpoint(PacketSocket);

impl Endpoint for MmsgEndpoint {
    fn send(&mut self, method: &str, uri: &str, body: &[u8]) -> anyhow::Result<()> {
        let (method, uri, process_name) =
            (method.as_bytes(), uri.as_bytes(), PROCESS_NAME.as_bytes());
        let frame = Frame { method, uri, process_name, body, ..Frame::default() };
        self.0.send(|packet| Ok(frame.append_to(packet, Dialect::Long)?))
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        self.0.flush()
    }

    fn incoming(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    fn receive(&mut self, may_wait: bool) -> anyhow::Result<Option<&[u8]>> {
        self.0
            .receive(may_wait)?
            .map(|packet| Ok(Frame::parse(packet, Dialect::Long)?.body))
            .transpose()
    }
}

/// Layout 1 for the threaded relay.
struct Binary;

impl Codec for Binary {
    fn shake_hands(socket: &OwnedFd, buffer: &mut [u8]) -> anyhow::Result<()> {
        let greeting =
            Greeting { layout_version: LAYOUT_VERSION, max_message_size: MESSAGE_BYTES_MAX as u32 };
        relay::send(socket, &greeting.to_bytes())?;
        relay::receive(socket, buffer)?;
        relay::receive(socket, buffer)?;
        Ok(())
    }

    fn read<'a>(&'a mut self, packet: &'a [u8]) -> anyhow::Result<Request<'a>> {
        let frame = Frame::parse(packet, Dialect::Long)?;
        if !frame.is_for_broker() {
            return Ok(Request::Route { uri: frame.uri.into() });
        }
        let (prefixes, body) = match subscription::parse(frame.body) {
            Ok(list) => {
                (list.map(|entry| entry.uri.to_vec()).collect(), subscription::ACCEPTED.to_vec())
            }
            Err(refusal) => (Vec::new(), refusal.to_answer()),
        };
        let mut answer = Vec::new();
        Frame { process_name: BROKER_NAME, body: &body, ..Frame::default() }
            .append_to(&mut answer, Dialect::Long)?;
        Ok(Request::Subscribe { prefixes, answer })
    }
}
