//! When adaptive placement moves a connection: out when its worker is busy and the load can be
//! shared, and home again when one core would do.

use std::time::{Duration, Instant};

use crate::types::ACCEPTING_WORKER;

/// How often a worker that is awake anyway looks at its load.
pub const WINDOW: Duration = Duration::from_millis(100);

/// A younger connection may be a one-shot sender, and is not worth moving.
pub const AGE_MIN: Duration = Duration::from_secs(1);

/// Shares of a core. The distance between them keeps connections from going to and fro.
const BUSY: f32 = 0.8;
const HAS_ROOM: f32 = 0.5;
const QUIET: f32 = 0.3;

/// A connection that causes less than this fraction of the work is not worth moving.
const WORK_DIVISOR_MAX: u64 = 50;

#[derive(Debug, PartialEq, Eq)]
pub enum Move {
    One { key: usize, worker: usize },
    AllHome,
}

/// A worker that has stopped reporting is asleep.
pub fn current(report: Option<(f32, Instant)>, now: Instant) -> f32 {
    report
        .filter(|&(_, at)| now.saturating_duration_since(at) < 3 * WINDOW)
        .map_or(0.0, |(load, _)| load)
}

/// `movable` gives the key and recent work of each connection that has stayed long enough.
pub fn decide(
    worker: usize,
    loads: &[f32],
    total_work: u64,
    movable: impl Iterator<Item = (usize, u64)>,
) -> Option<Move> {
    if worker != ACCEPTING_WORKER && loads[worker] + loads[ACCEPTING_WORKER] < QUIET {
        return Some(Move::AllHome);
    }
    let (idlest, &its_load) = loads.iter().enumerate().min_by(|a, b| a.1.total_cmp(b.1))?;
    if loads[worker] < BUSY || its_load > HAS_ROOM {
        return None;
    }
    // Moving more than half would only move the problem.
    let helps =
        |&(_, work): &(usize, u64)| work > total_work / WORK_DIVISOR_MAX && work <= total_work / 2;
    let (key, _) = movable.filter(helps).max_by_key(|&(_, work)| work)?;
    Some(Move::One { key, worker: idlest })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decision(worker: usize, loads: &[f32], work: &[u64]) -> Option<Move> {
        decide(worker, loads, work.iter().sum(), work.iter().copied().enumerate())
    }

    #[test]
    fn a_busy_worker_shares_with_the_idlest() {
        assert_eq!(
            decision(0, &[0.9, 0.4, 0.1], &[600, 300, 100]),
            Some(Move::One { key: 1, worker: 2 })
        );
    }

    #[test]
    fn nothing_moves_without_load_to_share_or_room_for_it() {
        assert_eq!(decision(0, &[0.5, 0.0], &[500, 500]), None);
        assert_eq!(decision(0, &[1.0, 0.0], &[1000, 1, 0]), None);
        assert_eq!(decision(0, &[1.0, 0.7], &[500, 500]), None);
    }

    #[test]
    fn a_quiet_bus_gathers_on_one_core() {
        assert_eq!(decision(1, &[0.1, 0.1], &[5]), Some(Move::AllHome));
        assert_eq!(decision(1, &[0.6, 0.1], &[5]), None);
    }
}
