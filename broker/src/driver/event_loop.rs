//! One worker's loop, the same on every driver: act, wait, dispatch.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use fims_lane::Spin;
use rustix::time::{
    self, ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec,
};
use tracing::{info, warn};

use super::interface::{Driver, Registration, Signal, Worker};
use super::memory;
use super::shared::Assignment;
use fims_broker_logic::Action;
use crate::sys::{During, Listener};

/// What a storm of connections may take from one turn.
const ACCEPTS_PER_TURN: usize = 16;

/// At the descriptor limit `accept` fails until something closes, and the listener stays readable.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);

/// While lanes are awake, the driver is asked for events only this often, as that is a system call.
const POLL_INTERVAL: Duration = Duration::from_micros(8);

/// On a busy worker, a lane that has been empty for this long goes to sleep by itself.
const LANE_IDLE_MAX: Duration = Duration::from_micros(250);

pub fn run(
    mut driver: impl Driver,
    assignment: &Assignment,
    ready: mpsc::Sender<Registration>,
    registration: Registration,
) -> io::Result<()> {
    let shared = &assignment.shared;
    let waker = &shared.wakers[assignment.index];
    let mut timer = Timer::new()?;
    let mut acceptor = assignment.listener.as_deref().map(Acceptor::new);
    driver.watch_signal(Signal::Wake, waker.event.as_fd())?;
    driver.watch_signal(Signal::Timer, timer.fd.as_fd())?;
    let mut lane_buffer = memory::map(shared.bus.settings.message_bytes_max)?;
    // The starting thread is waiting for this.
    let _ = ready.send(registration);

    let mut now = Instant::now();
    let mut worker = Worker::new(shared.bus.clone(), assignment.index, now);
    let (mut last_event_at, mut time_spun) = (now, Duration::ZERO);
    let (mut spin, mut polled_at, mut has_busy_lanes) = (Spin::default(), now, false);
    while !worker.is_done() {
        let mut retry_at = None;
        if let Some(acceptor) = &mut acceptor {
            retry_at = acceptor.accept(&mut driver, &mut worker, now)?;
        }
        carry_out_actions(&mut driver, &mut worker, assignment);
        timer.fire_by(worker.deadline().into_iter().chain(retry_at).min(), now)?;
        let has_callers = acceptor.as_ref().is_some_and(|acceptor| acceptor.can_accept(&worker));
        let is_spinning = !has_callers
            && !has_busy_lanes
            && (now - last_event_at < assignment.busy_poll
                || worker.has_awake_lanes() && spin.go_on());
        let may_sleep = !has_callers && !has_busy_lanes && !is_spinning && worker.let_lanes_sleep();

        let polls = !worker.has_awake_lanes() || now - polled_at >= POLL_INTERVAL;
        let has_events = polls && driver.wait(may_sleep)?;
        let before = std::mem::replace(&mut now, Instant::now());
        polled_at = if polls { now } else { polled_at };
        worker.set_time(now);
        if has_events {
            spin.end();
            let fired = driver.dispatch(&mut worker)?;
            if fired[Signal::Wake as usize] {
                waker.event.clear();
                driver.watch_signal(Signal::Wake, waker.event.as_fd())?;
                worker.handle_wake(driver.writer());
                waker.wakes_handled.fetch_add(1, Ordering::Relaxed);
            }
            if fired[Signal::Timer as usize] {
                timer.clear();
                driver.watch_signal(Signal::Timer, timer.fd.as_fd())?;
                worker.handle_time(driver.writer());
            }
            if let Some(acceptor) = acceptor.as_mut().filter(|_| fired[Signal::Listener as usize]) {
                acceptor.state = Accepting::Ready;
            }
        }
        let idle_max = LANE_IDLE_MAX.max(assignment.busy_poll);
        let lane_bytes = worker.read_lanes(driver.writer(), &mut lane_buffer, idle_max);
        has_busy_lanes = lane_bytes.is_some();
        if !has_events && !has_busy_lanes {
            time_spun += if is_spinning { now - before } else { Duration::ZERO };
            continue;
        }
        spin.end();
        last_event_at = now;
        if worker.wants_load() {
            worker.handle_load(thread_cpu_time().saturating_sub(time_spun));
        }
        let mut moved = driver.take_moved();
        moved.read_bytes += lane_bytes.unwrap_or(0) as u64;
        *shared.bus.workers[assignment.index].io.lock() += moved;
    }
    worker.finish();
    Ok(())
}

fn carry_out_actions(driver: &mut impl Driver, worker: &mut Worker, assignment: &Assignment) {
    while let Some(action) = worker.poll_action() {
        match action {
            Action::StartReading { key, peer } => driver.start_reading(worker, key, peer),
            Action::StopReading { key } => driver.stop_reading(worker, key),
            Action::AwaitRoom { key, peer } => driver.await_room(worker, key, peer),
            Action::Wake { worker } => assignment.shared.wakers[worker].event.notify(),
            Action::ReleaseMemory => assignment.shared.memory_freed.notify(),
            Action::ReportVacated => assignment.shared.vacated.notify(),
        }
    }
}

fn thread_cpu_time() -> Duration {
    time::clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// A descriptor, because Linux 5.10 cannot put a time-out on a wait for completions.
struct Timer {
    fd: OwnedFd,
    fires_at: Option<Instant>,
}

impl Timer {
    fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        Ok(Self {
            fd: time::timerfd_create(TimerfdClockId::Monotonic, flags).during("timerfd")?,
            fires_at: None,
        })
    }

    /// Firing too early is harmless, so only an earlier deadline costs a system call.
    fn fire_by(&mut self, deadline: Option<Instant>, now: Instant) -> io::Result<()> {
        if let Some(deadline) =
            deadline.filter(|&deadline| self.fires_at.is_none_or(|set| deadline < set))
        {
            // Zero would switch the timer off.
            let delay = deadline.saturating_duration_since(now).max(Duration::from_nanos(1));
            let it_value = delay.try_into().map_err(io::Error::other)?;
            let once = Itimerspec { it_interval: Timespec::default(), it_value };
            time::timerfd_settime(&self.fd, TimerfdTimerFlags::empty(), &once)
                .during("setting the timer")?;
            self.fires_at = Some(deadline);
        }
        Ok(())
    }

    fn clear(&mut self) {
        // It may be empty already.
        let _ = rustix::io::read(&self.fd, &mut [0; 8]);
        self.fires_at = None;
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Accepting {
    Ready,
    Watching,
    BackingOff { until: Instant },
}

struct Acceptor<'a> {
    listener: &'a Listener,
    state: Accepting,
    /// Kept open for the driver.
    watched: Option<Arc<OwnedFd>>,
    is_failing: bool,
}

impl<'a> Acceptor<'a> {
    fn new(listener: &'a Listener) -> Self {
        Self { listener, state: Accepting::Ready, watched: None, is_failing: false }
    }

    fn can_accept(&self, worker: &Worker) -> bool {
        self.state == Accepting::Ready && worker.wants_connections()
    }

    /// Takes waiting connections. After a failure it says when to try again.
    fn accept(
        &mut self,
        driver: &mut impl Driver,
        worker: &mut Worker,
        now: Instant,
    ) -> io::Result<Option<Instant>> {
        if let Accepting::BackingOff { until } = self.state {
            if now < until {
                return Ok(Some(until));
            }
            self.state = Accepting::Ready;
        }
        for _ in 0..ACCEPTS_PER_TURN {
            if !self.can_accept(worker) {
                break;
            }
            match self.listener.accept() {
                Ok(Some((socket, credentials))) => {
                    worker.handle_accepted(driver.writer(), socket, credentials)
                }
                Ok(None) => {
                    if std::mem::take(&mut self.is_failing) {
                        info!("accepting connections again");
                    }
                    self.state = Accepting::Watching;
                    let socket = self.watched.insert(self.listener.socket());
                    driver.watch_signal(Signal::Listener, socket.as_fd())?;
                }
                Err(error) => {
                    if !std::mem::replace(&mut self.is_failing, true) {
                        warn!("cannot accept connections, which wait until one closes: {error}");
                    }
                    let until = now + ACCEPT_BACKOFF;
                    self.state = Accepting::BackingOff { until };
                    return Ok(Some(until));
                }
            }
        }
        Ok(None)
    }
}
