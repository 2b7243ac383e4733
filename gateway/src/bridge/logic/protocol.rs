//! NATS's client protocol, as far as the bridge speaks it.

use anyhow::{Context, bail, ensure};
use serde::Deserialize;

/// An `INFO` from a large cluster is the longest line.
const LINE_BYTES_MAX: usize = 256 << 10;

/// More than any fims message with its headers.
const MESSAGE_BYTES_MAX: usize = 2 << 20;

pub const PING: &[u8] = b"PING\r\n";
pub const PONG: &[u8] = b"PONG\r\n";

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct Info {
    pub server_id: String,
    pub server_name: String,
    pub max_payload: usize,
    pub headers: bool,
    pub tls_required: bool,
    pub tls_available: bool,
    pub nonce: String,
    pub connect_urls: Vec<String>,
    #[serde(rename = "ldm")]
    pub is_lame_duck: bool,
}

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub struct Message<'a> {
    pub subject: &'a [u8],
    pub reply: Option<&'a [u8]>,
    pub headers: &'a [u8],
    pub payload: &'a [u8],
}

#[derive(Debug, PartialEq)]
pub enum Operation<'a> {
    Info(Box<Info>),
    Message(Message<'a>),
    /// A message to this subject, which is passed over without being held in memory.
    Oversized(&'a [u8]),
    Ping,
    Pong,
    Ok,
    Error(String),
}

/// The first operation if it is whole, and its length. An oversized one may be longer than `input`.
pub fn parse(input: &[u8]) -> anyhow::Result<Option<(Operation<'_>, usize)>> {
    let Some(end) = memchr::memchr(b'\n', input) else {
        ensure!(input.len() <= LINE_BYTES_MAX, "it sent an endless line");
        return Ok(None);
    };
    let (line, rest) = input.split_at(end + 1);
    let mut words = line.split(|byte| b" \t\r\n".contains(byte)).filter(|word| !word.is_empty());
    let name = words.next().unwrap_or_default();
    let argument = || line.trim_ascii()[name.len().min(line.trim_ascii().len())..].trim_ascii();
    let operation = match name {
        b"MSG" | b"HMSG" => {
            let total = number(words.next_back())?;
            let header_bytes = if name == b"HMSG" { number(words.next_back())? } else { 0 };
            let (Some(subject), Some(_sid), reply) = (words.next(), words.next(), words.next())
            else {
                bail!("it sent a message with no subject");
            };
            ensure!(header_bytes <= total, "it sent headers that are longer than their message");
            let length = line.len() + total + "\r\n".len();
            if total > MESSAGE_BYTES_MAX {
                return Ok(Some((Operation::Oversized(subject), length)));
            }
            return Ok((input.len() >= length).then(|| {
                let (headers, payload) = rest[..total].split_at(header_bytes);
                (Operation::Message(Message { subject, reply, headers, payload }), length)
            }));
        }
        b"PING" => Operation::Ping,
        b"PONG" => Operation::Pong,
        b"+OK" => Operation::Ok,
        b"-ERR" => Operation::Error(String::from_utf8_lossy(argument()).trim_matches('\'').into()),
        b"INFO" => {
            Operation::Info(serde_json::from_slice(argument()).context("its INFO is damaged")?)
        }
        _ => bail!("it does not speak NATS"),
    };
    Ok(Some((operation, line.len())))
}

fn number(word: Option<&[u8]>) -> anyhow::Result<usize> {
    let number = word.and_then(|word| str::from_utf8(word).ok()?.parse::<u32>().ok());
    Ok(number.context("it sent a message with no length")? as usize)
}

/// An `HPUB`.
pub fn publish(Message { subject, reply, headers, payload }: Message<'_>) -> Vec<u8> {
    let (mut head, mut total) = (itoa::Buffer::new(), itoa::Buffer::new());
    let head = head.format(headers.len()).as_bytes();
    let total = total.format(headers.len() + payload.len()).as_bytes();
    let (reply, space): (&[u8], &[u8]) = reply.map_or((b"", b""), |reply| (reply, b" "));
    [b"HPUB ", subject, b" ", reply, space, head, b" ", total, b"\r\n", headers, payload, b"\r\n"]
        .concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_given_only_when_it_is_whole() {
        let input = b"HMSG a.\xff 1 me 2 5\r\nhh\r\nx\r\nPING\r\n";
        let message =
            Message { subject: b"a.\xff", reply: Some(b"me"), headers: b"hh", payload: b"\r\nx" };
        let length = input.len() - PING.len();
        assert_eq!(parse(input).unwrap(), Some((Operation::Message(message), length)));
        assert!((0..length).all(|cut| parse(&input[..cut]).unwrap().is_none()));
        assert_eq!(
            parse(b"MSG a 1 9000000\r\n").unwrap(),
            Some((Operation::Oversized(b"a"), 9_000_019))
        );
    }

    #[test]
    fn no_damage_causes_a_panic() {
        let sound = b"INFO {\"ldm\":true}\r\n-ERR 'no'\r\nMSG a 1 b 2\r\nxy\r\nHMSG a 1 1 2\r\nxy\r\n+OK\r\n";
        let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let mut input = sound.to_vec();
            for _ in 0..3 {
                input[random.usize(..sound.len())] = random.choice(*b" \t\r\n\x0c09M\xff").unwrap();
            }
            let mut rest = &input[..];
            while let Ok(Some((_, length))) = parse(rest).inspect_err(|_| refused += 1) {
                rest = rest.get(length..).unwrap_or_default();
            }
        }
        assert!(refused > 0 && parse(&vec![b'x'; 1 << 20]).is_err());
    }
}
