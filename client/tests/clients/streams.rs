//! What only the async client has: a stream for each subscription, and cancellation.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::mpsc;
use std::task::Poll;
use std::time::Duration;

use fims_client::{Error, Features, Message, Subscription};

use crate::PATIENCE;
use crate::bus;
use crate::subject::{Kind, Runtime, assert_fails, publish};

on_each_client!(async:
    receives_cancelled_at_random_lose_nothing,
    anything_else_can_be_cancelled_too,
    each_stream_gets_what_matches_it_and_dropping_one_unsubscribes,
    a_stream_can_have_several_subscriptions_and_change_them,
    a_forgotten_stream_delays_no_other_and_is_told_its_loss,
    a_stream_that_is_not_awaited_holds_a_lossless_sender_back,
    a_stream_that_is_not_awaited_does_not_hide_a_restart,
    handles_that_outlive_their_runtime_are_disconnected,
);

/// Drops the future if it is not ready after this many wake-ups or turns of the runtime.
async fn cancelled_after<T>(turns: usize, future: impl Future<Output = T>) -> Option<T> {
    let mut future = pin!(future);
    for _ in 0..turns {
        if let Poll::Ready(result) = poll_fn(|context| future.as_mut().poll(context).into()).await {
            return Some(result);
        }
        tokio::task::yield_now().await;
    }
    None
}

fn receives_cancelled_at_random_lose_nothing(kind: Kind) {
    let (bus, runtime) = (bus::start(), Runtime::new(kind));
    let (client, sender) = (runtime.connect(&bus.options).unwrap(), bus.client());
    let (order, orders) = mpsc::channel::<u32>();
    let sending = std::thread::spawn(move || {
        let send =
            |number: u32| sender.send(&Message::new("pub", "/a").body(&number.to_le_bytes()));
        orders.into_iter().try_for_each(send).unwrap()
    });
    runtime.block_on(async {
        let mut stream = client.subscribe("/a").await.unwrap();
        let mut random = fastrand::Rng::with_seed(5);
        let (mut cancelled, mut sent, mut received) = (0, 0, 0u32);
        while cancelled < 100_000 || received < sent {
            // Few are in flight, so that most receives really wait, and race with an arrival.
            if cancelled < 100_000 && sent - received < 4 && random.bool() {
                order.send(sent).unwrap();
                sent += 1;
            }
            let next = match random.u8(..16) {
                0 if received < sent => {
                    tokio::time::timeout(Duration::from_micros(1), stream.receive()).await.ok()
                }
                _ => cancelled_after(random.usize(1..4), stream.receive()).await,
            };
            match next {
                Some(message) => {
                    assert_eq!(message.unwrap().unwrap().body(), received.to_le_bytes());
                    received += 1;
                }
                None => cancelled += 1,
            }
        }
        assert!(received > 100, "only {received} messages met the cancellations");
    });
    drop(order);
    sending.join().unwrap();
}

fn anything_else_can_be_cancelled_too(kind: Kind) {
    let (bus, runtime) = (bus::start(), Runtime::new(kind));
    let (client, mut listener) = (runtime.connect(&bus.options).unwrap(), bus.listener("/a"));
    let mut sent = Vec::new();
    let mut random = fastrand::Rng::with_seed(5);
    bus.while_stopped(|| {
        runtime.block_on(async {
            for number in 0..60 {
                let body = vec![number; 90_000];
                let message = Message::new("pub", "/a").body(&body);
                sent.extend(cancelled_after(3, client.send(&message)).await.map(|_| number));
            }
            assert!(cancelled_after(3, client.subscribe("/b")).await.is_none());
        })
    });
    runtime.block_on(async {
        for round in 0..300 {
            let turns = random.usize(1..20);
            cancelled_after(turns, client.subscribe(&format!("/b/{round}"))).await;
            cancelled_after(turns, client.request(&Message::new("get", "/c"), PATIENCE)).await;
            cancelled_after(turns, client.flush()).await;
        }
        let nobody = client.request(&Message::new("get", "/c"), PATIENCE).await;
        assert_fails!(nobody, Error::NoResponders { .. });
        client.send(&Message::new("pub", "/a").body(&[255])).await.unwrap();
        client.flush().await.unwrap();
    });
    assert!((1..60).contains(&sent.len()));
    for number in sent.into_iter().chain([255]) {
        assert!(listener.receive(Some(PATIENCE)).unwrap().body.iter().all(|&byte| byte == number));
    }
    // The listener's, and the one for replies.
    let stats = bus.stats();
    assert_eq!(stats.clients.iter().map(|client| client.subscriptions).sum::<usize>(), 2);
}

fn each_stream_gets_what_matches_it_and_dropping_one_unsubscribes(kind: Kind) {
    let (bus, runtime) = (bus::start(), Runtime::new(kind));
    let (client, sender) = (runtime.connect(&bus.options).unwrap(), bus.client());
    runtime.block_on(async {
        let mut streams = Vec::new();
        for subscription in
            ["/a".into(), "/a".into(), "/a/b".into(), Subscription::to("/a").pub_only()]
        {
            streams.push(client.subscribe(subscription).await.unwrap());
        }
        drop(streams.remove(0));
        for (method, uri, body) in
            [("set", "a//b/", "1"), ("pub", "/a/bc", "2"), ("set", "/a", "3")]
        {
            sender.send(&Message::new(method, uri).body(body)).unwrap();
        }
        sender.flush().unwrap();
        for (mut stream, expected) in streams.into_iter().zip(["123", "1", "2"]) {
            stream.unsubscribe().await.unwrap();
            let mut heard = Vec::new();
            while let Some(message) = stream.receive().await {
                heard.extend_from_slice(message.unwrap().body());
            }
            assert_eq!(heard, expected.as_bytes());
        }
        drop(client.subscribe("/a").await.unwrap());
        client.flush().await.unwrap();
    });
    assert_fails!(sender.request(&Message::new("get", "/a"), PATIENCE), Error::NoResponders { .. });
}

fn a_stream_can_have_several_subscriptions_and_change_them(kind: Kind) {
    let (bus, runtime) = (bus::start(), Runtime::new(kind));
    let (client, sender) = (runtime.connect(&bus.options).unwrap(), bus.client());
    let send_all = || ["/a/b", "/c", "/d"].map(|uri| publish(&sender, uri, uri));
    runtime.block_on(async {
        let _everything = client.subscribe("/").await.unwrap();
        let mut stream = client.subscribe_all(["/a", "/a/b", "/c"]).await.unwrap();
        send_all();
        stream.resubscribe(["/c", "/d"]).await.unwrap();
        assert_fails!(stream.resubscribe(["/a", "bad"]).await, Error::Refused(_));
        send_all();
        stream.unsubscribe().await.unwrap();
        let mut heard = Vec::new();
        while let Some(message) = stream.receive().await {
            heard.extend_from_slice(message.unwrap().body());
        }
        assert_eq!(heard, b"/a/b/c/c/d");
    });
}

fn a_forgotten_stream_delays_no_other_and_is_told_its_loss(kind: Kind) {
    let (bus, runtime) = (bus::start(), Runtime::new(kind));
    let (client, sender) = (runtime.connect(&bus.options).unwrap(), bus.client());
    runtime.block_on(async {
        let mut forgotten = client.subscribe("/a").await.unwrap();
        let mut attended = client.subscribe("/a").await.unwrap();
        for number in 0..800u64 {
            publish(&sender, "/a", number.to_le_bytes().repeat(12_000));
            assert!(attended.receive().await.unwrap().is_ok());
        }
        let Some(Err(Error::Gap { shed })) = forgotten.receive().await else { panic!("no gap") };
        for number in shed..800 {
            assert_eq!(
                forgotten.receive().await.unwrap().unwrap().body()[..8],
                number.to_le_bytes()
            );
        }
    });
}

fn a_stream_that_is_not_awaited_holds_a_lossless_sender_back(kind: Kind) {
    let (bus, runtime) = (bus::start(), Runtime::new(kind));
    let client = runtime.connect(&bus.options).unwrap();
    let sender = runtime.connect(&bus.with(Features::LOSSLESS)).unwrap();
    runtime.block_on(async {
        let mut stream = client.subscribe("/a").await.unwrap();
        // More than the backlog and the lanes can take together.
        let (count, sent) = (200u64, Cell::new(0));
        let sending = async {
            for number in 0..count {
                let body = number.to_le_bytes().repeat(12_000);
                sender.send(&Message::new("pub", "/a").body(&body)).await.unwrap();
                sent.set(number + 1);
            }
        };
        let receiving = async {
            // A hold gives no event. It shows as a standstill.
            let mut before = 0;
            while before < 40 || before < sent.get() {
                before = sent.get();
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            assert!(sent.get() < count, "the sender was never held back");
            for number in 0..count {
                let next = stream.receive().await.unwrap().unwrap();
                assert_eq!(next.body()[..8], number.to_le_bytes());
            }
        };
        tokio::join!(sending, receiving);
    });
}

fn a_stream_that_is_not_awaited_does_not_hide_a_restart(kind: Kind) {
    let (mut bus, runtime) = (bus::start(), Runtime::new(kind));
    let (client, sender) = (runtime.connect(&bus.options).unwrap(), bus.client());
    runtime.block_on(async {
        let _stream = client.subscribe("/a").await.unwrap();
        for _ in 0..3 {
            publish(&sender, "/a", vec![0; 96_000]);
        }
        bus.kill();
        while client.send(&Message::new("pub", "/b")).await.is_ok() {}
        bus::restart(&mut bus);
        client.wait_until_connected(PATIENCE).await.unwrap();
    });
}

fn handles_that_outlive_their_runtime_are_disconnected(kind: Kind) {
    let (bus, runtime) = (bus::start(), Runtime::new(kind));
    let client = runtime.connect(&bus.options).unwrap();
    let mut stream = runtime.block_on(client.subscribe("/a")).unwrap();
    drop(runtime);
    Runtime::new(Kind::Tokio).block_on(async {
        assert_fails!(client.send(&Message::new("pub", "/a")).await, Error::Disconnected);
        assert_fails!(stream.receive().await.unwrap(), Error::Disconnected);
        assert!(stream.receive().await.is_none());
    });
}
