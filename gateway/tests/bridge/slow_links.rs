//! A link that moves bytes is alive.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use crate::host::{Host, next, send};
use crate::nats::Nats;
use crate::{both_ways, file, until};

/// Some 900 KB take longer than a silent server is given.
const BYTES_PER_SECOND: f64 = 100_000.0;

fn carry(mut from: TcpStream, mut to: TcpStream, delay: Duration) {
    let (sender, on_the_way) = mpsc::sync_channel(16);
    thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(bytes @ 1..) = from.read(&mut buffer)
            && sender.send((Instant::now() + delay, buffer[..bytes].to_vec())).is_ok()
        {
            thread::sleep(Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND));
        }
    });
    thread::spawn(move || {
        on_the_way.iter().try_for_each(|(due, bytes)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)
        })
    });
}

/// A host behind a link that is slow in both directions. `top` begins its file.
fn behind_slow_link(nats: &Nats, round_trip: Duration, top: &str) -> Host {
    let (link, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), nats.address.clone());
    let file = file(&format!("{top}\n{}", both_ways("'/a'")), link.local_addr().unwrap());
    thread::spawn(move || {
        for near in link.incoming().map(Result::unwrap) {
            let Ok(far) = TcpStream::connect(&server) else { return };
            carry(near.try_clone().unwrap(), far.try_clone().unwrap(), round_trip / 2);
            carry(far, near, round_trip / 2);
        }
    });
    let host = Host::start(&file);
    host.gateway.logged("is connected to NATS");
    host
}

#[test]
fn a_slow_link_is_kept_under_many_exports_one_large_export_and_one_large_import() {
    let servers = [(); 3].map(|()| Nats::start("write_deadline: \"60s\""));
    let [many, large, importing] =
        servers.each_ref().map(|nats| behind_slow_link(nats, Duration::ZERO, ""));
    let senders = [&many, &large].map(|host| host.bus.client());
    let (mut listener, mut plain) = (importing.bus.listener("/a"), servers[2].client("none"));
    (0..110).for_each(|_| send(&senders[0], "set", "/a", &"x".repeat(8000)));
    let bytes = senders[1].max_message_size().min(900_000) - 1000;
    send(&senders[1], "set", "/a", &"x".repeat(bytes));
    plain.publish("fims.a", &[], vec![0; bytes]);
    assert_eq!(next(&mut listener).body().len(), bytes);
    many.gateway.logged("exports lag by");
    until("all have crossed", || (many.exported(), large.exported()) == (110, 1));
    for host in [many, large, importing] {
        assert_eq!((host.metric("connections_total"), host.metric("unconfirmed_total")), (1, 0));
    }
}

#[test]
fn a_link_with_a_round_trip_of_seconds_is_used() {
    let nats = Nats::start("");
    let host = behind_slow_link(&nats, Duration::from_secs(2), "");
    host.await_import(&nats, "/a");
    assert_eq!(host.metric("connections_total"), 1);
}

#[test]
fn a_plain_clients_command_goes_stale_behind_a_backlog() {
    let nats = Nats::start("");
    let host = behind_slow_link(&nats, Duration::ZERO, "stale_after = '1s'");
    let (mut listener, mut plain) = (host.bus.listener("/a/x"), nats.client("none"));
    (0..400).for_each(|_| plain.publish("fims.a.bulk", &[], [0; 1000]));
    plain.publish("fims.a.x", &["Fims-Method: set"], "");
    plain.publish("fims.a.x", &[], "");
    assert_eq!(next(&mut listener).method(), b"pub");
    host.await_loss("import", "stale", 1);
}

#[test]
fn a_backlog_of_exports_shows_as_lag() {
    let nats = Nats::start("");
    let host = behind_slow_link(&nats, Duration::ZERO, "");
    let sender = host.bus.client();
    (0..25).for_each(|_| send(&sender, "pub", "/a", &"x".repeat(8000)));
    until("it lags", || host.metric("lag_seconds") >= 1);
    until("it has caught up", || host.exported() == 25 && host.metric("lag_seconds") == 0);
}
