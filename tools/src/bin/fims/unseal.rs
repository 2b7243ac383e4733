//! Opening the bodies that a recorder with no key has left sealed, so that none is sealed twice.

use anyhow::{Context, ensure};
use fims_client::Options;
use fims_client::cipher::Scheme;
use fims_wire::seal::{self, Opener};

use crate::BusFlags;
use crate::recording::Recorded;

pub struct Unsealer {
    options: Options,
    /// Read for the first sealed body, since a recording of plain ones needs no key.
    key: Option<Key>,
}

enum Key {
    Sealing(Box<Opener>),
    Legacy,
    Absent,
}

impl Unsealer {
    pub fn new(bus: &BusFlags) -> Self {
        Self { options: bus.options(""), key: None }
    }

    /// With no key a body stays sealed, unless it must be opened: a receiver would refuse the same
    /// command again, and a seal covers the replyto.
    pub fn open(&mut self, message: &mut Recorded, must_open: bool) -> anyhow::Result<()> {
        if !seal::is_sealed(&message.body) {
            return Ok(());
        }
        let key = match &mut self.key {
            Some(key) => key,
            unread => unread.insert(match self.options.scheme()? {
                Scheme::Sealed(keys) => Key::Sealing(Opener::new(&keys).into()),
                Scheme::Legacy(_) => Key::Legacy,
                Scheme::Plain => Key::Absent,
            }),
        };
        let Key::Sealing(opener) = key else {
            let may_stay = !must_open && matches!(key, Key::Absent);
            ensure!(may_stay, "it is sealed, and needs its key in --key-file");
            return Ok(());
        };
        message.body =
            opener.open(message.frame()).context("its body cannot be opened")?.body.into();
        Ok(())
    }
}
