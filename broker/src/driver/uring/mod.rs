//! The io_uring driver, for recent kernels and for Linux 5.10.
//!
//! A connection that is being read has exactly one operation in flight: a multishot receive, if
//! the kernel has that and its packets are small, or else a poll, after which it is read at once.

mod provided;
mod ring;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use fims_wire::stats::Io;
use io_uring::{cqueue, opcode};
use memmap2::MmapMut;

use self::provided::Provided;
use self::ring::{Completion, Purpose, fd};
pub use self::ring::{Generation, Ring};
use super::interface::{Driver, Peer, Signal, Signals, Wait, Watch, Worker, entry_at};
use super::memory::{self, POOL_BUFFERS};
use super::output::Output;
use super::reader::{self, BurstReader, Outcome, Ready, RecentSizes};
use crate::sys::UnixTransport;
use fims_broker_logic::Writer;

/// How small packets come in.
enum Intake {
    Multishot(Provided),
    Polled(BurstReader),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Waiting for its turn to have a multishot receive armed.
    Unarmed,
    Armed(Purpose),
    Cancelling,
}

struct Input {
    peer: Arc<Peer>,
    state: State,
    sizes: RecentSizes,
    must_stop: bool,
    last_fed_turn: u64,
}

pub struct Uring {
    io: Output<Ring>,
    slot: MmapMut,
    intake: Intake,
    inputs: Vec<Option<Input>>,
    /// Each keeps its socket open while a poll names it.
    watches: Vec<Option<Watch>>,
    /// Keys, the longest unfed first: a receive takes every free buffer if its sender is flooding.
    unarmed: BinaryHeap<Reverse<(u64, usize)>>,
    dispatching: Vec<Completion>,
    turn: u64,
}

impl Uring {
    pub fn new(generation: Generation, buffer_bytes: usize) -> io::Result<Self> {
        let (slot, io) = (memory::map(buffer_bytes)?, Output::new(Ring::new(generation)?));
        let intake = match generation {
            Generation::Recent => {
                // SAFETY: `drop` withdraws it, and nothing below can fail.
                Intake::Multishot(unsafe { Provided::offer(&io.bells, buffer_bytes) }?)
            }
            Generation::Linux510 => Intake::Polled(BurstReader::new(buffer_bytes)?),
        };
        Ok(Self {
            io,
            slot,
            intake,
            inputs: Vec::new(),
            watches: Vec::new(),
            unarmed: BinaryHeap::new(),
            dispatching: Vec::new(),
            turn: 0,
        })
    }

    /// Gives an input with nothing in flight its next operation, or its end.
    fn go_on(&mut self, worker: &mut Worker, key: usize, outcome: Outcome) {
        let Some(input) = &mut self.inputs[key] else { return };
        if let Outcome::Ended(error) = outcome {
            self.inputs[key] = None;
            worker.handle_input_ended(&mut self.io, key, error.as_ref());
        } else if input.must_stop {
            self.inputs[key] = None;
            worker.handle_reading_stopped(key);
        } else if matches!(self.intake, Intake::Multishot(_)) && !input.sizes.is_large() {
            input.state = State::Unarmed;
            self.unarmed.push(Reverse((input.last_fed_turn, key)));
        } else {
            input.state = State::Armed(Purpose::Readable);
            let poll = opcode::PollAdd::new(fd(&input.peer.transport), libc::POLLIN as u32);
            // SAFETY: the input keeps the socket open until the completion.
            unsafe { self.io.bells.queue(poll.build(), Purpose::Readable, key) };
        }
    }

    /// No more are armed in a turn than there are buffers, or most would only fail again.
    fn arm_receives(&mut self) {
        for Reverse((_, key)) in std::iter::from_fn(|| self.unarmed.pop()).take(POOL_BUFFERS) {
            if let Some(input) =
                self.inputs[key].as_mut().filter(|input| input.state == State::Unarmed)
            {
                input.state = State::Armed(Purpose::Receive);
                let receive = opcode::RecvMulti::new(fd(&input.peer.transport), provided::GROUP);
                // SAFETY: the input keeps the socket open until the last completion, and the
                // buffers stay until they are withdrawn.
                unsafe { self.io.bells.queue(receive.build(), Purpose::Receive, key) };
            }
        }
    }

    /// The packet itself has been handled already.
    fn after_receive(&mut self, worker: &mut Worker, done: Completion) {
        let key = done.index;
        let Some(input) = &mut self.inputs[key] else { return };
        let outcome = match done.result {
            Ok(0) => {
                let mut ready = Ready { key, peer: &input.peer, sizes: &mut input.sizes };
                ready.after_zeros(1, &mut self.io, worker)
            }
            Ok(bytes) => {
                self.io.moved.read_bytes += bytes as u64;
                input.last_fed_turn = self.turn;
                input.sizes.note(bytes);
                Outcome::Open
            }
            Err(errno) => reader::after_error(&input.peer, errno),
        };
        if !cqueue::more(done.flags) {
            self.go_on(worker, key, outcome);
        } else if input.sizes.is_large() {
            input.cancel(&mut self.io.bells, key);
        }
    }

    fn after_readable(&mut self, worker: &mut Worker, done: Completion) {
        let key = done.index;
        let Some(input) = &mut self.inputs[key] else { return };
        let mut ready = Ready { key, peer: &input.peer, sizes: &mut input.sizes };
        let outcome = match (done.result, &mut self.intake) {
            _ if input.must_stop => Outcome::Open,
            (Err(errno), _) => reader::after_error(ready.peer, errno),
            (Ok(_), Intake::Multishot(_)) => ready.read_large(&mut self.io, &mut self.slot, worker),
            (Ok(_), Intake::Polled(reader)) => {
                reader.read(ready, &mut self.io, &mut self.slot, worker)
            }
        };
        self.go_on(worker, key, outcome);
    }
}

impl Input {
    fn cancel(&mut self, ring: &mut Ring, key: usize) {
        if let State::Armed(purpose) = self.state {
            self.state = State::Cancelling;
            ring.cancel(purpose, key);
        }
    }
}

impl Driver for Uring {
    fn start_reading(&mut self, worker: &mut Worker, key: usize, peer: Arc<Peer>) {
        let input = Input {
            peer,
            state: State::Unarmed,
            sizes: RecentSizes::default(),
            must_stop: false,
            last_fed_turn: self.turn,
        };
        *entry_at(&mut self.inputs, key) = Some(input);
        self.go_on(worker, key, Outcome::Open);
    }

    fn stop_reading(&mut self, worker: &mut Worker, key: usize) {
        let Some(input) = &mut self.inputs[key] else { return };
        input.must_stop = true;
        match input.state {
            State::Unarmed => self.go_on(worker, key, Outcome::Open),
            _ => input.cancel(&mut self.io.bells, key),
        }
    }

    fn watch(&mut self, _worker: &mut Worker, watch: Watch) {
        let (index, (watched, events)) = (watch.index(), watch.source());
        let poll = opcode::PollAdd::new(fd(&watched), events.bits().into());
        *entry_at(&mut self.watches, index) = Some(watch);
        // SAFETY: `watches` keeps the descriptor open until the completion.
        unsafe { self.io.bells.queue(poll.build(), Purpose::Room, index) };
    }

    fn watch_signal(&mut self, signal: Signal, watched: BorrowedFd<'_>) -> io::Result<()> {
        let poll = opcode::PollAdd::new(fd(&watched), libc::POLLIN as u32);
        // SAFETY: a poll names no memory, and the caller keeps the descriptor until it is submitted.
        unsafe { self.io.bells.queue(poll.build(), Purpose::Signal, signal as usize) };
        Ok(())
    }

    fn wait(&mut self, wait: Wait) -> io::Result<bool> {
        self.arm_receives();
        self.io.bells.wait(if self.unarmed.is_empty() { wait } else { Wait::Poll });
        Ok(!self.io.bells.completions.is_empty())
    }

    fn has_bells(&self) -> bool {
        self.io.bells.has_bells()
    }

    fn dispatch(&mut self, worker: &mut Worker) -> io::Result<Signals> {
        self.turn += 1;
        // A full queue is submitted on the way, and what that reaps waits for the next turn.
        let mut completions = std::mem::take(&mut self.dispatching);
        std::mem::swap(&mut completions, &mut self.io.bells.completions);
        if let Intake::Multishot(provided) = &mut self.intake {
            // SAFETY: they were just taken from this ring, and are drained below.
            unsafe {
                provided.lend(&completions, |packets| worker.handle_packets(&mut self.io, packets))
            };
        }
        let mut fired = Signals::default();
        for done in completions.drain(..) {
            match done.purpose {
                Purpose::Receive => self.after_receive(worker, done),
                Purpose::Readable => self.after_readable(worker, done),
                Purpose::Room => {
                    if let Some(watch) = self.watches[done.index].take() {
                        watch.fire(worker, &mut self.io);
                    }
                }
                Purpose::Signal => fired[done.index] = true,
                Purpose::Cancel | Purpose::Bell => {}
            }
        }
        self.dispatching = completions;
        Ok(fired)
    }

    fn writer(&mut self) -> &mut impl Writer<UnixTransport> {
        &mut self.io
    }

    fn take_moved(&mut self) -> Io {
        std::mem::take(&mut self.io.moved)
    }
}

impl Drop for Uring {
    fn drop(&mut self) {
        if let Intake::Multishot(provided) = &self.intake {
            provided.withdraw(&self.io.bells);
        }
    }
}
