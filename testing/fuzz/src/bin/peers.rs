//! The load generator's readers of NATS and Redis.
#![no_main]

#[path = "../../../../loadgen/src/systems/streams.rs"]
mod streams;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for unit in [streams::nats_unit(bytes), streams::redis_unit(bytes)].into_iter().flatten() {
        assert!(unit.bytes > 0 && unit.payload.is_none_or(|payload| payload.end <= unit.bytes));
    }
});
