//! What only the drop-in libraries, `libfims.so` and `fims.node`, ask of the client.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;

use fims_os::guest::Entry;
use fims_wire::extension::Features;

use super::{Client, Purpose, Sender, State};
use crate::cipher::Decryptor;
use crate::deadline::Deadline;
use crate::logic::Question;
use crate::{Error, Options};

#[doc(hidden)]
impl Options {
    /// A forked child may use the client while its parent lives. And a server that lacks
    /// [`Features::DESCRIPTOR`] is asked for nothing else, so that its socket has only messages.
    pub fn drop_in(self) -> Self {
        Self { is_drop_in: true, ..self }
    }
}

#[doc(hidden)]
impl Sender {
    /// Fails with [`Error::Forked`] if another process has gone on with the client.
    pub fn claim(&self) -> Result<(), Error> {
        self.0.claim()
    }

    /// For a forked child: whether the other processes have left.
    pub fn is_only_user(&self) -> bool {
        !self.0.session.connection().has_other_user()
    }

    /// It refuses a command that the client has accepted, and the reverse.
    pub fn decryptor(&self) -> Decryptor {
        self.0.session.decryptor()
    }

    /// Sends a frame as it is, and never waits.
    pub fn send_packet(&self, packet: &[u8]) -> Result<(), Error> {
        let _entry = Entry::begin();
        self.0.session.connection().send(&[packet], 1, Deadline::Now)
    }

    /// Whether the present connection has [opened its channel](Client::open_channel).
    pub fn has_channel(&self) -> bool {
        let connection = self.0.session.connection();
        connection.has_channel.load(Relaxed) && !connection.is_down()
    }
}

#[doc(hidden)]
impl Client {
    /// Asks for the channel on which a descriptor is passed, and reads all messages up to the answer.
    /// It gives `None` if the broker cannot do that, or has been asked. No other thread may be waiting.
    pub fn open_channel(&mut self) -> Result<Option<OwnedFd>, Error> {
        let (shared, mut passed) = (&self.0, Vec::new());
        let mut state = shared.lock()?;
        let connection = shared.session.connection();
        if !connection.negotiated.features.contains(Features::DESCRIPTOR)
            || connection.has_channel.load(Relaxed)
        {
            return Ok(None);
        }
        let wait_id = state.core.ask(Question::Descriptor);
        drop(state);
        // A wait that gave up would leave the broker holding all further messages.
        shared.outcome(wait_id, Purpose::Channel(&mut passed), Deadline::Never)?;
        connection.has_channel.store(true, Relaxed);
        if let State { core, input: Some(input), .. } = &mut *shared.lock()? {
            while connection.has_lane()
                && shared.session.read_arrived(core, &mut input.buffer).is_some()
            {}
        }
        passed.pop().map(Some).ok_or_else(|| {
            connection.hang_up();
            io::Error::from(rustix::io::Errno::MFILE).into()
        })
    }

    /// Whether a receive would give something without reading.
    pub fn has_read_ahead(&self) -> bool {
        let is_queued = |state: &State| state.core.queues.bytes(self.0.own_queue()) > 0;
        self.has_frames_in_hand() || self.0.lock().is_ok_and(|state| is_queued(&state))
    }
}
