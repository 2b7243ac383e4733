//! The tools as site scripts use them.

mod black_box;
mod classic;
mod exports;
mod extended;
mod incident;
mod interruptions;
mod keys;
mod node;
mod operator;
mod questions;
mod recordings;
mod replays;
mod terminal;
mod windows;

use std::process::{Child, Stdio};
use std::time::{Duration, Instant, SystemTime};

use fims_client::{Client, Message};
use fims_testkit::{PATIENCE, finish, until};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use serde_json::{Value, json};

const SEND: &str = env!("CARGO_BIN_EXE_fims_send");
const LISTEN: &str = env!("CARGO_BIN_EXE_fims_listen");
const ECHO: &str = env!("CARGO_BIN_EXE_fims_echo");

const TRIGGER: &str = env!("CARGO_BIN_EXE_fims_trigger");
const FIMS: &str = env!("CARGO_BIN_EXE_fims");

type Bus = fims_testkit::Bus<fims_testkit::Embedded>;

/// The exit code, the output and the errors.
type Outcome = (i32, String, String);

fn fims(bus: &Bus, line: &str) -> Outcome {
    finish(bus.command(FIMS, &words(line)).env("TZ", "UTC").spawn().unwrap())
}

fn json(bus: &Bus, line: &str) -> Value {
    serde_json::from_str(&fims(bus, line).1).unwrap()
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} in:\n{text}");
}

/// Sends each method, URI and body, and waits until they have been routed.
fn send_all(sender: &Client, messages: &[[&str; 3]]) {
    for [method, uri, body] in messages {
        sender.send(&Message::new(method, uri).body(body)).unwrap();
    }
    sender.flush().unwrap();
}

/// A line of a recording, so many seconds after 03:00 on 15 May 2024. `message` has its method, URI,
/// sender and any replyto.
fn recorded(seconds: f64, message: &str, body: &str) -> String {
    let time =
        SystemTime::UNIX_EPOCH + Duration::from_micros((1_715_742_000e6 + seconds * 1e6) as u64);
    let mut line =
        json!({ "time": humantime::format_rfc3339_micros(time).to_string(), "body": body });
    for (key, word) in ["method", "uri", "process_name", "replyto"].into_iter().zip(words(message))
    {
        line[key] = word.into();
    }
    format!("{line}\n")
}

/// Ends a watcher as Ctrl-C does.
fn interrupt(child: Child) -> Outcome {
    signal(&child, &[Signal::INT]);
    finish(child)
}

/// Starts a tool, and waits until it has subscribed.
fn watch(bus: &Bus, tool: &str, line: &str) -> Child {
    bus.spawn_subscribed(bus.command(tool, &words(line)))
}

fn signal(child: &Child, signals: &[Signal]) {
    signals.iter().for_each(|&signal| kill_process(Pid::from_child(child), signal).unwrap());
}

/// Gives the output.
#[track_caller]
fn assert_exits((code, output, errors): Outcome, expected_code: i32, cause: &str) -> String {
    assert!(code == expected_code && errors.contains(cause), "{cause}: {code} {errors}");
    output
}

fn printed(text: &str) -> Outcome {
    (0, text.into(), String::new())
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

/// Returns when it has stopped.
fn stop(child: &Child) {
    signal(child, &[Signal::STOP]);
    waitid(WaitId::Pid(Pid::from_child(child)), WaitIdOptions::STOPPED).unwrap();
}

/// Gives the bus one access rule, for everyone.
fn allow_only(bus: &Bus, rights: &str) {
    let file = bus.folder.file("rules", format!("[[allow]]\neveryone = true\n{rights}"));
    bus.broker().handle().set_access(Some(fims_broker::AccessRules::load(&file).unwrap()));
    // A worker applies them when it wakes.
    bus.client().flush().unwrap();
}

fn peak_kib(child: &Child) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}
