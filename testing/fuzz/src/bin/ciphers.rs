//! Key files, sealed bodies and the original's encryption.
#![no_main]

use std::sync::LazyLock;

use fims_wire::seal::{Keys, Opener, Sealer};
use fims_wire::{Frame, legacy};

static KEYS: LazyLock<Keys> = LazyLock::new(|| Keys::parse(&[b'7'; 64]).unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert!(Keys::parse(bytes).is_err() || bytes.len() >= 43);

    let (mut sealer, mut opener) = (Sealer::new(&KEYS), Opener::new(&KEYS));
    let plain = Frame { body: bytes, ..Frame::default() };
    assert!(opener.open(plain).is_err(), "a forgery was opened");
    assert_eq!(opener.open(sealer.seal(plain).unwrap()), Ok(plain));

    let key = legacy::Key::from_file_contents(bytes);
    assert!(key.decrypt(bytes).is_none_or(|noise| noise.len() <= bytes.len()));
    assert_eq!(key.decrypt(&key.encrypt(bytes)).as_deref(), Some(bytes));
});
