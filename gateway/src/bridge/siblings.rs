//! The other bridges of this bus. Each has a datagram socket under one of a few abstract names, by
//! which they learn of each other and pass on the trails of what they import.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::Mutex;
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::process::geteuid;
use rustix::time::{ClockId, clock_gettime};
use tokio::io::Interest;

use super::logic::trails::{TRAIL_MAX, Trails, digest};
use super::logic::{Delivery, Heard, News, USUAL_INBOX_PREFIX};
use crate::warnings::Warnings;

const PLACES: u64 = 16;

/// A datagram is numbers of 64 bits, and the first is its kind. A greeting goes on with the sender's
/// place, origin, time of starting and each byte of its inbox prefix, and trails with a digest, a
/// length and origins for each.
const GREETING: u64 = 1;
const ANSWER: u64 = 2;
const TRAILS: u64 = 3;

const TRAILS_PER_DATAGRAM: usize = 256;
const DATAGRAM_BYTES_MAX: usize = 8 * (1 + TRAILS_PER_DATAGRAM * (2 + TRAIL_MAX));

/// A bridge that does not read for this long is not waited for again until it has.
const PATIENCE: Duration = Duration::from_millis(500);
const LOOK_INTERVAL: Duration = Duration::from_millis(1);

#[derive(Clone)]
pub struct Sibling {
    pub origin: u64,
    pub inbox_prefix: String,
    /// Whether it started before this bridge.
    pub is_elder: bool,
    place: u64,
    is_stuck: bool,
}

pub struct Siblings {
    socket: UnixDatagram,
    bus: u64,
    place: u64,
    origin: u64,
    started_ns: u64,
    inbox_prefix: String,
    known: Mutex<Vec<Sibling>>,
    /// With a buffer for one datagram.
    trails: Mutex<(Trails, Vec<u8>)>,
    warnings: Warnings,
}

impl Siblings {
    /// Returns when the others know of this bridge.
    pub async fn join(
        bus_socket: &Path,
        origin: u64,
        inbox_prefix: String,
    ) -> anyhow::Result<Self> {
        let bus =
            BuildHasherDefault::<DefaultHasher>::default().hash_one(bus_socket.canonicalize()?);
        let (place, socket) = (0..PLACES)
            .find_map(|place| Some((place, UnixDatagram::bind_addr(&address(bus, place)).ok()?)))
            .with_context(|| format!("this bus has {PLACES} bridges already"))?;
        socket.set_nonblocking(true)?;
        net::sockopt::set_socket_passcred(&socket, true)?;
        let started_ns = Duration::try_from(clock_gettime(ClockId::Boottime))?.as_nanos() as u64;
        let trails = Mutex::new((Trails::new(Instant::now()), vec![0; DATAGRAM_BYTES_MAX]));
        let (known, warnings) = Default::default();
        let this =
            Self { socket, bus, place, origin, started_ns, inbox_prefix, known, trails, warnings };
        let others = (0..PLACES).filter(|&other| other != place);
        let greeted = others.filter(|&other| this.greet(other, GREETING).is_ok()).count();
        let deadline = Instant::now() + PATIENCE;
        while this.known.lock().len() < greeted && Instant::now() < deadline {
            tokio::time::sleep(LOOK_INTERVAL).await;
            this.receive();
        }
        Ok(this)
    }

    pub fn list(&self) -> Vec<Sibling> {
        self.known.lock().clone()
    }

    /// Takes what the others send, for ever.
    pub async fn serve(&self) -> io::Result<()> {
        let socket = tokio::net::UnixDatagram::from_std(self.socket.try_clone()?)?;
        loop {
            let receive =
                || if self.receive() { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) };
            socket.async_io(Interest::READABLE, receive).await?;
            tokio::task::yield_now().await;
        }
    }

    /// It must come before these are sent on the bus.
    pub async fn announce(&self, deliveries: &[Delivery]) {
        for sibling in self.list() {
            for chunk in deliveries.chunks(TRAILS_PER_DATAGRAM) {
                let mut numbers = vec![TRAILS];
                for delivery in chunk.iter().filter(|delivery| !delivery.trail.is_empty()) {
                    numbers.extend([digest(&delivery.frame()), delivery.trail.len() as u64]);
                    numbers.extend(&delivery.trail);
                }
                self.send_patiently(sibling.place, &numbers).await;
            }
        }
    }

    /// Gives each message that another bridge has imported its trail.
    pub fn find_trails(&self, heard: &mut [Heard]) {
        if !heard.is_empty() && !self.known.lock().is_empty() {
            self.receive();
            let (trails, _) = &mut *self.trails.lock();
            for Heard { news, trail, .. } in heard {
                if let News::Message(message) = news {
                    *trail = trails.take(&message.frame());
                }
            }
        }
    }

    async fn send_patiently(&self, place: u64, numbers: &[u64]) {
        let deadline = Instant::now() + PATIENCE;
        loop {
            {
                let mut known = self.known.lock();
                let Some(sibling) = known.iter_mut().find(|it| it.place == place) else { return };
                match self.send(place, numbers).map_err(|error| error.kind()) {
                    Ok(()) => return sibling.is_stuck = false,
                    Err(io::ErrorKind::ConnectionRefused) => {
                        return known.retain(|it| it.place != place);
                    }
                    Err(_) if sibling.is_stuck || Instant::now() > deadline => {
                        return sibling.is_stuck = true;
                    }
                    Err(_) => {}
                }
            }
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
    }

    fn greet(&self, place: u64, kind: u64) -> io::Result<()> {
        let mut numbers = vec![kind, self.place, self.origin, self.started_ns];
        numbers.extend(self.inbox_prefix.bytes().map(u64::from));
        self.send(place, &numbers)
    }

    fn send(&self, place: u64, numbers: &[u64]) -> io::Result<()> {
        let bytes: Vec<_> = numbers.iter().flat_map(|number| number.to_le_bytes()).collect();
        self.socket.send_to_addr(&bytes, &address(self.bus, place)).map(drop)
    }

    /// Says whether it has read all, which a flood prevents.
    fn receive(&self) -> bool {
        let (trails, buffer) = &mut *self.trails.lock();
        for _ in 0..1024 {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let slices = &mut [IoSliceMut::new(buffer)];
            let Ok(received) = net::recvmsg(&self.socket, slices, &mut control, RecvFlags::empty())
            else {
                return true;
            };
            // Any user can send to an abstract name.
            let is_trusted = control.drain().any(|message| {
                matches!(message, RecvAncillaryMessage::ScmCredentials(it) if it.uid == geteuid() || it.uid.is_root() || geteuid().is_root())
            });
            let (words, _) = buffer[..received.bytes].as_chunks();
            let numbers: Vec<_> = words.iter().copied().map(u64::from_le_bytes).collect();
            match numbers[..] {
                _ if !is_trusted => self.warnings.warn(format_args!(
                    "another user's bridge shares this bus; run both as one user, or messages could circle"
                )),
                [kind @ (GREETING | ANSWER), place @ 0..PLACES, origin, started_ns, ref prefix @ ..] => {
                    let inbox_prefix = match prefix {
                        [] => USUAL_INBOX_PREFIX.into(),
                        _ => prefix.iter().map(|&it| char::from(it as u8)).filter(char::is_ascii_graphic).take(255).collect(),
                    };
                    let is_elder = (started_ns, origin) < (self.started_ns, self.origin);
                    let mut known = self.known.lock();
                    known.retain(|it| it.place != place);
                    known.push(Sibling { origin, inbox_prefix, is_elder, place, is_stuck: false });
                    if kind == GREETING {
                        let _ = self.greet(place, ANSWER);
                    }
                }
                [TRAILS, ref all @ ..] => {
                    let (mut rest, now) = (all, Instant::now());
                    while let [digest, length, after @ ..] = rest
                        && let Some((trail, after)) = after.split_at_checked(TRAIL_MAX.min(*length as usize))
                    {
                        trails.expect(*digest, trail.into(), now);
                        rest = after;
                    }
                }
                _ => {}
            }
        }
        false
    }
}

fn address(bus: u64, place: u64) -> SocketAddr {
    SocketAddr::from_abstract_name(format!("fims-bridges-{bus:x}-{place}"))
        .expect("the name is short")
}
