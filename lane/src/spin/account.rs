//! Whether spinning pays. A spin earns what a sleep would have cost, and is charged its own length.
//! One that is fruitless earns nothing, and one that yields to a busy process is charged a whole
//! time slice. In debt, the waiter does not spin for many times as long as it has lost.

use std::time::Duration;

/// What a sleep and its wake-up cost the two processes together, on a virtual machine.
const SLEEP_COST: Duration = Duration::from_micros(30);

/// Long enough to outlast the wake-up of a peer that was not spinning yet.
const SPIN_MAX: Duration = Duration::from_micros(100);

/// Spinning begins after this many waits in a row that were this short. A lone request has fewer.
const SHORT_WAITS_MIN: u8 = 3;
const SHORT_WAIT: Duration = Duration::from_micros(400);

/// What a try at spinning may lose, and what a run of luck can put by.
const STAKE: Duration = Duration::from_micros(800);
const BALANCE_MAX: Duration = Duration::from_millis(5);

const REST_PER_LOSS: u32 = 16;
const REST_MAX: Duration = Duration::from_nanos(1 << 30);

#[derive(Clone, Copy, Debug)]
struct Wait {
    since: Duration,
    is_spinning: bool,
}

#[derive(Debug)]
pub struct Account {
    wait: Option<Wait>,
    short_waits: u8,
    balance: Duration,
    /// The length of the last rest, unless spinning has paid well since.
    rest: Duration,
    rests_until: Duration,
}

impl Default for Account {
    fn default() -> Self {
        let (wait, short_waits, rest, rests_until) = Default::default();
        Self { wait, short_waits, balance: STAKE, rest, rests_until }
    }
}

impl Account {
    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.wait.is_some()
    }

    /// Whether to look again. The first call begins a wait.
    pub fn go_on(&mut self, now: Duration, may_spin: impl FnOnce() -> bool) -> bool {
        let is_promising = self.short_waits >= SHORT_WAITS_MIN && now >= self.rests_until;
        let begin = || Wait { since: now, is_spinning: is_promising && may_spin() };
        let wait = self.wait.get_or_insert_with(begin);
        let spun = now.saturating_sub(wait.since);
        if wait.is_spinning && spun >= SPIN_MAX {
            wait.is_spinning = false;
            self.settle(now, Duration::ZERO, spun);
            return false;
        }
        wait.is_spinning
    }

    pub fn end(&mut self, now: Duration) {
        let Some(Wait { since, is_spinning }) = self.wait.take() else { return };
        let waited = now.saturating_sub(since);
        self.short_waits =
            if waited <= SHORT_WAIT { self.short_waits.saturating_add(1) } else { 0 };
        if is_spinning {
            self.settle(now, SLEEP_COST, waited);
        }
    }

    /// However short it was, it says nothing of how soon a message comes.
    pub fn give_up(&mut self, now: Duration) {
        let Some(Wait { since, is_spinning }) = self.wait.take() else { return };
        self.short_waits = 0;
        if is_spinning {
            self.settle(now, Duration::ZERO, now.saturating_sub(since));
        }
    }

    fn settle(&mut self, now: Duration, earned: Duration, spent: Duration) {
        let funds = self.balance + earned;
        if let Some(left) = funds.checked_sub(spent) {
            self.balance = left.min(BALANCE_MAX);
            if self.balance == BALANCE_MAX {
                self.rest = Duration::ZERO;
            }
            return;
        }
        self.rest = ((STAKE + spent - funds) * REST_PER_LOSS).max(2 * self.rest).min(REST_MAX);
        // Spinning pays only if the peers spin too. Rests that end on multiples of a power of two
        // end together in all of them.
        let period = (self.rest.as_nanos() as u64).next_power_of_two();
        let earliest = (now + self.rest / 2).as_nanos() as u64;
        self.rests_until = Duration::from_nanos(earliest.next_multiple_of(period));
        self.balance = STAKE;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MICROSECOND: Duration = Duration::from_micros(1);

    /// Plays ten seconds of these waits, and gives the shares of the time spent spinning and of the
    /// waits that ended in a sleep.
    fn play(account: &mut Account, now: &mut Duration, waits_us: &[u32], look_us: u32) -> [f64; 2] {
        let (started, mut spun, mut waits, mut sleeps) = (*now, Duration::ZERO, 0.0, 0.0);
        for &wait in waits_us.iter().cycle() {
            let arrival = *now + MICROSECOND * wait;
            while *now < arrival && account.go_on(*now, || true) {
                (*now, spun) = (*now + MICROSECOND * look_us, spun + MICROSECOND * look_us);
            }
            (waits, sleeps) = (waits + 1.0, sleeps + f64::from(*now < arrival));
            *now = arrival.max(*now);
            account.end(*now);
            if *now - started > Duration::from_secs(10) {
                break;
            }
        }
        [spun.div_duration_f64(*now - started), sleeps / waits]
    }

    fn afresh(waits_us: &[u32], look_us: u32) -> [f64; 2] {
        play(&mut Account::default(), &mut Duration::from_secs(1), waits_us, look_us)
    }

    #[test]
    fn a_light_load_never_spins() {
        assert_eq!(afresh(&[10_000], 1), [0.0, 1.0]);
        assert_eq!(afresh(&[10_000, 30, 30], 1), [0.0, 1.0]);
    }

    #[test]
    fn waits_that_cost_more_than_sleeping_are_soon_left_to_sleep() {
        for waits_us in [&[50][..], &[200], &[10_000, 5, 5, 5]] {
            assert!(afresh(waits_us, 1)[0] < 0.005, "{waits_us:?}");
        }
    }

    #[test]
    fn a_quick_exchange_spins_except_while_yields_lose_time_slices() {
        let (account, now) = (&mut Account::default(), &mut Duration::from_secs(1));
        assert!(play(account, now, &[6], 3)[1] < 0.001);
        assert!(play(account, now, &[6], 3000)[0] < 0.01);
        assert!(play(account, now, &[6], 3)[1] < 0.2);
    }

    #[test]
    fn short_waits_that_time_out_neither_begin_nor_pay_for_spinning() {
        let (account, now) = (&mut Account::default(), &mut Duration::from_secs(1));
        play(account, now, &[6], 3);
        let balance = account.balance;
        for waits in 0..100 {
            assert_eq!(account.go_on(*now, || true), waits == 0);
            *now += MICROSECOND * 20;
            account.give_up(*now);
        }
        assert_eq!(account.balance, balance - MICROSECOND * 20);
    }

    #[test]
    fn a_thread_that_may_not_spin_does_not() {
        let mut account = Account::default();
        for now in (0..100).map(|count| MICROSECOND * count) {
            assert!(!account.go_on(now, || false));
            account.end(now);
        }
    }
}
