//! Who runs where, and what it cost.

use std::time::Duration;

use anyhow::Context;
use nix::time::{ClockId, clock_getcpuclockid};
use nix::unistd::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

pub fn allowed() -> anyhow::Result<Vec<usize>> {
    let set = sched_getaffinity(None).context("cannot read the allowed CPUs")?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect())
}

/// The first `workers` CPUs are the server's and the rest the load's, which shares if none is left.
pub fn divide(workers: usize) -> anyhow::Result<(Vec<usize>, Vec<usize>)> {
    let all = allowed()?;
    let (server, rest) = all.split_at(workers.min(all.len()));
    Ok((server.to_vec(), if rest.is_empty() { server } else { rest }.to_vec()))
}

/// Runs `work` on these CPUs. Threads and processes that it starts stay on them.
pub fn confined_to<T>(
    cpus: &[usize],
    work: impl FnOnce() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let before = sched_getaffinity(None)?;
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    sched_setaffinity(None, &set).context("cannot choose CPUs")?;
    let outcome = work();
    sched_setaffinity(None, &before)?;
    outcome
}

pub fn thread_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from).unwrap_or_default()
}

pub fn process_time(pid: u32) -> Option<Duration> {
    clock_getcpuclockid(Pid::from_raw(pid.try_into().ok()?))
        .and_then(ClockId::now)
        .map(Duration::from)
        .ok()
}
