//! Runs a case on a broker of its own, and does to the broker what the case asks.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use fims_client::{Error, Message};
use fims_testkit::{Bus, Folder, PATIENCE, Process, until};
use rustix::process::Signal;

use fims_testkit::built;

use crate::compiled::{self, Abi};

#[derive(Clone, Copy, PartialEq)]
pub enum Key {
    None,
    Legacy,
    Sealing,
}

#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub abi: Abi,
    pub key: Key,
    /// The case's environment.
    pub variables: &'a [(&'a str, &'a str)],
    /// The broker's.
    pub flags: &'a [&'a str],
}

pub const USUAL: Setup<'_> = Setup { abi: Abi::New, key: Key::None, variables: &[], flags: &[] };
pub const LANE_OFF: Setup<'_> = Setup { variables: &[("FIMS_LANE", "off")], ..USUAL };

impl Setup<'_> {
    /// The case must pass. Gives its standard error, with a line for what the test has counted.
    #[track_caller]
    pub fn run(&self, case: &str) -> String {
        let keys = Folder::default();
        let mut bus = Bus::spawn(|socket| self.broker(socket, &keys));
        bus.wait_until_listening();
        let (socket, mut counted) = (bus.socket.clone(), String::new());
        let errors = self.run_on(&socket, &keys, case, |action| match action {
            "stop" => bus.signal(Signal::STOP),
            "continue" => bus.signal(Signal::CONT),
            "kill" => bus.kill(),
            "start" => bus.restart_as(self.broker(&socket, &keys)),
            "take-over" => {
                let successor = Process::spawn(self.broker(&socket, &keys).arg("--takeover"));
                assert!(std::mem::replace(&mut *bus, successor).exit_status().success());
                bus.wait_until_listening();
            }
            "await-3-subscribers" => drop(bus.stats_when("all are back", |stats| {
                stats.clients.iter().filter(|client| client.subscriptions > 0).count() == 3
            })),
            "await-a-responder" => bus.client().wait_for_responder("/a", PATIENCE).unwrap(),
            "await-no-responder" => until("nobody responds", || {
                matches!(
                    bus.client().wait_for_responder("/a", Duration::ZERO),
                    Err(Error::TimedOut)
                )
            }),
            "revoke" => {
                let rules = self.flags.last().unwrap();
                std::fs::write(rules, "[[allow]]\neveryone = true\nsubscribe = ['/b']").unwrap();
                bus.signal(Signal::HUP);
                until("the rules hold", || bus.client().subscribe(["/a"]).is_err());
            }
            "count-lanes" => {
                let lanes = bus.stats().clients.iter().filter(|client| client.has_lane).count();
                counted = format!("{lanes} with a lane\n");
            }
            "send-plain" => {
                let client = bus.options.clone().legacy_key_file("").connect().unwrap();
                client.send(&Message::new("set", "/a").body("-1")).unwrap();
                client.flush().unwrap();
            }
            _ => panic!("{case} asks for {action:?}"),
        });
        errors + &counted
    }

    /// The same, on a socket that the test serves.
    #[track_caller]
    pub fn run_on(
        &self,
        socket: &Path,
        keys: &Folder,
        case: &str,
        mut act: impl FnMut(&str),
    ) -> String {
        let ((input, mut answers), (actions, output)) = (io::pipe().unwrap(), io::pipe().unwrap());
        let mut command = Command::new(compiled::cases(self.abi));
        command.arg(case).env("FIMS_SOCKET", socket).envs(self.key_variables(keys));
        command
            .env_remove("FIMS_LANE")
            .env_remove("FIMS_RECONNECT")
            .envs(self.variables.iter().copied());
        let mut process =
            Process::spawn(command.stdin(input).stdout(output).stderr(Stdio::piped()));
        drop(command);
        for action in BufReader::new(actions).lines() {
            act(&action.unwrap());
            writeln!(answers).unwrap();
        }
        let (status, errors) = process.wait();
        assert!(status.success(), "{case} has ended with {status}");
        errors
    }

    fn broker(&self, socket: &Path, keys: &Folder) -> Command {
        let mut command = Command::new(built().join("fims_server"));
        command.args(["--workers", "2", "--socket"]).arg(socket).args(self.flags);
        command.envs(self.key_variables(keys)).stderr(Stdio::piped());
        command
    }

    fn key_variables(&self, keys: &Folder) -> [(&'static str, OsString); 2] {
        let (sealing, legacy) = match self.key {
            Key::None => Default::default(),
            Key::Legacy => (Default::default(), keys.legacy_key_file()),
            Key::Sealing => (keys.key_file(), Default::default()),
        };
        [("FIMS_KEY_FILE", sealing.into()), ("FIMS_LEGACY_KEY_FILE", legacy.into())]
    }
}
