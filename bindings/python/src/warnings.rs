//! The client's warnings, kept until Python takes them. A thread that logs may hold the client's
//! lock, so it must never wait for the GIL.

use log::{LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;
use pyo3::pyfunction;

const LINES_MAX: usize = 100;

static WARNINGS: Warnings = Warnings(Mutex::new(Vec::new()));

struct Warnings(Mutex<Vec<String>>);

impl Log for Warnings {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        let line = record.args().to_string();
        let mut lines = self.0.lock();
        if lines.len() < LINES_MAX {
            lines.push(line);
        }
    }

    fn flush(&self) {}
}

pub fn keep_warnings() {
    if log::set_logger(&WARNINGS).is_ok() {
        log::set_max_level(LevelFilter::Warn);
    }
}

/// For when nothing may take them any more. The client then writes its losses to standard error.
#[pyfunction]
pub fn stop_keeping_warnings() {
    keep_warnings();
    log::set_max_level(LevelFilter::Off);
}

#[pyfunction]
pub fn take_warnings() -> Vec<String> {
    // In a forked child the lock may be taken for good.
    WARNINGS.0.try_lock().map(|mut lines| std::mem::take(&mut *lines)).unwrap_or_default()
}
