//! Two real workers on loom's threads, through every order of their locks and atomics. The
//! simulation covers what happens between calls; this covers what happens within them.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use fims_wire::subscription::{self, Subscription, extended};
use fims_wire::{Dialect, Frame};

use super::*;

#[derive(Default)]
struct Wire {
    bodies: Vec<String>,
    is_full: bool,
    has_hung_up: bool,
}

#[derive(Clone, Default)]
struct Fake(Arc<Mutex<Wire>>);

impl Transport for Fake {
    fn shut_down(&self) {}
    fn shut_down_input(&self) {}
    fn hung_up(sockets: &[&Self]) -> Vec<bool> {
        sockets.iter().map(|socket| socket.0.lock().unwrap().has_hung_up).collect()
    }
}

struct Recorder;

impl Writer<Fake> for Recorder {
    fn write(&mut self, socket: &Fake, packets: &Packets<'_>) -> Written {
        let mut wire = socket.0.lock().unwrap();
        if wire.is_full {
            return Written { packets: 0, stop: Some(Stop::Full) };
        }
        let frames =
            packets.iter().filter_map(|pieces| Frame::parse(&pieces[0], Dialect::Long).ok());
        wire.bodies.extend(frames.map(|frame| String::from_utf8_lossy(frame.body).into_owned()));
        Written { packets: packets.iter().len(), stop: None }
    }
}

/// A worker and the one connection that it reads, which has key 0.
struct Side {
    worker: Worker<Fake>,
    socket: Fake,
}

impl Side {
    fn new(bus: &Arc<Bus<Fake>>, index: usize) -> Self {
        let mut side = Self {
            worker: Worker::new(bus.clone(), index, Instant::now()),
            socket: Fake::default(),
        };
        side.worker.handle_accepted(&mut Recorder, side.socket.clone(), Credentials::default());
        let handshake =
            [&b"\x01\0\0\0\0\0\0\0"[..], b"name"].map(|bytes| Received { key: 0, bytes });
        side.worker.handle_packets(&mut Recorder, &handshake);
        side
    }

    fn send(&mut self, method: &str, uri: &str, body: &[u8]) {
        let mut bytes = Vec::new();
        let frame = Frame {
            method: method.as_bytes(),
            uri: uri.as_bytes(),
            process_name: b"p",
            body,
            ..Frame::default()
        };
        frame.append_to(&mut bytes, Dialect::Long).unwrap();
        self.worker.handle_packets(&mut Recorder, &[Received { key: 0, bytes: &bytes }]);
    }

    fn subscribe(&mut self, uris: &[&str]) {
        self.send(
            "sub",
            "",
            &subscription::encode(&uris.iter().map(Subscription::to).collect::<Vec<_>>()).unwrap(),
        );
    }

    fn actions(&mut self) -> Vec<Action<Fake>> {
        std::iter::from_fn(|| self.worker.poll_action()).collect()
    }

    /// Drains until this worker has no backlog to watch.
    fn drain(&mut self) {
        while let Some(action) = self.worker.poll_action() {
            if let Action::AwaitRoom { key, .. } = action {
                self.worker.handle_room(&mut Recorder, key);
            }
        }
    }

    fn heard(&self) -> Vec<String> {
        self.socket.0.lock().unwrap().bodies.clone()
    }
}

fn on_a_large_stack<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> loom::thread::JoinHandle<T> {
    loom::thread::Builder::new().stack_size(1 << 17).spawn(work).unwrap()
}

/// Runs `prepare`, then `first` and `second` at once, then `check`.
fn explore(
    prepare: fn(&mut Side, &mut Side),
    first: fn(&mut Side),
    second: fn(&mut Side),
    check: fn(&Bus<Fake>, &mut Side, &mut Side),
) {
    let settings = Settings { workers: 2, backlog_bytes: 300, ..Settings::default() };
    loom::model(move || {
        let scenario = on_a_large_stack(move || {
            let last_values = LastValues::new(vec!["/kept".into()], 1 << 20);
            let bus = Arc::new(Bus { last_values, ..Bus::new(settings) });
            let (mut zero, mut one) = (Side::new(&bus, 0), Side::new(&bus, 1));
            prepare(&mut zero, &mut one);
            let other = on_a_large_stack(move || {
                second(&mut one);
                one
            });
            first(&mut zero);
            check(&bus, &mut zero, &mut other.join().unwrap());
        });
        scenario.join().unwrap();
    });
}

#[test]
fn a_changing_subscription_misses_nothing_and_its_answer_comes_first() {
    explore(
        |listener, _| listener.subscribe(&["/a"]),
        |listener| listener.subscribe(&["/"]),
        |sender| {
            sender.send("pub", "/new", b"new");
            sender.send("pub", "/a", b"both");
        },
        |_, listener, _| {
            let heard = listener.heard()[1..].join(" ");
            assert!(
                ["SUCCESS new both", "SUCCESS both", "both SUCCESS"].contains(&&*heard),
                "{heard}"
            );
        },
    );
}

#[test]
fn a_pub_is_in_the_snapshot_or_after_it_and_never_both() {
    explore(
        |listener, sender| {
            listener.subscribe(&["/kept"]);
            sender.send("pub", "/kept", b"old");
        },
        |listener| {
            let list = [Subscription::to("/kept").with_last_values()];
            listener.send("sub+list", "", &extended::encode(&list).unwrap());
        },
        |sender| sender.send("pub", "/kept", b"new"),
        |_, listener, sender| {
            [&mut *listener, sender].into_iter().for_each(Side::drain);
            // Only the ages are digits, and their end is empty.
            let mut heard = listener.heard().split_off(2);
            heard.retain(|body| body.parse::<u64>().is_err());
            let heard = heard.join(",");
            assert!(["SUCCESS,old,,new", "new,SUCCESS,new,"].contains(&&*heard), "{heard}");
        },
    );
}

#[test]
fn subscriptions_on_two_workers_both_take_effect() {
    explore(
        |_, _| {},
        |zero| zero.subscribe(&["/a/0"]),
        |one| one.subscribe(&["/a/1"]),
        |_, zero, one| {
            zero.send("pub", "/a/1", b"to one");
            one.send("pub", "/a/0", b"to zero");
            assert_eq!(
                [zero.heard(), one.heard()],
                [["SUCCESS", "to zero"], ["SUCCESS", "to one"]]
            );
        },
    );
}

#[test]
fn a_backlog_always_has_a_drainer_and_keeps_its_order() {
    explore(
        |listener, _| {
            listener.socket.0.lock().unwrap().is_full = true;
            listener.subscribe(&["/a"]);
            listener.socket.0.lock().unwrap().is_full = false;
        },
        Side::drain,
        |sender| {
            sender.send("pub", "/a", b"1");
            sender.send("pub", "/a", b"2");
            sender.drain();
        },
        |bus, listener, _| {
            assert_eq!(listener.heard(), ["SUCCESS", "1", "2"]);
            assert_eq!(bus.backlog_bytes.load(types::sync::Ordering::Relaxed), 0);
        },
    );
}

#[test]
fn a_delivery_to_a_closing_client_is_counted_once() {
    explore(
        |listener, _| listener.subscribe(&["/a"]),
        |listener| listener.worker.handle_input_ended(&mut Recorder, 0, None),
        |sender| sender.send("pub", "/a", b"1"),
        |bus, listener, _| {
            let stats = stats(bus, Instant::now());
            assert!(stats.outbound.adds_up() && stats.outbound.deliveries == stats.inbound.routed);
            assert_eq!(stats.outbound.written as usize, listener.heard().len() - 1);
        },
    );
}

#[test]
fn a_held_sender_is_always_woken() {
    explore(
        |listener, sender| {
            listener.socket.0.lock().unwrap().is_full = true;
            listener.subscribe(&["/a"]);
            listener.socket.0.lock().unwrap().is_full = false;
            sender.send("sub+", "lossless", b"");
            sender.actions();
        },
        |listener| {
            if let Some(Action::AwaitRoom { key, .. }) = listener.actions().pop() {
                listener.worker.handle_room(&mut Recorder, key);
            }
        },
        |sender| sender.send("pub", "/a", &[b'x'; 200]),
        |_, listener, sender| {
            let is_held =
                sender.actions().iter().any(|action| matches!(action, Action::StopReading { .. }));
            let is_woken = listener
                .actions()
                .iter()
                .any(|action| matches!(action, Action::Wake { worker: 1 }));
            assert_eq!(is_held, is_woken);
        },
    );
}

#[test]
fn admission_is_woken_if_it_waits() {
    loom::model(|| {
        let peer = Arc::new(Peer::new(Fake::default(), Credentials::default(), 0, 0));
        let reader = peer.clone();
        let ending = loom::thread::spawn(move || reader.end_input());
        let waits = peer.await_input();
        assert_eq!(waits, ending.join().unwrap());
    });
}
