//! `fims-loadgen` as a program. The rounds are far too short to mean anything, so no speed is
//! asserted.

use std::process::{Command, Output};

use fims_testkit::{Bus, Embedded};
use serde_json::Value;

fn loadgen(arguments: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_fims-loadgen"))
        .args(arguments.split(' '))
        // Only --socket may aim it at a broker, so every test would fail if this counted.
        .env("FIMS_SOCKET", "/nonexistent/fims.socket")
        .output()
        .unwrap()
}

fn succeeding(arguments: &str) -> String {
    let output = loadgen(arguments);
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !errors.contains("SKIPPED"), "{errors}");
    String::from_utf8(output.stdout).unwrap()
}

fn measured(arguments: &str) -> Value {
    serde_json::from_str(&succeeding(&format!("{arguments} --rounds 1 --round-time 20ms --json")))
        .unwrap()
}

fn systems(report: &Value) -> Vec<&str> {
    let rows = report["results"].as_array().unwrap().iter();
    rows.map(|row| row["system"].as_str().unwrap()).collect()
}

/// The first cell of each row of a table.
fn names(table: &str) -> Vec<&str> {
    table.lines().skip(2).map(|row| row.split('|').nth(1).unwrap().trim()).collect()
}

fn external_broker(backlog_bytes: usize) -> (Bus<Embedded>, String) {
    let bus = Bus::start_with(|config, _| config.backlog_bytes = backlog_bytes);
    let flag = format!("--socket {}", bus.socket.display());
    (bus, flag)
}

#[test]
fn compare_runs_every_scenario_on_every_system_and_draws_them() {
    let folder = tempfile::tempdir().unwrap();
    let svg = folder.path().join("chart.svg");
    let report = measured(&format!("compare --peers --svg {}", svg.display()));
    let results = report["results"].as_array().unwrap();
    let count = |field: &str, value: &str| {
        results.iter().filter(|row| row.pointer(field).unwrap() == value).count()
    };
    assert_eq!(
        ["json", "relay", "nats", "redis", "batched", "busy-poll", "lane", "lane-busy-poll"]
            .map(|system| count("/system", system)),
        [13, 13, 13, 13, 11, 2, 13, 2]
    );
    assert_eq!(
        ["site-mix", "routing", "subscribing"].map(|kind| count("/scenario/kind", kind)),
        [7, 4, 4]
    );
    assert_eq!(count("/system", "iceoryx2"), if cfg!(feature = "iceoryx2") { 11 } else { 0 });
    assert_eq!(report["conditions"]["peers"].as_array().unwrap().len(), 2);
    assert_eq!(std::fs::read_to_string(svg).unwrap().matches(">fims-uring batched<").count(), 11);
}

#[test]
fn encrypted_adds_a_row_for_each_system_that_can_be() {
    assert_eq!(
        systems(&measured("mix --systems json,relay,broker,batched --encrypted")).join(" "),
        "json json-encrypted relay broker sealed batched batched-sealed"
    );
}

#[test]
fn the_bridge_is_measured_beside_nats() {
    assert_eq!(systems(&measured("bridge")), ["nats", "bridged"].repeat(4));
}

#[test]
fn the_help_of_every_command_has_an_example_that_parses() {
    let help = succeeding("--help");
    let commands = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands = commands.map_while(|line| line.strip_prefix("  ")?.split(' ').next());
    let commands = Vec::from_iter(commands.filter(|name| !["", "help"].contains(name)));
    assert!(commands.contains(&"waits") && help.contains("Example:"), "{help}");
    for command in commands {
        let help = succeeding(&format!("{command} --help"));
        let example = help.split_once("Example:\n  fims-loadgen ").expect(command).1.trim();
        assert!(example.starts_with(command), "{example}");
        succeeding(&format!("{example} --help"));
    }
}

#[test]
fn the_table_states_the_window_and_the_figures() {
    let table = succeeding(
        "throughput --publishers 3 --subscribers 2 --size 1KiB --window 64 --mmsg --rounds 2 --round-time 20ms",
    );
    for expected in
        ["at most 64 messages", "1 KiB, 3 to 2", "threaded relay", "CPU ns each", "lane/socket"]
    {
        assert!(table.contains(expected), "{table}");
    }
}

#[test]
fn a_running_broker_can_be_measured() {
    let (bus, socket) = external_broker(1 << 20);
    let median =
        &measured(&format!("round-trip --systems broker {socket}"))["results"][0]["median"];
    assert!(median["server_cpu_ns_each"].as_f64().unwrap() > 0.0);
    assert!(bus.broker().stats().inbound.routed > 0);
}

#[test]
fn loss_fails_the_run() {
    let (_bus, socket) = external_broker(0);
    let output = loadgen(&format!(
        "throughput --systems broker --size 64KiB --window 5000 --window-bytes 1GiB {socket}"
    ));
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("lost"));
}

#[test]
fn clients_in_processes_of_their_own_run_every_scenario_with_lanes_and_without() {
    let rows = measured("processes --size 128,64KiB");
    let is_measured =
        |row: &Value| ["socket", "lane"].iter().all(|one| row[one][0].as_f64() > Some(0.0));
    assert_eq!(rows.as_array().unwrap().iter().filter(|row| is_measured(row)).count(), 8, "{rows}");
}

#[test]
fn a_missing_peer_is_named() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fims-loadgen"));
    let output = command
        .args(["mix", "--peers", "--rounds=1", "--round-time=5ms"])
        .env_clear()
        .env("PATH", "/absent")
        .output()
        .unwrap();
    assert!(
        output.status.success()
            && String::from_utf8_lossy(&output.stderr).contains("SKIPPED: NATS")
    );
}

#[test]
fn a_short_soak_adds_up() {
    let report = succeeding("soak --duration 4s --fault-interval 100ms");
    assert!(report.contains("The accounting is exact"), "{report}");
}

#[test]
fn freshness_has_a_row_for_each_set_of_limits() {
    let table = succeeding("freshness --duration 1s --rate 2000 --age-max 50ms");
    assert_eq!(names(&table), ["none", "--pub-age-max 50ms", "and --command-age-max 50ms"]);
    assert!(table.lines().skip(2).all(|row| row.contains(" s |")), "{table}");
}

#[test]
fn last_values_are_read_whole_by_each_kind_of_reader() {
    let table = succeeding("last-values --values 1000 --duration 20ms");
    assert!(names(&table) == ["socket", "batched", "lane"] && !table.contains("NaN"), "{table}");
}

#[test]
fn every_kind_of_timed_wait_times_out() {
    assert_eq!(names(&succeeding("waits --round-time 1ms")).len(), 16);
}

/// Named for its drivers, so that `scripts/test` can skip it on a host that lacks one.
mod uring {
    #[test]
    fn a_hundred_takeovers_between_uring_uring_5_10_and_epoll_lose_nothing() {
        let outcome: serde_json::Value =
            serde_json::from_str(&super::succeeding("takeover --workers 3 --rate 1000 --json"))
                .unwrap();
        assert_eq!(outcome["pauses_ms"].as_array().unwrap().len(), 100);
        assert!(outcome["backlog_bytes"].as_u64().unwrap() >= 8 << 20);
        assert!(outcome["deliveries"].as_u64() > outcome["messages"].as_u64());
    }
}
