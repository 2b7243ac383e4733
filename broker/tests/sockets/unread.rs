//! Messages that have left the broker, and that no program has read yet.

use fims_wire::extension::{self, Moment, Terms};
use fims_wire::subscription::{Subscription, extended};
use fims_wire::{Dialect, Frame};

use crate::raw::{Raw, encode, frame, number_in, numbered};
use crate::server::Server;
use crate::takeover::take_over;

on_each_driver!(
    a_stopped_socket_lags_from_its_first_message_and_what_it_leaves_is_on_record,
    a_request_is_shed_at_its_deadline_and_terms_say_when_that_is,
    under_an_age_limit_a_stopped_socket_holds_little_and_a_reading_one_keeps_up,
    a_client_that_never_reads_its_notices_gets_their_number,
    a_member_that_hears_a_job_anyway_is_told_whose_it_is,
);

fn a_stopped_socket_lags_from_its_first_message_and_what_it_leaves_is_on_record(driver: &str) {
    let mut old = Server::start(driver);
    let (stopped, mut reading, mut sender) =
        (old.listener(&["/a"]), old.listener(&["/a"]), old.raw());
    (0..50).for_each(|_| sender.send("set", "/a", b"1"));
    sender.sync();
    assert_eq!(reading.uris_so_far().len(), 50);
    old.stats_when("one lags", |stats| stats.clients[0].lag_ms >= 300);
    let new = take_over(&mut old, &["--io", driver]);
    let stats = new.stats();
    assert!(stats.clients[0].lag_ms >= 300 && stats.clients[1].lag_ms == 0, "{stats:?}");
    drop((stopped, reading));
    new.logged("messages left unread: about 50");
    let stats = new.stats_when("both have left", |stats| stats.clients.len() == 2);
    assert_eq!(stats.outbound.unread, 50);
}

fn request(sender: &mut Raw, body: &[u8], deadline: u64) {
    let request = Frame { replyto: b"/me", ..frame("set", "/a", body) };
    let moment = &Moment(deadline).to_bytes();
    let ahead = Frame { method: extension::DEADLINE, body: moment, ..request };
    sender.send_packet(&[encode(ahead), encode(request)].concat());
}

fn a_request_is_shed_at_its_deadline_and_terms_say_when_that_is(driver: &str) {
    let mut old = Server::start(driver);
    let (mut full, mut told, mut sender) = (old.listener(&["/a", "/filler"]), old.raw(), old.raw());
    told.negotiate("expiry");
    told.subscribe(&["/a"]);
    old.fill_socket("/filler");
    let now = sender.negotiate("expiry").unwrap();
    let (soon, later) = (now + 1_500_000, now + 3_600_000_000);
    request(&mut sender, b"late", now);
    request(&mut sender, b"soon", soon);
    request(&mut sender, b"later", later);
    sender.send("set", "/a", b"never");
    sender.sync();
    let new = take_over(&mut old, &["--io", driver]);
    new.stats_when("the second is shed", |stats| stats.clients[0].outbound.shed.timed_out == 2);
    let bodies = full.collect(|it| (it.uri == b"/a").then(|| it.body.to_vec()));
    assert_eq!(bodies.into_iter().flatten().collect::<Vec<_>>(), [b"later", b"never"]);
    let describe = |it: Frame<'_>| match it.method {
        extension::TERMS => Terms::parse(it.body).unwrap().commands_expire_at.0.to_string(),
        _ => it.body.escape_ascii().to_string(),
    };
    let ending = format!("{later} later {} never", u64::MAX);
    let heard = told.collect(describe).join(" ");
    // On a very slow host the second has expired on arrival too.
    assert!([format!("{soon} soon {ending}"), ending].contains(&heard), "{heard}");
    assert_eq!(new.stats().clients[2].inbound.received, 6);
}

fn under_an_age_limit_a_stopped_socket_holds_little_and_a_reading_one_keeps_up(driver: &str) {
    let server = Server::with(driver, &["--command-age-max", "300ms"]);
    let (mut stopped, mut reading) = (server.listener(&["/a"]), server.listener(&["/b"]));
    let mut sender = server.raw();
    (0..1000).for_each(|_| sender.send("set", "/a", b"1"));
    sender.sync();
    server.stats_when("the rest is shed", |stats| stats.outbound.queued == 0);
    assert!((1..100).contains(&stopped.uris_so_far().len()));
    // Whatever their size, and though each burst is far over what a stopped reader is given.
    for bytes in [10, 10, 200_000] {
        let count = if bytes > 10 { 10 } else { 5000 };
        (0..count).for_each(|n| sender.send("pub", "/b", &numbered(n, bytes)));
        (0..count).for_each(|n| assert_eq!(number_in(reading.receive().body), n));
    }
}

fn a_client_that_never_reads_its_notices_gets_their_number(driver: &str) {
    let server = Server::with(driver, &["--total-backlog-bytes", "1MiB"]);
    let mut sender = server.raw();
    sender.negotiate("batch,no-responders,denied");
    let pair = ["/_bus/a", "/nobody"]
        .map(|uri| encode(Frame { replyto: b"/me", ..frame("get", uri, b"") }));
    let packet = pair.concat().repeat(1000);
    (0..40).for_each(|_| sender.send_packet(&packet));
    let stats = server.stats_when("all are read", |stats| stats.inbound.unrouted == 40_000);
    assert!(stats.clients[0].outbound.queued_bytes < 4096);
    let mut told = [0; 2];
    while told != [40_000; 2] {
        let notice = sender.receive();
        let count = if notice.uri.is_empty() { number_in(notice.body) } else { 1 };
        told[usize::from(notice.method == extension::DENIED)] += count;
    }
    sender.sync();
}

fn a_member_that_hears_a_job_anyway_is_told_whose_it_is(driver: &str) {
    let server = Server::start(driver);
    let list = [Subscription::to("/jobs").group("g"), Subscription::to("/").passive()];
    let mut members = [(); 3].map(|()| {
        let mut member = server.raw();
        member.negotiate("jobs");
        member.send("sub+list", "", &extended::encode(&list).unwrap());
        assert_eq!(member.receive().body, b"SUCCESS");
        member
    });
    let mut sender = server.raw();
    (0..30).for_each(|n| sender.send("set", "/jobs", &numbered(n, 1)));
    sender.sync();
    let mut done = Vec::new();
    for member in &mut members {
        let (mut is_its_own, before) = (true, done.len());
        for packet in member.collect(encode) {
            let frame = Frame::parse(&packet, Dialect::Long).unwrap();
            match frame.method {
                extension::TERMS => is_its_own = Terms::parse(frame.body) == Some(Terms::NONE),
                _ => done.extend(is_its_own.then(|| number_in(frame.body))),
            }
        }
        assert!(done.len() > before);
    }
    done.sort_unstable();
    assert!(done.into_iter().eq(0..30));
}
