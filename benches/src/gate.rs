//! The regression gate: counts that a noisy machine cannot move, held against recorded ones.
//! `scripts/gate` builds and runs it.
#![forbid(unsafe_code)]

mod syscalls;

use std::alloc::System;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, bail, ensure};
use fims_benches::{CASES, OPERATIONS, prepare};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tempfile::NamedTempFile;

use self::syscalls::Kind;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const RISE_MAX: f64 = 1.05;

/// The endings of a large case's name and a small one's, and how many times as much the large one may
/// cost: for a table a hundred times as large, for a backlog ten times as long, and for patterns
/// that do not match.
const GROWTHS_MAX: [(&str, &str, f64); 3] =
    [("/100000", "/1000", 2.0), ("/20000", "/2000", 1.1), ("/patterns/1000", "/patterns/0", 2.0)];

/// Each process seeds its hash tables anew, and lays out its memory differently.
const SEALED_DIFFERENCE_MAX: f64 = 0.01;

/// What the broker's timer may add to a burst on a slow host.
const TIMER_CALLS_MAX: f64 = 24.0;

const REPEATS: usize = 8;

type Counts = BTreeMap<String, f64>;

fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--under-callgrind", case] => counted_part(&mut prepare(case)),
        ["record", server, program, file] => {
            std::fs::write(file, serde_json::to_string_pretty(&measure(server, program)?)? + "\n")?;
        }
        ["check", server, program, file] => {
            let recorded = std::fs::read(file)
                .with_context(|| format!("cannot read {file}; scripts/gate --record writes it"))?;
            let failures = compare(&serde_json::from_slice(&recorded)?, &measure(server, program)?);
            let list = failures.join("\n");
            ensure!(failures.is_empty(), "{list}\nIf that is intended, run scripts/gate --record");
        }
        _ => bail!("usage: fims-gate check|record FIMS_SERVER COUNTED_CPP_PROGRAM COUNTS_FILE"),
    }
    Ok(())
}

/// callgrind counts only while this runs, and finds it by name.
#[inline(never)]
fn counted_part(work: &mut dyn FnMut()) {
    for _ in 0..REPEATS {
        work();
    }
}

fn measure(server: &str, program: &str) -> anyhow::Result<Counts> {
    let each =
        |total: usize| (total as f64 * 100.0 / (REPEATS * OPERATIONS) as f64).round() / 100.0;
    let mut counts = through_libfims(server, program)?;
    for case in CASES {
        let total = instructions(|valgrind| {
            Ok(valgrind.arg(std::env::current_exe()?).args(["--under-callgrind", case]))
        });
        counts.insert(format!("instructions {case}"), each(total.context(case)?));
        let mut work = prepare(case);
        let region = Region::new(ALLOCATOR);
        counted_part(&mut work);
        let change = region.change();
        counts
            .insert(format!("allocations {case}"), each(change.allocations + change.reallocations));
    }
    for driver in ["uring", "uring-5.10", "epoll"] {
        for (name, kind) in [("plain", Kind::Plain), ("batch", Kind::Batch), ("lane", Kind::Lane)] {
            // A review of what is unread can fall into a burst, so the cheapest counts.
            let mut calls = usize::MAX;
            for _ in 0..3 {
                let burst = syscalls::for_a_burst(Path::new(server), driver, kind);
                calls = calls.min(burst.with_context(|| format!("tracing {driver}"))?);
            }
            counts.insert(format!("system-calls {driver}/{name}"), calls as f64);
        }
    }
    Ok(counts)
}

/// One `Send` and one `Receive` of a 128-byte `pub` on a lane, by `bindings/cpp/benches/counted.cpp`.
fn through_libfims(server: &str, program: &str) -> anyhow::Result<Counts> {
    let (mut counts, mut key) = (Counts::new(), NamedTempFile::new()?);
    key.write_all(&[b'7'; 64])?;
    for (kind, key_file) in [("plain", Path::new("")), ("sealed", key.path())] {
        // A `Send` checks on the broker once in each tick of the clock, so each is a part by itself
        // and the cheapest counts. Receives share reads of the ring, so they are one part.
        for (call, calls_in_part) in [("send", 1), ("receive", OPERATIONS)] {
            let (name, folder) =
                (format!("instructions libfims/{call}/{kind}"), tempfile::tempdir()?);
            let total = instructions(|valgrind| {
                valgrind.args([program, server, call, &OPERATIONS.to_string()]);
                valgrind.env("FIMS_SOCKET", folder.path().join("fims.socket"));
                Ok(valgrind.env("FIMS_KEY_FILE", key_file).env("FIMS_LEGACY_KEY_FILE", ""))
            });
            counts.insert(name.clone(), (total.context(name)? / calls_in_part) as f64);
        }
    }
    Ok(counts)
}

/// Of `counted_part` in the program that `add_program` names. For C++, it is the cheapest call's.
fn instructions(
    add_program: impl FnOnce(&mut Command) -> io::Result<&mut Command>,
) -> anyhow::Result<usize> {
    let (file, mut valgrind) = (NamedTempFile::new()?, Command::new("valgrind"));
    valgrind.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    valgrind.args(["--tool=callgrind", "--quiet", "--collect-atstart=no", "--combine-dumps=yes"]);
    valgrind.args(["--toggle-collect=*counted_part*", "--dump-after=counted_part"]);
    valgrind.arg(format!("--callgrind-out-file={}", file.path().display()));
    let status = add_program(&mut valgrind)?.status().context("cannot run valgrind")?;
    ensure!(status.success(), "it failed under callgrind, with {status}");
    let profile = std::fs::read_to_string(file)?;
    let totals = profile.lines().filter_map(|line| line.strip_prefix("totals: ")?.parse().ok());
    totals.filter(|&total| total > 0).min().context("callgrind counted nothing")
}

/// Prints both side by side, and gives the failures.
fn compare(recorded: &Counts, measured: &Counts) -> Vec<String> {
    let mut failures = Vec::new();
    for (name, &now) in measured {
        let before = recorded.get(name).copied();
        println!("{name:52} {:>10.2} recorded {now:>10.2} now", before.unwrap_or(f64::NAN));
        let slack = if name.starts_with("system-calls") { TIMER_CALLS_MAX } else { 0.0 };
        match before {
            Some(before) if now <= (before * RISE_MAX).max(before + slack) => {}
            Some(before) => failures.push(format!("{name} rose from {before} to {now}")),
            None => failures.push(format!("{name} has no recorded count")),
        }
        for (large, small, times) in GROWTHS_MAX {
            let small =
                name.strip_suffix(large).and_then(|stem| measured.get(&format!("{stem}{small}")));
            if let Some(small) = small.filter(|&small| now > small * times) {
                failures
                    .push(format!("{name} is {now}, over {times} times the small case's {small}"));
            }
        }
    }
    let routing = |kind| measured.get(&format!("instructions route/{kind}/1"));
    if let Some((sealed, plain)) = routing("sealed").zip(routing("plain"))
        && (sealed / plain - 1.0).abs() > SEALED_DIFFERENCE_MAX
    {
        failures.push(format!("routing a sealed body costs {sealed}, and a plain one {plain}"));
    }
    failures
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failures(recorded: &[(&str, f64)], measured: &[(&str, f64)]) -> usize {
        let counts = |pairs: &[(&str, f64)]| {
            pairs.iter().map(|&(name, count)| (name.to_owned(), count)).collect()
        };
        compare(&counts(recorded), &counts(measured)).len()
    }

    #[test]
    fn a_rise_of_over_five_percent_fails_and_so_does_any_from_zero() {
        assert_eq!(failures(&[("a", 100.0), ("b", 100.0)], &[("a", 105.0), ("b", 50.0)]), 0);
        assert_eq!(
            failures(&[("a", 100.0), ("b", 0.0)], &[("a", 105.1), ("b", 0.01), ("new", 1.0)]),
            3
        );
    }

    #[test]
    fn recording_does_not_excuse_a_broker_that_minds_sealing() {
        let counts =
            [("instructions route/plain/1", 100.0), ("instructions route/sealed/1", 102.0)];
        assert_eq!(failures(&counts, &counts), 1);
    }

    #[test]
    fn recording_does_not_excuse_a_table_or_a_backlog_that_scales_badly() {
        let counts =
            [("t/1000", 100.0), ("t/100000", 201.0), ("b/2000", 100.0), ("b/20000", 111.0)];
        assert_eq!(failures(&counts, &counts), 2);
    }
}
