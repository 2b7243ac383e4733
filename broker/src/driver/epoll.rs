//! The driver for older kernels and for hosts that forbid io_uring: readiness, then `recvmmsg` and `sendmmsg`.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use fims_wire::stats::Io;
use memmap2::MmapMut;
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::io::Errno;

use super::interface::{Driver, Peer, Signal, Signals, Wait, Watch, Worker, entry_at};
use super::memory;
use super::output::Output;
use super::reader::{BurstReader, Outcome, Ready, RecentSizes};
use crate::sys::{AtOnce, Awaited, During, UnixTransport};
use fims_broker_logic::{Transport, Writer};

const EVENTS_PER_TURN: usize = 64;

/// Tokens below this are [`Signal`]s.
const ROOM_TOKEN: u64 = 3;
const FIRST_INPUT_TOKEN: u64 = 4;

pub struct Epoll {
    readable: OwnedFd,
    /// Nested in `readable`, because one socket may be watched both ways by different parts.
    room: OwnedFd,
    events: Vec<Event>,
    room_events: Vec<Event>,
    inputs: Vec<Option<(Arc<Peer>, RecentSizes)>>,
    watches: Vec<Option<Watch>>,
    reader: BurstReader,
    slot: MmapMut,
    io: Output<AtOnce>,
}

impl Epoll {
    pub fn new(buffer_bytes: usize) -> io::Result<Self> {
        let create = || epoll::create(CreateFlags::CLOEXEC).during("epoll_create");
        let (readable, room) = (create()?, create()?);
        epoll::add(&readable, &room, EventData::new_u64(ROOM_TOKEN), EventFlags::IN)
            .during("epoll_ctl")?;
        Ok(Self {
            readable,
            room,
            events: Vec::with_capacity(EVENTS_PER_TURN),
            room_events: Vec::with_capacity(EVENTS_PER_TURN),
            inputs: Vec::new(),
            watches: Vec::new(),
            reader: BurstReader::new(buffer_bytes)?,
            slot: memory::map(buffer_bytes)?,
            io: Output::new(AtOnce),
        })
    }

    fn read(&mut self, worker: &mut Worker, key: usize) {
        let Some((peer, sizes)) = &mut self.inputs[key] else { return };
        let ready = Ready { key, peer, sizes };
        if let Outcome::Ended(error) = self.reader.read(ready, &mut self.io, &mut self.slot, worker)
        {
            self.forget_input(key);
            worker.handle_input_ended(&mut self.io, key, error.as_ref());
        }
    }

    fn drain(&mut self, worker: &mut Worker) -> io::Result<()> {
        collect(&self.room, &mut self.room_events, Wait::Poll)?;
        for event in &self.room_events {
            if let Some(watch) = self.watches[event.data.u64() as usize].take() {
                epoll::delete(&self.room, watch.source().0).during("epoll_ctl")?;
                watch.fire(worker, &mut self.io);
            }
        }
        Ok(())
    }

    /// Says whether the connection was being read.
    fn forget_input(&mut self, key: usize) -> bool {
        let Some((peer, _)) = self.inputs[key].take() else { return false };
        // It was added, and is still open, so this cannot fail.
        let _ = epoll::delete(&self.readable, &peer.transport);
        true
    }
}

impl Driver for Epoll {
    fn start_reading(&mut self, worker: &mut Worker, key: usize, peer: Arc<Peer>) {
        let input = entry_at(&mut self.inputs, key);
        let token = EventData::new_u64(FIRST_INPUT_TOKEN + key as u64);
        match epoll::add(&self.readable, &peer.transport, token, EventFlags::IN).during("epoll_ctl")
        {
            Ok(()) => *input = Some((peer, RecentSizes::default())),
            Err(error) => worker.handle_input_ended(&mut self.io, key, Some(&error)),
        }
    }

    fn stop_reading(&mut self, worker: &mut Worker, key: usize) {
        if self.forget_input(key) {
            worker.handle_reading_stopped(key);
        }
    }

    fn watch(&mut self, worker: &mut Worker, watch: Watch) {
        let (index, (fd, events)) = (watch.index(), watch.source());
        // epoll numbers its events as poll does.
        let events = EventFlags::from_bits_retain(events.bits().into());
        match epoll::add(&self.room, fd, EventData::new_u64(index as u64), events) {
            Ok(()) => *entry_at(&mut self.watches, index) = Some(watch),
            // It would be tried again at once. Its socket's reader then finds the end.
            Err(errno) if watch.event == Awaited::DescriptorInput => {
                tracing::warn!(
                    "closing {}, whose descriptor cannot be watched: {errno}",
                    watch.peer
                );
                watch.peer.transport.shut_down();
            }
            // The worker backs off between tries that write nothing, so this degrades to polling.
            Err(_) => watch.fire(worker, &mut self.io),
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

    fn wait(&mut self, wait: Wait) -> io::Result<bool> {
        collect(&self.readable, &mut self.events, wait)?;
        Ok(!self.events.is_empty())
    }

    fn dispatch(&mut self, worker: &mut Worker) -> io::Result<Signals> {
        let mut fired = Signals::default();
        for index in 0..self.events.len() {
            match self.events[index].data.u64() {
                signal @ ..ROOM_TOKEN => fired[signal as usize] = true,
                ROOM_TOKEN => self.drain(worker)?,
                input => self.read(worker, (input - FIRST_INPUT_TOKEN) as usize),
            }
        }
        Ok(fired)
    }

    fn writer(&mut self) -> &mut impl Writer<UnixTransport> {
        &mut self.io
    }

    fn take_moved(&mut self) -> Io {
        std::mem::take(&mut self.io.moved)
    }
}

fn collect(epoll: &OwnedFd, events: &mut Vec<Event>, wait: Wait) -> io::Result<()> {
    events.clear();
    let timeout = (wait == Wait::Poll).then(Timespec::default);
    match epoll::wait(epoll, spare_capacity(events), timeout.as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(errno) => Err(errno).during("epoll_wait"),
    }
}
