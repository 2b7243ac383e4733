//! Whether the bus is running, paused for a takeover, or stopping.
//!
//! In a pause the workers stop reading and park their sessions here, as they would leave them with
//! another worker. From here the sessions go back to the workers, or are abandoned to a successor.
//! A successor starts paused, so both ways of going on are the same code.

use crossbeam_utils::CachePadded;

use super::per_worker::PerWorker;
use crate::peer::Session;
use crate::types::sync::{AtomicBool, AtomicUsize, Mutex, Ordering};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Running,
    Paused,
    HandedOver,
}

pub struct Lifecycle<T> {
    pub parked: Mutex<Parked<T>>,
    /// As `parked` has it, readable without its lock.
    is_paused: AtomicBool,
    is_stopping: AtomicBool,
    /// What a shutdown waits for: connections that are being read, and backlogs being drained.
    unfinished: CachePadded<AtomicUsize>,
}

pub struct Parked<T> {
    phase: Phase,
    pub sessions: Vec<Session<T>>,
    /// Accepted and not yet greeted, the oldest first.
    pub newcomers: Vec<Session<T>>,
    /// The accepting worker has seen this pause.
    pub has_accepting_stopped: bool,
}

impl<T> Parked<T> {
    pub fn is_paused(&self) -> bool {
        self.phase != Phase::Running
    }

    /// Whether a pause has begun, and has neither ended nor been committed.
    pub fn can_hand_over(&self) -> bool {
        self.phase == Phase::Paused
    }

    pub fn mark_handed_over(&mut self) {
        self.phase = Phase::HandedOver;
    }

    pub fn connections(&self) -> usize {
        self.sessions.len() + self.newcomers.len()
    }
}

impl<T> Lifecycle<T> {
    pub(super) fn new() -> Self {
        Self {
            parked: Mutex::new(Parked {
                phase: Phase::Running,
                sessions: Vec::new(),
                newcomers: Vec::new(),
                has_accepting_stopped: false,
            }),
            is_paused: AtomicBool::new(false),
            is_stopping: AtomicBool::new(false),
            unfinished: AtomicUsize::new(0).into(),
        }
    }

    #[inline]
    pub fn is_paused(&self) -> bool {
        self.is_paused.load(Ordering::Acquire)
    }

    /// Whether the shutdown has begun.
    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Acquire)
    }

    /// Whether a shutdown has nothing left to wait for.
    pub fn is_finished(&self) -> bool {
        self.unfinished.load(Ordering::Acquire) == 0
            || self.parked.lock().phase == Phase::HandedOver
    }

    pub fn add_unfinished(&self, count: usize) {
        self.unfinished.fetch_add(count, Ordering::AcqRel);
    }

    pub fn finish_one(&self) {
        self.unfinished.fetch_sub(1, Ordering::AcqRel);
    }

    /// Begins a pause, unless the bus is stopping. The caller wakes the workers.
    pub fn pause(&self) -> bool {
        let mut parked = self.parked.lock();
        if !self.is_stopping() {
            (parked.phase, parked.has_accepting_stopped) = (Phase::Paused, false);
            self.is_paused.store(true, Ordering::Release);
        }
        !self.is_stopping()
    }

    /// Ends a pause, if there is one, and gives each session back to its worker.
    pub fn unpause(&self, parked: &mut Parked<T>, workers: &[CachePadded<PerWorker<T>>]) {
        if parked.phase == Phase::Paused {
            parked.phase = Phase::Running;
            self.is_paused.store(false, Ordering::Release);
            for session in std::mem::take(&mut parked.sessions) {
                let worker = session.peer.profile.lock().worker;
                workers[worker].arrivals.push(session);
            }
        }
    }

    pub(super) fn request_stop(&self, workers: &[CachePadded<PerWorker<T>>]) {
        let mut parked = self.parked.lock();
        self.is_stopping.store(true, Ordering::Release);
        self.unpause(&mut parked, workers);
    }
}
