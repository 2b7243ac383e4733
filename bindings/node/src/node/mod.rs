//! Being loaded and called by Node, and taking its strings without an allocation.

mod watch;

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use napi::bindgen_prelude::{ToNapiValue, register_module_exports};
use napi::sys::{self, napi_env, napi_value};
use napi::{CallContext, Env, Error, JsFunction, JsObject, JsUnknown, NapiRaw, NapiValue, Result};

pub use self::watch::Watch;

/// Node leaves out a character that does not fit whole, and adds a NUL.
pub const TEXT_SLACK_BYTES: usize = 5;

#[napi::module_init]
fn register() {
    register_module_exports(load);
}

unsafe fn load(env: napi_env, exports: napi_value) -> Result<()> {
    // SAFETY: Node passes the thread's environment, and an object in it.
    let (env, exports) =
        unsafe { (Env::from_raw(env), JsObject::from_raw_unchecked(env, exports)) };
    guarded(|| crate::define(&env, exports))
}

/// Turns a panic into an exception.
#[inline(always)]
pub fn guarded<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body))
        .unwrap_or_else(|_| Err(Error::from_reason("fims.node has met a fault of its own")))
}

pub fn function<T: ToNapiValue>(
    env: &Env,
    name: &str,
    body: impl Fn(&CallContext<'_>) -> Result<T> + 'static,
) -> Result<JsFunction> {
    env.create_function_from_closure(name, move |call| guarded(|| body(&call)))
}

/// An object whose functions share a state, which is dropped when all have been collected. They
/// find it without the look-up that a class's methods need.
pub struct Methods<S> {
    object: JsObject,
    env: Env,
    state: Rc<RefCell<S>>,
}

impl<S: Default + 'static> Methods<S> {
    pub fn new(env: &Env) -> Result<Self> {
        Ok(Self { object: env.create_object()?, env: *env, state: Rc::default() })
    }

    pub fn with<T: ToNapiValue>(
        mut self,
        name: &str,
        body: impl Fn(&mut S, &CallContext<'_>) -> Result<T> + 'static,
    ) -> Result<Self> {
        let state = self.state.clone();
        let method = function(&self.env, name, move |call| body(&mut state.borrow_mut(), call))?;
        self.object.set_named_property(name, method)?;
        Ok(self)
    }

    /// The state comes last. napi leaks a function that Node refuses to make, as it does in a worker
    /// that is being stopped.
    pub fn holding(self, state: S) -> JsObject {
        self.state.replace(state);
        self.object
    }
}

/// Copies a string to the start of `room` as UTF-8, and moves `room` past it. Any other value
/// counts as an empty string. It gives `None` if the string may not have fitted.
#[inline]
pub fn copy_text<'a>(env: &Env, value: &JsUnknown, room: &mut &'a mut [u8]) -> Option<&'a [u8]> {
    let (start, mut bytes) = (room.as_mut_ptr().cast(), 0);
    // SAFETY: the value is of this environment, and Node writes no more than the length it is given.
    unsafe {
        sys::napi_get_value_string_utf8(env.raw(), value.raw(), start, room.len(), &mut bytes)
    };
    let text = room.split_off_mut(..bytes)?;
    (room.len() >= TEXT_SLACK_BYTES).then_some(text)
}
