//! The thread that reconnects. While it sleeps it holds neither the client nor its socket, so
//! dropping the client closes the connection at once.

use std::io;
use std::mem::MaybeUninit;
use std::sync::{Arc, Weak};
use std::time::Duration;

use rustix::event::epoll::{self, EventFlags};
use rustix::event::{PollFd, PollFlags, poll};

use super::readiness::Poller;
use super::{Purpose, Reader, Shared};
use crate::line::{Attempt, Deadline, Link, Redial};

/// Dropping it ends the thread.
pub struct Keeper(Arc<Poller>);

const HANG_UP: EventFlags = EventFlags::RDHUP.union(EventFlags::ONESHOT);

impl Keeper {
    pub fn new(link: &Link) -> io::Result<Self> {
        let poller = Poller::new()?;
        poller.watch(link, HANG_UP)?;
        Ok(Self(Arc::new(poller)))
    }

    pub fn start(&self, shared: Weak<Shared>) -> io::Result<()> {
        let poller = self.0.clone();
        let thread = std::thread::Builder::new().name("fims-reconnect".into());
        thread.spawn(move || keep(&poller, &shared)).map(drop)
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.0.set_ringing(true);
    }
}

/// Returns when the client has gone.
fn keep(poller: &Poller, client: &Weak<Shared>) -> Option<()> {
    let mut redial = Redial::new();
    loop {
        if !sleep(poller, None) {
            client.upgrade()?;
            continue;
        }
        // This cannot time out. What the old connection still holds is queued for the receiver.
        let _ = client.upgrade()?.wait(Purpose::End, Deadline::Never, |core| !core.is_connected());
        while !try_again(poller, client, &mut redial)? {}
    }
}

fn try_again(poller: &Poller, client: &Weak<Shared>, redial: &mut Redial) -> Option<bool> {
    sleep(poller, Some(redial.next_delay()));
    let attempt =
        client.upgrade().map(|shared| Attempt::new(&shared.line, &shared.state.lock().core))?;
    let outcome = attempt.run().and_then(|restored| {
        poller.watch(restored.link(), HANG_UP)?;
        Ok(restored)
    });
    let shared = client.upgrade()?;
    let mut state = shared.state.lock();
    redial.conclude(&shared.line, &mut state.core, outcome);
    state.reader = Some(Reader::new(&shared.line));
    shared.line.transmit(&mut state.core);
    shared.announce(&mut state);
    Some(state.core.is_connected())
}

/// Says whether the socket has hung up. The bell alone proves nothing: a forked child rings it too
/// when it drops its copy of the client.
fn sleep(poller: &Poller, time: Option<Duration>) -> bool {
    let time = time.and_then(|time| time.try_into().ok());
    // The caller copes with an early return, also by a signal.
    let _ = poll(&mut [PollFd::new(&poller.epoll, PollFlags::IN)], time.as_ref());
    poller.set_ringing(false);
    let mut events = [MaybeUninit::uninit(); 2];
    epoll::wait(&poller.epoll, &mut events, Some(&Default::default())).is_ok_and(|(events, _)| {
        events.iter().any(|event| { event.flags }.contains(EventFlags::RDHUP))
    })
}
