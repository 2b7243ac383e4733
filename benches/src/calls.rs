//! The flow layer's cost: all that both ends do for a call and its response, over a channel.

use std::hint::black_box;
use std::time::Duration;

use fims_client::flow::{Flow, Outgoing, Received, Transport};
use flatbuffers::FlatBufferBuilder;

use crate::{BODY_BYTES, OPERATIONS};

/// What each call and each response carries.
fn message<'a, 'b>(builder: &'a mut FlatBufferBuilder<'b>) -> Outgoing<'a, 'b> {
    let root = builder.create_vector(&[b'x'; BODY_BYTES]);
    Outgoing::new(builder, root, *b"BNCH")
}

pub fn calls() -> Box<dyn FnMut()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
    let runtime = runtime.expect("it needs only memory");
    let [caller, callee] = runtime.block_on(async { Transport::channel().map(Flow::new) });
    let mut builder = FlatBufferBuilder::new();
    Box::new(move || {
        runtime.block_on(async {
            for _ in 0..OPERATIONS {
                let call = caller.start_call(message(&mut builder), Duration::from_secs(3600));
                let call = call.await.expect("the channel has room");
                let Some(Ok(Received::Message(_, Some(responder)))) = callee.receive().await else {
                    panic!("no call came")
                };
                responder.respond(message(&mut builder)).await.expect("the channel has room");
                black_box(call.wait().await).expect("it has been responded to");
            }
        })
    })
}
