//! Finding the messages in what NATS and Redis send. Each function looks at the start of a stream,
//! and gives `None` while it needs more bytes to tell.

use std::ops::Range;

const REDIS_MESSAGE_START: &[u8] = b"*3\r\n$7\r\nmessage\r\n";

/// A message or a line. Its size may reach past what has been read so far.
pub struct Unit {
    pub bytes: usize,
    /// Where in it a message's payload lies.
    pub payload: Option<Range<usize>>,
}

pub fn nats_unit(bytes: &[u8]) -> Option<Unit> {
    let (line, next) = line_at(bytes, 0)?;
    let payload = line.starts_with(b"MSG ").then(|| next..next + trailing_number(line));
    Some(Unit { bytes: payload.as_ref().map_or(next, |payload| payload.end + 2), payload })
}

pub fn redis_unit(bytes: &[u8]) -> Option<Unit> {
    if !bytes.starts_with(REDIS_MESSAGE_START) {
        let (_, next) = line_at(bytes, 0).filter(|_| !REDIS_MESSAGE_START.starts_with(bytes))?;
        return Some(Unit { bytes: next, payload: None });
    }
    let (channel_length, channel) = line_at(bytes, REDIS_MESSAGE_START.len())?;
    let (payload_length, start) = line_at(bytes, channel + trailing_number(channel_length) + 2)?;
    let end = start + trailing_number(payload_length);
    Some(Unit { bytes: end + 2, payload: Some(start..end) })
}

/// The line at `start`, without its CRLF, and where the next begins.
#[inline]
fn line_at(bytes: &[u8], start: usize) -> Option<(&[u8], usize)> {
    let rest = bytes.get(start..)?;
    let end = memchr::memchr(b'\n', rest)?;
    Some((&rest[..end.saturating_sub(1)], start + end + 1))
}

/// The number that a line ends with.
#[inline]
fn trailing_number(line: &[u8]) -> usize {
    let digits = line.iter().rev().take(9).take_while(|byte| byte.is_ascii_digit()).count();
    line[line.len() - digits..]
        .iter()
        .fold(0, |number, digit| number * 10 + usize::from(digit - b'0'))
}
