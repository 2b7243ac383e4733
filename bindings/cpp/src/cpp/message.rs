//! `fims_message`. Programs build and free these themselves too, so each part comes from the
//! allocator that they use for it.

use std::ffi::{c_char, c_uint, c_void};
use std::ptr::{self, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering};

use fims_client::Frame;
use fims_drop_in::COPY_STEP_BYTES;
use rustix::io::Errno;

use crate::report;

// By its soname, so that building needs no C++ compiler. All of these are as old as that name.
#[link(name = "libstdc++.so.6", modifiers = "+verbatim")]
unsafe extern "C" {
    #[link_name = "_ZSt7nothrow"]
    safe static NOTHROW: u8;
    #[link_name = "_ZnwmRKSt9nothrow_t"]
    safe fn operator_new(bytes: usize, nothrow: &u8) -> *mut c_void;
    #[link_name = "_ZnamRKSt9nothrow_t"]
    safe fn operator_new_array(bytes: usize, nothrow: &u8) -> *mut c_void;
    #[link_name = "_ZdlPv"]
    fn operator_delete(object: *mut c_void);
    #[link_name = "_ZdaPv"]
    fn operator_delete_array(array: *mut c_void);
}

/// The message that was freed last. The next one takes over its blocks.
static SPARE: AtomicPtr<FimsMessage> = AtomicPtr::new(null_mut());

#[repr(C)]
pub struct FimsMessage {
    method: *mut c_char,
    uri: *mut c_char,
    replyto: *mut c_char,
    body: *mut c_char,
    process_name: *mut c_char,
    username: *mut c_char,
    pfrags: *mut *mut c_char,
    nfrags: c_uint,
}

impl FimsMessage {
    const EMPTY: Self = Self {
        method: null_mut(),
        uri: null_mut(),
        replyto: null_mut(),
        body: null_mut(),
        process_name: null_mut(),
        username: null_mut(),
        pfrags: null_mut(),
        nfrags: 0,
    };

    /// A copy that the program owns.
    #[inline]
    pub fn new(frame: &Frame<'_>) -> Result<*mut Self, Errno> {
        let mut place = SPARE.swap(null_mut(), Ordering::Acquire);
        if place.is_null() {
            place = allocated(operator_new(size_of::<Self>(), &NOTHROW))?;
            // SAFETY: it has just been allocated with this size, and is aligned for any type.
            unsafe { place.write(Self::EMPTY) };
        }
        // SAFETY: it is a message from `operator new`, and nobody else has it.
        unsafe { (*place).fill(frame).map(|()| place).inspect_err(|_| delete(place)) }
    }

    /// # Safety
    /// Each part must be null, or from its allocator.
    #[inline(always)]
    unsafe fn fill(&mut self, frame: &Frame<'_>) -> Result<(), Errno> {
        // SAFETY: the caller's.
        unsafe {
            set_string(&mut self.method, frame.method)?;
            set_string(&mut self.uri, frame.uri)?;
            set_optional_string(&mut self.replyto, frame.replyto)?;
            set_optional_string(&mut self.body, frame.body)?;
            set_string(&mut self.process_name, frame.process_name)?;
            set_string(&mut self.username, fims_drop_in::username_of(frame))?;
            // A program may have its own `operator new`, which does not say how large a block is.
            operator_delete_array(std::mem::take(&mut self.pfrags).cast());
        }
        let mut starts = [0; 256];
        let slashes = find_fragments(frame.uri, &mut starts);
        // Programs read the first without looking at the count, so it is there for any uri.
        let starts = if slashes == 0 { &[0] } else { &starts[..slashes.into()] };
        let bytes = starts.len() * size_of::<*mut c_char>();
        self.pfrags = allocated(operator_new_array(bytes, &NOTHROW))?;
        self.nfrags = slashes.into();
        for (index, &start) in starts.iter().enumerate() {
            // SAFETY: `pfrags` has room for each, and `uri` is a copy of the frame's.
            unsafe { self.pfrags.add(index).write(self.uri.add(start.into())) };
        }
        Ok(())
    }
}

impl Drop for FimsMessage {
    #[inline]
    fn drop(&mut self) {
        let Self { method, uri, replyto, body, process_name, username, pfrags, .. } = *self;
        // SAFETY: whoever built the message has left each part null, or taken it from these.
        unsafe {
            for string in [method, uri, replyto, body, process_name, username] {
                if !string.is_null() {
                    libc::free(string.cast());
                }
            }
            operator_delete_array(pfrags.cast());
        }
    }
}

/// Notes the place after each slash, and counts them. It has no branch to mispredict, and a uri is
/// too short for a vectorised search to pay.
#[inline]
fn find_fragments(uri: &[u8], starts: &mut [u8; 256]) -> u8 {
    let mut count = 0;
    for (after, &byte) in (1..256).zip(uri) {
        starts[usize::from(count)] = after as u8;
        count += u8::from(byte == b'/');
    }
    count
}

/// A copy from `malloc`, followed by this many zero bytes.
#[inline]
pub fn copy_with_zeros(bytes: &[u8], zeros: usize) -> Result<*mut u8, Errno> {
    // SAFETY: both writes lie within what has just been allocated.
    unsafe {
        let copy = allocated::<u8>(libc::malloc(bytes.len() + zeros))?;
        ptr::copy_nonoverlapping(bytes.as_ptr(), copy, bytes.len());
        copy.add(bytes.len()).write_bytes(0, zeros);
        Ok(copy)
    }
}

/// Writes over the old string if its block suits. The program may have put any block there.
///
/// # Safety
/// That must be null, or from `malloc`.
#[inline(always)]
unsafe fn set_string(string: &mut *mut c_char, bytes: &[u8]) -> Result<(), Errno> {
    // SAFETY: the caller's, and both writes lie within the block.
    unsafe {
        // A program may keep many messages, so a short one does not get a long one's block.
        let room = libc::malloc_usable_size(string.cast());
        if room <= bytes.len() || room > 2 * bytes.len() + 64 {
            libc::free(std::mem::take(string).cast());
            *string = allocated(libc::malloc(bytes.len() + 1))?;
        }
        match bytes.len() {
            count @ ..=COPY_STEP_BYTES => {
                ptr::copy_nonoverlapping(bytes.as_ptr(), string.cast(), count)
            }
            _ => copy_in_steps(bytes, string.cast()),
        }
        string.add(bytes.len()).write(0);
    }
    Ok(())
}

/// For a body that may lie in the lane.
///
/// # Safety
/// There must be room for it.
#[inline(never)]
unsafe fn copy_in_steps(bytes: &[u8], to: *mut u8) {
    for (index, step) in bytes.chunks(COPY_STEP_BYTES).enumerate() {
        // SAFETY: the caller's.
        unsafe {
            ptr::copy_nonoverlapping(step.as_ptr(), to.add(index * COPY_STEP_BYTES), step.len())
        };
    }
}

/// # Safety
/// As for [`set_string`].
#[inline(always)]
unsafe fn set_optional_string(string: &mut *mut c_char, bytes: &[u8]) -> Result<(), Errno> {
    // SAFETY: the caller's.
    unsafe {
        if !bytes.is_empty() {
            return set_string(string, bytes);
        } else if !string.is_null() {
            libc::free(std::mem::take(string).cast());
        }
    }
    Ok(())
}

/// # Safety
/// It must be from `operator new`, and not be used again.
unsafe fn delete(message: *mut FimsMessage) {
    // SAFETY: the caller's.
    unsafe {
        message.drop_in_place();
        operator_delete(message.cast());
    }
}

#[inline]
fn allocated<T>(memory: *mut c_void) -> Result<*mut T, Errno> {
    match memory.is_null() {
        true => Err(report::refusal("a message is lost", "out of memory", Errno::NOMEM)),
        false => Ok(memory.cast()),
    }
}

#[unsafe(export_name = "_ZN12fims_messageC1Ev")]
unsafe extern "C" fn construct(message: *mut FimsMessage) {
    // SAFETY: C++ passes the place for one.
    unsafe { message.write(FimsMessage::EMPTY) }
}

#[unsafe(export_name = "_ZN12fims_messageC2Ev")]
unsafe extern "C" fn construct_as_base(message: *mut FimsMessage) {
    // SAFETY: the same.
    unsafe { construct(message) }
}

#[unsafe(export_name = "_ZN12fims_messageD1Ev")]
extern "C" fn destroy(message: &mut FimsMessage) {
    *message = FimsMessage::EMPTY;
}

#[unsafe(export_name = "_ZN12fims_messageD2Ev")]
extern "C" fn destroy_as_base(message: &mut FimsMessage) {
    destroy(message);
}

#[unsafe(export_name = "_ZN4fims12free_messageEP12fims_message")]
unsafe extern "C" fn free_message(message: *mut FimsMessage) -> bool {
    if message.is_null() {
        return false;
    }
    let surplus = SPARE.swap(message, Ordering::AcqRel);
    if !surplus.is_null() {
        // SAFETY: that too is from `operator new`, and the program is done with it.
        unsafe { delete(surplus) };
    }
    true
}
