//! The thread that reconnects. While it sleeps it holds neither the client nor its socket, so
//! dropping the client closes the connection at once.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::event::epoll::{self, EventFlags};
use rustix::event::{PollFd, PollFlags, poll};

use super::poller::Poller;
use super::{BlockingSession, Input, Purpose};
use crate::deadline::Deadline;
use crate::session::{Attempt, Reconnector};
use crate::transport::{Connection, Event};

/// Dropping it ends the thread.
pub struct ReconnectThread(Arc<Poller>);

impl ReconnectThread {
    pub fn new(connection: &Connection) -> io::Result<Self> {
        let poller = Poller::new()?;
        connection.watch(poller.as_fd(), Event::HangUp)?;
        Ok(Self(Arc::new(poller)))
    }

    pub fn start(&self, shared: Weak<BlockingSession>) -> io::Result<JoinHandle<()>> {
        let poller = self.0.clone();
        let thread = std::thread::Builder::new().name("fims-reconnect".into());
        thread.spawn(move || _ = run(&poller, &shared))
    }
}

impl Drop for ReconnectThread {
    fn drop(&mut self) {
        self.0.set_signalled(true);
    }
}

/// Returns when the client has gone, or has been closed.
fn run(poller: &Poller, client: &Weak<BlockingSession>) -> Option<()> {
    let mut reconnector = Reconnector::new();
    loop {
        if !sleep(poller, None) {
            client.upgrade()?;
            continue;
        }
        // This cannot time out. What the old connection still holds is queued for the receiver.
        let _ = client
            .upgrade()?
            .wait(Purpose::End, Deadline::Never, |state| !state.core.is_connected());
        while !try_again(poller, client, &mut reconnector)? {}
    }
}

fn try_again(
    poller: &Poller,
    client: &Weak<BlockingSession>,
    reconnector: &mut Reconnector,
) -> Option<bool> {
    sleep(poller, Some(reconnector.next_delay()));
    let attempt = client.upgrade().and_then(|shared| {
        let core = &shared.state.lock().core;
        (!core.has_ended()).then(|| Attempt::new(&shared.session, core))
    })?;
    let outcome = attempt.run().and_then(|restored| {
        restored.connection().watch(poller.as_fd(), Event::HangUp)?;
        Ok(restored)
    });
    let shared = client.upgrade()?;
    let mut state = shared.state.lock();
    reconnector.conclude(&shared.session, &mut state.core, outcome);
    state.input = Some(Input::new(&shared.session, shared.queue));
    shared.session.transmit(&mut state.core);
    shared.announce(&mut state);
    Some(state.core.is_connected())
}

/// Says whether the socket has hung up. The signal alone proves nothing: a forked child gives it
/// too when it drops its copy of the client.
fn sleep(poller: &Poller, time: Option<Duration>) -> bool {
    let time = time.and_then(|time| time.try_into().ok());
    // The caller copes with an early return, also by a signal.
    let _ = poll(&mut [PollFd::new(poller, PollFlags::IN)], time.as_ref());
    poller.set_signalled(false);
    let mut events = [MaybeUninit::uninit(); 2];
    epoll::wait(poller, &mut events, Some(&Default::default())).is_ok_and(|(events, _)| {
        events.iter().any(|event| { event.flags }.contains(EventFlags::RDHUP))
    })
}
