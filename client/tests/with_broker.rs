//! The client against our broker.

use std::time::Duration;

use fims_broker::{Broker, Config};
use fims_client::{Client, Error, Features, Message, Options};
use tempfile::TempDir;

const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));

struct Bus {
    broker: Broker,
    options: Options,
    _folder: TempDir,
}

impl Bus {
    fn start(max_message_size: usize) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut config = Config::default();
        (config.socket, config.max_message_size) =
            (folder.path().join("fims.socket"), max_message_size);
        let options = Options::new("test").socket(&config.socket);
        Self { broker: Broker::start(&config).unwrap(), options, _folder: folder }
    }

    fn client(&self, features: Features) -> Client {
        self.options.clone().features(features).connect().unwrap()
    }

    fn listener(&self, features: Features) -> Client {
        let mut client = self.client(features);
        client.subscribe(["/a"]).unwrap();
        client
    }
}

#[test]
fn a_reply_can_be_sent_from_a_borrowed_request() {
    let bus = Bus::start(2000);
    let (mut responder, mut caller) =
        (bus.listener(Features::empty()), bus.client(Features::empty()));
    caller.subscribe(["/me"]).unwrap();
    caller.send(&Message::new("get", "/a").replyto("/me").username("ops").body(b"\0\xff")).unwrap();
    let sender = responder.sender();
    let request = responder.receive(PATIENCE).unwrap();
    assert_eq!((request.process_name, request.username), (&b"test"[..], &b"ops"[..]));
    sender.send(&Message::new("set", request.replyto).body(request.body)).unwrap();
    assert_eq!(caller.receive(None).unwrap().body, b"\0\xff");
}

#[test]
fn what_cannot_be_sent_is_a_typed_error_and_nothing_leaves() {
    let bus = Bus::start(2000);
    for features in [Features::FLUSH, Features::FLUSH | Features::BATCH] {
        let (mut listener, mut client) = (bus.listener(Features::empty()), bus.client(features));
        assert_eq!(client.max_message_size(), 2000);
        let mut batch = client.sender().batch();
        let fits = [0; 2000 - 12 - "set/atest".len()];
        let mut error = |message: Message<'_>| batch.send(&message).unwrap_err();
        let too_long = error(Message::new("set", "/a").username(&[b'x'; 256]));
        assert!(matches!(too_long, Error::FieldTooLong(field) if field.field == "username"));
        let too_large = error(Message::new("set", "/ab").body(&fits));
        assert!(matches!(too_large, Error::MessageTooLarge { bytes: 2001, bytes_max: 2000 }));
        assert!(matches!(error(Message::new("", "/a")), Error::MissingField("method")));
        assert!(matches!(error(Message::new("set", "")), Error::MissingField("uri")));
        assert!(matches!(error(Message::new("submit", "/a")), Error::ReservedMethod));
        batch.send(&Message::new("set", "/a").body(&fits)).unwrap();
        client.flush().unwrap();
        assert_eq!(listener.receive(PATIENCE).unwrap().body.len(), fits.len());
    }
    let inbound = bus.broker.stats().inbound;
    assert_eq!((inbound.routed, inbound.unrouted, inbound.malformed), (2, 0, 0));
    assert!(matches!(Options::new("").connect(), Err(Error::MissingField("process name"))));
    assert!(matches!(Options::new([b'x'; 256]).connect(), Err(Error::FieldTooLong(_))));
}

#[test]
fn a_refusal_is_reported_in_the_brokers_words() {
    let bus = Bus::start(2000);
    let mut client = bus.client(Features::empty());
    assert!(
        matches!(client.subscribe(["a"]), Err(Error::Refused(text)) if text == "Invalid Uri: a")
    );
    assert!(matches!(client.subscribe(["/a"; 256]), Err(Error::Subscriptions(_))));
    assert!(matches!(client.flush(), Err(Error::NotGranted(Features::FLUSH))));
}

#[test]
fn a_receive_times_out_no_sooner_than_asked() {
    let bus = Bus::start(2000);
    for busy_poll in [Duration::ZERO, Duration::from_micros(300), Duration::from_secs(3600)] {
        let mut client = bus.options.clone().busy_poll(busy_poll).connect().unwrap();
        for timeout in [0, 1, 20_500].map(Duration::from_micros) {
            let started = std::time::Instant::now();
            assert!(matches!(client.receive(Some(timeout)), Err(Error::TimedOut)));
            assert!(started.elapsed() >= timeout);
        }
    }
}

#[test]
fn messages_that_precede_an_answer_are_kept_in_order() {
    let bus = Bus::start(100_000);
    let (mut listener, mut sender) =
        (bus.listener(Features::BATCH), bus.client(Features::BATCH | Features::FLUSH));
    for round in 0..3u8 {
        let mut batch = sender.sender().batch();
        (0..10)
            .for_each(|n| batch.send(&Message::new("pub", "/a").body(&[round * 10 + n])).unwrap());
        drop(batch);
        sender.flush().unwrap();
    }
    // Some are in the middle of a packet, some set aside, and some still in the socket.
    for n in 0..30 {
        assert_eq!(listener.receive(PATIENCE).unwrap().body, [n]);
        if n % 4 == 0 {
            listener.subscribe(["/a", "/b"]).unwrap();
        }
    }
}

#[test]
fn a_batch_waits_for_flush_and_keeps_order_across_sizes() {
    let bus = Bus::start(100_000);
    let (mut listener, mut sender) =
        (bus.listener(Features::empty()), bus.client(Features::BATCH | Features::FLUSH));
    let mut batch = sender.sender().batch();
    batch.send(&Message::new("pub", "/a")).unwrap();
    sender.flush().unwrap();
    assert_eq!(bus.broker.stats().inbound.routed, 0);
    let sizes = [10, 30_000, 30_000, 30_000, 20_000, 99_000, 5, 70_000, 1];
    sizes
        .iter()
        .for_each(|&size| batch.send(&Message::new("pub", "/a").body(&vec![0; size])).unwrap());
    batch.flush().unwrap();
    assert!(
        [0].iter()
            .chain(&sizes)
            .all(|&size| listener.receive(PATIENCE).unwrap().body.len() == size)
    );
}

#[test]
fn a_stopped_broker_shows_after_its_last_messages() {
    let bus = Bus::start(2000);
    let (mut listener, sender) = (bus.listener(Features::empty()), bus.client(Features::empty()));
    sender.send(&Message::new("pub", "/a")).unwrap();
    bus.broker.stop().unwrap();
    assert_eq!(listener.receive(PATIENCE).unwrap().uri, b"/a");
    assert!(matches!(listener.receive(PATIENCE), Err(Error::Disconnected)));
    assert!(matches!(sender.send(&Message::new("pub", "/a")), Err(Error::Disconnected)));
    assert!(matches!(bus.options.connect(), Err(Error::Connect { .. })));
}
