//! The thread that reconnects. While it sleeps it holds neither the client nor its socket, so
//! dropping the client closes the connection at once.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use fims_os::guest;
use rustix::event::epoll::{self, EventFlags};
use rustix::event::{PollFd, PollFlags, poll};

use super::poller::Poller;
use super::{BlockingSession, Input, Purpose};
use crate::deadline::Deadline;
use crate::fork::ForkGuard;
use crate::session::{Attempt, Reconnector};
use crate::transport::{Connection, Event};

/// Dropping it ends the thread.
pub struct ReconnectThread {
    alarm: Arc<Alarm>,
    handle: Option<JoinHandle<()>>,
    /// A forked child does not have the thread.
    process: ForkGuard,
}

/// What the thread sleeps on. The poller is signalled only to stop it.
struct Alarm {
    poller: Poller,
    is_stopped: AtomicBool,
}

impl ReconnectThread {
    pub fn start(connection: &Connection, client: Weak<BlockingSession>) -> io::Result<Self> {
        let alarm = Arc::new(Alarm { poller: Poller::new()?, is_stopped: false.into() });
        connection.watch(alarm.poller.as_fd(), Event::HangUp)?;
        let (process, own) = (ForkGuard::new()?, alarm.clone());
        let handle = guest::spawn("fims-reconnect", move || _ = run(&own, &client))?;
        Ok(Self { alarm, handle: Some(handle), process })
    }

    pub fn stop(&self) {
        self.alarm.is_stopped.store(true, Ordering::SeqCst);
        self.alarm.poller.set_signalled(true);
    }

    pub fn take_handle(&mut self) -> Option<JoinHandle<()>> {
        self.handle.take()
    }
}

impl Drop for ReconnectThread {
    fn drop(&mut self) {
        if self.process.is_forked() { std::mem::forget(self.handle.take()) } else { self.stop() }
    }
}

/// Returns when the client has gone, has been closed, or has gone on in another process.
fn run(alarm: &Alarm, client: &Weak<BlockingSession>) -> Option<()> {
    let mut reconnector = Reconnector::new();
    loop {
        if !sleep(alarm, None)? {
            continue;
        }
        // This cannot time out. What the old connection still holds is queued for the receiver.
        let _ = client
            .upgrade()?
            .wait(Purpose::End, Deadline::Never, |state| !state.core.is_connected());
        while !try_again(alarm, client, &mut reconnector)? {}
    }
}

fn try_again(
    alarm: &Alarm,
    client: &Weak<BlockingSession>,
    reconnector: &mut Reconnector,
) -> Option<bool> {
    sleep(alarm, Some(reconnector.next_delay()))?;
    let attempt = client.upgrade().and_then(|shared| {
        let core = &shared.lock().ok()?.core;
        (!core.has_ended()).then(|| Attempt::new(&shared.session, core))
    })?;
    let outcome = attempt.run().and_then(|restored| {
        restored.connection().watch(alarm.poller.as_fd(), Event::HangUp)?;
        Ok(restored)
    });
    let shared = client.upgrade()?;
    let mut state = shared.lock().ok()?;
    reconnector.conclude(&shared.session, &mut state.core, outcome);
    state.input = Some(Input::new(&shared.session, shared.queue));
    shared.session.transmit(&mut state.core);
    shared.announce(&mut state);
    Some(state.core.is_connected())
}

/// Says whether the socket has hung up, unless the thread is to stop.
fn sleep(Alarm { poller, is_stopped }: &Alarm, time: Option<Duration>) -> Option<bool> {
    let time = time.and_then(|time| time.try_into().ok());
    // The caller copes with an early return.
    let _ = poll(&mut [PollFd::new(poller, PollFlags::IN)], time.as_ref());
    let mut events = [MaybeUninit::uninit(); 2];
    let has_hung_up = epoll::wait(poller, &mut events, Some(&Default::default()))
        .is_ok_and(|(events, _)| events.iter().any(|it| { it.flags }.contains(EventFlags::RDHUP)));
    (!is_stopped.load(Ordering::SeqCst)).then_some(has_hung_up)
}
