//! Requests and their replies.

use fims_client::Message;
use rustix::process::Signal;

use crate::host::{Host, next, send};
use crate::nats::Nats;
use crate::{PATIENCE, Process, both_ways, selector, subscribed, until};

fn three_hosts(nats: &Nats) -> [Host; 3] {
    let hosts = [(); 3].map(|()| Host::join(nats, &both_ways("'/site'")));
    hosts.iter().for_each(|host| host.await_import(nats, "/site"));
    hosts
}

#[test]
fn fims_send_gets_its_reply_from_fims_echo_on_any_other_host() {
    let nats = Nats::start("");
    let hosts = three_hosts(&nats);
    let _echoes = [0, 1, 2].map(|index| {
        let echo = Process::start(&mut hosts[index].tool(&format!("fims_echo -u /site/{index}")));
        hosts[index].bus.wait_until_subscribed(echo.pid().as_raw_pid().unsigned_abs());
        echo
    });
    for (from, to) in [(0, 1), (1, 0), (2, 0), (1, 2)] {
        let output = hosts[from]
            .tool(&format!("fims_send -m get -u /site/{to} -r /me from-{from}"))
            .output();
        assert_eq!(String::from_utf8(output.unwrap().stdout).unwrap(), format!("from-{from}\n"));
    }
}

#[test]
fn two_hosts_use_one_replyto_at_once() {
    let nats = Nats::start("");
    let [first, second, server] = three_hosts(&nats);
    let mut responder = server.bus.listener("/site/soc");
    let mut callers = [&first, &second].map(|host| host.bus.listener("/me"));
    for (caller, name) in callers.iter().zip(["first", "second"]) {
        caller.send(&Message::new("get", "/site/soc").replyto("/me").username(name)).unwrap();
    }
    let requests = [(); 2].map(|()| next(&mut responder));
    assert_ne!(requests[0].frame().replyto, requests[1].frame().replyto);
    for part in ["one", "two"] {
        for request in requests.iter().rev() {
            responder.send(&Message::reply_to(&request.frame()).unwrap().body(part)).unwrap();
        }
    }
    for (caller, name) in callers.iter_mut().zip(["first", "second"]) {
        for part in ["one", "two"] {
            let reply = next(caller);
            let heard = [reply.method(), reply.uri(), reply.frame().username, reply.body()];
            assert_eq!(heard, ["set", "/me", name, part].map(str::as_bytes));
        }
    }
}

#[test]
fn a_sealed_request_gets_its_reply_across_hosts() {
    let nats = Nats::start("");
    let [near, _bystander, far] = three_hosts(&nats);
    let (mut responder, mut plain) =
        (subscribed(&far.bus.sealing(), "/site/soc"), nats.client(">"));
    let caller = near.bus.sealing().connect().unwrap();
    let pending =
        caller.start_request(&Message::new("get", "/site/soc").body("question"), PATIENCE).unwrap();
    let request = responder.receive(Some(PATIENCE)).unwrap();
    assert_eq!(request.body, b"question");
    request.reply("reply").unwrap();
    assert_eq!(pending.wait().unwrap().body(), b"reply");
    assert!(
        [(); 2].map(|()| plain.receive()).iter().all(|one| one.payload.starts_with(b"\xf5FIM"))
    );
}

#[test]
fn a_sealed_replyto_that_another_host_awaits_is_not_shared() {
    let nats = Nats::start("");
    let [first, second, server] = three_hosts(&nats);
    let mut responder = subscribed(&server.bus.sealing(), "/site/soc");
    let [mut first, second] =
        [&first, &second].map(|host| subscribed(&host.bus.sealing(), "/_reply/me"));
    let request = Message::new("get", "/site/soc").replyto("/_reply/me");
    first.send(&request).unwrap();
    let heard = next(&mut responder);
    second.send(&request).unwrap();
    server.await_loss("import", "sealed", 1);
    responder.send(&Message::reply_to(&heard.frame()).unwrap().body("yours")).unwrap();
    assert_eq!(next(&mut first).body(), b"yours");
}

#[test]
fn plain_nats_clients_ask_and_reply_through_a_mount_point() {
    let nats = Nats::start("");
    let host = Host::join(&nats, &format!("mount = '/alpha'\n{}", both_ways("'/site'")));
    let (mut local, mut plain) = (host.bus.listener("/site"), nats.client("fims.alpha.site.price"));
    let pending = local.start_request(&Message::new("get", "/site/price"), PATIENCE).unwrap();
    // It replies with the request's headers, as some clients do.
    let request = plain.receive();
    let headers: Vec<_> =
        request.headers.iter().map(|(name, value)| format!("{name}: {value}")).collect();
    plain.publish(&request.reply, &headers.iter().map(String::as_str).collect::<Vec<_>>(), "12");
    let reply = pending.wait().unwrap();
    assert_eq!(
        [reply.method(), reply.frame().process_name, reply.body()],
        [&b"set"[..], b"nats", b"12"]
    );

    let mut plain = nats.client("my.inbox");
    plain.publish("fims.alpha.site.soc my.inbox", &[], "");
    let request = local.receive(Some(PATIENCE)).unwrap();
    assert_eq!([request.method, request.uri], [&b"get"[..], b"/site/soc"]);
    request.reply("87").unwrap();
    assert_eq!(plain.receive().payload, b"87");
}

#[test]
fn local_replies_stay_local_even_if_everything_is_exported() {
    let nats = Nats::start("");
    let host = Host::join(&nats, &selector("export", "'/'"));
    let (sender, mut plain) = (host.bus.client(), nats.client(">"));
    send(&sender, "set", "/_reply/somebody/1", "private");
    send(&sender, "set", "/end", "");
    assert_eq!(plain.receive().subject, "fims.end");
}

#[test]
fn routes_expire_and_late_replies_are_counted() {
    let nats = Nats::start("");
    let [near, far] = Host::pair(&nats, "reply_timeout = '50ms'");
    let (caller, mut responder, mut plain) =
        (near.bus.client(), far.bus.listener("/a"), nats.client("fims.a"));
    caller.send(&Message::new("get", "/a").replyto("/me")).unwrap();
    let request = next(&mut responder);
    until("it is counted", || [near.unanswered("export"), far.unanswered("import")] == [1, 1]);
    responder.send(&Message::reply_to(&request.frame()).unwrap()).unwrap();
    far.await_loss("export", "late_reply", 1);
    let inbox = plain.receive().reply;
    plain.publish(&inbox, &[], "");
    near.await_loss("import", "late_reply", 1);
}

#[test]
fn a_request_that_nobody_imports_is_counted_but_not_as_lost() {
    let nats = Nats::start("");
    let mut host = Host::join(&nats, &selector("export", "'/a'"));
    host.bus.client().send(&Message::new("get", "/a").replyto("/me")).unwrap();
    until("it is counted", || host.unanswered("export") == 1);
    host.gateway.signal(Signal::TERM);
    assert!(host.gateway.wait().1.contains("exported 1, imported 0 and lost 0"));
}
