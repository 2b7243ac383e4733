//! A link that moves bytes is alive.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use crate::host::{Host, next, send};
use crate::nats::Nats;
use crate::{both_ways, until};

/// Some 900 KB take longer than a silent server is given.
const BYTES_PER_SECOND: f64 = 100_000.0;

/// A host behind a link that is slow in both directions.
fn behind_slow_link(nats: &Nats) -> Host {
    let carry = |mut from: TcpStream, mut to: TcpStream| {
        let mut buffer = [0; 4096];
        while let Ok(bytes @ 1..) = from.read(&mut buffer)
            && to.write_all(&buffer[..bytes]).is_ok()
        {
            thread::sleep(Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND));
        }
    };
    let (link, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), nats.address.clone());
    let file = format!("{}[nats]\nservers = ['{}']", both_ways("'/a'"), link.local_addr().unwrap());
    thread::spawn(move || {
        for near in link.incoming().map(Result::unwrap) {
            let Ok(far) = TcpStream::connect(&server) else { return };
            let (near_too, far_too) = (near.try_clone().unwrap(), far.try_clone().unwrap());
            thread::spawn(move || carry(near, far));
            thread::spawn(move || carry(far_too, near_too));
        }
    });
    let host = Host::start(&file);
    host.gateway.logged("is connected to NATS");
    host
}

#[test]
fn a_slow_link_is_kept_under_many_exports_one_large_export_and_one_large_import() {
    let servers = [(); 3].map(|()| Nats::start("write_deadline: \"60s\""));
    let [many, large, importing] = servers.each_ref().map(behind_slow_link);
    let senders = [&many, &large].map(|host| host.bus.client());
    let (mut listener, mut plain) = (importing.bus.listener("/a"), servers[2].client("none"));
    (0..110).for_each(|_| send(&senders[0], "set", "/a", &"x".repeat(8000)));
    let bytes = senders[1].max_message_size().min(900_000) - 1000;
    send(&senders[1], "set", "/a", &"x".repeat(bytes));
    plain.publish("fims.a", &[], vec![0; bytes]);
    assert_eq!(next(&mut listener).body().len(), bytes);
    until("all have crossed", || (many.exported(), large.exported()) == (110, 1));
    for host in [many, large, importing] {
        assert_eq!((host.metric("connections_total"), host.metric("unconfirmed_total")), (1, 0));
    }
}
