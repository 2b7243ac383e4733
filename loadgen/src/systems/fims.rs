//! Servers that speak layout 1. Unless `--mmsg` is given, the client that users get drives them.

use std::any::Any;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use fims_broker::{Broker, Config};
use fims_client::{Batch, Client, Error, Features, Message, Options, Subscription};
use fims_wire::stats::Io;
use fims_wire::{
    BROKER_NAME, Dialect, Frame, Greeting, LAYOUT_VERSION, MESSAGE_BYTES_MAX, subscription,
};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

use super::packets::{PacketSocket, limit_sending};
use super::relay::{self, Codec, Relay, Request};
use super::{Endpoint, Interests, RECEIVE_TIMEOUT, Server, Setup};

pub const PROCESS_NAME: &str = "loadgen";

pub struct Fims {
    options: Options,
    pid: Option<u32>,
    uses_mmsg: bool,
    is_busy_polling: bool,
    /// An embedded server and its folder.
    _running: Option<Box<dyn Any>>,
}

impl Fims {
    /// Our broker: the one at the socket in `setup`, or else an embedded one.
    pub fn broker(mut config: Config, setup: &Setup, features: Features) -> anyhow::Result<Self> {
        let options = Options::new(PROCESS_NAME).features(features).busy_poll(config.busy_poll);
        let is_busy_polling = !config.busy_poll.is_zero();
        let uses_mmsg = setup.uses_mmsg && !features.contains(Features::BATCH);
        if let Some(socket) = &setup.socket {
            let options = options.socket(socket);
            // A whole handshake first, for its clear error.
            options.connect()?;
            let pid = getsockopt(&relay::dial(socket)?, PeerCredentials)?.pid();
            return Ok(Self {
                options,
                pid: u32::try_from(pid).ok().filter(|&pid| pid > 0),
                uses_mmsg,
                is_busy_polling,
                _running: None,
            });
        }
        let folder = tempfile::tempdir()?;
        config.socket = folder.path().join("fims.socket");
        let running = Box::new((Broker::start(&config)?, folder));
        Ok(Self {
            options: options.socket(config.socket),
            pid: Some(std::process::id()),
            uses_mmsg,
            is_busy_polling,
            _running: Some(running),
        })
    }

    pub fn relay(setup: &Setup) -> anyhow::Result<Self> {
        let relay = Relay::start::<Binary>()?;
        let options = Options::new(PROCESS_NAME).socket(relay.socket());
        Ok(Self {
            options,
            pid: Some(std::process::id()),
            uses_mmsg: setup.uses_mmsg,
            is_busy_polling: false,
            _running: Some(Box::new(relay)),
        })
    }
}

impl Server for Fims {
    fn connect(&self, interests: Interests<'_>) -> anyhow::Result<Box<dyn Endpoint>> {
        let client = self.options.connect()?;
        limit_sending(&client)?;
        let mut endpoint = FimsEndpoint { batch: client.sender().batch(), client };
        if !interests.prefixes.is_empty() {
            endpoint.resubscribe(interests.prefixes)?;
        }
        if self.uses_mmsg {
            let socket = endpoint.client.as_fd().try_clone_to_owned()?;
            return Ok(Box::new(MmsgEndpoint(PacketSocket::new(socket, true)?)));
        }
        Ok(Box::new(endpoint))
    }

    fn pid(&self) -> Option<u32> {
        self.pid
    }

    fn has_busy_polling_clients(&self) -> bool {
        self.is_busy_polling
    }

    fn io(&self) -> Option<Io> {
        let stats = self
            .options
            .clone()
            .features(Features::STATS)
            .connect()
            .and_then(|mut client| client.stats());
        Some(stats.ok()?.io)
    }
}

struct FimsEndpoint {
    client: Client,
    /// Sends at once unless `batch` was granted.
    batch: Batch,
}

impl Endpoint for FimsEndpoint {
    fn send(&mut self, method: &str, uri: &str, body: &[u8]) -> anyhow::Result<()> {
        Ok(self.batch.send(&Message::new(method, uri).body(body))?)
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        Ok(self.batch.flush()?)
    }

    fn incoming(&self) -> BorrowedFd<'_> {
        self.client.as_fd()
    }

    fn receive(&mut self, may_wait: bool) -> anyhow::Result<Option<&[u8]>> {
        match self.client.receive(Some(if may_wait { RECEIVE_TIMEOUT } else { Duration::ZERO })) {
            Ok(frame) => Ok(Some(frame.body)),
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

    fn read(packet: &[u8]) -> anyhow::Result<Request<'_>> {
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
