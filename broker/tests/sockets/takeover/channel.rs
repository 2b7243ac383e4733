//! The private channel as `docs/protocol.md` gives it, to stand between two brokers or in for one.

use std::collections::VecDeque;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};

use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde_json::Value;

use crate::server::{PATIENCE, Server, command, eventually};

pub struct Record {
    pub name: String,
    pub fields: Value,
    /// The line and its raw bytes.
    pub bytes: Vec<u8>,
    pub descriptors: Vec<OwnedFd>,
}

impl Record {
    /// Takes the first record, if it is there whole.
    pub fn take_from(stream: &mut Vec<u8>) -> Option<Self> {
        let line = stream.iter().position(|&byte| byte == b'\n')? + 1;
        let (name, fields) = match serde_json::from_slice(&stream[..line]).unwrap() {
            Value::String(name) => (name, Value::Null),
            record => record.as_object().unwrap().clone().into_iter().next().unwrap(),
        };
        let contents = fields["frames"].as_array().into_iter().flatten();
        let sizes = contents.flat_map(|one| [&one[1], &one[2]["own"][0], &one[2]["shared"][0]]);
        let end =
            line + sizes.chain([&fields["size"]]).filter_map(Value::as_u64).sum::<u64>() as usize;
        (stream.len() >= end).then(|| Self {
            name,
            fields,
            bytes: stream.drain(..end).collect(),
            descriptors: Vec::new(),
        })
    }

    /// Whether the other side speaks next.
    pub fn ends_turn(&self) -> bool {
        ["hello", "copy", "pause", "ready", "offer", "copied", "totals"].contains(&&*self.name)
    }
}

pub struct End {
    pub stream: UnixStream,
    unread: Vec<u8>,
    descriptors: VecDeque<OwnedFd>,
}

impl End {
    fn new(stream: UnixStream) -> Self {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { stream, unread: Vec::new(), descriptors: VecDeque::new() }
    }

    /// Speaks to a running broker as its successor would.
    pub fn to_old(old: &Server) -> Self {
        Self::new(UnixStream::connect(old.socket.with_extension("socket.takeover")).unwrap())
    }

    /// Starts a successor that asks the test for its hand-over.
    pub fn to_new(socket: &std::path::Path, flags: &[&str]) -> (Self, Server) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("private");
        let listener = UnixListener::bind(&path).unwrap();
        listener.set_nonblocking(true).unwrap();
        let mut command = command(socket, flags);
        command.arg("--takeover").arg("--takeover-socket").arg(&path);
        let new = Server::spawn(command, socket);
        (Self::new(eventually("the successor asks", || listener.accept().ok()).0), new)
    }

    /// Gives `None` at the end of the stream.
    pub fn receive(&mut self) -> Option<Record> {
        loop {
            if let Some(mut record) = Record::take_from(&mut self.unread) {
                let count = match &*record.name {
                    "offer" => 2 + usize::from(!record.fields["socket_file"].is_null()),
                    "opened" if record.fields["has_lane"] == true => 3,
                    name => usize::from(name == "opened"),
                };
                record.descriptors = self.descriptors.drain(..count).collect();
                return Some(record);
            }
            let (mut piece, mut space) = ([0; 65_536], [MaybeUninit::uninit(); 256]);
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let buffers = &mut [IoSliceMut::new(&mut piece)];
            let bytes =
                match net::recvmsg(&self.stream, buffers, &mut control, RecvFlags::CMSG_CLOEXEC) {
                    Err(rustix::io::Errno::INTR) => continue,
                    Err(rustix::io::Errno::CONNRESET) => 0,
                    outcome => outcome.unwrap().bytes,
                };
            if bytes == 0 {
                return None;
            }
            self.unread.extend(&piece[..bytes]);
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                    self.descriptors.extend(descriptors);
                }
            }
        }
    }

    /// Says whether it was all taken.
    pub fn send(&self, mut bytes: &[u8], descriptors: &[OwnedFd]) -> bool {
        let mut descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
        while !bytes.is_empty() {
            let mut space = [MaybeUninit::uninit(); 256];
            let mut control = SendAncillaryBuffer::new(&mut space);
            assert!(
                descriptors.is_empty()
                    || control.push(SendAncillaryMessage::ScmRights(&descriptors))
            );
            let Ok(sent) = net::sendmsg(
                &self.stream,
                &[IoSlice::new(bytes)],
                &mut control,
                SendFlags::NOSIGNAL,
            ) else {
                return false;
            };
            (bytes, descriptors) = (&bytes[sent..], Vec::new());
        }
        true
    }
}

/// A takeover that goes on only as far as the test passes its records along.
pub struct Relay {
    pub new: Server,
    pub to_old: End,
    pub to_new: End,
    is_olds_turn: bool,
}

impl Relay {
    pub fn start(old: &Server, flags: &[&str]) -> Self {
        let (to_new, new) = End::to_new(&old.socket, flags);
        Self { new, to_old: End::to_old(old), to_new, is_olds_turn: false }
    }

    pub fn take(&mut self) -> Record {
        if self.is_olds_turn { &mut self.to_old } else { &mut self.to_new }.receive().unwrap()
    }

    pub fn pass(&mut self, record: Record) {
        if self.is_olds_turn { &self.to_new } else { &self.to_old }
            .send(&record.bytes, &record.descriptors);
        self.is_olds_turn ^= record.ends_turn();
    }

    /// Passes records along up to and with the next that has this name.
    pub fn through(&mut self, name: &str) {
        let record = self.until(name);
        self.pass(record);
    }

    /// Passes records along until one with this name comes, and gives that.
    pub fn until(&mut self, name: &str) -> Record {
        loop {
            match self.take() {
                record if record.name == name => return record,
                record => self.pass(record),
            }
        }
    }
}
