//! The ways in which programs pass strings. A null one is taken as empty.

use std::ffi::{CStr, c_char};
use std::slice;

/// `fims::str_view`
#[repr(C)]
#[derive(Clone, Copy)]
pub struct StrView {
    data: *const u8,
    size: usize,
}

/// libstdc++'s `std::vector`
#[repr(C)]
pub struct Vector<T> {
    begin: *const T,
    end: *const T,
    end_of_storage: *const T,
}

/// `std::string` since GCC 5
#[repr(C)]
pub struct NewString {
    text: StrView,
    local: [usize; 2],
}

/// `std::string` before that, and on CentOS 7. Its length, capacity and count of references lie
/// before the text.
#[repr(C)]
pub struct OldString(*const u8);

pub trait StdString {
    /// # Safety
    /// C++ must have constructed it.
    unsafe fn bytes(&self) -> &[u8];
}

impl StdString for NewString {
    unsafe fn bytes(&self) -> &[u8] {
        // SAFETY: a string owns `size` bytes at `data`.
        unsafe { array(self.text.data, self.text.size) }
    }
}

impl StdString for OldString {
    unsafe fn bytes(&self) -> &[u8] {
        // SAFETY: every such string has the three words, also an empty one, and owns its text.
        unsafe { array(self.0, self.0.cast::<usize>().sub(3).read()) }
    }
}

impl StrView {
    pub fn is_null(self) -> bool {
        self.data.is_null()
    }

    /// Whether it is too long for any message. Its size may then be no true one, such as `npos`.
    pub fn is_over(self, bytes_max: usize) -> bool {
        !self.data.is_null() && self.size > bytes_max
    }

    /// # Safety
    /// `data` must be null, or point to `size` bytes that outlast `'a`.
    #[inline]
    pub unsafe fn bytes<'a>(self) -> &'a [u8] {
        // SAFETY: the caller's.
        unsafe { array(self.data, self.size) }
    }
}

impl<T> Vector<T> {
    /// # Safety
    /// C++ must have constructed it.
    pub unsafe fn items(&self) -> &[T] {
        // SAFETY: its items lie between the two pointers, which are both null if it never had any.
        unsafe { array(self.begin, (self.end.addr() - self.begin.addr()) / size_of::<T>()) }
    }
}

/// # Safety
/// `text` must be null, or point to a string that ends with a NUL and outlasts `'a`.
#[inline]
pub unsafe fn c_string<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's.
    if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

/// # Safety
/// `first` must be null, or point to `count` items that outlast `'a`.
#[inline]
pub unsafe fn array<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's.
    if first.is_null() { &[] } else { unsafe { slice::from_raw_parts(first, count) } }
}
