//! One worker, turn by turn, where the time or the amount of work in a turn is the point.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fims_broker_logic::{Action, Bus, Credentials, Received, Rule, Settings, Worker};
use fims_wire::subscription::{self, Subscription};
use fims_wire::{Dialect, Frame};

use crate::client::encode;
use crate::driver::{FakeSocket, FakeWriter, Wire};

const MILLISECOND: Duration = Duration::from_millis(1);

struct Rig {
    bus: Arc<Bus<FakeSocket>>,
    worker: Worker<FakeSocket>,
    writer: FakeWriter,
    now: Instant,
}

impl Rig {
    #[expect(clippy::arc_with_non_send_sync, reason = "one thread plays every worker")]
    fn new() -> Self {
        let (bus, now) = (Arc::new(Bus::new(Settings::default())), Instant::now());
        Self { worker: Worker::new(bus.clone(), 0, now), bus, writer: FakeWriter::reliable(), now }
    }

    fn accept(&mut self) -> Rc<RefCell<Wire>> {
        let wire = Rc::new(RefCell::new(Wire { capacity: 10, ..Wire::default() }));
        self.worker.handle_accepted(
            &mut self.writer,
            FakeSocket::open(&wire),
            Credentials::default(),
        );
        wire
    }

    /// Gives the key too.
    fn connect(&mut self, frame: Frame<'_>) -> (Rc<RefCell<Wire>>, usize) {
        let (wire, packet) = (self.accept(), encode(frame, Dialect::Long));
        let Some(Action::StartReading { key, .. }) = self.worker.poll_action() else { panic!() };
        let packets = [&b"\x01\0\0\0\0\0\0\0"[..], b"name", &packet];
        self.worker.handle_packets(&mut self.writer, &packets.map(|bytes| Received { key, bytes }));
        (wire, key)
    }

    fn turn(&mut self) {
        self.now += MILLISECOND;
        self.worker.set_time(self.now);
        self.worker.handle_time(&mut self.writer);
    }
}

#[test]
fn a_newcomer_waits_a_second_in_all_however_many_close_unread_before_it() {
    let mut rig = Rig::new();
    let senders = [(); 4].map(|()| rig.connect(Frame { method: b"sub", ..Frame::default() }).0);
    let mut newcomers = Vec::new();
    for ms in 0..1400 {
        if let (Some(sender), 0) = (senders.get(ms / 100), ms % 100) {
            sender.borrow_mut().is_input_shut = true;
            newcomers.push((ms, rig.accept()));
        }
        for (since, newcomer) in &newcomers {
            assert_eq!(newcomer.borrow().written.is_empty(), ms - since < 1000, "{since} {ms}");
        }
        rig.turn();
    }
}

#[test]
fn a_crowd_that_leaves_at_once_is_taken_out_of_the_table_a_few_at_a_time() {
    let (mut rig, uris) = (Rig::new(), (0..255).map(|n| format!("/{n}")).collect::<Vec<_>>());
    let list =
        subscription::encode(&uris.iter().map(Subscription::to).collect::<Vec<_>>()).unwrap();
    let sub = Frame { method: b"sub", body: &list, ..Frame::default() };
    let crowd: Vec<_> = (0..100).map(|_| rig.connect(sub)).collect();
    crowd.iter().for_each(|&(_, key)| rig.worker.handle_input_ended(&mut rig.writer, key, None));
    // The table is the last to have each one's socket.
    let in_table = || crowd.iter().filter(|(wire, _)| wire.borrow().descriptors > 0).count();
    let mut before = crowd.len();
    while before > 0 {
        assert!((1..=2).contains(&(before - in_table())));
        before = in_table();
        assert!(before == 0 || rig.worker.deadline() == Some(rig.now));
        rig.turn();
    }
}

#[test]
fn a_client_that_piles_up_unread_answers_is_cut_off() {
    let refused = Frame { method: b"sub", ..Frame::default() };
    let (mut rig, packet) = (Rig::new(), encode(refused, Dialect::Long));
    let (wire, key) = rig.connect(refused);
    let asked = (0..100_000).take_while(|_| {
        rig.worker.handle_packets(&mut rig.writer, &[Received { key, bytes: &packet }]);
        !wire.borrow().is_output_shut
    });
    assert!((50_000..100_000).contains(&asked.count()));
}

#[test]
fn a_remembered_route_lets_nothing_past_the_access_rules() {
    let mut rig = Rig::new();
    let list = subscription::encode(&[Subscription::to("/a")]).unwrap();
    let (listener, _) = rig.connect(Frame { method: b"sub", body: &list, ..Frame::default() });
    let (_sender, key) = rig.connect(Frame { method: b"sub", ..Frame::default() });
    // The listener's subscription stays as it is, and so does the table.
    let allow = |rig: &mut Rig, method: &str| {
        let (all, methods) = (vec!["/".to_owned()], Some(vec![method.to_owned()]));
        let (subscribe, send) = (all.clone(), all);
        let rule = Rule { is_for_everyone: true, subscribe, send, methods, ..Rule::default() };
        rig.bus.access.replace(Some([rule].into_iter().collect()));
        rig.worker.handle_wake(&mut rig.writer);
    };
    let passes = |rig: &mut Rig, [method, replyto]: [&[u8]; 2]| {
        let frame = Frame { method, uri: b"/a", replyto, ..Frame::default() };
        let (packet, before) = (encode(frame, Dialect::Long), listener.borrow().written.len());
        rig.worker.handle_packets(&mut rig.writer, &[Received { key, bytes: &packet }]);
        listener.borrow().written.len() > before
    };
    let frames: [[&[u8]; 2]; 3] = [[b"set", b""], [b"get", b""], [b"set", b"/me"]];
    assert_eq!(frames.map(|frame| passes(&mut rig, frame)), [true; 3]);
    allow(&mut rig, "set");
    assert_eq!(frames.map(|frame| passes(&mut rig, frame)), [true, false, false]);
    allow(&mut rig, "get");
    assert_eq!(frames.map(|frame| passes(&mut rig, frame)), [false, true, false]);
}

#[test]
fn a_forked_client_is_gone_while_no_process_uses_it_and_misses_nothing() {
    let mut rig = Rig::new();
    let lists = ["/_bus/clients/name/2", "/a"]
        .map(|uri| subscription::encode(&[Subscription::to(uri)]).unwrap());
    let sub = |body| Frame { method: b"sub", body, ..Frame::default() };
    let (watcher, asker) = rig.connect(sub(&lists[0]));
    let (service, key) = rig.connect(Frame { method: b"sub+", uri: b"lane", ..Frame::default() });
    let send = |rig: &mut Rig, key, frame| {
        let bytes = &encode(frame, Dialect::Long);
        rig.worker.handle_packets(&mut rig.writer, &[Received { key, bytes }]);
    };
    let last = |wire: &RefCell<Wire>| {
        wire.borrow_mut().to_client.drain(..).next_back().unwrap().escape_ascii().to_string()
    };
    send(&mut rig, key, sub(&lists[1]));
    let set_user = |has_user| service.borrow_mut().lane.as_mut().unwrap().has_user = has_user;
    set_user(true);
    send(&mut rig, key, Frame { method: b"sub+users", ..Frame::default() });
    for (has_user, state, is_responder) in
        [(false, "down", "0"), (true, "up", "1"), (false, "down", "0")]
    {
        set_user(has_user);
        (0..250).for_each(|_| rig.turn());
        assert!(last(&watcher).contains(state));
        send(&mut rig, asker, Frame { method: b"sub+responder", uri: b"/a", ..Frame::default() });
        assert!(last(&watcher).ends_with(is_responder));
        send(
            &mut rig,
            asker,
            Frame { method: b"set", uri: b"/a", body: state.as_bytes(), ..Frame::default() },
        );
        assert!(last(&service).ends_with(state));
        assert_eq!(
            fims_broker_logic::stats(&rig.bus, rig.now).clients.len(),
            1 + usize::from(has_user)
        );
    }
    rig.worker.handle_input_ended(&mut rig.writer, key, Some(&std::io::Error::other("simulated")));
    assert!(watcher.borrow().to_client.is_empty());
}
