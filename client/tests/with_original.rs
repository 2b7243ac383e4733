//! The client against a scripted server that acts as the original does, or worse.

use std::os::fd::OwnedFd;
use std::time::Duration;

use fims_client::{Error, Features, Message, Options};
use fims_wire::{Dialect, Frame};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketType};

const GREETING: &[u8] = b"\x01\0\0\0\x80\x1a\x0e\0";
const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));

struct Script(OwnedFd);

impl Script {
    fn say(&self, packet: &[u8]) {
        net::send(&self.0, packet, SendFlags::NOSIGNAL).unwrap();
    }

    fn hear(&self) -> Vec<u8> {
        let mut buffer = [0; 1000];
        let (bytes, _) = net::recv(&self.0, &mut buffer, RecvFlags::empty()).unwrap();
        buffer[..bytes].to_vec()
    }

    fn shake_hands(&self) {
        self.say(GREETING);
        assert_eq!([self.hear(), self.hear()], [GREETING, b"test"]);
    }

    fn say_frame(&self, method: &[u8], body: &[u8]) {
        let mut packet = Vec::new();
        Frame { method, process_name: b"fims_server", body, ..Frame::default() }
            .append_to(&mut packet, Dialect::Long)
            .unwrap();
        self.say(&packet);
    }
}

fn play(server: impl FnOnce(Script) + Send, client: impl FnOnce(Options)) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("fims.socket");
    let listener = net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
    net::bind(&listener, &SocketAddrUnix::new(&path).unwrap()).unwrap();
    net::listen(&listener, 1).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| server(Script(net::accept(&listener).unwrap())));
        client(Options::new("test").socket(path));
    });
}

#[test]
fn without_the_extension_a_batch_is_a_frame_a_packet() {
    play(
        |server| {
            server.shake_hands();
            assert_eq!(Frame::parse(&server.hear(), Dialect::Long).unwrap().method, b"sub+");
            server.say_frame(b"", b"\xc8\xff the refusal may be encrypted");
            for body in [b"1", b"2"] {
                assert_eq!(Frame::parse(&server.hear(), Dialect::Long).unwrap().body, body);
            }
        },
        |options| {
            let client = options.features(Features::all()).connect().unwrap();
            assert!(client.features().is_empty());
            let mut batch = client.sender().batch();
            ["1", "2"]
                .iter()
                .for_each(|body| batch.send(&Message::new("pub", "/a").body(body)).unwrap());
        },
    );
}

#[test]
fn a_frame_cut_short_costs_only_itself() {
    play(
        |server| {
            server.shake_hands();
            server.say(b"\x03\x02\0\x01\0\0\0\0\x09\0\0\0pub/apcut");
            server.say_frame(b"sub+gap", b"many");
            server.say_frame(b"pub", b"whole");
        },
        |options| {
            let mut client = options.connect().unwrap();
            assert!(matches!(client.receive(PATIENCE), Err(Error::Malformed(_))));
            assert!(matches!(client.receive(PATIENCE), Err(Error::BadAnswer)));
            assert_eq!(client.receive(PATIENCE).unwrap().body, b"whole");
        },
    );
}

#[test]
fn a_late_answer_is_not_taken_for_the_next() {
    play(
        |server| {
            server.shake_hands();
            server.hear();
            server.hear();
            server.say_frame(b"", b"SUCCESS");
            server.say_frame(b"", b"Invalid Uri: second");
        },
        |options| {
            let mut client = options.answer_timeout(Duration::from_secs(1)).connect().unwrap();
            assert!(matches!(client.subscribe(["/first"]), Err(Error::TimedOut)));
            assert!(matches!(client.subscribe(["second"]), Err(Error::Refused(_))));
        },
    );
}

#[test]
fn a_failed_handshake_says_why() {
    type Server = fn(Script);
    let cases: [(Server, &str); 3] = [
        (|server| server.say(b"\x02\0\0\0\x80\x1a\x0e\0"), "does not speak fims layout 1"),
        (drop, "connection limit"),
        (|server| drop(server.hear()), "sent no greeting"),
    ];
    for (server, why) in cases {
        play(server, |options| {
            let error =
                options.answer_timeout(Duration::from_secs(1)).connect().unwrap_err().to_string();
            assert!(error.contains("fims.socket") && error.contains(why), "{error}");
        });
    }
}
