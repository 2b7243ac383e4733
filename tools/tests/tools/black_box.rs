//! `fims record` into a folder, through what can befall it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use fims_testkit::{Process, skip};

use crate::*;

fn files(bus: &Bus) -> Vec<PathBuf> {
    let entries = bus.folder.path().join("box").read_dir().into_iter().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

fn start(bus: &Bus, mut command: Command) -> Process {
    let recorder = Process::start(&mut command);
    bus.wait_until_subscribed(recorder.pid().as_raw_pid() as u32);
    recorder
}

/// The last segment of each message's URI, in a box or a file.
fn names_in(bus: &Bus, recording: &str) -> Vec<String> {
    let name = |line: &str| line.split(' ').nth(3).unwrap().rsplit('/').next().unwrap().into();
    fims(bus, &format!("listen -r {recording} -fn")).1.lines().map(name).collect()
}

/// Sends a message of which hardly a quarter can be compressed away.
fn send(bus: &Bus, name: &str, bytes: usize) {
    let mut random = vec![0; bytes * 3 / 4];
    getrandom::fill(&mut random).unwrap();
    let text = <base64ct::Base64 as base64ct::Encoding>::encode_string(&random);
    let body = format!(r#"{{"n":1,"text":"{text}"}}"#);
    send_all(&bus.client(), &[["pub", &format!("/{name}"), &body]]);
}

fn send_and_await(bus: &Bus, recording: &str, name: &str) {
    send(bus, name, 1000);
    until("it is stored", || names_in(bus, recording).last().is_some_and(|last| last == name));
}

fn end(mut recorder: Process) -> Option<i32> {
    recorder.signal(Signal::TERM);
    recorder.exit_status().code()
}

#[test]
fn it_replays_byte_for_byte_is_private_and_is_plain_zstd() {
    let bus = Bus::start();
    let (recorder, mut listener) = (watch(&bus, FIMS, "record box/ --json"), bus.listener("/"));
    assert_exits(fims(&bus, "record box"), 1, "another recorder is using it");
    let every_byte: Vec<u8> = (0..=255).cycle().take(400_000).collect();
    let message = Message::new("set", b"/a/\xff").replyto("/me").username("ops");
    let sender = bus.client();
    let mut next = || listener.receive(Some(PATIENCE)).unwrap().to_owned_frame();
    let originals = [&[][..], &every_byte, &every_byte, &every_byte, b"\0"].map(|body| {
        sender.send(&message.body(body)).unwrap();
        next()
    });
    let summary: Value = serde_json::from_str(&assert_exits(interrupt(recorder), 0, "")).unwrap();
    assert_eq!(summary, json!({"messages": 5, "gaps": 0}));
    assert_eq!(fims(&bus, "replay box --speed max --commands"), printed(""));
    assert_eq!([(); 5].map(|()| next()), originals);
    let metadata = files(&bus)[0].metadata().unwrap();
    assert!(metadata.permissions().mode() & 0o777 == 0o600 && metadata.len() < 10_000);
    match bus.command("zstd", &["--test"]).args(files(&bus)).output() {
        Ok(tested) => assert!(tested.status.success(), "{tested:?}"),
        Err(_) => skip("the test by zstd, which is not installed"),
    }
}

/// Version 2, which every later release must read.
#[test]
fn a_stored_file_still_opens() {
    let bus = Bus::start();
    let hex = "502a4d182000000066696d73020000005600000000ac6f507518060040ee7e5075180600208909b628b52f\
        fd24634d020094030300ac6f5075180600030203036765742f612f6d65686d690140ee7e1900000033206d\
        6573736167657320776572652073686564206865726505003f0918ea5640126716647004a06968b1502a4d\
        182000000066696d73020000002e000000608f865075180600608f86507518060032fc67c828b52ffd2421\
        09010000608f8650751806000302000500000000020000007075622f616d657465723837ec7e0809";
    bus.folder.file("file", base16ct::lower::decode_vec(hex).unwrap());
    let lines = "2024-05-15 03:00:00.000 get /a from hmi replyto /me\n\
                 2024-05-15 03:00:01.500 pub /a from meter: 87\n";
    assert_eq!(assert_exits(fims(&bus, "listen -r file"), 1, "3 messages were shed here"), lines);
}

#[test]
fn it_rotates_by_size_and_keeps_the_newest_within_the_total_and_no_other_file_is_touched() {
    let bus = Bus::start();
    let recorder = start(&bus, bus.command(FIMS, &words("record box --keep 4MiB")));
    let other = bus.folder.file("box/notes.txt", "mine");
    for number in 0..80 {
        send(&bus, &number.to_string(), 100_000);
        bus.stats_when("it keeps up", |stats| stats.outbound.queued == 0);
    }
    assert_eq!(end(recorder), Some(0));
    let bytes: u64 = files(&bus).iter().map(|file| file.metadata().unwrap().len()).sum();
    assert!(
        (3 << 20..=4 << 20).contains(&bytes) && files(&bus).len() > 3 && other.exists(),
        "{bytes}"
    );
    let names = names_in(&bus, "box");
    assert_eq!(names, (80 - names.len()..80).map(|it| it.to_string()).collect::<Vec<_>>());
    assert_exits(fims(&bus, "record box --keep 1KiB"), 2, "at least 2.0 MiB");
}

#[test]
fn it_rotates_by_time_and_a_file_that_is_missing_is_reported() {
    let bus = Bus::start();
    let recorder = start(&bus, bus.command(FIMS, &words("record box --rotate-time 1ms")));
    ["a", "b", "c"].iter().for_each(|name| send_and_await(&bus, "box", name));
    // Nor does it go on writing to a folder that has been removed.
    fs::rename(bus.folder.path().join("box"), bus.folder.path().join("old")).unwrap();
    send_and_await(&bus, "box", "d");
    assert_eq!(end(recorder), Some(0));
    fs::remove_dir_all(bus.folder.path().join("box")).unwrap();
    fs::rename(bus.folder.path().join("old"), bus.folder.path().join("box")).unwrap();
    fs::remove_file(files(&bus).iter().nth_back(1).unwrap()).unwrap();
    assert_eq!(names_in(&bus, "box"), ["a", "c"]);
    assert_exits(fims(&bus, "uris -r box"), 1, "the file before this one is missing");
}

#[test]
fn it_awaits_the_broker_outlasts_its_restart_and_marks_each_gap() {
    let mut bus = Bus::start();
    bus.stop();
    let recorder = Process::start(&mut bus.command(FIMS, &words("record box/")));
    recorder.logged("not yet connected");
    for name in ["a", "b"] {
        bus.start_again();
        bus.wait_until_subscribed(recorder.pid().as_raw_pid() as u32);
        send_and_await(&bus, "box", name);
        if name == "a" {
            bus.stop();
        }
    }
    assert_eq!(end(recorder), Some(1));
    let text = assert_exits(fims(&bus, "info box"), 0, "");
    assert_has(&text, &["Messages  2,", "has closed the connection", "the connection is back"]);
}

#[test]
fn kill_9_takes_at_most_a_second_and_the_next_run_marks_the_gap() {
    let bus = Bus::start();
    // A busy host may hold the recorder up, so it has several tries.
    for is_quiet in [true, false] {
        until("the first message is kept", || {
            let mut recorder = start(&bus, bus.command(FIMS, &words("record box/")));
            let (name, sender, sent) =
                (format!("{}", recorder.pid()), bus.client(), Instant::now());
            send(&bus, &name, 100);
            while sent.elapsed() < Duration::from_secs(1) {
                send_all(&sender, &[["pub", "/other", ""]][..usize::from(!is_quiet)]);
                std::thread::sleep(Duration::from_millis(5));
            }
            recorder.kill();
            names_in(&bus, "box").contains(&name)
        });
    }
    let recorder = start(&bus, bus.command(FIMS, &words("record box")));
    send_and_await(&bus, "box", "after");
    assert_eq!(end(recorder), Some(0));
    assert_exits(fims(&bus, "uris -r box"), 1, "the recorder was not running before this");
}

#[test]
fn a_torn_or_damaged_block_costs_only_itself() {
    let bus = Bus::start();
    let recorder = start(&bus, bus.command(FIMS, &words("record box/")));
    let [first, second, third] = ["a", "b", "c"].map(|name| {
        send_and_await(&bus, "box", name);
        files(&bus)[0].metadata().unwrap().len() as usize
    });
    assert_eq!(end(recorder), Some(0));
    let (file, whole) = (&files(&bus)[0], fs::read(&files(&bus)[0]).unwrap());
    let flipped = |at: usize| [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat();
    for (bytes, kept, report) in [
        (
            whole[..third - 1].to_vec(),
            "a b",
            &*format!("byte {second}: messages are missing: the file's last block is cut off"),
        ),
        (whole[..second + 5].to_vec(), "a b", "last block is cut off"),
        ([&whole[..second], &[0; 5000]].concat(), "a b", "5000 bytes are no block"),
        (
            flipped(second - 100),
            "a c",
            &format!("byte {first}: messages are missing: the block is damaged"),
        ),
        (flipped(first + 17), "a c", "bytes are no block"),
        (flipped(first + 30), "a c", "bytes are no block"),
        (
            [&[0; 7], &whole[first..]].concat(),
            "b c",
            "byte 0: messages are missing: 7 bytes are no block",
        ),
    ] {
        fs::write(file, bytes).unwrap();
        assert_eq!(names_in(&bus, "box"), words(kept), "{report}");
        assert_exits(fims(&bus, "replay box --dry-run"), 1, report);
        assert_has(&assert_exits(fims(&bus, "info box"), 1, "cannot be read whole"), &[report]);
    }
    fs::write(file, &whole[..third - 1]).unwrap();
    let recorder = start(&bus, bus.command(FIMS, &words("record box")));
    send_and_await(&bus, "box", "d");
    assert_eq!((end(recorder), names_in(&bus, "box").concat()), (Some(0), "abd".into()));
}

#[test]
fn a_full_disk_costs_only_what_came_meanwhile_and_its_own_files_never_fill_it() {
    let bus = Bus::start();
    let in_namespace = |script: &str| {
        let script = format!("mkdir -p disk && mount -t tmpfs -o size=3m none disk && {script}");
        bus.command("unshare", &["-Urm", "sh", "-c", &script, FIMS])
    };
    if !in_namespace("true").output().is_ok_and(|it| it.status.success()) {
        return skip("a full disk, as no mount namespace can be made");
    }
    let recorder = start(&bus, in_namespace("exec $0 record disk/box/"));
    recorder.logged("the disk has no room for 1.0 GiB, so 2.7 MiB is kept");
    let disk = format!("/proc/{}/cwd/disk", recorder.pid().as_raw_pid());
    let (recording, filler) = (&format!("{disk}/box"), format!("{disk}/filler"));
    send_and_await(&bus, recording, "before");
    assert!(fs::write(&filler, vec![0; 4 << 20]).is_err());
    send(&bus, "lost", 100_000);
    recorder.logged("cannot write to disk/box/: No space left on device");
    fs::remove_file(filler).unwrap();
    send_and_await(&bus, recording, "after");
    recorder.logged("can be written again; 1 messages could not be written");
    assert_eq!(names_in(&bus, recording), ["before", "after"]);
    let text = assert_exits(fims(&bus, &format!("info {recording}")), 0, "");
    assert_has(&text, &["gaps: 1; damaged: 0", "1 messages could not be written: No space"]);

    for _ in 0..60 {
        send(&bus, "more", 100_000);
        bus.stats_when("it keeps up", |stats| stats.outbound.queued == 0);
    }
    send_and_await(&bus, recording, "newest");
    assert_eq!(recorder.log().matches("cannot write").count(), 1);
    assert_eq!(end(recorder), Some(1));
}

#[test]
fn a_step_of_the_clock_is_reported_and_changes_neither_order_nor_gaps() {
    let bus = Bus::start();
    let Ok(library) = bus.command("faketime", &words("-m -f +0 printenv LD_PRELOAD")).output()
    else {
        return skip("a step of the clock, as faketime is not installed");
    };
    let set_clock = |offset: &str| {
        fs::rename(bus.folder.file("next", offset), bus.folder.path().join("offset")).unwrap()
    };
    set_clock("+0");
    let recorders = ["record box/ --rotate-time 1ms", "record file"].map(|line| {
        let mut command = bus.command(FIMS, &words(line));
        command.env("LD_PRELOAD", str::from_utf8(&library.stdout).unwrap().trim());
        command.envs([
            ("FAKETIME_TIMESTAMP_FILE", "offset"),
            ("FAKETIME_NO_CACHE", "1"),
            ("DONT_FAKE_MONOTONIC", "1"),
        ]);
        start(&bus, command)
    });
    send_and_await(&bus, "box", "a");
    for (offset, report, name) in [("+5h", "set forward by", "b"), ("-50h", "set back by", "c")] {
        set_clock(offset);
        recorders.iter().for_each(|recorder| drop(recorder.logged(report)));
        send_and_await(&bus, "box", name);
    }
    assert_eq!(recorders.map(end), [Some(0); 2]);
    for (recording, steps) in [("box", 2), ("file", 0)] {
        assert_eq!(names_in(&bus, recording), ["a", "b", "c"]);
        let summary = &json(&bus, &format!("info {recording} --json"))[0];
        assert!(summary["clock_steps"] == steps && summary["gaps"] == 0, "{summary}");
        assert!((500..200_000).contains(&summary["duration_ms"].as_u64().unwrap()), "{summary}");
    }
    let in_an_hour = humantime::format_rfc3339(SystemTime::now() + Duration::from_secs(3600));
    assert_eq!(names_in(&bus, &format!("box --from {in_an_hour}")), ["b"]);
}
