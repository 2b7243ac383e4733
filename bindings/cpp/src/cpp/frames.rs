//! For programs that read frames from the descriptor themselves.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr::null_mut;
use std::slice;

use fims_client::cipher::Scheme;
use fims_client::{Frame, Options};
use fims_os::guest::cancellation;
use fims_wire::Dialect;
use rustix::io::Errno;

use super::message::copy_with_zeros;
use super::strings::array;
use super::{call, set_errno};
use crate::connection::ObjectClient;
use crate::report;

unsafe extern "C-unwind" {
    /// The C library's, which is a cancellation point.
    fn readv(fd: c_int, parts: *const libc::iovec, count: c_int) -> isize;
}

/// Programs parse a decrypted body with a parser that reads this far past its end.
const PADDING_BYTES: usize = 32;

thread_local! {
    /// Where `recv_raw_message` has read the frame that `decrypt_buf` is about to be given.
    static SOURCE: Cell<Option<c_int>> = const { Cell::new(None) };
}

/// `Meta_Data_Info`, which is a frame's header.
#[repr(C)]
struct Header {
    string_bytes: [u8; 5],
    body_bytes: u32,
}

const HEADER_BYTES: usize = Dialect::Long.header_bytes();
const _: () = assert!(size_of::<Header>() == HEADER_BYTES);

#[unsafe(export_name = "_ZNK14Meta_Data_Info14get_meta_bytesEv")]
extern "C" fn meta_bytes(header: &Header) -> usize {
    header.string_bytes.into_iter().map(usize::from).sum()
}

#[unsafe(export_name = "_ZNK14Meta_Data_Info15get_total_bytesEv")]
extern "C" fn total_bytes(header: &Header) -> usize {
    meta_bytes(header) + header.body_bytes as usize
}

#[unsafe(export_name = "_Z16recv_raw_messageiR14Meta_Data_InfoPvj")]
unsafe extern "C-unwind" fn recv_raw_message(
    fd: c_int,
    header: *mut Header,
    buffer: *mut u8,
    size: u32,
) -> bool {
    let parts = [(header.cast(), HEADER_BYTES), (buffer.cast(), size as usize)]
        .map(|(iov_base, iov_len)| libc::iovec { iov_base, iov_len });
    // SAFETY: the program lends the header and `size` bytes.
    if let Some(outcome) = unsafe { begin_read(fd, &parts) } {
        return outcome;
    }
    // The kernel can report a reset, and the end, once each ahead of the last packet.
    for _ in 0..3 {
        // SAFETY: the same. C++ has called this, and it has nothing to drop.
        match unsafe { readv(fd, parts.as_ptr(), 2) } {
            1.. => return true,
            // SAFETY: the C library gives the address of this thread's `errno`.
            -1 if unsafe { *libc::__errno_location() } != libc::ECONNRESET => return false,
            _ => {}
        }
    }
    end_reading(fd);
    false
}

/// Gives the call's outcome if that needs no read.
///
/// # Safety
/// Each part must be null, or writable.
#[inline(never)]
unsafe fn begin_read(fd: c_int, parts: &[libc::iovec; 2]) -> Option<bool> {
    call(Some(false), || {
        if parts.iter().any(|part| part.iov_base.is_null()) {
            return Err(report::refusal("recv_raw_message", "the buffer is null", Errno::INVAL));
        }
        SOURCE.set(Some(fd));
        let Some(packet) = ObjectClient::find(Some(fd), |it| it.prepare_read()) else {
            return Ok(None);
        };
        for (part, bytes) in parts.iter().zip([&packet[..HEADER_BYTES], &packet[HEADER_BYTES..]]) {
            // SAFETY: the caller's.
            let room = unsafe { slice::from_raw_parts_mut(part.iov_base.cast(), part.iov_len) };
            let count = bytes.len().min(room.len());
            room[..count].copy_from_slice(&bytes[..count]);
        }
        Ok(Some(true))
    })
}

#[inline(never)]
fn end_reading(fd: c_int) {
    call((), || {
        ObjectClient::find(Some(fd), Some).iter().for_each(|connection| connection.close());
        Ok(())
    });
    set_errno(Errno::CONNRESET);
}

#[unsafe(export_name = "_Z11decrypt_bufR14Meta_Data_InfoPvj")]
unsafe extern "C" fn decrypt_buf(header: &mut Header, buffer: *mut u8, size: u32) -> *mut u8 {
    call(null_mut(), || {
        let source = SOURCE.take();
        let scheme = scheme_of(source)?;
        if header.body_bytes == 0 && !matches!(scheme, Scheme::Sealed(_)) {
            return Ok(null_mut());
        } else if buffer.is_null() || total_bytes(header) > size as usize {
            return Err(report::refusal("decrypt_buf", "the frame is cut short", Errno::INVAL));
        } else if let Scheme::Plain = scheme {
            return Ok(buffer.wrapping_add(meta_bytes(header)));
        }
        // SAFETY: the program lends `size` bytes, which is no less.
        let mut rest = unsafe { array(buffer, total_bytes(header)) };
        let [method, uri, replyto, process_name, username] =
            header.string_bytes.map(|bytes| rest.split_off(..bytes.into()).unwrap_or_default());
        let frame = Frame { method, uri, replyto, process_name, username, body: rest };
        header.body_bytes = 0;
        let mut copy = |body: &[u8]| {
            header.body_bytes = body.len() as u32;
            if body.is_empty() { Ok(null_mut()) } else { copy_with_zeros(body, PADDING_BYTES) }
        };
        // After a read of the program's own, it may be from any of its connections.
        let mut refusal = None;
        let opened = ObjectClient::find(source, |connection| {
            connection.open_body(frame, &mut copy).map_err(|error| refusal = Some(error)).ok()
        });
        let opened = match (opened, refusal) {
            (Some(body), _) => Ok(body),
            (None, Some(refusal)) => Err(refusal),
            (None, None) => scheme.decryptor().decrypt(frame).map(copy),
        };
        opened.unwrap_or_else(|refusal| {
            // Or the program would take it for a command that has no body, and obey it.
            // SAFETY: the method lies first in those bytes, and `frame` is not used again.
            unsafe { buffer.write_bytes(0, method.len()) };
            report::notice(&refusal);
            Err(Errno::INVAL)
        })
    })
}

/// That of the connection which has this descriptor, or of the latest, or else the environment's.
fn scheme_of(source: Option<c_int>) -> Result<Scheme, Errno> {
    let mut scheme = None;
    ObjectClient::find(source, |connection| {
        connection.follow_read();
        scheme.get_or_insert_with(|| connection.scheme().clone());
        None::<()>
    });
    let configured = || cancellation::deferred(|| Options::new("").scheme());
    scheme.map_or_else(configured, Ok).map_err(|error| report::failure("decrypt_buf", &error))
}
