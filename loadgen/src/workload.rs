//! What is sent, and who should hear it.
//!
//! Each publisher repeats a script. Every body starts with its publisher and its number, so a
//! subscriber knows exactly which message must come next from each.

use std::fmt::Write;

use fims_client::Message;
use fims_wire::uri;

/// `{"n":"`, the stamp, and `"}`.
pub const BODY_BYTES_MIN: usize = STAMP_AT + STAMP_DIGITS + 2;

/// The stamp has room for this many.
pub const PUBLISHERS_MAX: usize = 256;

const STAMP_AT: usize = 6;
const STAMP_DIGITS: usize = 16;
const NUMBER_BITS: u32 = 56;
const LOW_HALVES: u64 = u64::from_le_bytes([0x0f; 8]);
const LETTERS_A: u64 = u64::from_le_bytes([b'a'; 8]);

/// So that routing is not measured on one remembered URI.
const URIS_PER_SCRIPT: usize = 16;

/// What an existing client's list has room for, less a margin.
pub const URIS_PER_CONNECTION: usize = 250;

#[derive(Clone)]
pub struct Step {
    pub method: &'static str,
    pub uri: String,
    pub body: Vec<u8>,
}

impl Step {
    pub fn message(&self) -> Message<'_> {
        Message::new(self.method, &self.uri).body(&self.body)
    }
}

/// A publisher's place in its script.
pub struct Playback {
    script: Vec<Step>,
    publisher: usize,
    place: usize,
    /// The number of the next message.
    pub sent: u64,
}

impl Playback {
    /// The next step, stamped.
    #[inline]
    pub fn advance(&mut self) -> &Step {
        let place = self.place;
        stamp(&mut self.script[place].body, self.publisher, self.sent);
        self.sent += 1;
        self.place = if place + 1 == self.script.len() { 0 } else { place + 1 };
        &self.script[place]
    }
}

/// Every first segment begins with `loadgen`, so no equipment on a live bus takes it for a command.
pub struct Workload {
    pub scripts: Vec<Vec<Step>>,
    /// Each subscriber's prefixes.
    pub subscribers: Vec<Vec<String>>,
}

impl Workload {
    /// Every subscriber hears every publisher.
    pub fn fan_out(body_bytes: usize, publishers: usize, subscribers: usize) -> Self {
        Self {
            scripts: vec![script("/loadgen", body_bytes); publishers],
            subscribers: vec![vec!["/loadgen".into()]; subscribers],
        }
    }

    /// One publisher and one subscriber, under a first segment of their own.
    pub fn pair(body_bytes: usize, index: usize) -> Self {
        let prefix = format!("/loadgen{index}");
        Self { scripts: vec![script(&prefix, body_bytes)], subscribers: vec![vec![prefix]] }
    }

    /// One publisher, and one subscriber that names each of these URIs.
    pub fn each_of(uris: Vec<String>, body_bytes: usize) -> Self {
        let body = json_body(body_bytes, 0);
        let script = uris
            .iter()
            .map(|uri| Step { method: "pub", uri: uri.clone(), body: body.clone() })
            .collect();
        Self { scripts: vec![script], subscribers: vec![uris] }
    }

    /// Like a battery site: three quarters of the messages under one first segment, tiny `set`s
    /// among `pub`s of 0.5 to 27 KB, a rare 132 KB upload, and one to five subscribers for each URI.
    pub fn site_mix() -> Self {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut step = |position: usize| {
            let first = match rng.usize(..16) {
                0..12 => "components",
                other => ["assets", "site", "metrics", "features"][other - 12],
            };
            let device = format!("/loadgen_{first}/ess_{:02}", rng.usize(..24));
            let (method, uri, bytes) = match position {
                0 => ("post", "/loadgen_dbi/configuration".to_owned(), 132_000),
                _ if rng.usize(..10) < 4 => (
                    "set",
                    format!("{device}/active_power_setpoint"),
                    rng.usize(BODY_BYTES_MIN..=40),
                ),
                // Even on a logarithmic scale, so that small ones are the most common.
                _ => ("pub", device, (500.0 * 54f64.powf(rng.f64())) as usize),
            };
            Step { method, uri, body: json_body(bytes, rng.u64(..)) }
        };
        let devices =
            |count: usize| (0..count).map(|n| format!("/loadgen_components/ess_{n:02}")).collect();
        let whole =
            |firsts: &[&str]| firsts.iter().map(|first| format!("/loadgen_{first}")).collect();
        Self {
            scripts: (0..4)
                .map(|publisher| (0..250).map(|n| step(publisher * 250 + n)).collect())
                .collect(),
            subscribers: vec![
                whole(&["components", "assets", "site", "metrics", "features", "dbi"]),
                whole(&["components", "site"]),
                whole(&["assets", "metrics", "features"]),
                devices(12),
                devices(4),
                devices(1),
            ],
        }
    }

    pub fn play(&self, publisher: usize) -> Playback {
        Playback { script: self.scripts[publisher].clone(), publisher, place: 0, sent: 0 }
    }

    pub fn mean_body_bytes(&self) -> usize {
        let steps = self.scripts.iter().flatten();
        steps.clone().map(|step| step.body.len()).sum::<usize>() / steps.count()
    }

    /// The URIs that a subscriber hears, each once.
    pub fn uris_heard_by(&self, subscriber: usize) -> Vec<&str> {
        let heard = self.scripts.iter().flatten().filter(|step| self.hears(subscriber, step));
        let mut uris: Vec<&str> = heard.map(|step| step.uri.as_str()).collect();
        uris.sort_unstable();
        uris.dedup();
        uris
    }

    pub fn hears(&self, subscriber: usize, step: &Step) -> bool {
        self.subscribers[subscriber]
            .iter()
            .any(|prefix| uri::covers(prefix.as_bytes(), step.uri.as_bytes()))
    }
}

fn script(prefix: &str, body_bytes: usize) -> Vec<Step> {
    let body = json_body(body_bytes, 0);
    (0..URIS_PER_SCRIPT)
        .map(|n| Step { method: "pub", uri: format!("{prefix}/ess_{n:02}"), body: body.clone() })
        .collect()
}

/// A JSON object of exactly this size, of which about 9% is quotes, as in sites' captures.
pub fn json_body(bytes: usize, seed: u64) -> Vec<u8> {
    const NAMES: [&str; 6] =
        ["active_power", "dc_voltage", "cell_temp_max", "soc", "frequency", "reactive_power"];
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut body = format!("{{\"n\":\"{:0STAMP_DIGITS$}\"", 0);
    for index in 0.. {
        let before = body.len();
        let name = NAMES[rng.usize(..NAMES.len())];
        write!(body, ",\"{name}_{}\":{:.1}", index % 100, rng.f32() * 1000.0)
            .expect("a string takes any text");
        if body.len() >= bytes {
            body.truncate(before);
            break;
        }
    }
    let mut body = body.into_bytes();
    body.resize(bytes.max(BODY_BYTES_MIN) - 1, b' ');
    body.push(b'}');
    body
}

/// Writes the stamp as letters from `a` to `p`: the low halves of its bytes, then the high ones.
#[inline]
pub fn stamp(body: &mut [u8], publisher: usize, number: u64) {
    let value = (publisher as u64) << NUMBER_BITS | number;
    let digits = [value, value >> 4].map(|half| ((half & LOW_HALVES) + LETTERS_A).to_le_bytes());
    body[STAMP_AT..STAMP_AT + STAMP_DIGITS].copy_from_slice(digits.as_flattened());
}

/// The publisher and the number.
#[inline]
pub fn read_stamp(body: &[u8]) -> Option<(usize, u64)> {
    let half = |at: usize| {
        Some(
            u64::from_le_bytes(*body.get(at..)?.first_chunk()?).wrapping_sub(LETTERS_A)
                & LOW_HALVES,
        )
    };
    let value = half(STAMP_AT)? | half(STAMP_AT + 8)? << 4;
    Some(((value >> NUMBER_BITS) as usize, value & ((1 << NUMBER_BITS) - 1)))
}

/// Of all that follows the stamp.
#[inline]
pub fn checksum(body: &[u8]) -> u64 {
    let (words, rest) = body.get(STAMP_AT + STAMP_DIGITS..).unwrap_or_default().as_chunks();
    // The last word overlaps the one before it, unless the body is shorter than that.
    let last = match body.last_chunk().filter(|_| !words.is_empty()) {
        Some(&word) => u64::from_le_bytes(word),
        None => rest.iter().map(|&byte| u64::from(byte)).sum(),
    };
    words.iter().map(|&word| u64::from_le_bytes(word)).fold(last, u64::wrapping_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bodies_are_json_of_the_exact_size_with_a_readable_stamp() {
        for bytes in [BODY_BYTES_MIN, 40, 128, 4096, 65_536] {
            let mut body = json_body(bytes, 7);
            stamp(&mut body, 255, 1 << 39 | 5);
            assert_eq!((body.len(), read_stamp(&body)), (bytes, Some((255, 1 << 39 | 5))));
            assert!(serde_json::from_slice::<serde_json::Value>(&body).unwrap().is_object());
        }
    }

    #[test]
    fn about_nine_percent_of_a_body_is_quotes() {
        let quotes = json_body(10_000, 1).iter().filter(|&&byte| byte == b'"').count();
        assert!((850..1000).contains(&quotes), "{quotes}");
    }

    #[test]
    fn every_message_of_the_site_mix_has_one_to_five_subscribers() {
        let mix = Workload::site_mix();
        for step in mix.scripts.iter().flatten() {
            let hearers = (0..mix.subscribers.len())
                .filter(|&subscriber| mix.hears(subscriber, step))
                .count();
            assert!((1..=5).contains(&hearers), "{} has {hearers}", step.uri);
        }
    }
}
