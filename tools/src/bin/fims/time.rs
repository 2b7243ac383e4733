//! When something was heard, and how times are shown.

use std::time::{Duration, SystemTime};

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

/// One moment of the bus or of a recording.
#[derive(Clone, Copy)]
pub struct Now {
    /// What the host's clock showed.
    pub time: SystemTime,
    /// Since the first moment. Setting the clock does not change it.
    pub elapsed: Duration,
}

/// In this host's zone.
pub fn local(time: SystemTime) -> ZonedDateTime {
    Timestamp::try_from(time).unwrap_or(Timestamp::MAX).to_zoned_datetime(TimeZone::system())
}

/// A recording can span days, so its times have a date.
pub fn shown(time: SystemTime, has_date: bool) -> String {
    let format = if has_date { "%Y-%m-%d %H:%M:%S.%3f" } else { "%H:%M:%S.%3f" };
    local(time).strftime(format).to_string()
}

/// For JSON.
pub fn rfc3339(time: SystemTime) -> String {
    humantime::format_rfc3339_micros(time.max(SystemTime::UNIX_EPOCH)).to_string()
}

/// In one unit.
pub fn rounded(span: Duration) -> String {
    match span.as_millis() {
        _ if span.is_zero() => "0".into(),
        0 => format!("{:.2} ms", span.as_secs_f64() * 1000.0),
        1..10 => format!("{:.1} ms", span.as_secs_f64() * 1000.0),
        ms @ 10..1000 => format!("{ms} ms"),
        1000..100_000 => format!("{:.1} s", span.as_secs_f64()),
        ms @ 100_000..6_000_000 => format!("{} min", ms / 60_000),
        ms => format!("{} h", ms / 3_600_000),
    }
}

/// The words for a clock that showed `was`, and at once `time`.
pub fn describe_step(was: SystemTime, time: SystemTime) -> String {
    let (way, span) = match time.duration_since(was) {
        Ok(span) => ("forward", span),
        Err(back) => ("back", back.duration()),
    };
    let [was, time] = [was, time].map(|time| shown(time, true));
    format!("the clock was set {way} by {}, from {was} to {time}", rounded(span))
}
