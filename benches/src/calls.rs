//! The flow layer's cost: all that both ends do for a call and its response, without a transport.

use std::hint::black_box;
use std::task::{Poll, Waker};

use fims_client::flow::logic::{Core, Item, Role};
use fims_client::flow::{Limits, Outgoing, Response, Status};
use flatbuffers::FlatBufferBuilder;

use crate::{BODY_BYTES, OPERATIONS};

/// What each call and each response carries.
pub fn message<'a, 'b>(builder: &'a mut FlatBufferBuilder<'b>) -> Outgoing<'a, 'b> {
    let root = builder.create_vector(&[b'x'; BODY_BYTES]);
    Outgoing::new(builder, root, *b"BNCH")
}

pub fn calls() -> Box<dyn FnMut()> {
    let [mut caller, mut callee] = [Limits::default(); 2].map(Core::new);
    let mut builder = FlatBufferBuilder::new();
    Box::new(move || {
        for _ in 0..OPERATIONS {
            let key = caller.begin_call().expect("none is waiting");
            callee.take(caller.finish(message(&mut builder), Role::Call(key), [1, 2], usize::MAX));
            assert!(caller.poll_call(key, Waker::noop()).is_pending());
            let Some(Item::Message(call)) = callee.next_item() else { panic!("no call came") };
            let key = call.header.response_requested.expect("it is a call");
            let role =
                Role::Response(Response { key, status: Status::Ok, reason: String::new() }, None);
            caller.take(callee.finish(message(&mut builder), role, [3, 4], usize::MAX));
            assert!(matches!(black_box(caller.poll_call(key, Waker::noop())), Poll::Ready(Ok(_))));
        }
    })
}
