//! The driver for hosts that forbid io_uring: readiness, then `recvmmsg` and `sendmmsg`.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use fims_wire::stats::Io;
use memmap2::MmapMut;
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::io::Errno;

use super::reader::{self, BurstReader, Habit, Outcome, Port, Ready};
use super::{Connection, Driver, Peer, Signal, Signals, Worker, entry_at, memory};
use crate::error::During;
use crate::logic::{Packets, Writer, Written};

const EVENTS_PER_TURN: usize = 64;

/// Tokens below this are [`Signal`]s.
const WRITABLE_TOKEN: u64 = 3;
const FIRST_INPUT_TOKEN: u64 = 4;

pub struct Epoll {
    readable: OwnedFd,
    /// Nested in `readable`, because one socket may be watched both ways by different parts.
    writable: OwnedFd,
    events: Vec<Event>,
    writable_events: Vec<Event>,
    inputs: Vec<Option<(Arc<Peer>, Habit)>>,
    drains: Vec<Option<Arc<Peer>>>,
    reader: BurstReader,
    slot: MmapMut,
    port: PlainPort,
}

struct PlainPort {
    moved: Io,
}

impl Epoll {
    pub fn new(buffer_bytes: usize) -> io::Result<Self> {
        let create = || epoll::create(CreateFlags::CLOEXEC).during("epoll_create");
        let (readable, writable) = (create()?, create()?);
        epoll::add(&readable, &writable, EventData::new_u64(WRITABLE_TOKEN), EventFlags::IN)
            .during("epoll_ctl")?;
        Ok(Self {
            readable,
            writable,
            events: Vec::with_capacity(EVENTS_PER_TURN),
            writable_events: Vec::with_capacity(EVENTS_PER_TURN),
            inputs: Vec::new(),
            drains: Vec::new(),
            reader: BurstReader::new(buffer_bytes)?,
            slot: memory::map(buffer_bytes)?,
            port: PlainPort { moved: Io::default() },
        })
    }

    fn read(&mut self, worker: &mut Worker, key: usize) {
        let Some((peer, habit)) = &mut self.inputs[key] else { return };
        let ready = Ready { key, peer, habit };
        if let Outcome::Ended(error) =
            self.reader.read(ready, &mut self.port, &mut self.slot, worker)
        {
            self.forget_input(key);
            worker.handle_input_ended(&mut self.port, key, error.as_ref());
        }
    }

    fn drain(&mut self, worker: &mut Worker) -> io::Result<()> {
        collect(&self.writable, &mut self.writable_events, false)?;
        for event in &self.writable_events {
            let key = event.data.u64() as usize;
            if let Some(peer) = self.drains[key].take() {
                epoll::delete(&self.writable, &peer.socket).during("epoll_ctl")?;
                worker.handle_writable(&mut self.port, key);
            }
        }
        Ok(())
    }

    /// Says whether the connection was being read.
    fn forget_input(&mut self, key: usize) -> bool {
        let Some((peer, _)) = self.inputs[key].take() else { return false };
        // It was added, and is still open, so this cannot fail.
        let _ = epoll::delete(&self.readable, &peer.socket);
        true
    }
}

impl Driver for Epoll {
    fn start_reading(&mut self, worker: &mut Worker, key: usize, peer: Arc<Peer>) {
        let input = entry_at(&mut self.inputs, key);
        let token = EventData::new_u64(FIRST_INPUT_TOKEN + key as u64);
        match epoll::add(&self.readable, &peer.socket, token, EventFlags::IN).during("epoll_ctl") {
            Ok(()) => *input = Some((peer, Habit::default())),
            Err(error) => worker.handle_input_ended(&mut self.port, key, Some(&error)),
        }
    }

    fn stop_reading(&mut self, worker: &mut Worker, key: usize) {
        if self.forget_input(key) {
            worker.handle_reading_stopped(key);
        }
    }

    fn watch_writable(&mut self, worker: &mut Worker, key: usize, peer: Arc<Peer>) {
        match epoll::add(
            &self.writable,
            &peer.socket,
            EventData::new_u64(key as u64),
            EventFlags::OUT,
        ) {
            Ok(()) => *entry_at(&mut self.drains, key) = Some(peer),
            // The worker pauses between tries that write nothing, so this degrades to polling.
            Err(_) => worker.handle_writable(&mut self.port, key),
        }
    }

    fn watch_signal(&mut self, signal: Signal, fd: BorrowedFd<'_>) -> io::Result<()> {
        let (token, once) =
            (EventData::new_u64(signal as u64), EventFlags::IN | EventFlags::ONESHOT);
        match epoll::modify(&self.readable, fd, token, once) {
            Err(Errno::NOENT) => epoll::add(&self.readable, fd, token, once),
            outcome => outcome,
        }
        .during("epoll_ctl")
    }

    fn wait(&mut self, may_sleep: bool) -> io::Result<bool> {
        collect(&self.readable, &mut self.events, may_sleep)?;
        Ok(!self.events.is_empty())
    }

    fn dispatch(&mut self, worker: &mut Worker) -> io::Result<Signals> {
        let mut fired = Signals::default();
        for index in 0..self.events.len() {
            match self.events[index].data.u64() {
                signal @ ..WRITABLE_TOKEN => fired[signal as usize] = true,
                WRITABLE_TOKEN => self.drain(worker)?,
                input => self.read(worker, (input - FIRST_INPUT_TOKEN) as usize),
            }
        }
        Ok(fired)
    }

    fn writer(&mut self) -> &mut impl Writer<Connection> {
        &mut self.port
    }

    fn take_moved(&mut self) -> Io {
        std::mem::take(&mut self.port.moved)
    }
}

fn collect(epoll: &OwnedFd, events: &mut Vec<Event>, may_sleep: bool) -> io::Result<()> {
    events.clear();
    let timeout = (!may_sleep).then(Timespec::default);
    match epoll::wait(epoll, spare_capacity(events), timeout.as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(errno) => Err(errno).during("epoll_wait"),
    }
}

impl Writer<Connection> for PlainPort {
    fn write(&mut self, socket: &Connection, packets: &Packets<'_>) -> Written {
        socket.send(packets, &mut self.moved)
    }
}

impl Port for PlainPort {
    fn moved(&mut self) -> &mut Io {
        &mut self.moved
    }

    fn starts_with_fixed_read(&self) -> bool {
        false
    }

    fn read(&mut self, peer: &Peer, slot: &mut [u8], _is_readable: bool) -> Result<usize, Errno> {
        reader::read_unregistered(&peer.socket, slot, &mut self.moved)
    }
}
