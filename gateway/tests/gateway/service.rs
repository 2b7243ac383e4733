//! The gateway as a service: its log, its signals, its counters and its manners in HTTP.

use std::io::{BufRead, BufReader};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use fims_client::Message;
use fims_testkit::{Bus, PATIENCE, Process, until};
use rustix::process::Signal;

use crate::{LOCAL, Site, exchange, gateway_command};

fn sample(site: &Site, name: &str) -> u64 {
    site.sample(name) as u64
}

#[test]
fn http_is_spoken_as_its_standard_says() {
    let (open, locked) = (Site::start(""), Site::start("--token-file token"));
    for path in ["/", "/health", "/metrics"] {
        let head = exchange(&open.address, &format!("HEAD {path}"), LOCAL, b"");
        assert!(head.contains(" 200 ") && head.ends_with("\r\n\r\n"), "{head}");
        assert!(head.contains("connection: close") && !head.contains("-length: 0"), "{head}");
        let refusal = exchange(&open.address, &format!("POST {path}"), LOCAL, &[0; 500_000]);
        assert!(refusal.contains(" 405 ") && refusal.contains("allow: GET, HEAD"), "{refusal}");
    }
    for path in ["/metrics", "/bus"] {
        let refusal = locked.get(path, LOCAL);
        assert!(refusal.contains(" 401 "), "{refusal}");
        assert!(refusal.contains("www-authenticate: Bearer"), "{refusal}");
    }
}

#[test]
fn counters_start_at_0_never_fall_and_outlast_the_broker() {
    let mut site = Site::start("");
    assert_eq!(sample(&site, "fims_disconnects_total{reason=\"bad-lane\"}"), 0);
    let [first, second] = [(); 2].map(|()| site.bus.client());
    let frames_after_sending = |client: &fims_client::Client| {
        client.send(&Message::new("pub", "/a")).and_then(|()| client.flush()).unwrap();
        sample(&site, "fims_client_frames_total{name=\"test\"")
    };
    let before = frames_after_sending(&first);
    drop(first);
    site.bus.stats_when("it has left", |stats| {
        stats.clients.iter().filter(|it| it.name == "test").count() == 1
    });
    assert_eq!((frames_after_sending(&second), sample(&site, "fims_broker_up")), (before + 2, 1));
    site.bus.stop();
    assert_eq!((sample(&site, "fims_broker_up"), sample(&site, "fims_gateway_peers")), (0, 0));
}

#[test]
fn what_a_client_has_not_read_shows_as_lag_and_then_as_expired_or_unread() {
    let site = Site::start("");
    let (mut reader, sender) = (site.bus.listener("/a"), site.bus.client());
    let stale = Message::new("set", "/a").deadline(Instant::now() + Duration::from_secs(1));
    for message in [stale, Message::new("pub", "/a"), Message::new("pub", "/a")] {
        sender.send(&message).unwrap();
    }
    until("it lags", || site.sample("fims_client_lag_seconds{name=\"test\"") > 1.0);
    while reader.receive(Some(PATIENCE)).is_err() {}
    until("it is counted", || sample(&site, "fims_client_expired_total{name=\"test\"") == 1);
    drop(reader);
    until("it is counted", || sample(&site, "fims_unread_total") == 1);
    assert_eq!(sample(&site, "fims_expired_total"), 1);
}

#[test]
fn neither_a_blocked_log_nor_a_hangup_stops_it() {
    let (bus, (mut reader, log)) = (Bus::start(), UnixStream::pair().unwrap());
    let filler = log.try_clone().unwrap();
    let mut command = gateway_command(&bus, "");
    let mut gateway = Process::spawn(command.stderr(std::os::fd::OwnedFd::from(log)));
    let mut lines = BufReader::new(&mut reader).lines().map(Result::unwrap);
    let address =
        lines.find_map(|line| Some(line.split_once("http://")?.1.replace('/', ""))).unwrap();
    while rustix::net::send(&filler, &[0; 512], rustix::net::SendFlags::DONTWAIT).is_ok() {}

    gateway.signal(Signal::HUP);
    assert!(exchange(&address, "GET /bus", LOCAL, b"").contains(" 401 "));
    assert!(exchange(&address, "GET /health", LOCAL, b"").contains(" 200 "));
    gateway.signal(Signal::TERM);
    assert!(gateway.exit_status().success());
}
