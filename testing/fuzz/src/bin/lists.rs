//! Subscription lists, URIs, feature lists and gap counts.
#![no_main]

use fims_wire::extension::{self, Features};
use fims_wire::subscription::extended;
use fims_wire::{subscription, uri};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match subscription::parse(bytes) {
        Ok(list) => {
            let list: Vec<_> = list.collect();
            let encoded = subscription::encode(&list).unwrap();
            assert_eq!(subscription::parse(&encoded).unwrap().collect::<Vec<_>>(), list);
        }
        Err(refusal) => assert!(refusal.to_answer().len() < 300),
    }
    match extended::parse(bytes) {
        Ok(list) => assert_eq!(extended::encode(&list).unwrap(), bytes),
        Err(refusal) => assert!(refusal.to_answer().len() < 400),
    }
    assert!(extension::parse_ages(bytes).is_none() || bytes.is_ascii());
    assert!(
        uri::segments(bytes).eq(bytes.split(|&byte| byte == b'/').filter(|part| !part.is_empty()))
    );
    let features = Features::from_list(bytes);
    assert_eq!(Features::from_list(features.to_list().as_bytes()), features);
    assert!(extension::parse_gap(bytes).is_none() || bytes.last().is_some_and(u8::is_ascii_digit));
});
