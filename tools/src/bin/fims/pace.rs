//! Keeping a replay's gaps, however it is held up.

use std::time::{Duration, Instant};

use fims_client::{Batch, Client, Error, Features};

/// A replay that is later than this does not catch up. All that follows is put off instead.
const LATENESS_MAX: Duration = Duration::from_millis(2);

/// Times are counted from the start of the recording.
#[derive(Default)]
pub struct Pace {
    /// One moment, on this host's clock and in the recording.
    anchor: Option<(Instant, Duration)>,
    last_due: Duration,
    /// All that was due before this has been routed.
    routed_until: Duration,
}

impl Pace {
    pub fn await_turn(
        &mut self,
        due: Duration,
        client: &Client,
        batch: &mut Batch,
    ) -> Result<(), Error> {
        let last_due = std::mem::replace(&mut self.last_due, due);
        self.anchor.get_or_insert_with(|| (Instant::now(), due));
        if due == last_due {
            return Ok(());
        }
        // Messages that piled up before a broker that is not reading would come as a burst.
        if due - self.routed_until > LATENESS_MAX {
            batch.flush()?;
            await_routing(client)?;
            self.routed_until = due;
            self.put_off_if_late(last_due);
        }
        if due > self.position() {
            batch.flush()?;
            std::thread::sleep(due.saturating_sub(self.position()));
        }
        self.put_off_if_late(due);
        Ok(())
    }

    fn position(&self) -> Duration {
        self.anchor.map_or(Duration::ZERO, |(at, position)| position.saturating_add(at.elapsed()))
    }

    fn put_off_if_late(&mut self, due: Duration) {
        if self.position().saturating_sub(due) > LATENESS_MAX {
            self.anchor = Some((Instant::now(), due));
        }
    }
}

/// A slow subscriber can hold this back for as long as it goes on reading.
pub fn await_routing(client: &Client) -> Result<(), Error> {
    while client.features().contains(Features::FLUSH) {
        match client.flush() {
            Err(Error::TimedOut) => {}
            outcome => return outcome,
        }
    }
    Ok(())
}
