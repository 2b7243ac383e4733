//! Knows exactly what one subscriber must hear next from each publisher.

use anyhow::{Context, bail};

use crate::workload::{Workload, checksum, read_stamp};

/// One step of a script that the subscriber hears.
struct Heard {
    body_bytes: usize,
    checksum: u64,
    /// How many of the publisher's messages later the next one comes.
    stride: u64,
}

struct Expectation {
    cycle: Vec<Heard>,
    place: usize,
    /// `u64::MAX` if nothing is expected at all.
    number: u64,
}

pub struct Checker(Vec<Expectation>);

impl Checker {
    pub fn new(workload: &Workload, subscriber: usize) -> Self {
        let expectations = workload.scripts.iter().map(|script| {
            let positions: Vec<usize> =
                (0..script.len()).filter(|&at| workload.hears(subscriber, &script[at])).collect();
            let following = positions
                .iter()
                .skip(1)
                .copied()
                .chain(positions.first().map(|first| first + script.len()));
            let heard = |(&at, next): (&usize, usize)| Heard {
                body_bytes: script[at].body.len(),
                checksum: checksum(&script[at].body),
                stride: (next - at) as u64,
            };
            Expectation {
                cycle: positions.iter().zip(following).map(heard).collect(),
                place: 0,
                number: positions.first().map_or(u64::MAX, |&first| first as u64),
            }
        });
        Self(expectations.collect())
    }

    /// The number of the next message due from this publisher.
    #[inline]
    pub fn expected(&self, publisher: usize) -> u64 {
        self.0[publisher].number
    }

    /// Gives the publisher and the number of a body that is the one due. It reads every byte.
    #[inline]
    pub fn check(&mut self, body: &[u8]) -> anyhow::Result<(usize, u64)> {
        let (publisher, number) = read_stamp(body).context("a body has no stamp")?;
        let due = self.0.get_mut(publisher).context("a body names no publisher")?;
        if number != due.number {
            bail!(
                "lost or out of order: message {number} of publisher {publisher} came, and {} was due",
                due.number
            );
        }
        let heard = &due.cycle[due.place];
        if body.len() != heard.body_bytes || checksum(body) != heard.checksum {
            bail!("message {number} of publisher {publisher} is damaged");
        }
        due.number += heard.stride;
        due.place = if due.place + 1 == due.cycle.len() { 0 } else { due.place + 1 };
        Ok((publisher, number))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::{json_body, stamp};

    fn verdict(numbers: &[u64], last_bytes: usize) -> anyhow::Result<()> {
        let mut checker = Checker::new(&Workload::fan_out(128, 1, 1), 0);
        for (index, &number) in numbers.iter().enumerate() {
            let mut body = json_body(if index + 1 == numbers.len() { last_bytes } else { 128 }, 0);
            stamp(&mut body, 0, number);
            checker.check(&body)?;
        }
        Ok(())
    }

    #[test]
    fn loss_repeats_disorder_and_damage_are_all_caught() {
        assert!(verdict(&(0..40).collect::<Vec<_>>(), 128).is_ok());
        for wrong in [[0, 2, 3], [0, 1, 1], [1, 0, 2]] {
            assert!(verdict(&wrong, 128).unwrap_err().to_string().contains("lost or out of order"));
        }
        assert!(verdict(&[0, 1], 127).unwrap_err().to_string().contains("damaged"));
        for at in crate::workload::BODY_BYTES_MIN - 2..128 {
            let mut body = json_body(128, 0);
            stamp(&mut body, 0, 0);
            body[at] ^= 1;
            assert!(Checker::new(&Workload::fan_out(128, 1, 1), 0).check(&body).is_err());
        }
    }
}
