use std::ffi::OsStr;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use fims_client::{Client, Features, Options, Stats};

use crate::folder::Folder;
use crate::process::{Process, finish};
use crate::wait::{PATIENCE, eventually};

/// A broker on a socket of its own, and the ways to reach it. Dropping it ends the broker.
///
/// It dereferences to its broker: an [`Embedded`](crate::Embedded) one, or a [`Process`] for tests
/// that signal it or read its log.
pub struct Bus<B> {
    /// Comes first, to end before its folder is removed.
    broker: B,
    /// Where the broker listens.
    pub socket: PathBuf,
    /// For a client named `test`.
    pub options: Options,
    /// For the test's files. Programs run in it.
    pub folder: Folder,
}

impl Bus<Process> {
    /// Starts whatever command is made for a fresh socket, and does not wait for it.
    pub fn spawn(make: impl FnOnce(&Path) -> Command) -> Self {
        let folder = Folder::default();
        let socket = folder.socket();
        Self::new(Process::spawn(&mut make(&socket)), socket, folder)
    }

    /// The same, for a command that serves a socket made elsewhere.
    pub fn spawn_on(mut command: Command, socket: &Path) -> Self {
        Self::new(Process::spawn(&mut command), socket.into(), Folder::default())
    }

    /// Waits until the broker has logged that it listens.
    #[track_caller]
    pub fn wait_until_listening(&self) {
        self.logged("listening on");
        assert!(!self.log().contains("ERROR"), "the broker did not start");
    }

    /// Kills the broker, and waits until this command has replaced it.
    #[track_caller]
    pub fn restart_as(&mut self, mut command: Command) {
        self.kill();
        self.broker = Process::spawn(&mut command);
        self.wait_until_listening();
    }
}

impl<B> Bus<B> {
    pub(crate) fn new(broker: B, socket: PathBuf, folder: Folder) -> Self {
        let options = Options::new("test").socket(&socket).answer_timeout(PATIENCE);
        Self { broker, socket, options, folder }
    }

    /// [`options`](Self::options), with more features.
    pub fn with(&self, features: Features) -> Options {
        self.options.clone().features(features)
    }

    /// [`options`](Self::options), with [`Folder::key_file`].
    pub fn sealing(&self) -> Options {
        self.options.clone().key_file(self.folder.key_file())
    }

    /// A client as programs have by default.
    pub fn client(&self) -> Client {
        self.options.connect().unwrap()
    }

    /// A client that has been granted these features and no others, and does not reconnect.
    pub fn client_with_only(&self, name: &str, features: Features) -> Client {
        let client = self.options_with_only(name, features).connect().unwrap();
        assert_eq!(client.features(), features);
        client
    }

    /// The options of [`client_with_only`](Self::client_with_only).
    pub fn options_with_only(&self, name: &str, features: Features) -> Options {
        Options::new(name)
            .socket(&self.socket)
            .without_features(Features::all())
            .features(features)
            .reconnect(false)
            .answer_timeout(PATIENCE)
    }

    /// A client that is subscribed.
    pub fn listener(&self, uri: &str) -> Client {
        subscribed(&self.options, uri)
    }

    /// Asks for the counters until they show something. They must add up whenever they are read.
    #[track_caller]
    pub fn stats_when(&self, what: &str, is_shown: impl Fn(&Stats) -> bool) -> Stats {
        let options = self.options_with_only("stats", Features::STATS);
        let client = options.lane(false).connect().unwrap();
        eventually(what, || {
            let stats = client.stats().unwrap();
            let Stats { inbound, outbound, last_values, .. } = &stats;
            assert!(inbound.adds_up() && outbound.adds_up() && last_values.adds_up(), "{stats:?}");
            is_shown(&stats).then_some(stats)
        })
    }

    /// Asks for the counters once. They count the client that asks.
    pub fn stats(&self) -> Stats {
        self.stats_when("the broker answers", |_| true)
    }

    /// A program on this bus and in its folder, with its output and errors piped.
    pub fn command(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).env("FIMS_SOCKET", &self.socket).current_dir(self.folder.path());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Runs such a program to its end, and gives its exit code, output and errors.
    pub fn run(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> (i32, String, String) {
        finish(self.command(program, arguments).spawn().unwrap())
    }
}

impl<B> Deref for Bus<B> {
    type Target = B;

    fn deref(&self) -> &B {
        &self.broker
    }
}

impl<B> DerefMut for Bus<B> {
    fn deref_mut(&mut self) -> &mut B {
        &mut self.broker
    }
}

/// Connects a client and subscribes it.
pub fn subscribed(options: &Options, uri: &str) -> Client {
    let client = options.connect().unwrap();
    client.subscribe([uri]).unwrap();
    client
}
