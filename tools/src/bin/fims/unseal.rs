//! Opening the bodies that a recorder with no key has left sealed, so that none is sealed twice.

use anyhow::{Context, ensure};
use fims_os::key_file::{find_legacy, read_secret};
use fims_wire::legacy;
use fims_wire::seal::{self, Keys, Opener};

use crate::BusFlags;
use crate::recording::Recorded;

pub struct Unsealer<'a> {
    bus: &'a BusFlags,
    /// Made for the first sealed body, since a dry run of plain ones needs no key.
    opener: Option<Opener>,
}

impl<'a> Unsealer<'a> {
    pub fn new(bus: &'a BusFlags) -> Self {
        Self { bus, opener: None }
    }

    /// With no key a body stays sealed, unless it must be opened: a receiver would refuse the same
    /// command again, and a seal covers the replyto.
    pub fn open(&mut self, message: &mut Recorded, must_open: bool) -> anyhow::Result<()> {
        if !seal::is_sealed(&message.body) {
            return Ok(());
        }
        if self.opener.is_none() {
            self.opener = self.read_keys()?.as_ref().map(Opener::new);
        }
        let Some(opener) = &mut self.opener else {
            let is_legacy = find_legacy(self.bus.setting(legacy::KEY_FILE_VARIABLE)).is_some();
            ensure!(!must_open && !is_legacy, "it is sealed, and needs its key in --key-file");
            return Ok(());
        };
        message.body =
            opener.open(message.frame()).context("its body cannot be opened")?.body.into();
        Ok(())
    }

    fn read_keys(&self) -> anyhow::Result<Option<Keys>> {
        let path = self.bus.setting(seal::KEY_FILE_VARIABLE).filter(|it| !it.is_empty());
        let Some(path) = path else { return Ok(None) };
        let read = || anyhow::Ok(Keys::parse(&read_secret(path.as_ref(), 4096)?)?);
        read().map(Some).with_context(|| format!("cannot use the key file {}", path.display()))
    }
}
