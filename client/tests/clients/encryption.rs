//! Sealed bodies, and the original's encryption.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use fims_client::{Client, Error, Features, Frame, Message, OpenError, Options};
use fims_testkit::subscribed;
use fims_wire::seal::{Keys, OVERHEAD_BYTES, Opener};

use crate::PATIENCE;
use crate::bus::{self, Bus, MESSAGE_BYTES_MAX};
use crate::subject::{Kind, assert_fails, either, gather, publish};

on_each_client!(
    sealed_bodies_arrive_plain_and_a_keyless_subscriber_gets_the_ciphertext,
    a_bad_body_is_refused_and_the_client_carries_on,
    a_forged_reply_does_not_keep_the_true_one_out,
    a_command_is_accepted_once_also_after_a_reconnection,
    a_command_from_before_the_start_is_refused_unless_it_has_no_time,
    each_reply_counts_once,
    keys_can_be_rotated,
    a_bad_key_file_or_two_kinds_of_key_stop_it_from_starting,
    a_legacy_bus_works_and_a_wrong_key_is_named,
);

fn key(digit: char) -> String {
    digit.to_string().repeat(64) + "\n"
}

fn keyed(bus: &Bus, digits: &str) -> Options {
    let file = bus.folder.file(digits, digits.chars().map(key).collect::<String>());
    bus.with(Features::BATCH).key_file(file)
}

fn sealed_bodies_arrive_plain_and_a_keyless_subscriber_gets_the_ciphertext(kind: Kind) {
    let bus = bus::start();
    let (mut listener, mut keyless) = (kind.listener(&keyed(&bus, "1"), "/a"), bus.listener("/a"));
    let sender = kind.connect(&keyed(&bus, "1"));
    assert_eq!(sender.max_message_size(), MESSAGE_BYTES_MAX - OVERHEAD_BYTES);
    let largest = "x".repeat(sender.max_message_size() - 12 - "pub/atest".len());
    assert_fails!(sender.publish("/ab", &largest), Error::MessageTooLarge { .. });
    let bodies = ["a secret", "", &largest];
    bodies.iter().for_each(|body| sender.publish("/a", body).unwrap());
    sender.send_batch(&bodies.map(|body| Message::new("pub", "/a").body(body))).unwrap();

    // Only the sender's very bytes would open.
    let mut opener = Opener::new(&Keys::parse(key('1').as_bytes()).unwrap());
    for body in bodies.iter().chain(&bodies) {
        assert_eq!(&listener.text(), body);
        let sealed = keyless.receive(Some(PATIENCE)).unwrap();
        assert!(sealed.body.len() == body.len() + OVERHEAD_BYTES && sealed.uri == b"/a");
        assert!(!sealed.body.windows(8).any(|part| part == b"a secret" || part == b"xxxxxxxx"));
        assert_eq!(opener.open(*sealed).unwrap().body, body.as_bytes());
    }
}

fn a_bad_body_is_refused_and_the_client_carries_on(kind: Kind) {
    let bus = bus::start();
    let (mut listener, mut thief) = (kind.listener(&keyed(&bus, "1"), "/a"), bus.listener("/b"));
    let honest = keyed(&bus, "1").connect().unwrap();
    publish(&honest, "/b", "open the breaker");
    let stolen = thief.receive(Some(PATIENCE)).unwrap().body.to_vec();
    publish(&thief, "/a", "plain");
    publish(&thief, "/a", "");
    publish(&thief, "/a", stolen);
    publish(&keyed(&bus, "2").connect().unwrap(), "/a", "wrongly keyed");
    publish(&honest, "/a", "sound");

    let mut cause = || match listener.receive() {
        Err(Error::BadSeal { cause, uri, .. }) if uri == b"/a" => cause,
        other => panic!("{other:?}"),
    };
    assert_eq!(
        [cause(), cause(), cause()],
        [OpenError::NotSealed, OpenError::NotSealed, OpenError::Altered]
    );
    assert!(matches!(cause(), OpenError::UnknownKey(_)));
    assert_eq!(listener.text(), "sound");
}

fn a_forged_reply_does_not_keep_the_true_one_out(kind: Kind) {
    let bus = bus::start();
    let (caller, mut forger) = (kind.connect(&keyed(&bus, "1")), bus.listener("/a"));
    let mut honest = subscribed(&keyed(&bus, "1"), "/a/true");
    assert!(honest.is_keyed() && !forger.is_keyed());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..2 {
                forger.receive(Some(PATIENCE)).unwrap().reply("forged").unwrap();
            }
            forger.flush().unwrap();
            honest.receive(Some(PATIENCE)).unwrap().reply("true").unwrap();
        });
        let only_forged = caller.get("/a", Duration::from_secs(2));
        assert_fails!(only_forged, Error::BadSeal { cause: OpenError::NotSealed, .. });
        assert_eq!(caller.get("/a/true", PATIENCE).unwrap().body(), b"true");
    });
}

/// Sends a frame again as it was heard, which needs no key.
fn repeat(thief: &Client, frame: Frame<'_>) {
    let message = Message::new(frame.method, frame.uri).replyto(frame.replyto).body(frame.body);
    thief.send(&message.process_name(frame.process_name).username(frame.username)).unwrap();
    thief.flush().unwrap();
}

fn a_command_is_accepted_once_also_after_a_reconnection(kind: Kind) {
    let mut bus = bus::start();
    let (mut service, mut thief) = (kind.listener(&keyed(&bus, "1"), "/a"), bus.listener("/a"));
    let honest = keyed(&bus, "1").connect().unwrap();
    let recorded = ["set", "get", "del", "pub"].map(|method| {
        honest.send(&Message::new(method, "/a").body(method)).unwrap();
        assert_eq!(service.text(), method);
        thief.receive(Some(PATIENCE)).unwrap().to_owned_frame()
    });
    for is_after_a_restart in [false, true] {
        if is_after_a_restart {
            bus::restart(&mut bus);
            while !matches!(service.receive(), Err(Error::Reconnected)) {}
        }
        let thief = bus.client();
        recorded.iter().for_each(|recorded| repeat(&thief, recorded.frame()));
        // A wait makes the blocking client open them in another place than a receive does.
        either!(service, flush()).unwrap();
        for _ in 0..3 {
            assert_fails!(service.receive(), Error::BadSeal { cause: OpenError::Repeated, .. });
        }
        assert_eq!(service.text(), "pub");
    }
}

fn a_command_from_before_the_start_is_refused_unless_it_has_no_time(kind: Kind) {
    // The manual's example, and the same command as it was sealed on 1 January 2024.
    let [with_no_time, old] = [
        "f546494d01e75f9101000102030405060708090a0b0c0d0e0f0201000005029a90dc8ce98461d2f645e3fe111a97bc",
        "f546494d01e75f910108090a0b0c0d0e0ff554310005b4f7030201000006130224f7156927be31497b7be718f3b597",
    ]
    .map(|body| hex::decode(body).unwrap());
    let bus = bus::start();
    let key = bus.folder.file("example", hex::encode(Vec::from_iter(0xe0..=0xff)));
    let mut service = kind.listener(&bus.options.clone().key_file(key), "/site");
    for body in [&old, &with_no_time, &with_no_time] {
        let (method, uri, replyto) = (b"set", b"/site/soc", b"/me");
        let (process_name, username) = (b"fims_send", b"ops");
        repeat(&bus.client(), Frame { method, uri, replyto, process_name, username, body });
    }
    assert_fails!(service.receive(), Error::BadSeal { cause: OpenError::TooOld, .. });
    assert_eq!(service.text(), "87");
    assert_fails!(service.receive(), Error::BadSeal { cause: OpenError::Repeated, .. });
}

fn each_reply_counts_once(kind: Kind) {
    let bus = bus::start();
    let (caller, mut thief) = (kind.connect(&keyed(&bus, "1")), bus.listener("/_reply"));
    let mut service = subscribed(&keyed(&bus, "1"), "/a");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            service.receive(Some(PATIENCE)).unwrap().reply("87").unwrap();
            let reply = thief.receive(Some(PATIENCE)).unwrap().to_owned_frame();
            repeat(&thief, reply.frame());
        });
        let replies: Result<Vec<_>, _> =
            gather!(caller, request_all(&Message::new("get", "/a"), PATIENCE, Some(2)));
        assert_fails!(replies, Error::BadSeal { cause: OpenError::Repeated, .. });
    });
}

fn keys_can_be_rotated(kind: Kind) {
    let bus = bus::start();
    for (before, after) in [("1", "12"), ("12", "21"), ("21", "2")] {
        let [mut old, mut new] =
            [before, after].map(|keys| kind.listener(&keyed(&bus, keys), "/a"));
        old.publish("/a", "old").unwrap();
        new.publish("/a", "new").unwrap();
        assert_eq!([new.text(), old.text()], ["old", "new"]);
    }
}

fn a_bad_key_file_or_two_kinds_of_key_stop_it_from_starting(kind: Kind) {
    let bus = bus::start();
    let refusal = |options: Options| kind.try_connect(&options).err().unwrap().to_string();
    let exposed = bus.folder.file("exposed", key('1'));
    std::fs::set_permissions(&exposed, PermissionsExt::from_mode(0o644)).unwrap();
    let cases = [
        (exposed, "every user can read it; run: chmod o= /"),
        (bus.folder.file("short", "1234"), "short: line 1 has 4 characters"),
        (bus.folder.file("short", "1234").with_extension("absent"), "No such file"),
        ("/dev/zero".into(), "over 4096 bytes"),
    ];
    for (path, cause) in cases {
        assert!(refusal(bus.options.clone().key_file(path)).contains(cause), "{cause}");
    }
    assert!(refusal(bus.options.clone().legacy_key_file("/")).contains("Is a directory"));
    let both = keyed(&bus, "1").legacy_key_file(bus.folder.file("legacy", "key"));
    assert_fails!(kind.try_connect(&both), Error::BothKeys { .. });
}

fn a_legacy_bus_works_and_a_wrong_key_is_named(kind: Kind) {
    let mut bus = bus::start();
    let with =
        |bus: &Bus, key: &str| bus.with(Features::BATCH).legacy_key_file(bus.folder.file(key, key));
    let mismatch = |options: &Options| kind.connect(options).add("/a").unwrap_err().to_string();
    assert!(mismatch(&with(&bus, "right")).contains("the broker none"));
    bus::restart_with_legacy_key(&mut bus, "right");
    assert!(mismatch(&with(&bus, "wrong")).contains("the broker has another"));
    assert!(mismatch(&bus.options).contains("this client has none"));

    let mut listener = kind.listener(&with(&bus, "right"), "/a");
    assert_fails!(listener.add("b"), Error::Refused(text) if text.starts_with("Invalid Uri: b"));
    assert_fails!(listener.get("/nobody", PATIENCE), Error::NoResponders { .. });
    publish(&bus.client(), "/a", "plain");
    let bodies = ["", "sixteen bytes...", "87"];
    let messages = bodies.map(|body| Message::new("pub", "/a").body(body));
    kind.connect(&with(&bus, "right")).send_batch(&messages).unwrap();
    assert_fails!(listener.receive(), Error::BadLegacyBody { .. });
    assert_eq!(bodies.map(|_| listener.text()), bodies);
}
