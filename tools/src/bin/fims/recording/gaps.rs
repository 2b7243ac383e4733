//! The time that really passed between two messages, where their clock may have been set.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use jiff::tz::TimeZone;

const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(86_400);

/// A clock that shows less than this since 1970 has not been set.
const UNSET: Duration = Duration::from_secs(30 * 365 * 86_400);

/// No recording is silent for this long.
const GAP_MAX: Duration = Duration::from_secs(30 * 86_400);

/// The longest gap across which a change to or from summer time is recognised.
const GAP_AT_CHANGE_MAX: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub enum Time {
    Universal(SystemTime),
    /// What a clock in some unknown zone showed.
    Local(SystemTime),
}

impl Time {
    /// A log is taken to be from this host's zone.
    pub fn instant(self) -> SystemTime {
        let Self::Local(time) = self else { return self.shown() };
        let shown = Timestamp::try_from(time).map(|time| TimeZone::UTC.to_datetime(time));
        let instant = shown.and_then(|shown| TimeZone::system().to_timestamp(shown));
        instant.and_then(SystemTime::try_from).unwrap_or(time)
    }

    fn shown(self) -> SystemTime {
        let (Self::Universal(time) | Self::Local(time)) = self;
        time
    }

    /// With a remark if it is not simply the difference.
    pub fn since(self, earlier: Self) -> (Duration, Option<&'static str>) {
        let (from, to) = (earlier.shown(), self.shown());
        let is_local = |time| matches!(time, Self::Local(_));
        let unknown = |why| (Duration::ZERO, Some(why));
        if is_local(earlier) != is_local(self) {
            return unknown("a log and a recording meet here, so the gap is unknown");
        }
        if is_local(self)
            && let Some(gap) = across_summer_time(from, to)
        {
            return (gap, Some("the clock was changed for summer time here, by an hour"));
        }
        let was_unset = from < SystemTime::UNIX_EPOCH + UNSET;
        match to.duration_since(from) {
            Ok(gap) if gap > GAP_MAX || was_unset && gap > DAY => {
                unknown("the clock was set forward here, so the gap is unknown")
            }
            Ok(gap) => (gap, None),
            Err(_) => unknown("the clock was set back here, so the gap is unknown"),
        }
    }
}

/// Zones skip or repeat one whole hour, early on a Sunday in spring or autumn.
fn across_summer_time(from: SystemTime, to: SystemTime) -> Option<Duration> {
    let hour =
        |time: SystemTime| Some(time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs() / 3600);
    let (gap, hours) = match to.duration_since(from) {
        Ok(forward) => (forward.checked_sub(HOUR)?, 2),
        Err(back) => (HOUR.checked_sub(back.duration())?, 0),
    };
    // 1970 began on a Thursday.
    let is_early_on_sunday = (72..76).contains(&(hour(to)? % (7 * 24)));
    let month = humantime::format_rfc3339(to).to_string();
    let is_in_season = matches!(month.get(5..7), Some("03" | "04" | "09" | "10" | "11"));
    (gap < GAP_AT_CHANGE_MAX
        && hour(to)? == hour(from)? + hours
        && is_early_on_sunday
        && is_in_season)
        .then_some(gap)
}
