//! Lines on standard error. The interface has no other place for a gap or a denial.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use fims_client::Error;
use parking_lot::Mutex;
use rustix::io::Errno;

const LINES_PER_PERIOD: u32 = 5;
const PERIOD: Duration = Duration::from_secs(10);

/// Each has its own allowance of lines, so that a flood of one cannot hide another.
#[derive(Clone, Copy)]
enum Topic {
    Gap,
    Denial,
    Skipped,
    Unsent,
    Call,
    Connection,
}

/// What each topic's count of the unreported is a count of.
const COUNTED: [&str; 6] = [
    "messages were shed",
    "messages were denied",
    "messages were skipped",
    "messages could not be sent for now",
    "calls have failed",
    "warnings were given",
];

struct Allowance {
    period_began: Option<Instant>,
    lines: u32,
    unreported: u64,
}

static ALLOWANCES: Mutex<[Allowance; COUNTED.len()]> = Mutex::new(
    [const { Allowance { period_began: None, lines: 0, unreported: 0 } }; COUNTED.len()],
);

/// Tells what a receive came upon between messages.
#[cold]
pub fn notice(notice: &Error) {
    match *notice {
        Error::Gap { shed } => {
            write(Topic::Gap, shed, format_args!("a gap: {notice}, as this program is behind"))
        }
        Error::Denied { .. } => write(Topic::Denial, 1, notice),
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
    let counts = ALLOWANCES.lock().each_mut().map(|one| std::mem::take(&mut one.unreported));
    counts.into_iter().zip(COUNTED).for_each(|(count, counted)| print_unreported(count, counted));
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
    let unreported = {
        let (allowance, now) = (&mut ALLOWANCES.lock()[topic as usize], Instant::now());
        if allowance.period_began.is_none_or(|began| now >= began + PERIOD) {
            (allowance.period_began, allowance.lines) = (Some(now), 0);
        }
        if allowance.lines == LINES_PER_PERIOD {
            allowance.unreported = allowance.unreported.saturating_add(count);
            return;
        }
        allowance.lines += 1;
        std::mem::take(&mut allowance.unreported)
    };
    print_unreported(unreported, COUNTED[topic as usize]);
    print(line);
}

fn print_unreported(count: u64, counted: &str) {
    if count > 0 {
        print(format_args!("{count} more {counted}"));
    }
}

/// In one write, so that it is not mixed with the program's own lines.
fn print(line: impl Display) {
    // A failure has nowhere to be reported.
    let _ = io::stderr().write_all(format!("libfims: {line}\n").as_bytes());
}
