use fims_client::{Client, Error, Message, Subscription};
use fims_wire::legacy::Key;
use serde_json::{Value, json};

use super::{both_ways, connect, read, send_all, so_far};
use crate::raw::{Raw, list};
use crate::server::{PATIENCE, Server};

on_each_driver!(
    a_down_follows_the_clients_last_message_and_only_those_who_ask_hear_it,
    a_newcomer_learns_who_is_there_and_no_client_can_forge_it,
);

fn next(client: &mut Client) -> (String, Value) {
    let message = client.receive(Some(PATIENCE)).unwrap();
    (message.uri.escape_ascii().to_string(), serde_json::from_slice(message.body).unwrap())
}

fn a_down_follows_the_clients_last_message_and_only_those_who_ask_hear_it(driver: &str) {
    both_ways(driver, &[], |server, connect| {
        let (mut watcher, mut unaware) = (connect("watcher"), connect("unaware"));
        watcher.subscribe(["/_bus/clients/meter", "/a"]).unwrap();
        unaware.subscribe([Subscription::to("/").with_last_values(), "/*/clients".into()]).unwrap();
        let mut plain = server.listener(&["/_bus/clients/meter"]);
        let meter = connect("meter");
        (0..200).for_each(|n| meter.send(&Message::new("pub", "/a").body(&n.to_string())).unwrap());
        drop(meter);
        let (uri, pid) = ("/_bus/clients/meter/4", std::process::id());
        let uid = rustix::process::geteuid().as_raw();
        let mut body = json!({"state": "up", "name": "meter", "id": 4, "pid": pid, "uid": uid});
        assert_eq!(next(&mut watcher), (uri.into(), body.clone()));
        (0..200).for_each(|n| assert_eq!(next(&mut watcher).1, n));
        (body["state"], body["reason"]) = ("down".into(), "closed-by-client".into());
        assert_eq!(next(&mut watcher), (uri.into(), body));
        assert_eq!([(); 2].map(|()| plain.receive().uri.to_vec()), [uri.as_bytes(); 2]);
        assert_eq!(so_far(&mut unaware).len(), 200);
    });
}

fn a_newcomer_learns_who_is_there_and_no_client_can_forge_it(driver: &str) {
    both_ways(driver, &[], |_, connect| {
        let (mut forger, gone, mut watcher) = (connect("forger"), connect("gone"), connect("w"));
        watcher.subscribe(["/_bus"]).unwrap();
        drop(gone);
        assert_eq!(next(&mut watcher).1["state"], "down");
        for uri in ["/_bus/clients/forger/1", "_bus", "//_bus//x"] {
            send_all(&forger, &[&format!("pub {uri} forged")]);
            assert!(matches!(forger.receive(Some(PATIENCE)), Err(Error::Denied { .. })));
        }
        assert_eq!(forger.drop_last_values(["/", "/_bus"]).unwrap(), 0);
        assert_eq!(so_far(&mut watcher), [""; 0]);
        let there = read(&watcher, "/_bus/clients");
        let uris: Vec<_> = there.iter().map(|line| line.split(' ').nth(1).unwrap()).collect();
        assert_eq!(uris, ["/_bus/clients/forger/1", "/_bus/clients/w/3"]);
    });
}

#[test]
fn any_name_makes_one_safe_segment() {
    let server = Server::with("auto", &["--max-message-size", "1KiB"]);
    let mut watcher = connect(&server, "watcher", false);
    watcher.subscribe(["/_bus/clients"]).unwrap();
    for (name, segment) in [
        (&b"site.ctl-2"[..], "site.ctl-2"),
        (b"/usr/bin/a b", "_usr_bin_a_b"),
        (b"..", "__"),
        (b"*", "_"),
        (b"\"\n\xff", "___n_xff"),
        (&[0xff; 255], &"_xff".repeat(32)),
    ] {
        drop(Raw::connect(&server.socket, name));
        for _ in ["up", "down"] {
            let (uri, body) = next(&mut watcher);
            assert_eq!(uri, format!("/_bus/clients/{segment}/{}", body["id"]));
        }
    }
}

#[test]
fn it_is_encrypted_with_the_legacy_key_and_plain_for_a_sealing_client() {
    let folder = fims_testkit::Folder::default();
    let path = folder.legacy_key_file();
    let key = Key::from_file_contents(&std::fs::read(&path).unwrap());
    let keyed = Server::with("auto", &["--legacy-key-file", path.to_str().unwrap(), "--retain=/"]);
    let mut plain = keyed.raw();
    plain.send("sub", "", &key.encrypt(&list(&["/_bus"])));
    assert_eq!(key.decrypt(plain.receive().body).unwrap(), b"SUCCESS");
    let client = keyed.options.clone().legacy_key_file(&path).connect().unwrap();
    assert!(key.decrypt(plain.receive().body).unwrap().starts_with(br#"{"state":"up""#));
    send_all(&client, &["pub /a/b 1"]);
    assert_eq!(read(&client, "/*/b"), ["last /a/b 1"]);

    let server = Server::start("auto");
    let mut sealing = server.sealing().connect().unwrap();
    sealing.subscribe([Subscription::to("/_bus").with_last_values(), "/a".into()]).unwrap();
    let imposter = Raw::connect(&server.socket, b"fims_server");
    imposter.send("pub", "/a", b"{}");
    assert_eq!([(); 2].map(|()| next(&mut sealing).1["id"].clone()), [1, 2]);
    assert!(matches!(sealing.receive(Some(PATIENCE)), Err(Error::BadSeal { .. })));
}
