//! One worker's loop, the same on every driver: act, wait, dispatch.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering;
use std::sync::mpsc;

use fims_broker_logic::Action;

use super::acceptor::Acceptor;
use super::interface::{Driver, Signal, Watch, Worker};
use super::memory;
use super::pacing::Pacing;
use super::runtime::Assignment;
use crate::sys::{Awaited, Timer};

pub fn run(
    mut driver: impl Driver,
    assignment: &Assignment,
    ready: mpsc::Sender<()>,
) -> io::Result<()> {
    let runtime = &assignment.runtime;
    let waker = &runtime.wakers[assignment.index];
    let mut timer = Timer::new()?;
    let mut acceptor = assignment.listener.as_deref().map(Acceptor::new);
    driver.watch_signal(Signal::Wake, waker.event.as_fd())?;
    driver.watch_signal(Signal::Timer, timer.fd.as_fd())?;
    let mut lane_buffer = memory::map(runtime.bus.settings.message_bytes_max)?;
    // The starting thread is waiting for this.
    let _ = ready.send(());

    let (mut pacing, mut has_busy_lanes) = (Pacing::new(assignment.busy_poll), false);
    let mut worker = Worker::new(runtime.bus.clone(), assignment.index, pacing.now);
    while !worker.is_done() {
        let mut retry_at = None;
        if let Some(acceptor) = &mut acceptor {
            retry_at = acceptor.accept(&mut driver, &mut worker, pacing.now)?;
        }
        carry_out_actions(&mut driver, &mut worker, assignment);
        timer.fire_by(worker.deadline().into_iter().chain(retry_at).min(), pacing.now)?;

        let has_callers = acceptor.as_ref().is_some_and(|acceptor| acceptor.can_accept(&worker));
        let wait = pacing.next_wait(&mut worker, has_callers || has_busy_lanes, driver.has_bells());
        let has_events = wait.map_or(Ok(false), |wait| driver.wait(wait))?;
        let last_turn = pacing.begin_turn(wait);
        worker.set_time(pacing.now);

        if has_events {
            pacing.note_work();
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
                acceptor.wake();
            }
        }
        let lane_bytes =
            worker.read_lanes(driver.writer(), &mut lane_buffer, pacing.lane_idle_max());
        has_busy_lanes = lane_bytes.is_some();
        if !has_events && !has_busy_lanes {
            pacing.note_idleness(last_turn);
            continue;
        }
        pacing.note_work();
        if worker.wants_load() {
            worker.handle_load(pacing.busy_time());
        }
        let mut moved = driver.take_moved();
        moved.read_bytes += lane_bytes.unwrap_or(0) as u64;
        *runtime.bus.workers[assignment.index].io.lock() += moved;
    }
    worker.finish();
    Ok(())
}

fn carry_out_actions(driver: &mut impl Driver, worker: &mut Worker, assignment: &Assignment) {
    while let Some(action) = worker.poll_action() {
        match action {
            Action::StartReading { key, peer } => driver.start_reading(worker, key, peer),
            Action::StopReading { key } => driver.stop_reading(worker, key),
            Action::AwaitRoom { key, peer } => {
                driver.watch(worker, Watch { key, event: peer.transport.await_room(), peer })
            }
            Action::AwaitDescriptor { key, peer } => {
                driver.watch(worker, Watch { key, event: Awaited::DescriptorInput, peer })
            }
            Action::Wake { worker } => assignment.runtime.wakers[worker].event.notify(),
            Action::ReleaseMemory => assignment.runtime.memory_freed.notify(),
            Action::ReportVacated => assignment.runtime.vacated.notify(),
        }
    }
}
