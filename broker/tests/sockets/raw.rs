//! A bare layout 1 client, which can also misbehave.

use std::os::fd::OwnedFd;
use std::path::Path;

use fims_testkit::PATIENCE;
use fims_wire::subscription::{self, Subscription};
use fims_wire::{Dialect, Frame, Greeting, MESSAGE_BYTES_MAX};
use rustix::buffer::spare_capacity;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

pub struct Raw {
    pub socket: OwnedFd,
    pub max_message_size: usize,
    buffer: Vec<u8>,
}

pub fn frame<'a>(method: &'a str, uri: &'a str, body: &'a [u8]) -> Frame<'a> {
    Frame {
        method: method.as_bytes(),
        uri: uri.as_bytes(),
        process_name: b"test",
        body,
        ..Frame::default()
    }
}

pub fn encode_as(frame: Frame<'_>, dialect: Dialect) -> Vec<u8> {
    let mut packet = Vec::new();
    frame.append_to(&mut packet, dialect).unwrap();
    packet
}

pub fn encode(frame: Frame<'_>) -> Vec<u8> {
    encode_as(frame, Dialect::Long)
}

pub fn list(uris: &[&str]) -> Vec<u8> {
    subscription::encode(&uris.iter().map(Subscription::to).collect::<Vec<_>>()).unwrap()
}

/// A body of this size that starts with a number.
pub fn numbered(number: usize, bytes: usize) -> Vec<u8> {
    let mut body = number.to_string().into_bytes();
    body.resize(bytes.max(body.len()), b' ');
    body
}

pub fn number_in(body: &[u8]) -> usize {
    str::from_utf8(&body[..body.len().min(12)]).unwrap().trim_end().parse().unwrap()
}

pub fn listen_at(path: &Path) -> OwnedFd {
    let socket = packet_socket();
    net::bind(&socket, &SocketAddrUnix::new(path).unwrap()).unwrap();
    net::listen(&socket, 8).unwrap();
    socket
}

fn packet_socket() -> OwnedFd {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
        .unwrap()
}

impl Raw {
    /// Connects, and says nothing.
    pub fn dial(path: &Path) -> rustix::io::Result<Self> {
        let socket = packet_socket();
        sockopt::set_socket_send_buffer_size(&socket, MESSAGE_BYTES_MAX)?;
        sockopt::set_socket_timeout(&socket, Timeout::Recv, Some(PATIENCE))?;
        sockopt::set_socket_timeout(&socket, Timeout::Send, Some(PATIENCE))?;
        net::connect(&socket, &SocketAddrUnix::new(path)?)?;
        Ok(Self { socket, max_message_size: 0, buffer: Vec::with_capacity(1024) })
    }

    /// For reading and writing some other socket in the same way.
    pub fn over(socket: OwnedFd) -> Self {
        sockopt::set_socket_timeout(&socket, Timeout::Recv, Some(PATIENCE)).unwrap();
        Self { socket, max_message_size: 0, buffer: Vec::with_capacity(1024) }
    }

    pub fn connect(path: &Path, name: &[u8]) -> Self {
        let mut raw = Self::dial(path).unwrap();
        raw.shake_hands(name);
        raw
    }

    pub fn shake_hands(&mut self, name: &[u8]) {
        let greeting = self.packet().to_vec();
        self.max_message_size = Greeting::parse(&greeting).unwrap().max_message_size as usize;
        self.send_packet(&greeting);
        self.send_packet(name);
    }

    pub fn try_send(&self, packet: &[u8]) -> rustix::io::Result<usize> {
        retry_on_intr(|| net::send(&self.socket, packet, SendFlags::NOSIGNAL))
    }

    pub fn send_packet(&self, packet: &[u8]) {
        self.try_send(packet).unwrap();
    }

    pub fn send(&self, method: &str, uri: &str, body: &[u8]) {
        self.send_packet(&encode(frame(method, uri, body)));
    }

    /// The next packet, which is empty once the broker has closed the connection.
    pub fn packet(&mut self) -> &[u8] {
        // Thousands of these are open at once, so the buffer grows only as needed.
        let size = loop {
            match net::recv(&self.socket, &mut [0u8; 0], RecvFlags::PEEK | RecvFlags::TRUNC) {
                Err(Errno::INTR | Errno::CONNRESET) => {}
                outcome => break outcome.expect("nothing came").1,
            }
        };
        self.buffer.clear();
        self.buffer.reserve(size);
        net::recv(&self.socket, spare_capacity(&mut self.buffer), RecvFlags::empty()).unwrap();
        &self.buffer
    }

    pub fn receive(&mut self) -> Frame<'_> {
        Frame::parse(self.packet(), Dialect::Long).unwrap()
    }

    /// Sends a `sub` with this body, and gives the answer's.
    pub fn ask(&mut self, body: &[u8]) -> String {
        self.send("sub", "", body);
        String::from_utf8_lossy(self.receive().body).into_owned()
    }

    /// Asks for these features, and gives the broker's clock if it tells that.
    pub fn negotiate(&mut self, features: &str) -> Option<u64> {
        self.send("sub+", features, b"");
        let answer = self.receive();
        assert_eq!(answer.uri, features.as_bytes());
        str::from_utf8(answer.replyto).unwrap().parse().ok()
    }

    pub fn subscribe(&mut self, uris: &[&str]) {
        assert_eq!(self.ask(&list(uris)), "SUCCESS");
    }

    /// Returns when the broker has routed all that was sent.
    pub fn sync(&mut self) {
        assert_eq!(self.ask(b""), "Subscribe did not have data.");
    }

    /// The URIs of all that this has been sent since the senders were last in [`sync`](Self::sync).
    pub fn uris_so_far(&mut self) -> Vec<String> {
        self.collect(|frame| String::from_utf8_lossy(frame.uri).into_owned())
    }

    /// The same, for anything about them. An answer of the broker's marks the end.
    pub fn collect<T>(&mut self, describe: impl Fn(Frame<'_>) -> T) -> Vec<T> {
        self.send("sub", "", b"");
        std::iter::from_fn(|| {
            Some(self.receive()).filter(|frame| !frame.method.is_empty()).map(&describe)
        })
        .collect()
    }
}
