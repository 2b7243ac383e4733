//! One suite for the flow layer, over every transport.

mod listeners;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fims_client::Options;
use fims_client::asynchronous::Client;
use fims_client::flow::{
    Delivery, Error, Flow, Header, Limits, Outgoing, PendingCall, Received, Responder, Response,
    Seq, Status, Trace, Transport,
};
use fims_testkit::{Bus, PATIENCE};
use fims_wire::envelope::{self, Form};
use flatbuffers::FlatBufferBuilder;
use futures_util::{SinkExt, StreamExt};
use tokio::net::TcpListener;

macro_rules! on_each_transport {
    ($($test:ident),* $(,)?) => {
        on_each_transport!(@one channel, Transport::channel(), $($test),*);
        on_each_transport!(@one websocket, websocket().await, $($test),*);
        on_each_transport!(@bus fims, false, $($test),*);
        on_each_transport!(@bus sealed_fims, true, $($test),*);
    };
    (@one $module:ident, $pair:expr, $($test:ident),*) => {
        mod $module {
            use super::*;
            $(#[tokio::test] async fn $test() { bounded(super::$test($pair)).await })*
        }
    };
    (@bus $module:ident, $is_sealed:literal, $($test:ident),*) => {
        mod $module {
            use super::*;
            $(#[tokio::test] async fn $test() {
                let bus = Bus::start();
                let options = if $is_sealed { bus.sealing() } else { bus.options.clone() };
                let pair = [end(&options, "/a", "/b").await, end(&options, "/b", "/a").await];
                bounded(super::$test(pair)).await
            })*
        }
    };
}

on_each_transport!(
    both_forms_share_one_queue_in_order,
    either_peer_calls_and_responses_come_in_any_order,
    a_failure_has_its_status_and_reason,
    a_dropped_responder_fails_the_call_at_once,
    a_late_or_forged_response_is_discarded,
    waiting_calls_are_bounded,
    closing_fails_waiting_calls_and_ends_the_queue_after_what_came,
    gaps_and_repeats_are_reported,
    a_bad_buffer_costs_only_itself,
    a_response_continues_its_requests_trace,
    the_message_is_a_view_into_the_received_buffer,
    a_full_queue_loses_nothing_unless_a_response_is_awaited,
);

async fn bounded(test: impl Future<Output = ()>) {
    tokio::time::timeout(PATIENCE, test).await.expect("it hangs");
}

async fn websocket() -> [Transport; 2] {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("ws://{}", listener.local_addr().unwrap());
    let accept =
        async { tokio_tungstenite::accept_async(listener.accept().await.unwrap().0).await };
    let (client, server) = tokio::join!(Transport::connect_websocket(&url, None), accept);
    [client.unwrap(), Transport::websocket(server.unwrap())]
}

async fn end(options: &Options, own_uri: &str, peer_uri: &str) -> Transport {
    Transport::fims(&Client::connect(options).await.unwrap(), own_uri, peer_uri).await.unwrap()
}

fn text<'a, 'b>(builder: &'a mut FlatBufferBuilder<'b>, text: &str) -> Outgoing<'a, 'b> {
    let root = builder.create_string(text);
    Outgoing::new(builder, root, *b"TEXT")
}

fn text_of(delivery: &Delivery) -> &str {
    assert_eq!(delivery.identifier(), Some(*b"TEXT"));
    flatbuffers::root::<&str>(&delivery.message).unwrap()
}

async fn send(flow: &Flow, content: &str) -> Result<(), Error> {
    flow.send(text(&mut FlatBufferBuilder::new(), content)).await
}

async fn start(flow: &Flow, content: &str) -> Result<PendingCall, Error> {
    flow.start_call(text(&mut FlatBufferBuilder::new(), content), PATIENCE).await
}

async fn respond(responder: Option<Responder>, content: &str) {
    responder.unwrap().respond(text(&mut FlatBufferBuilder::new(), content)).await.unwrap();
}

async fn message(flow: &Flow) -> (Delivery, Option<Responder>) {
    match flow.receive().await {
        Some(Ok(Received::Message(delivery, responder))) => (delivery, responder),
        other => panic!("{other:?}"),
    }
}

async fn notice(flow: &Flow) -> Error {
    flow.receive().await.unwrap().unwrap_err()
}

fn by_hand(header: Header, content: &str) -> Bytes {
    let mut builder = FlatBufferBuilder::new();
    let root = builder.create_string(content);
    let message = envelope::nest(&mut builder, root, *b"TEXT");
    Bytes::copy_from_slice(envelope::finish(&mut builder, &header, Some(message)))
}

fn limited(transport: Transport, change: impl FnOnce(&mut Limits)) -> Flow {
    let mut limits = Limits::default();
    change(&mut limits);
    Flow::with_limits(transport, limits)
}

async fn both_forms_share_one_queue_in_order(pair: [Transport; 2]) {
    let ([near, far], mut builder) = (pair.map(Flow::new), FlatBufferBuilder::new());
    near.send(text(&mut builder, "first")).await.unwrap();
    near.send_raw(&b"\xff\0\0\0MINE and untouched"[..]).await.unwrap();
    assert!(matches!(
        near.send_raw(by_hand(Header::default(), "")).await,
        Err(Error::ReservedIdentifier)
    ));
    assert!(matches!(near.send_raw(&b"short"[..]).await, Err(Error::Invalid(_))));
    near.send(text(&mut builder, "last")).await.unwrap();

    let (first, None) = message(&far).await else { panic!("it is no call") };
    let Some(Ok(Received::Raw { identifier, buffer })) = far.receive().await else { panic!() };
    assert_eq!((&identifier, &buffer[..]), (b"MINE", &b"\xff\0\0\0MINE and untouched"[..]));
    let (last, _) = message(&far).await;
    assert_eq!([text_of(&first), text_of(&last)], ["first", "last"]);
    let [first, last] = [first, last].map(|delivery| delivery.header.seq.unwrap());
    assert_eq!((first.number, last.number, first.stream), (0, 1, last.stream));
    assert!(first.queued_ns > 1 << 60 && first.sent_ns > 1 << 60);
}

async fn either_peer_calls_and_responses_come_in_any_order(pair: [Transport; 2]) {
    let [near, far] = pair.map(Flow::new);
    for (caller, callee) in [(&near, &far), (&far, &near)] {
        let (mut calls, mut held) = (Vec::new(), Vec::new());
        for number in 0..200 {
            calls.push(start(caller, &number.to_string()).await.unwrap());
            held.push(message(callee).await);
        }
        let mut keys: Vec<_> =
            held.iter().map(|(call, _)| call.header.response_requested.unwrap()).collect();
        keys.sort_unstable();
        assert!(keys.windows(2).all(|pair| pair[1] - pair[0] > 1 << 64), "the keys can be guessed");
        for (call, responder) in held.into_iter().rev() {
            respond(responder, &format!("re {}", text_of(&call))).await;
        }
        for (number, call) in calls.into_iter().enumerate() {
            assert_eq!(text_of(&call.wait().await.unwrap()), format!("re {number}"));
        }
    }
}

async fn a_failure_has_its_status_and_reason(pair: [Transport; 2]) {
    let [near, far] = pair.map(Flow::new);
    for expected in [Status::Forbidden, Status(999), Status::Ok] {
        let call = start(&near, "").await.unwrap();
        message(&far).await.1.unwrap().conclude(expected, "because").await.unwrap();
        match call.wait().await {
            Err(Error::Failed { status, reason }) => {
                assert!(status == expected && reason == "because")
            }
            other => assert!(other.unwrap().message.is_empty() && expected == Status::Ok),
        }
    }
}

async fn a_dropped_responder_fails_the_call_at_once(pair: [Transport; 2]) {
    let [near, far] = pair.map(Flow::new);
    let (dropped, cancelled) = (start(&near, "").await.unwrap(), start(&near, "").await.unwrap());
    drop(message(&far).await);
    drop(message(&far).await.1.unwrap().conclude(Status::Ok, ""));
    for call in [dropped, cancelled] {
        assert!(matches!(call.wait().await, Err(Error::Failed { status: Status::Failed, .. })));
    }
}

async fn a_late_or_forged_response_is_discarded([near, far]: [Transport; 2]) {
    let (near, (mut outlet, mut inlet)) = (Flow::new(near), far.split());
    let (first, second) = (start(&near, "").await.unwrap(), start(&near, "").await.unwrap());
    let mut next_key = async || match envelope::read(&inlet.next().await.unwrap().unwrap()) {
        Ok(Form::Message(header, _)) => header.response_requested.unwrap(),
        other => panic!("{other:?}"),
    };
    let (late, due) = (next_key().await, next_key().await);
    drop(first);
    for (key, content) in [(late, "late"), (due ^ 1 << 100, "forged"), (due, "due"), (due, "again")]
    {
        let response = Some(Response { key, status: Status::Ok, reason: String::new() });
        outlet.send(by_hand(Header { response, ..Header::default() }, content)).await.unwrap();
    }
    outlet.send(by_hand(Header::default(), "next")).await.unwrap();
    assert_eq!(text_of(&message(&near).await.0), "next");
    assert_eq!(text_of(&second.wait().await.unwrap()), "due");
}

async fn waiting_calls_are_bounded([near, far]: [Transport; 2]) {
    let (near, far) = (limited(near, |limits| limits.calls = 2), Flow::new(far));
    let (first, _second) = (start(&near, "1").await.unwrap(), start(&near, "2").await.unwrap());
    assert!(matches!(start(&near, "refused").await, Err(Error::TooManyCalls)));
    drop(first);
    let _third = start(&near, "3").await.unwrap();
    for expected in ["1", "2", "3"] {
        assert_eq!(text_of(&message(&far).await.0), expected);
    }
}

async fn closing_fails_waiting_calls_and_ends_the_queue_after_what_came(pair: [Transport; 2]) {
    let [near, far] = pair.map(Flow::new);
    let (call, own_call) = (start(&near, "").await.unwrap(), start(&far, "last").await.unwrap());
    let (_, responder) = message(&far).await;
    far.close();
    assert!(matches!(own_call.wait().await, Err(Error::Closed)));
    assert!(matches!(responder.unwrap().conclude(Status::Ok, "").await, Err(Error::Closed)));
    assert!(matches!(call.wait().await, Err(Error::Closed)));
    assert_eq!(text_of(&message(&near).await.0), "last");
    assert!(near.receive().await.is_none() && far.receive().await.is_none());
    assert!(matches!(send(&near, "").await, Err(Error::Closed)));
}

async fn gaps_and_repeats_are_reported([near, far]: [Transport; 2]) {
    let (near, (mut outlet, _inlet)) = (Flow::new(near), far.split());
    for (stream, number) in [(1, 0), (1, 4), (2, 0), (1, 4), (1, 5)] {
        let seq = Some(Seq { stream, number, queued_ns: 0, sent_ns: 0 });
        outlet
            .send(by_hand(Header { seq, ..Header::default() }, &format!("{stream}.{number}")))
            .await
            .unwrap();
    }
    assert_eq!(text_of(&message(&near).await.0), "1.0");
    assert!(matches!(notice(&near).await, Error::Gap { missed: 3 }));
    assert_eq!(text_of(&message(&near).await.0), "1.4");
    assert_eq!(text_of(&message(&near).await.0), "2.0");
    assert!(matches!(notice(&near).await, Error::Repeat { number: 4 }));
    assert_eq!(text_of(&message(&near).await.0), "1.5");
}

async fn a_bad_buffer_costs_only_itself([near, far]: [Transport; 2]) {
    let (near, (mut outlet, _inlet)) = (Flow::new(near), far.split());
    let sound = by_hand(Header::default(), "sound");
    for bad in
        [Bytes::new(), sound.slice(..sound.len() - 1), Bytes::from(&b"\xff\xff\xff\x7fBTMF"[..])]
    {
        outlet.send(bad).await.unwrap();
        assert!(matches!(notice(&near).await, Error::Invalid(_)));
    }
    outlet.send(sound).await.unwrap();
    assert_eq!(text_of(&message(&near).await.0), "sound");
}

async fn a_response_continues_its_requests_trace(pair: [Transport; 2]) {
    let ([near, far], mut builder) = (pair.map(Flow::new), FlatBufferBuilder::new());
    let trace = Trace { trace_id: 1 << 100, span_id: 7, parent_id: Some(6), sampled: true };
    let call = near.start_call(text(&mut builder, "").trace(trace), PATIENCE).await.unwrap();
    let (request, responder) = message(&far).await;
    assert_eq!(request.header.trace, Some(trace));
    respond(responder, "").await;
    let continued = call.wait().await.unwrap().header.trace.unwrap();
    assert!(continued == trace.child(continued.span_id) && ![0, 7].contains(&continued.span_id));
}

async fn the_message_is_a_view_into_the_received_buffer([near, far]: [Transport; 2]) {
    let (outlet, inlet) = far.split();
    let seen = Arc::new(std::sync::Mutex::new(Bytes::new()));
    let remember = seen.clone();
    let inlet = inlet.inspect(move |buffer| *remember.lock().unwrap() = buffer.clone().unwrap());
    let (near, far) = (Flow::new(near), Flow::new(Transport::new(outlet, inlet, 1000)));
    send(&near, "in place").await.unwrap();
    let (delivery, _) = message(&far).await;
    assert!(seen.lock().unwrap().as_ptr_range().contains(&text_of(&delivery).as_ptr()));

    assert!(matches!(
        send(&far, &"x".repeat(1000)).await,
        Err(Error::TooLarge { bytes_max: 1000, .. })
    ));
    send(&far, "no gap before this").await.unwrap();
    message(&near).await;
}

async fn a_full_queue_loses_nothing_unless_a_response_is_awaited([near, far]: [Transport; 2]) {
    let (near, far) = (limited(near, |limits| limits.queue_bytes = 2000), Flow::new(far));
    let flood = async || {
        for number in 0..50 {
            send(&far, &number.to_string()).await.unwrap();
            tokio::task::yield_now().await;
        }
    };
    let receive_from = async |first| {
        for number in first..50u64 {
            assert_eq!(text_of(&message(&near).await.0), number.to_string());
        }
    };
    flood().await;
    receive_from(0).await;

    let call = start(&near, "").await.unwrap();
    flood().await;
    respond(message(&far).await.1, "").await;
    call.wait().await.unwrap();
    let Error::Overflow { shed: shed @ 40..50 } = notice(&near).await else { panic!() };
    receive_from(shed).await;
}

#[tokio::test]
async fn over_fims_a_flow_outlasts_an_absent_peer_and_a_restart() {
    let mut bus = Bus::start();
    let near = Flow::new(end(&bus.options, "/a", "/b").await);
    assert!(matches!(start(&near, "").await.unwrap().wait().await, Err(Error::Unreachable)));
    assert!(matches!(notice(&near).await, Error::Unreachable));

    let _silent = end(&bus.options, "/b", "/a").await;
    let call = start(&near, "").await.unwrap();
    bus.stop();
    assert!(matches!(call.wait().await, Err(Error::Unreachable)));
    bus.start_again();
    let far = Flow::new(end(&bus.options, "/b", "/a").await);
    while send(&near, "back").await.is_err() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    assert!(matches!(notice(&far).await, Error::Gap { missed: 2.. }));
    assert_eq!(text_of(&message(&far).await.0), "back");
}

#[tokio::test]
async fn over_fims_a_goodbye_is_not_returned_to_the_next_flow() {
    let bus = Bus::start();
    let [first, far] =
        [end(&bus.options, "/a", "/b").await, end(&bus.options, "/b", "/a").await].map(Flow::new);
    let next = Flow::new(end(&bus.options, "/a", "/b").await);
    drop(first);
    assert!(far.receive().await.is_none());
    send(&Flow::new(end(&bus.options, "/b", "/a").await), "open").await.unwrap();
    assert_eq!(text_of(&message(&next).await.0), "open");
}

#[tokio::test]
async fn a_transport_whose_peer_has_vanished_keeps_saying_so() {
    for [near, far] in [Transport::channel(), websocket().await] {
        drop(far);
        let (mut outlet, _inlet) = near.split();
        while outlet.send(Bytes::new()).await.is_ok() {}
        for _ in 0..3 {
            assert!(matches!(outlet.send(Bytes::new()).await, Err(Error::Closed)));
        }
        let _ = outlet.close().await;
    }
}

#[tokio::test]
async fn a_call_on_the_bus_expires_with_its_time_out() {
    let bus = Bus::start();
    let callee = Flow::new(end(&bus.options, "/a", "/b").await);
    let caller = Flow::new(end(&bus.options, "/b", "/a").await);
    let builder = &mut FlatBufferBuilder::new();
    let late = caller.call(text(builder, "late"), Duration::from_millis(200)).await;
    assert!(matches!(late, Err(Error::TimedOut)));
    let _waiting = start(&caller, "in time").await.unwrap();
    let mut notices = 0;
    let delivery = loop {
        match callee.receive().await.unwrap() {
            Ok(Received::Message(delivery, _)) => break delivery,
            _ => notices += 1,
        }
    };
    assert!(text_of(&delivery) == "in time" && notices > 0);
}
