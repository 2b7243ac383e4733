//! `fims_server` as these tests start it, and its bare clients.

use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use fims_client::{Client, Features};
use fims_testkit::{Bus, Process};
pub use fims_testkit::{PATIENCE, eventually};

use crate::raw::Raw;

pub struct Server(Bus<Process>);

pub fn program() -> &'static str {
    fims_testkit::program_under_test(env!("CARGO_BIN_EXE_fims_server")).leak()
}

pub fn command(socket: &Path, flags: &[&str]) -> Command {
    let mut command = Command::new(program());
    command.arg("--socket").arg(socket).args(flags).stderr(Stdio::piped());
    command
}

/// Runs `work` while each of the `others` is called over and over, with a count, on a thread of its own.
pub fn while_repeating(
    others: impl IntoIterator<Item = impl Fn(usize) + Send>,
    work: impl FnOnce() + Send,
) {
    let is_over = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        for other in others {
            scope.spawn(move || {
                (0..).take_while(|_| !is_over.load(Ordering::Relaxed)).for_each(other)
            });
        }
        let outcome = scope.spawn(work).join();
        is_over.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
}

impl Server {
    pub fn start(driver: &str) -> Self {
        Self::with(driver, &[])
    }

    pub fn with(driver: &str, flags: &[&str]) -> Self {
        let mut all = vec!["--io", driver];
        for usual in [["--workers", "3"], ["--placement", "spread"]] {
            all.extend(usual.into_iter().filter(|_| !flags.contains(&usual[0])));
        }
        all.extend(flags);
        Self::custom(|socket| command(socket, &all)).ready()
    }

    /// Starts whatever command is made for a fresh socket, and does not wait for it.
    pub fn custom(make: impl FnOnce(&Path) -> Command) -> Self {
        Self(Bus::spawn(make))
    }

    pub fn spawn(command: Command, socket: &Path) -> Self {
        Self(Bus::spawn_on(command, socket))
    }

    #[track_caller]
    pub fn ready(self) -> Self {
        self.wait_until_listening();
        self
    }

    pub fn raw(&self) -> Raw {
        Raw::connect(&self.socket, b"test")
    }

    pub fn listener(&self, uris: &[&str]) -> Raw {
        let mut listener = self.raw();
        listener.subscribe(uris);
        listener
    }

    pub fn client(&self, name: &str, features: Features) -> Client {
        self.client_with_only(name, features)
    }

    /// Sends large commands until the subscriber's socket is full, and the last of them waits.
    pub fn fill_socket(&self, uri: &str) {
        let (mut sender, written) = (self.raw(), || self.stats().outbound.written);
        loop {
            let before = written();
            sender.send("set", uri, &[b' '; 100_000]);
            sender.sync();
            if written() == before {
                break;
            }
        }
    }

    pub fn assert_routes(&self) {
        let mut listener = self.listener(&["/alive"]);
        self.raw().send("pub", "/alive", b"1");
        assert_eq!(listener.receive().body, b"1");
    }
}

impl Deref for Server {
    type Target = Bus<Process>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Server {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
