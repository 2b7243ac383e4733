//! `--from` and `--to`.

use std::cmp::Ordering;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};

use crate::time::local;

#[derive(Clone, Copy)]
pub enum Bound {
    Instant(SystemTime),
    /// In this host's zone, on a day that the recording decides.
    TimeOfDay(civil::Time),
}

/// Both ends belong to it.
#[derive(Clone, Copy, Default)]
pub struct Window {
    pub from: Option<SystemTime>,
    pub to: Option<SystemTime>,
}

impl FromStr for Bound {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let instant = match text.strip_suffix("ago") {
            Some(span) => humantime::parse_duration(span.trim())
                .ok()
                .and_then(|span| SystemTime::now().checked_sub(span)),
            None if matches!(text.find(':'), Some(1 | 2)) => {
                let padding = if text.find(':') == Some(1) { "0" } else { "" };
                // The parser would pass over an offset.
                let is_plain = text.bytes().all(|it| it.is_ascii_digit() || b":.,".contains(&it));
                match format!("{padding}{text}").parse() {
                    Ok(time) if is_plain => return Ok(Self::TimeOfDay(time)),
                    _ => None,
                }
            }
            None => (text.parse::<Timestamp>().and_then(SystemTime::try_from).ok())
                .or_else(|| in_this_zone(text.parse().ok()?).ok()),
        };
        instant.map(Self::Instant).ok_or(
            "expected a time such as 03:12, '2024-05-15 03:12:30', 2024-05-15T01:12:30Z or '10min ago'",
        )
    }
}

impl Window {
    /// One that every recorded time lies before.
    pub fn nothing() -> Self {
        Self { from: SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(1 << 40)), to: None }
    }

    /// `span` gives the recording's first and last times, which only a time of day needs.
    pub fn resolve(
        from: Option<Bound>,
        to: Option<Bound>,
        span: impl Fn() -> Result<[SystemTime; 2]>,
    ) -> Result<Self> {
        let instant = |bound, after: Option<SystemTime>| match (bound, after) {
            (Bound::Instant(time), _) => Ok(time),
            (Bound::TimeOfDay(time), Some(after)) => Ok(either_side(time, after)?[1]),
            (Bound::TimeOfDay(time), None) => {
                let [first, last] = span()?;
                let [before, after] = either_side(time, last)?;
                // The latest one in the recording, or else the nearest to it.
                let early = first.duration_since(before).unwrap_or_default();
                let is_after = after.duration_since(last).unwrap_or_default() <= early;
                anyhow::Ok(if is_after { after } else { before })
            }
        };
        let from = from.map(|from| instant(from, None)).transpose()?;
        let to = to.map(|to| instant(to, from)).transpose()?;
        ensure!(from.zip(to).is_none_or(|(from, to)| from <= to), "--to is before --from");
        Ok(Self { from, to })
    }

    /// Whether a time lies before it, within it or after it.
    pub fn side(&self, time: SystemTime) -> Ordering {
        match (self.from, self.to) {
            (Some(from), _) if time < from => Ordering::Less,
            (_, Some(to)) if time > to => Ordering::Greater,
            _ => Ordering::Equal,
        }
    }
}

/// When the clock last showed this time of day before `moment`, and when it next does from then on.
fn either_side(time: civil::Time, moment: SystemTime) -> Result<[SystemTime; 2]> {
    let on = |day: civil::Date| in_this_zone(day.to_datetime(time));
    let day = local(moment).date();
    Ok(match on(day)? {
        same if same < moment => [same, on(day.tomorrow()?)?],
        same => [on(day.yesterday()?)?, same],
    })
}

fn in_this_zone(shown: civil::DateTime) -> Result<SystemTime> {
    Ok(TimeZone::system().to_timestamp(shown)?.try_into()?)
}
