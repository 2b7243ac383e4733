//! One suite for the blocking client and the async one on each runtime, against a broker process
//! and a scripted server. `blocking` and `streams` test what only one kind of client has.
//! `scripts/test` runs it with lanes and, but for `lanes`, with `FIMS_LANE=off`.

/// Makes a test of each named function for each kind of client, as `module::kind::function`.
macro_rules! on_each_client {
    ($($test:ident),* $(,)?) => {
        on_each_client!(@one blocking, Blocking, $($test),*);
        on_each_client!(async: $($test),*);
    };
    (async: $($test:ident),* $(,)?) => {
        on_each_client!(@one on_tokio, Tokio, $($test),*);
        on_each_client!(@one on_uring, Uring, $($test),*);
    };
    (@one $module:ident, $kind:ident, $($test:ident),*) => {
        mod $module {
            $(#[test] fn $test() { super::$test(crate::subject::Kind::$kind) })*
        }
    };
}

mod blocking;
mod bus;
mod encryption;
mod extended;
mod fork;
mod in_place;
mod lanes;
mod loops;
mod messages;
mod original;
mod reconnection;
mod requests;
mod strangers;
mod streams;
mod subject;
mod timeouts;
mod unread;

use fims_testkit::PATIENCE;
