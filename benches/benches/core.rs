//! `cargo bench -p fims-benches`: the time for each call's 250 operations, and their rate.

use std::time::Duration;

use divan::Bencher;
use divan::counter::ItemsCount;
use fims_benches::{CASES, OPERATIONS, flow_message, prepare};
use fims_client::flow::{Flow, Received, Transport};
use flatbuffers::FlatBufferBuilder;

fn main() {
    divan::main();
}

#[divan::bench(args = CASES, min_time = 0.3)]
fn core(bencher: Bencher<'_, '_>, case: &str) {
    bencher.counter(ItemsCount::new(OPERATIONS)).bench_local(prepare(case));
}

/// Whole calls, one at a time, with both flows' tasks, timers and clocks, on one thread.
#[divan::bench(min_time = 0.3)]
fn flow_over_a_channel(bencher: Bencher<'_, '_>) {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    let _context = runtime.enter();
    let [caller, callee] = Transport::channel().map(Flow::new);
    tokio::spawn(async move {
        let mut builder = FlatBufferBuilder::new();
        while let Some(Ok(Received::Message(_, Some(responder)))) = callee.receive().await {
            responder.respond(flow_message(&mut builder)).await.expect("the caller waits");
        }
    });
    bencher.counter(ItemsCount::new(OPERATIONS)).bench_local(|| {
        let caller = caller.clone();
        let calls = tokio::spawn(async move {
            let mut builder = FlatBufferBuilder::new();
            for _ in 0..OPERATIONS {
                caller
                    .call(flow_message(&mut builder), Duration::from_secs(60))
                    .await
                    .expect("it responds");
            }
        });
        runtime.block_on(calls).expect("it does not panic");
    });
}
