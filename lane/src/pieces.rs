//! The parts of one write.

use std::ops::Deref;

/// A client's send has eight, which are written out because a loop would keep them in memory.
#[inline(always)]
pub fn for_each(pieces: &[impl Deref<Target = [u8]>], mut visit: impl FnMut(&[u8])) {
    let [gathered, header, method, uri, replyto, name, username, body] = pieces else {
        return pieces.iter().for_each(|piece| visit(piece));
    };
    visit(gathered);
    visit(header);
    visit(method);
    visit(uri);
    visit(replyto);
    visit(name);
    visit(username);
    visit(body);
}

#[inline(always)]
pub fn total_bytes(pieces: &[impl Deref<Target = [u8]>]) -> usize {
    let mut bytes = 0;
    for_each(pieces, |piece| bytes += piece.len());
    bytes
}
