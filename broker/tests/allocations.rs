//! The fast path allocates nothing. This has a process to itself, since every thread is counted.

use std::alloc::System;
use std::time::Duration;

use fims_broker::{Broker, Config, IoDriver, Placement};
use fims_client::{Features, Message, Options};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn assert_no_allocation_per_message(io: IoDriver) {
    static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let folder = tempfile::tempdir().unwrap();
    let mut config = Config::default();
    (config.socket, config.io) = (folder.path().join("fims.socket"), io);
    (config.workers, config.placement) = (2, Placement::Spread);
    let _broker = Broker::start(&config).unwrap();
    let connect = |features| {
        Options::new("test").socket(&config.socket).features(features).connect().unwrap()
    };
    let mut listeners = [Features::empty(), Features::BATCH].map(connect);
    listeners.iter_mut().for_each(|listener| listener.subscribe(["/a/b"]).unwrap());
    let mut senders =
        [Features::empty(), Features::BATCH].map(|features| connect(features).sender().batch());
    let body = vec![0; 50_000];
    let mut exchange = |rounds: usize| {
        for round in 0..rounds {
            let (count, bytes) = if round % 10 < 8 { (20, 128) } else { (2, body.len()) };
            let sender = &mut senders[round % 2];
            (0..count).for_each(|_| {
                sender.send(&Message::new("pub", "/a/b/c").body(&body[..bytes])).unwrap()
            });
            sender.flush().unwrap();
            for listener in &mut listeners {
                (0..count).for_each(|_| {
                    assert_eq!(
                        listener.receive(Some(Duration::from_secs(60))).unwrap().body.len(),
                        bytes
                    )
                });
            }
        }
    };
    exchange(200);
    let region = Region::new(ALLOCATOR);
    exchange(1000);
    let change = region.change();
    // A list can still grow once when a turn is fuller than any before, and the test runner has
    // threads too. One allocation for each message, packet or turn would make thousands.
    assert!(change.allocations + change.reallocations < 50, "{change:?} for 16,400 messages");
}

mod uring {
    #[test]
    fn no_allocation_per_message() {
        super::assert_no_allocation_per_message(super::IoDriver::Uring);
    }
}

mod uring_5_10 {
    #[test]
    fn no_allocation_per_message() {
        super::assert_no_allocation_per_message(super::IoDriver::Uring510);
    }
}

mod epoll {
    #[test]
    fn no_allocation_per_message() {
        super::assert_no_allocation_per_message(super::IoDriver::Epoll);
    }
}
