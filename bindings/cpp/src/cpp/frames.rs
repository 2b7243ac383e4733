//! For programs that read frames from the descriptor themselves.

use std::ffi::c_int;
use std::io::IoSliceMut;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::slice;

use fims_client::cipher::{Decryptor, Scheme};
use fims_client::{Frame, Options};
use fims_wire::Dialect;
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::net::RecvFlags;

use super::call;
use super::message::copy_with_zeros;
use super::strings::array;
use crate::descriptor::read_packet;
use crate::report;

/// Programs parse a decrypted body with a parser that reads this far past its end.
const PADDING_BYTES: usize = 32;

/// `decrypt_buf` has no object, so it uses the key of the last one that gave its descriptor out.
static DECRYPTOR: Mutex<Option<Decryptor>> = Mutex::new(None);

/// `Meta_Data_Info`, which is a frame's header.
#[repr(C)]
struct Header {
    string_bytes: [u8; 5],
    body_bytes: u32,
}

const HEADER_BYTES: usize = Dialect::Long.header_bytes();
const _: () = assert!(size_of::<Header>() == HEADER_BYTES);

pub fn decrypt_with(scheme: &Scheme) {
    *DECRYPTOR.lock() = Some(scheme.decryptor());
}

#[unsafe(export_name = "_ZNK14Meta_Data_Info14get_meta_bytesEv")]
extern "C" fn meta_bytes(header: &Header) -> usize {
    header.string_bytes.into_iter().map(usize::from).sum()
}

#[unsafe(export_name = "_ZNK14Meta_Data_Info15get_total_bytesEv")]
extern "C" fn total_bytes(header: &Header) -> usize {
    meta_bytes(header) + header.body_bytes as usize
}

#[unsafe(export_name = "_Z16recv_raw_messageiR14Meta_Data_InfoPvj")]
unsafe extern "C" fn recv_raw_message(
    fd: c_int,
    header: *mut Header,
    buffer: *mut u8,
    size: u32,
) -> bool {
    let refuse = |why: &str, errno| Err(report::refusal("recv_raw_message", why, errno));
    call(false, || {
        if fd < 0 {
            return refuse("the descriptor is not valid", Errno::BADF);
        } else if header.is_null() || buffer.is_null() {
            return refuse("the buffer is null", Errno::INVAL);
        }
        // SAFETY: the program lends the descriptor, the header and `size` bytes. Only the kernel
        // touches them here.
        let bytes = unsafe {
            let header = slice::from_raw_parts_mut(header.cast(), HEADER_BYTES);
            let parts = [header, slice::from_raw_parts_mut(buffer, size as usize)];
            let socket = BorrowedFd::borrow_raw(fd);
            read_packet(socket, &mut parts.map(IoSliceMut::new), RecvFlags::empty())?
        };
        match bytes.checked_sub(HEADER_BYTES) {
            Some(rest) if rest > size as usize => {
                refuse(&format!("a message of {rest} bytes does not fit {size}"), Errno::MSGSIZE)
            }
            // SAFETY: the kernel has filled it.
            Some(rest) if rest == total_bytes(unsafe { &*header }) => Ok(true),
            _ => refuse("the packet is not one frame", Errno::BADMSG),
        }
    })
}

#[unsafe(export_name = "_Z11decrypt_bufR14Meta_Data_InfoPvj")]
unsafe extern "C" fn decrypt_buf(header: &mut Header, buffer: *mut u8, size: u32) -> *mut u8 {
    call(null_mut(), || {
        if header.body_bytes == 0 {
            return Ok(null_mut());
        } else if buffer.is_null() || total_bytes(header) > size as usize {
            return Err(report::refusal("decrypt_buf", "the frame is cut short", Errno::INVAL));
        }
        let mut decryptor = DECRYPTOR.lock();
        let decryptor = match &mut *decryptor {
            Some(decryptor) => decryptor,
            none => {
                let scheme = Options::new("").scheme();
                let scheme = scheme.map_err(|error| report::failure("decrypt_buf", &error))?;
                none.insert(scheme.decryptor())
            }
        };
        if decryptor.is_plain() {
            return Ok(buffer.wrapping_add(meta_bytes(header)));
        }
        // SAFETY: the program lends `size` bytes, which is no less.
        let mut rest = unsafe { array(buffer, total_bytes(header)) };
        let [method, uri, replyto, process_name, username] =
            header.string_bytes.map(|bytes| rest.split_off(..bytes.into()).unwrap_or_default());
        let frame = Frame { method, uri, replyto, process_name, username, body: rest };
        let body = decryptor.decrypt(frame).map_err(|error| report::failure("decrypt_buf", &error));
        header.body_bytes = body.map_or(0, |body| body.len() as u32);
        match body? {
            [] => Ok(null_mut()),
            body => copy_with_zeros(body, PADDING_BYTES),
        }
    })
}
