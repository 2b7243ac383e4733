//! Envelopes as the flow layer takes them, and the notations of a trace.
#![no_main]

use fims_client::flow::logic::{Core, Item};
use fims_client::flow::{Limits, Trace};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (root, rest) = bytes.split_at(bytes.len().min(1));
    let envelope = [root, b"\0\0\0BTMF", rest].concat();
    let mut core = Core::new(Limits::default());
    for buffer in [bytes, &envelope, &envelope] {
        core.take(Ok(buffer.to_vec().into()));
    }
    while let Some(item) = core.next_item() {
        assert!(
            !matches!(item, Item::Message(delivery) if delivery.message.len() > envelope.len())
        );
    }

    let text = String::from_utf8_lossy(bytes);
    for trace in [Trace::from_b3(&text), Trace::from_traceparent(&text)].into_iter().flatten() {
        assert_eq!(Trace::from_b3(&trace.to_b3()), Some(trace));
    }
});
