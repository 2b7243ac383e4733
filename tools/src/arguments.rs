use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use anyhow::Context;
use fims_client::flags::Flags;
use fims_client::{Client, Error, Features, Options};
use lexopt::Arg;

/// A command line as GNU `getopt` reads it, which is what site scripts are written against.
#[derive(Debug, Default)]
pub struct Arguments {
    flags: BTreeMap<char, Vec<u8>>,
    first_word: Option<Vec<u8>>,
    bus: Flags,
}

impl Arguments {
    /// Gives `None` if help was asked for.
    pub(crate) fn parse(
        words: impl Iterator<Item = OsString>,
        flags: &str,
    ) -> Result<Option<Self>, lexopt::Error> {
        let mut parser = lexopt::Parser::from_args(words);
        parser.set_short_equals(false);
        let mut arguments = Self::default();
        while let Some(argument) = parser.next()? {
            match argument {
                Arg::Short(flag) if flags.contains(flag) => {
                    arguments.flags.insert(flag, parser.value()?.into_vec());
                }
                Arg::Long("key-file") => arguments.bus.key_file = Some(parser.value()?),
                Arg::Long("legacy-key-file") => {
                    arguments.bus.legacy_key_file = Some(parser.value()?)
                }
                Arg::Short('h') | Arg::Long("help") => return Ok(None),
                Arg::Value(word) => {
                    arguments.first_word.get_or_insert(word.into_vec());
                }
                unknown => return Err(unknown.unexpected()),
            }
        }
        Ok(Some(arguments))
    }

    /// Connects for as long as the broker lasts, as the original's tools do.
    pub fn connect(&self, name: &str) -> Result<Client, Error> {
        let told = Features::GAP | Features::REVOKED | Features::EXPIRY | Features::RECEIPTS;
        self.options(name).features(told | Features::PASSIVE).connect()
    }

    /// The same for a tool that sends once, and would gain nothing from a lane.
    pub fn connect_briefly(&self, name: &str, features: Features) -> Result<Client, Error> {
        self.options(name).features(features).lane(false).connect()
    }

    fn options(&self, name: &str) -> Options {
        self.bus.options(name).without_features(Features::all()).reconnect(false)
    }

    /// The last value given for a flag.
    pub fn get(&self, flag: char) -> Option<&[u8]> {
        self.flags.get(&flag).map(Vec::as_slice)
    }

    /// The same, for a flag that must be given.
    pub fn require(&self, flag: char, meaning: &str) -> anyhow::Result<&[u8]> {
        self.get(flag).with_context(|| format!("-{flag} {meaning} is required; -h shows the usage"))
    }

    /// The first word that belongs to no flag.
    pub fn first_word(&self) -> Option<&[u8]> {
        self.first_word.as_deref()
    }
}
