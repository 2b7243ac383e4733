//! Subscribers that do not keep up.

use std::process::Stdio;

use crate::raw::{Raw, encode, frame, number_in, numbered};
use crate::server::{Server, command, eventually};

on_each_driver!(
    a_burst_waits_for_a_paused_reader,
    commands_and_fresh_values_outlive_a_flood_and_the_loss_is_told,
    the_largest_backlogs_give_way_first,
    a_frame_that_many_wait_for_counts_once_also_in_a_successor,
    a_backlog_that_dies_with_its_client_is_counted,
    a_client_that_never_reads_its_answers_is_cut_off,
    a_blocked_log_stalls_nothing,
);

fn a_burst_waits_for_a_paused_reader(driver: &str) {
    let server = Server::start(driver);
    let (mut listener, mut sender) = (server.listener(&["/a"]), server.raw());
    (0..20_000).for_each(|n| sender.send("pub", "/a", &numbered(n, 100)));
    sender.sync();
    assert!(server.stats().outbound.queued > 10_000);
    assert!(listener.collect(|frame| number_in(frame.body)).into_iter().eq(0..20_000));
    assert_eq!(server.stats().outbound.queued_bytes, 0);
}

fn commands_and_fresh_values_outlive_a_flood_and_the_loss_is_told(driver: &str) {
    let server = Server::with(driver, &["--backlog-bytes", "1MiB"]);
    let mut stuck = Raw::connect(&server.socket, b"stuck");
    stuck.subscribe(&["/a"]);
    let (mut healthy, mut sender) = (server.listener(&["/a"]), server.raw());
    for n in 0..1000 {
        let method = if n % 50 == 0 { "set" } else { "pub" };
        sender.send(method, "/a", &numbered(n, 10_000));
        assert_eq!(number_in(healthy.receive().body), n);
    }
    sender.sync();
    assert!(server.stats().outbound.queued_bytes <= 1 << 20);
    let heard = stuck.collect(|frame| number_in(frame.body));
    assert!(heard.is_sorted() && heard.ends_with(&(950..1000).collect::<Vec<_>>()));
    assert!((0..1000).step_by(50).all(|command| heard.contains(&command)));

    let lost = 1000 - heard.len() as u64;
    let stats = server.stats();
    assert_eq!(
        (stats.outbound.shed.backlog_full, stats.clients[0].outbound.shed.total()),
        (lost, lost)
    );
    let stuck = format!("\"stuck\" (pid {})", std::process::id());
    server.logged(&format!("{stuck} has started losing messages"));
    server.logged(&format!("{stuck} is losing messages"));
    server.logged(&format!("{stuck} has stopped losing messages: {lost} were shed"));
}

fn the_largest_backlogs_give_way_first(driver: &str) {
    let server = Server::with(driver, &["--total-backlog-bytes", "6MiB"]);
    let (mut modest, _greedy) =
        (server.listener(&["/a/few"]), [(); 2].map(|()| server.listener(&["/a"])));
    let mut sender = server.raw();
    (0..2000).for_each(|n| {
        sender.send("pub", if n < 200 { "/a/few" } else { "/a/many" }, &numbered(n, 10_000))
    });
    sender.sync();
    let stats = server.stats();
    assert!(stats.total_backlog_bytes <= 6 << 20 && stats.clients[0].outbound.queued > 0);
    assert!(
        stats.clients[1..3].iter().all(|greedy| greedy.outbound.shed.total_backlog_full > 1000)
    );
    assert!(modest.collect(|frame| number_in(frame.body)).into_iter().eq(0..200));
    server.logged("all backlogs were full (--total-backlog-bytes)");
}

fn a_frame_that_many_wait_for_counts_once_also_in_a_successor(driver: &str) {
    let flags = ["--io", driver, "--total-backlog-bytes", "6MiB"];
    let mut server = Server::with(driver, &flags[2..]);
    let (mut stopped, mut sender) = ([(); 10].map(|()| server.listener(&["/a"])), server.raw());
    (0..500).for_each(|n| sender.send("pub", "/a", &numbered(n, 10_000)));
    sender.sync();
    let stats = server.stats();
    assert!(stats.outbound.queued_bytes > 30 << 20 && stats.total_backlog_bytes < 6 << 20);
    let new = crate::takeover::take_over(&mut server, &flags);
    assert_eq!(new.stats().total_backlog_bytes, stats.total_backlog_bytes);
    for listener in &mut stopped {
        assert!(listener.collect(|frame| number_in(frame.body)).into_iter().eq(0..500));
    }
    assert_eq!(new.stats().total_backlog_bytes, 0);
}

fn a_backlog_that_dies_with_its_client_is_counted(driver: &str) {
    let server = Server::start(driver);
    let (listener, mut sender) = (server.listener(&["/a"]), server.raw());
    (0..400).for_each(|_| sender.send("set", "/a", &[0; 10_000]));
    sender.sync();
    let queued = server.stats().outbound.queued;
    drop(listener);
    server.logged(&format!("closed-by-client; messages shed: {queued} as it had gone"));
    let outbound = server.stats().outbound;
    assert_eq!((outbound.shed.disconnected, outbound.queued_bytes), (queued, 0));
}

fn a_client_that_never_reads_its_answers_is_cut_off(driver: &str) {
    let server = Server::start(driver);
    let deaf = server.raw();
    let invalid = encode(frame("sub", "", &[&b"\x01\0\xff"[..], &[b'@'; 255]].concat()));
    assert!((0..100_000).any(|_| deaf.try_send(&invalid).is_err()));
    server.logged("is disconnected: unread-answers");
    server.logged("log lines were left out");
    assert!(server.log().lines().count() < 5000);
    server.assert_routes();
}

fn a_blocked_log_stalls_nothing(driver: &str) {
    let (_unread, full) = std::io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&full, true).unwrap();
    while rustix::io::write(&full, &[0; 512]).is_ok() {}
    rustix::io::ioctl_fionbio(&full, false).unwrap();
    let mut server = Server::custom(|socket| {
        let mut command =
            command(socket, &["--io", driver, "--workers", "1", "--log-level", "debug"]);
        command.stderr(Stdio::from(full));
        command
    });
    eventually("it listens", || Raw::dial(&server.socket).ok());
    (0..1500).for_each(|_| server.raw().send_packet(b"?"));
    server.assert_routes();
    server.signal(rustix::process::Signal::TERM);
    assert!(server.exit_status().success());
}
