//! Waiting for a descriptor on Node's own event loop, with no thread. JavaScript has no way to do
//! that without reading the descriptor, so this calls libuv, whose functions Node exports.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::LazyLock;

use napi::sys::{self, napi_env, napi_ref, uv_loop_s};
use napi::{Env, Error, JsFunction, NapiRaw, Result};

const UV_POLL: c_int = 8;
const UV_READABLE: c_int = 1;

type Handle = *mut c_void;

struct Libuv {
    handle_size: unsafe extern "C" fn(c_int) -> usize,
    handle_get_data: unsafe extern "C" fn(Handle) -> *const Listener,
    handle_set_data: unsafe extern "C" fn(Handle, *const Listener),
    poll_init: unsafe extern "C" fn(*mut uv_loop_s, Handle, c_int) -> c_int,
    poll_start: unsafe extern "C" fn(Handle, c_int, unsafe extern "C" fn(Handle, c_int, c_int)),
    poll_stop: unsafe extern "C" fn(Handle),
    close: unsafe extern "C" fn(Handle, unsafe extern "C" fn(Handle)),
}

/// They are looked up at run time, as napi's are, so that the crate links without Node.
static LIBUV: LazyLock<Option<Libuv>> = LazyLock::new(|| {
    // SAFETY: these are the types that `uv.h` gives in every libuv 1, less two results that are 0.
    unsafe {
        Some(Libuv {
            handle_size: function(c"uv_handle_size")?,
            handle_get_data: function(c"uv_handle_get_data")?,
            handle_set_data: function(c"uv_handle_set_data")?,
            poll_init: function(c"uv_poll_init")?,
            poll_start: function(c"uv_poll_start")?,
            poll_stop: function(c"uv_poll_stop")?,
            close: function(c"uv_close")?,
        })
    }
});

/// # Safety
/// `F` must be the type of a pointer to the function of that name.
unsafe fn function<F>(name: &CStr) -> Option<F> {
    // SAFETY: the name ends with a NUL.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    // SAFETY: the caller's.
    (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
}

/// It keeps Node running while it has a listener, and only then.
pub struct Watch {
    libuv: &'static Libuv,
    /// From `malloc`. The loop frees it, a turn after it is closed.
    handle: Handle,
    listener: Box<Listener>,
    _descriptor: OwnedFd,
}

struct Listener {
    env: napi_env,
    /// Null while there is none.
    function: Cell<napi_ref>,
}

impl Watch {
    pub fn new(env: &Env, descriptor: OwnedFd) -> Result<Self> {
        let failed = || Error::from_reason("Node's event loop cannot watch the connection");
        let (libuv, event_loop) = (LIBUV.as_ref().ok_or_else(failed)?, env.get_uv_event_loop()?);
        let listener = Box::new(Listener { env: env.raw(), function: Cell::new(null_mut()) });
        // SAFETY: this is the loop's thread, and the handle has the size that libuv asks for. It is
        // closed before the descriptor and the listener are dropped.
        unsafe {
            let handle = libc::malloc((libuv.handle_size)(UV_POLL));
            if handle.is_null() || (libuv.poll_init)(event_loop, handle, descriptor.as_raw_fd()) < 0
            {
                libc::free(handle);
                return Err(failed());
            }
            let watch = Self { libuv, handle, listener, _descriptor: descriptor };
            (libuv.handle_set_data)(handle, &*watch.listener);
            Ok(watch)
        }
    }

    /// The function is called on each turn of the loop in which the descriptor is readable. It must
    /// not throw.
    pub fn set_listener(&self, function: Option<JsFunction>) {
        let (env, mut new) = (self.listener.env, null_mut());
        // SAFETY: a `Watch` stays on the loop's thread, its handle is open, and it owns the reference.
        unsafe {
            match function {
                Some(function) => {
                    sys::napi_create_reference(env, function.raw(), 1, &mut new);
                    (self.libuv.poll_start)(self.handle, UV_READABLE, call_listener);
                }
                None => (self.libuv.poll_stop)(self.handle),
            }
            let old = self.listener.function.replace(new);
            if !old.is_null() {
                sys::napi_delete_reference(env, old);
            }
        }
    }
}

/// Node also drops it as a worker ends, and turns that worker's loop once more.
impl Drop for Watch {
    fn drop(&mut self) {
        self.set_listener(None);
        // SAFETY: the handle is open, is from `malloc`, and is not used again.
        unsafe { (self.libuv.close)(self.handle, libc::free) };
    }
}

unsafe extern "C" fn call_listener(handle: Handle, _status: c_int, _events: c_int) {
    let Some(libuv) = &*LIBUV else { return };
    let (mut scope, mut this, mut function, mut result) =
        (null_mut(), null_mut(), null_mut(), null_mut());
    // SAFETY: libuv calls this only for an open handle, whose listener is therefore alive. The call
    // may drop both, and neither is used after it. Node refuses a call that has a null in it.
    unsafe {
        let Listener { env, function: ref reference } = *(libuv.handle_get_data)(handle);
        sys::napi_open_handle_scope(env, &mut scope);
        sys::napi_get_global(env, &mut this);
        sys::napi_get_reference_value(env, reference.get(), &mut function);
        // Unlike a plain call, this goes on to run what awaits the promises that it has settled.
        sys::napi_make_callback(env, null_mut(), this, function, 0, null_mut(), &mut result);
        sys::napi_close_handle_scope(env, scope);
    }
}
