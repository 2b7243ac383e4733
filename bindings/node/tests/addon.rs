//! The addon as a site has it, installed outside the checkout and found by the preload. Each case of
//! `cases.cjs` runs on `node`, and on the one that `FIMS_TEST_OLD_NODE` names.

use std::ffi::OsString;
use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::Command;

use fims_client::Message;
use fims_testkit::{Bus, Folder, PATIENCE, Process, built};

const SOURCE: &str = env!("CARGO_MANIFEST_DIR");

fn nodes() -> impl Iterator<Item = OsString> {
    ["node".into()].into_iter().chain(std::env::var_os("FIMS_TEST_OLD_NODE"))
}

fn broker(socket: &Path, variables: &[(&str, &str)]) -> Command {
    let mut command = Command::new(built().join("fims_server"));
    command.args(["--workers", "1", "--backlog-bytes", "2MiB", "--socket"]).arg(socket);
    command.envs(variables.iter().copied()).stderr(std::process::Stdio::piped());
    command
}

/// The case must pass. Gives its standard error on each Node.
#[track_caller]
fn run(case: &str, variables: &[(&str, &str)]) -> Vec<String> {
    let installed = Folder::default();
    for (from, name) in [("libfims_node.so", "fims.node"), ("fims-node.cjs", "fims-node.cjs")] {
        fs::copy(built().join(from), installed.path().join(name)).unwrap();
    }
    let cases = installed.file("cases.cjs", include_str!("cases.cjs"));
    let preload = format!("--require {:?}", installed.path().join("fims-node.cjs"));
    let run_on = |node| {
        let mut bus = Bus::spawn(|socket| broker(socket, variables));
        bus.wait_until_listening();
        let ((input, mut answers), (actions, output)) = (io::pipe().unwrap(), io::pipe().unwrap());
        let mut command = bus.command("timeout", &["-sKILL", &PATIENCE.as_secs().to_string()]);
        command.arg(&node).arg(&cases).arg(case).env("NODE_OPTIONS", &preload);
        command.env_remove("FIMS_LANE").envs(variables.iter().copied());
        let mut process = Process::spawn(command.stdin(input).stdout(output));
        drop(command);
        for action in BufReader::new(actions).lines() {
            let answer = act(&mut bus, &action.unwrap(), variables);
            answers.write_all((answer + "\n").as_bytes()).unwrap();
        }
        let (status, errors) = process.wait();
        assert!(status.success(), "{case} has ended with {status} on {node:?}");
        errors
    };
    nodes().map(run_on).collect()
}

fn act(bus: &mut Bus<Process>, action: &str, variables: &[(&str, &str)]) -> String {
    match action {
        "kill" => bus.kill(),
        "start" => bus.restart_as(broker(&bus.socket, variables)),
        "send bytes" => {
            let client = bus.client();
            client
                .send(&Message::new("set", b"/a/\xff").replyto("/cut\0!").body(b"1\xc32"))
                .unwrap();
            client.send(&Message::new("set", "/a").body("{}\0")).unwrap();
            client.flush().unwrap();
        }
        "list" => {
            let clients = bus.stats().clients.into_iter().filter(|client| client.has_lane);
            return clients.map(|client| format!("{} on a lane", client.name)).collect();
        }
        _ => panic!("a case asks for {action:?}"),
    }
    String::new()
}

#[track_caller]
fn assert_told(logs: &[String], text: &str) {
    assert!(logs.iter().all(|errors| errors.contains(text)), "{logs:#?}");
}

#[test]
fn messages_pass_on_a_lane_and_on_the_socket() {
    for lane in ["on", "off"] {
        assert_eq!(run("exchange", &[("FIMS_LANE", lane)]).concat(), "");
    }
}

#[test]
fn an_object_connects_again_and_closes_in_a_signal_handler() {
    assert_told(&run("connect_and_close", &[]), "Connect: it is connected already");
}

#[test]
fn bad_input_costs_only_itself() {
    assert_told(&run("bad_input", &[]), "more calls have failed");
}

#[test]
fn a_dead_broker_ends_the_connection_unless_it_is_to_be_made_again() {
    assert_told(&run("lose_the_broker", &[]), "the broker has closed the connection");
    assert_told(&run("reconnect", &[("FIMS_RECONNECT", "1")]), "the connection is back");
}

#[test]
fn every_shed_message_is_told_of() {
    for errors in run("fall_behind", &[]) {
        let sum = |text| -> u64 {
            let lines = errors.lines().filter(|line| line.contains(text));
            lines.filter_map(|line| line.split(' ').find_map(|it| it.parse::<u64>().ok())).sum()
        };
        assert!(sum("were missed") > 0 && sum("were missed") == sum("were shed"), "{errors}");
    }
}

#[test]
fn a_key_of_either_kind_is_used() {
    let keys = Folder::default();
    for (name, file) in
        [("FIMS_KEY_FILE", keys.key_file()), ("FIMS_LEGACY_KEY_FILE", keys.legacy_key_file())]
    {
        let errors = run("pass_over_a_plain_body", &[(name, file.to_str().unwrap())]);
        assert_told(&errors, "a body for /a from \"test\" was refused");
    }
}

#[test]
fn dropped_messages_are_freed_within_a_polling_loop() {
    run("drop_messages", &[]);
}

#[test]
fn workers_have_connections_that_end_with_them() {
    run("use_workers", &[]);
}

#[test]
fn the_preload_reaches_other_spellings_and_child_processes() {
    run("find_the_addon", &[]);
}

#[test]
fn the_manuals_program_answers_under_fims_run() {
    let block = |language| {
        let section =
            include_str!("../../../docs/node.md").split_once("# The interface").unwrap().1;
        section.split("```").find_map(|block| block.strip_prefix(language)).unwrap()
    };
    let bus = Bus::start();
    bus.folder.file("example.cjs", block("js\n"));
    let script = format!("PATH=\"$0:$PATH\"\n{}wait $!", block("sh\n"));
    let (seconds, programs) = (PATIENCE.as_secs().to_string(), built().to_str().unwrap());
    let outcome = bus.run("timeout", &[&seconds, "sh", "-ec", &script, programs]);
    assert_eq!(outcome, (0, "87\n".into(), String::new()));
}

/// It checks every delivery. Its figures mean nothing here.
#[test]
fn the_benchmark_gives_a_figure_for_each_scenario_and_client() {
    let mut script = Command::new(format!("{SOURCE}/../../scripts/bench-node"));
    let output = script.args(["1", "0.03"]).env("BUILT", built()).output().unwrap();
    let table = String::from_utf8(output.stdout).unwrap();
    let is_figure = |cell: &&str| cell.trim().parse::<f64>().is_ok_and(|figure| figure > 0.0);
    let figures = table.lines().skip(2).map(|row| row.split('|').filter(is_figure).count());
    let errors = String::from_utf8_lossy(&output.stderr);
    assert_eq!(figures.collect::<Vec<_>>(), [4; 3], "{table}{errors}");
}
