//! Servers for many callers, and servers that restart.

use fims_client::Message;
use fims_client::flow::{Listener, ListenerLimits};
use futures_util::future::join_all;
use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;

use crate::*;

fn limits(change: impl FnOnce(&mut ListenerLimits)) -> ListenerLimits {
    let mut limits = ListenerLimits::default();
    change(&mut limits);
    limits
}

async fn listen(options: &Options, limits: ListenerLimits) -> Listener {
    Listener::fims(&Client::connect(options).await.unwrap(), "/svc", limits).await.unwrap()
}

async fn accept(listener: &mut Listener) -> Flow {
    Flow::new(listener.accept().await.unwrap().unwrap())
}

async fn turned_away(listener: &mut Listener) -> String {
    listener.accept().await.unwrap().unwrap_err().to_string()
}

/// Fails on any notice, such as of a gap.
async fn echo_one(flow: &Flow) {
    let (call, responder) = message(flow).await;
    respond(responder, text_of(&call)).await;
}

async fn is_echoed(flow: &Flow, content: &str) -> bool {
    text_of(&start(flow, content).await.unwrap().wait().await.unwrap()) == content
}

/// Makes a call that the listener takes for a new peer, and gives its end of that flow.
async fn first_call(caller: &Flow, listener: &mut Listener) -> Flow {
    let serving = async {
        let flow = accept(listener).await;
        echo_one(&flow).await;
        flow
    };
    let (is_echoed, flow) = tokio::join!(is_echoed(caller, "first"), serving);
    assert!(is_echoed);
    flow
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_callers_each_get_their_own_responses() {
    let bus = Bus::start();
    let mut listener = listen(&bus.sealing(), ListenerLimits::default()).await;
    let server = tokio::spawn(async move {
        let mut flows = Vec::new();
        for _ in 0..1000 {
            let flow = accept(&mut listener).await;
            flows.push(tokio::spawn(async move {
                for _ in 0..3 {
                    echo_one(&flow).await;
                }
                assert!(flow.receive().await.is_none());
            }));
        }
        join_all(flows).await.into_iter().for_each(Result::unwrap);
    });
    let clients =
        join_all((0..50).map(|_| async { Client::connect(&bus.sealing()).await.unwrap() })).await;
    let caller = async |n: usize| {
        let transport = Transport::fims(&clients[n % 50], &format!("/caller/{n}"), "/svc").await;
        let flow = Flow::new(transport.unwrap());
        for round in 0..3 {
            assert!(is_echoed(&flow, &format!("{n} {round}")).await);
        }
    };
    bounded(async {
        join_all((0..1000).map(caller)).await;
        server.await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_one_to_one_transport_ignores_other_peers() {
    let bus = Bus::start();
    let server = Flow::new(end(&bus.options, "/svc", "/a").await);
    let stranger = Client::connect(&bus.options).await.unwrap();
    for method in ["post", "del"] {
        let body = by_hand(Header::default(), "stranger");
        stranger.send(&Message::new(method, "/svc").replyto("/b").body(&body)).await.unwrap();
    }
    stranger.flush().await.unwrap();
    let caller = Flow::new(end(&bus.options, "/a", "/svc").await);
    assert!(tokio::join!(is_echoed(&caller, "own"), echo_one(&server)).0);
}

#[tokio::test]
async fn a_caller_carries_on_after_a_restart_and_only_true_gaps_are_told() {
    let bus = Bus::start();
    let mut listener = listen(&bus.options, ListenerLimits::default()).await;
    let caller = Flow::new(end(&bus.options, "/a", "/svc").await);
    let old = first_call(&caller, &mut listener).await;
    let cut_short = start(&caller, "").await.unwrap();
    let _held = message(&old).await;
    drop(listener);
    assert!(matches!(cut_short.wait().await, Err(Error::Unreachable)));
    assert!(old.receive().await.is_none());

    let mut listener = listen(&bus.options, ListenerLimits::default()).await;
    let call = start(&caller, "again").await.unwrap();
    let new = accept(&mut listener).await;
    assert!(matches!(notice(&new).await, Error::Gap { missed: 1 }));
    echo_one(&new).await;
    call.wait().await.unwrap();
    // With all its calls answered, neither side's successor has missed anything.
    assert!(matches!(notice(&caller).await, Error::Unreachable));
    drop(new);
    assert!(matches!(notice(&caller).await, Error::Unreachable));
    let newest = first_call(&caller, &mut listener).await;
    let successor = Flow::new(end(&bus.options, "/a", "/svc").await);
    assert!(tokio::join!(is_echoed(&successor, "new"), echo_one(&newest)).0);
    send(&newest, "no gap before this").await.unwrap();
    message(&successor).await;
}

#[tokio::test]
async fn peers_are_limited_and_one_that_is_idle_or_gone_makes_room() {
    let bus = Bus::start();
    let mut listener = listen(&bus.options, limits(|limits| limits.peers = 1)).await;
    let client = Client::connect(&bus.options).await.unwrap();
    let first = Flow::new(Transport::fims(&client, "/a", "/svc").await.unwrap());
    let second = Flow::new(end(&bus.options, "/b", "/svc").await);
    let served = first_call(&first, &mut listener).await;
    assert!(matches!(start(&second, "").await.unwrap().wait().await, Err(Error::Unreachable)));
    assert!(turned_away(&mut listener).await.ends_with("at \"/b\": there are too many peers"));
    client.send(&Message::new("get", "/svc").replyto("/me")).await.unwrap();
    assert!(turned_away(&mut listener).await.ends_with("it is no flow"));
    client.close();
    while send(&served, "are you there?").await.is_ok() {
        tokio::task::yield_now().await;
    }
    start(&second, "").await.map(drop).unwrap();
    accept(&mut listener).await;

    let bus = Bus::start();
    let mut listener =
        listen(&bus.options, limits(|it| it.idle = Duration::from_millis(500))).await;
    let caller = Flow::new(end(&bus.options, "/a", "/svc").await);
    for _ in 0..2 {
        assert!(first_call(&caller, &mut listener).await.receive().await.is_none());
        assert!(matches!(notice(&caller).await, Error::Unreachable));
    }
}

#[tokio::test]
async fn a_peer_that_is_not_read_holds_up_no_other_and_is_told_its_loss() {
    let bus = Bus::start();
    let mut listener = listen(&bus.options, ListenerLimits::default()).await;
    let client = Client::connect(&bus.with(fims_client::Features::LOSSLESS)).await.unwrap();
    let flow = async |uri| Flow::new(Transport::fims(&client, uri, "/svc").await.unwrap());
    let (flooder, other) = (flow("/a").await, flow("/b").await);
    for _ in 0..100 {
        send(&flooder, &"x".repeat(100_000)).await.unwrap();
    }
    let unread = listener.accept().await.unwrap().unwrap();
    first_call(&other, &mut listener).await;
    let (unread, mut kept) = (Flow::new(unread), 0);
    let shed = loop {
        match unread.receive().await.unwrap() {
            Ok(_) => kept += 1,
            Err(notice) => break notice,
        }
    };
    assert!(matches!(shed, Error::Overflow { shed } if kept + shed == 100 && kept < 50));
}

#[tokio::test]
async fn a_websocket_listener_checks_origins_and_is_held_up_by_no_handshake() {
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, origins) = (socket.local_addr().unwrap(), ["https://hmi.example/"]);
    let mut listener = Listener::websocket(socket, &origins, limits(|limits| limits.peers = 2));
    let (url, _silent) =
        (format!("ws://{address}"), std::net::TcpStream::connect(address).unwrap());
    let open_from = async |origin: &str| {
        let mut request = url.as_str().into_client_request().unwrap();
        request.headers_mut().insert("origin", origin.parse().unwrap());
        tokio_tungstenite::connect_async(request)
            .await
            .map(|(socket, _)| Transport::websocket(socket))
    };
    for origin in ["https://hmi.example.evil", "http://hmi.example", "null"] {
        assert!(open_from(origin).await.unwrap_err().to_string().contains("403"));
        assert!(turned_away(&mut listener).await.ends_with(&format!("{origin} is not allowed")));
    }
    let page = Flow::new(open_from("https://HMI.example").await.unwrap());
    let _served = first_call(&page, &mut listener).await;
    let program = Flow::new(Transport::connect_websocket(&url, None).await.unwrap());
    let served = first_call(&program, &mut listener).await;
    assert!(
        Transport::connect_websocket(&url, None).await.unwrap_err().to_string().contains("503")
    );
    drop((program, served));
    bounded(async { while Transport::connect_websocket(&url, None).await.is_err() {} }).await;
}

#[tokio::test]
async fn a_websocket_listener_sends_without_delay() {
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = socket.local_addr().unwrap();
    let mut listener = Listener::websocket(socket, &[], ListenerLimits::default());
    let caller =
        Flow::new(Transport::connect_websocket(&format!("ws://{address}"), None).await.unwrap());
    let _served = first_call(&caller, &mut listener).await;
    // The listener's socket can be reached only as one of this process's descriptors.
    let process = pidfd_open(getpid(), PidfdFlags::empty()).unwrap();
    let numbers = std::fs::read_dir("/proc/self/fd")
        .unwrap()
        .filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
    let copy = |number| pidfd_getfd(&process, number, PidfdGetfdFlags::empty()).ok();
    let mut sockets = numbers.filter_map(copy).map(std::net::TcpStream::from);
    let accepted =
        sockets.find(|it| it.local_addr().ok() == Some(address) && it.peer_addr().is_ok());
    assert!(accepted.unwrap().nodelay().unwrap());
}
