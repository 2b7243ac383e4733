use std::os::fd::OwnedFd;
use std::path::Path;

use fims_wire::{Dialect, Frame};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use crate::folder::Folder;
use crate::wait::PATIENCE;

const CLOEXEC: SocketFlags = SocketFlags::CLOEXEC;
const GREETING: &[u8] = b"\x01\0\0\0\x80\x1a\x0e\0";

/// A connection on which the test plays the original's server, or a worse one.
pub struct Script(OwnedFd);

impl Script {
    /// The server is given a function that accepts the next connection, and the client its socket.
    pub fn play(server: impl FnOnce(&dyn Fn() -> Self) + Send, client: impl FnOnce(&Path)) {
        let folder = Folder::default();
        let listener =
            net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, CLOEXEC, None).unwrap();
        net::bind(&listener, &SocketAddrUnix::new(folder.socket()).unwrap()).unwrap();
        net::listen(&listener, 1).unwrap();
        set_socket_timeout(&listener, Timeout::Recv, Some(PATIENCE)).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| server(&|| Self(net::accept_with(&listener, CLOEXEC).unwrap())));
            client(&folder.socket());
        });
    }

    /// Sends a packet.
    pub fn say(&self, packet: &[u8]) {
        net::send(&self.0, packet, SendFlags::NOSIGNAL).unwrap();
    }

    /// The next packet, which is empty at the end.
    pub fn hear(&self) -> Vec<u8> {
        let mut buffer = [0; 1000];
        let (bytes, _) = net::recv(&self.0, &mut buffer, RecvFlags::empty()).unwrap();
        buffer[..bytes].to_vec()
    }

    /// Refuses the extensions, as the original does.
    pub fn shake_hands(&self, process_name: &str) {
        self.say(GREETING);
        assert_eq!([self.hear(), self.hear()], [GREETING, process_name.as_bytes()]);
        assert_eq!(Frame::parse(&self.hear(), Dialect::Long).unwrap().method, b"sub+");
        self.say_frame(b"", b"\xc8\xff the refusal may be encrypted");
    }

    /// Sends a message to `/a`, or with no method an answer.
    pub fn say_frame(&self, method: &[u8], body: &[u8]) {
        let (uri, mut packet) = (if method.is_empty() { b"" } else { &b"/a"[..] }, Vec::new());
        Frame { method, uri, process_name: b"fims_server", body, ..Frame::default() }
            .append_to(&mut packet, Dialect::Long)
            .unwrap();
        self.say(&packet);
    }

    /// Takes the next packet as a list, and accepts it.
    pub fn accept_subscription(&self) {
        self.hear();
        self.say_frame(b"", b"SUCCESS");
    }
}
