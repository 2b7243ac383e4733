//! Lines on standard error. The interface has no other place for a gap or a denial.

use std::fmt::Display;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

use fims_client::Error;
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

const LINES_PER_PERIOD: u64 = 5;
const PERIOD_SECONDS: i64 = 10;

/// Each has its own allowance of lines, so that a flood of one cannot hide another.
#[derive(Clone, Copy)]
enum Topic {
    Gap,
    Expiry,
    Denial,
    Revocation,
    Skipped,
    Unsent,
    Call,
    Connection,
}

/// What each topic's count of the unreported is a count of.
const COUNTED: [&str; 8] = [
    "messages were shed",
    "messages had expired",
    "messages were denied",
    "subscriptions were revoked",
    "messages were skipped",
    "messages could not be sent for now",
    "calls have failed",
    "warnings were given",
];

/// It has no lock, which a signal handler or a forked child could find taken.
struct Allowance {
    period_ends: AtomicI64,
    lines: AtomicU64,
    unreported: AtomicU64,
}

static ALLOWANCES: [Allowance; COUNTED.len()] = [const {
    Allowance {
        period_ends: AtomicI64::new(0),
        lines: AtomicU64::new(0),
        unreported: AtomicU64::new(0),
    }
}; _];

/// Tells what a receive came upon between messages.
#[cold]
pub fn notice(notice: &Error) {
    match *notice {
        Error::Gap { shed } => {
            write(Topic::Gap, shed, format_args!("a gap: {notice}, as this program is behind"))
        }
        Error::Denied { .. } => write(Topic::Denial, 1, notice),
        Error::MoreDenied { count } => write(Topic::Denial, count, notice),
        Error::Expired { count } => write(Topic::Expiry, count, notice),
        Error::Revoked { .. } => write(Topic::Revocation, 1, notice),
        Error::Lost { .. } => print(notice),
        Error::BadSeal { .. } | Error::BadLegacyBody { .. } | Error::Malformed(_) => {
            write(Topic::Skipped, 1, notice)
        }
        _ => write(Topic::Connection, 1, notice),
    }
}

/// Tells why a call has failed, and gives its `errno`.
#[cold]
pub fn failure(call: &str, error: &Error) -> Errno {
    let (topic, errno) = match error {
        Error::Full => (Topic::Unsent, Errno::AGAIN),
        Error::Disconnected | Error::Closed | Error::Forked => (Topic::Connection, Errno::PIPE),
        Error::Connect { cause, .. } | Error::KeyFile { cause, .. } | Error::Io(cause) => {
            (Topic::Call, Errno::from_io_error(cause).unwrap_or(Errno::IO))
        }
        Error::MessageTooLarge { .. } => (Topic::Call, Errno::MSGSIZE),
        Error::TimedOut | Error::TooManyUnread => (Topic::Call, Errno::TIMEDOUT),
        _ => (Topic::Call, Errno::INVAL),
    };
    write(topic, 1, format_args!("{call}: {error}"));
    errno
}

/// The same, for a failure that is not the client's.
#[cold]
pub fn refusal(call: &str, why: impl Display, errno: Errno) -> Errno {
    let topic = if errno == Errno::AGAIN { Topic::Unsent } else { Topic::Call };
    write(topic, 1, format_args!("{call}: {why}"));
    errno
}

/// Tells how much has gone unreported.
pub fn summarise() {
    for (allowance, counted) in ALLOWANCES.iter().zip(COUNTED) {
        print_unreported(allowance.unreported.swap(0, Relaxed), counted);
    }
}

/// The library has a `log` of its own, so this does not touch a program's.
pub fn show_the_clients_warnings() {
    if log::set_logger(&Warnings).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
}

struct Warnings;

impl log::Log for Warnings {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        write(Topic::Connection, 1, record.args());
    }

    fn flush(&self) {}
}

/// `count` is what the line adds to the unreported, if it is left out.
fn write(topic: Topic, count: u64, line: impl Display) {
    let Allowance { period_ends, lines, unreported } = &ALLOWANCES[topic as usize];
    let now = clock_gettime(ClockId::Monotonic).tv_sec;
    let renewed = |end| (now > end).then_some(now + PERIOD_SECONDS);
    if period_ends.fetch_update(Relaxed, Relaxed, renewed).is_ok() {
        lines.store(0, Relaxed);
    }
    if lines.fetch_add(1, Relaxed) >= LINES_PER_PERIOD {
        unreported.fetch_add(count, Relaxed);
        return;
    }
    print_unreported(unreported.swap(0, Relaxed), COUNTED[topic as usize]);
    print(line);
}

fn print_unreported(count: u64, counted: &str) {
    if count > 0 {
        print(format_args!("{count} more {counted}"));
    }
}

/// In one write, so that it is not mixed with the program's own lines.
fn print(line: impl Display) {
    fims_os::guest::print(&format!("libfims: {line}\n"));
}
