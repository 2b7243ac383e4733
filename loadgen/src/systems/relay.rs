//! The baselines' server: a thread for each connection, with one blocking `recv` for each message
//! and one `send` for each delivery. It allocates nothing per message, shares its table under a
//! read lock, and waits for a full socket rather than lose anything.

use std::borrow::Cow;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};
use std::thread::{self, JoinHandle};

use anyhow::{anyhow, ensure};
use fims_os::SendBuffer;
use fims_wire::{MESSAGE_BYTES_MAX, uri};
use rustix::io::retry_on_intr;
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketAddrUnix, SocketFlags, SocketType,
};
use tempfile::TempDir;

/// Room for the largest body with its quotes escaped.
pub const PACKET_BYTES_MAX: usize = 2 * MESSAGE_BYTES_MAX;

pub enum Request<'a> {
    Route { uri: Cow<'a, [u8]> },
    Subscribe { prefixes: Vec<Vec<u8>>, answer: Vec<u8> },
}

/// All that differs between the binary baseline and the JSON one.
pub trait Codec: 'static {
    fn shake_hands(socket: &OwnedFd, buffer: &mut [u8]) -> anyhow::Result<()>;
    fn read<'a>(&'a mut self, packet: &'a [u8]) -> anyhow::Result<Request<'a>>;
}

#[derive(Default)]
struct Node {
    subscribers: Vec<Arc<OwnedFd>>,
    children: foldhash::HashMap<Vec<u8>, Node>,
}

impl Node {
    fn at(&mut self, prefix: &[u8]) -> &mut Self {
        uri::segments(prefix)
            .fold(self, |node, segment| node.children.entry(segment.to_vec()).or_default())
    }

    fn along<'a>(&'a self, uri: &'a [u8]) -> impl Iterator<Item = &'a Arc<OwnedFd>> {
        let mut segments = uri::segments(uri);
        std::iter::successors(Some(self), move |node| node.children.get(segments.next()?))
            .flat_map(|node| &node.subscribers)
    }
}

pub struct Relay {
    listener: Arc<OwnedFd>,
    acceptor: Option<JoinHandle<()>>,
    folder: TempDir,
}

impl Relay {
    pub fn start<C: Codec>(codec: impl Fn() -> C + Send + Sync + 'static) -> anyhow::Result<Self> {
        let mut relay = Self {
            listener: Arc::new(packet_socket()?),
            acceptor: None,
            folder: tempfile::tempdir()?,
        };
        net::bind(&relay.listener, &SocketAddrUnix::new(relay.socket())?)?;
        net::listen(&relay.listener, 1024)?;
        let listener = relay.listener.clone();
        relay.acceptor = Some(thread::spawn(move || {
            let table = RwLock::new(Node::default());
            thread::scope(|scope| {
                while let Ok(socket) = net::accept_with(&listener, SocketFlags::CLOEXEC) {
                    // Every connection ends in an error. One that is early shows as lost messages.
                    scope.spawn(|| serve(codec(), Arc::new(socket), &table).is_ok());
                }
            });
        }));
        Ok(relay)
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("relay.socket")
    }
}

/// Its clients must have been dropped first.
impl Drop for Relay {
    fn drop(&mut self) {
        let _ = net::shutdown(&self.listener, Shutdown::Read);
        self.acceptor.take().map(JoinHandle::join);
    }
}

fn serve<C: Codec>(mut codec: C, socket: Arc<OwnedFd>, table: &RwLock<Node>) -> anyhow::Result<()> {
    SendBuffer::enlarge(&socket)?;
    let mut buffer = vec![0; PACKET_BYTES_MAX];
    C::shake_hands(&socket, &mut buffer)?;
    let mut subscribed: Vec<Vec<u8>> = Vec::new();
    let mut served = Vec::new();
    loop {
        let packet = receive(&socket, &mut buffer)?;
        match codec.read(packet)? {
            Request::Route { uri } => {
                served.clear();
                served.push(Arc::as_ptr(&socket));
                for subscriber in table.read().map_err(|_| anyhow!("poisoned"))?.along(&uri) {
                    if !served.contains(&Arc::as_ptr(subscriber)) {
                        served.push(Arc::as_ptr(subscriber));
                        // A subscriber that has gone is no reason to drop the sender.
                        let _ = send(subscriber, packet);
                    }
                }
            }
            Request::Subscribe { prefixes, answer } => {
                let mut table = table.write().map_err(|_| anyhow!("poisoned"))?;
                for prefix in std::mem::replace(&mut subscribed, prefixes) {
                    table.at(&prefix).subscribers.retain(|other| !Arc::ptr_eq(other, &socket));
                }
                subscribed
                    .iter()
                    .for_each(|prefix| table.at(prefix).subscribers.push(socket.clone()));
                send(&socket, &answer)?;
            }
        }
    }
}

fn packet_socket() -> rustix::io::Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
}

/// Connects with the send buffer that fims clients ask for.
pub fn dial(path: &Path) -> anyhow::Result<OwnedFd> {
    let socket = packet_socket()?;
    SendBuffer::enlarge(&socket)?;
    net::connect(&socket, &SocketAddrUnix::new(path)?)?;
    Ok(socket)
}

pub fn send(socket: &OwnedFd, packet: &[u8]) -> rustix::io::Result<()> {
    retry_on_intr(|| net::send(socket, packet, SendFlags::NOSIGNAL)).map(drop)
}

pub fn receive<'a>(socket: &OwnedFd, buffer: &'a mut [u8]) -> anyhow::Result<&'a [u8]> {
    let (bytes, _) = retry_on_intr(|| net::recv(socket, &mut *buffer, RecvFlags::empty()))?;
    ensure!(bytes > 0, "the connection has closed");
    Ok(&buffer[..bytes])
}
