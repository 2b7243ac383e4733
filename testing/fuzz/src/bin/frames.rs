//! Greetings and frames: whatever parses must encode to the same bytes, padding apart.
#![no_main]

use fims_wire::{Dialect, Frame, Greeting};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(greeting) = Greeting::parse(bytes) {
        assert_eq!(greeting.to_bytes()[4..], bytes[4..]);
    }
    for dialect in [Dialect::Long, Dialect::Short] {
        let is_for_broker = dialect.is_for_broker(bytes);
        let Ok((frame, rest)) = Frame::split_first(bytes, dialect) else { continue };
        let mut encoded = Vec::new();
        frame.append_to(&mut encoded, dialect).unwrap();
        if dialect == Dialect::Long {
            encoded[5..8].copy_from_slice(&bytes[5..8]);
        }
        assert_eq!([&encoded, rest].concat(), bytes);
        assert_eq!(frame.is_for_broker(), is_for_broker);
        assert!(!rest.is_empty() || Dialect::detect(bytes).is_some());
    }
});
