//! The gateway as a service: its log, its signals, its counters and its manners in HTTP.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use fims_client::Message;
use fims_testkit::{Bus, Process};
use rustix::process::Signal;

use crate::{PATIENCE, Site, gateway_command};

fn exchange(address: &str, line: &str, body: &[u8]) -> String {
    let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let head =
        format!("{line} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n", body.len());
    stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

fn sample(site: &Site, name: &str) -> u64 {
    let metrics = exchange(&site.address, "GET /metrics", b"");
    let line = metrics.lines().find(|line| line.starts_with(name)).expect(&metrics);
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

#[test]
fn http_is_spoken_as_its_standard_says() {
    let (open, locked) = (Site::start(""), Site::start("--token-file token"));
    for path in ["/", "/health", "/metrics"] {
        let head = exchange(&open.address, &format!("HEAD {path}"), b"");
        assert!(head.contains(" 200 ") && head.ends_with("\r\n\r\n"), "{head}");
        assert!(
            head.contains("connection: close") && !head.contains("content-length: 0"),
            "{head}"
        );
        let refusal = exchange(&open.address, &format!("POST {path}"), &[0; 500_000]);
        assert!(refusal.contains(" 405 ") && refusal.contains("allow: GET, HEAD"), "{refusal}");
    }
    for path in ["/metrics", "/bus"] {
        let refusal = exchange(&locked.address, &format!("GET {path}"), b"");
        assert!(
            refusal.contains(" 401 ") && refusal.contains("www-authenticate: Bearer"),
            "{refusal}"
        );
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
fn neither_a_blocked_log_nor_a_hangup_stops_it() {
    let (bus, (mut reader, log)) = (Bus::start(), UnixStream::pair().unwrap());
    let filler = log.try_clone().unwrap();
    let mut command = gateway_command(&bus, "");
    let mut gateway = Process::spawn(command.stderr(std::os::fd::OwnedFd::from(log)));
    let mut lines =
        std::io::BufRead::lines(std::io::BufReader::new(&mut reader)).map(Result::unwrap);
    let address =
        lines.find_map(|line| Some(line.split_once("http://")?.1.replace('/', ""))).unwrap();
    while rustix::net::send(&filler, &[0; 512], rustix::net::SendFlags::DONTWAIT).is_ok() {}

    gateway.signal(Signal::HUP);
    assert!(exchange(&address, "GET /bus", b"").contains(" 401 "));
    assert!(exchange(&address, "GET /health", b"").contains(" 200 "));
    gateway.signal(Signal::TERM);
    assert!(gateway.exit_status().success());
}
