//! Cuts a fuzzer's input into packets.

use fims_wire::{Dialect, Frame};

const METHODS: [&str; 8] = ["pub", "set", "sub", "sub+", "sub+flush", "sub+stats", "sub+gap", ""];
const URIS: [&str; 4] = ["/a", "/a/b", "batch,gap,flush", "lossless,no-responders,stats"];

/// Each packet follows a byte of choices and a byte of length, and is given with the choices.
/// With the top bit set its bytes become the body of a sound frame, so that the search need not
/// find matching lengths before it reaches what lies behind them.
pub fn packets(mut bytes: &[u8]) -> impl Iterator<Item = (u8, Vec<u8>)> {
    std::iter::from_fn(move || {
        let (&[choice, length], rest) = bytes.split_first_chunk()?;
        let is_wrapped = choice & 0x80 != 0;
        let body;
        (body, bytes) = rest.split_at(rest.len().min(usize::from(if is_wrapped {
            length >> 2
        } else {
            length
        })));
        if !is_wrapped {
            return Some((choice, body.to_vec()));
        }
        let (method, uri) = (
            METHODS[usize::from(choice >> 4 & 7)].as_bytes(),
            URIS[usize::from(length & 3)].as_bytes(),
        );
        let dialect = if choice & 8 == 0 { Dialect::Long } else { Dialect::Short };
        let mut packet = Vec::new();
        Frame { method, uri, replyto: uri, process_name: b"f", username: b"", body }
            .append_to(&mut packet, dialect)
            .ok()?;
        Some((choice, packet))
    })
}
