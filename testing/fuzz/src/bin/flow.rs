//! Envelopes as the flow layer takes them, and the notations of a trace.
#![no_main]

use std::sync::LazyLock;

use fims_client::flow::{Flow, Received, Trace, Transport};
use futures_util::{SinkExt, sink, stream};
use tokio::runtime::{Builder, Runtime};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (root, rest) = bytes.split_at(bytes.len().min(1));
    let envelope = [root, b"\0\0\0BTMF", rest].concat();
    let buffers = [bytes, &envelope, &envelope].map(|buffer| Ok(buffer.to_vec().into()));
    RUNTIME.block_on(async {
        let sink = sink::drain().sink_map_err(|never| match never {});
        let flow = Flow::new(Transport::new(sink, stream::iter(buffers), usize::MAX));
        while let Some(received) = flow.receive().await {
            if let Ok(Received::Message(delivery, _)) = received {
                assert!(delivery.message.len() <= envelope.len());
            }
        }
    });

    let text = String::from_utf8_lossy(bytes);
    for trace in [Trace::from_b3(&text), Trace::from_traceparent(&text)].into_iter().flatten() {
        assert_eq!(Trace::from_b3(&trace.to_b3()), Some(trace));
    }
});
