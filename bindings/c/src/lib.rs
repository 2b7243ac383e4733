//! The functions of `include/fims.h`, which describes them. They are thin layers over the blocking
//! client. Each needs its pointers to be null or as the header says.
#![allow(unsafe_code, reason = "a foreign interface")]

mod calls;
mod frame;
mod status;

use std::ffi::{CStr, OsStr, c_char, c_int, c_uint, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null;
use std::task::Waker;
use std::time::{Duration, Instant};

use fims_client::{Client, Error, Message, Options, Sender, Subscription};
use fims_os::guest::{Allocator, cancellation};
use parking_lot::Mutex;

use self::calls::{code, is_nested};
use self::frame::CFrame;
use self::status::Status;

const PUB_ONLY: c_uint = 1;
const PASSIVE: c_uint = 2;
const LAST_VALUES: c_uint = 4;

/// A signal handler may send or close while its thread is in `malloc`.
#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

/// `fims_client`.
struct Handle {
    sender: Sender,
    waker: Waker,
    /// With the message that it has lent out.
    receiver: Mutex<(Client, CFrame)>,
}

/// A C string, or null. Only C makes these.
#[repr(transparent)]
struct Text(*const c_char);

/// Where a function leaves a pointer.
type Output<'a, T> = Option<&'a mut MaybeUninit<*const T>>;

impl Text {
    fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: the caller passed a string that ends in a zero and lasts through the call.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }
}

fn given<T>(argument: Option<T>, name: &str) -> Result<T, Status> {
    argument.ok_or_else(|| Status::Invalid.because(format_args!("the {name} is null")))
}

/// It holds null until the function has succeeded.
fn cleared<T>(output: Output<'_, T>) -> Result<&mut *const T, Status> {
    Ok(given(output, "place for the result")?.write(null()))
}

/// # Safety
///
/// Unless it is null, `start` must point at that many bytes, which last for `'a`.
unsafe fn body<'a>(start: *const u8, length: usize) -> Result<&'a [u8], Status> {
    if length == 0 {
        return Ok(&[]);
    }
    if length > u32::MAX as usize {
        return Err(Status::Invalid.because(format_args!("a body cannot be {length} bytes long")));
    }
    given((!start.is_null()).then_some(()), "body")?;
    // SAFETY: by this function's contract.
    Ok(unsafe { std::slice::from_raw_parts(start, length) })
}

fn message<'a>(method: &'a Text, uri: &'a Text, body: &'a [u8]) -> Result<Message<'a>, Status> {
    Ok(Message::new(given(method.bytes(), "method")?, given(uri.bytes(), "uri")?).body(body))
}

fn sender(client: Option<&Handle>) -> Result<&Sender, Status> {
    Ok(&given(client, "client")?.sender)
}

fn time_limit(timeout_us: i64) -> Option<Duration> {
    u64::try_from(timeout_us).ok().map(Duration::from_micros)
}

#[unsafe(no_mangle)]
extern "C" fn fims_connect(
    name: Text,
    socket: Text,
    timeout_us: i64,
    client: Output<'_, Handle>,
) -> c_int {
    code(|| {
        let output = cleared(client)?;
        let options = Options::new(given(name.bytes(), "process name")?)
            .connect_timeout(time_limit(timeout_us).unwrap_or(Duration::MAX));
        let socket = socket.bytes().map(OsStr::from_bytes);
        let client = socket.into_iter().fold(options, Options::socket).connect()?;
        let (sender, waker) = (client.sender(), client.waker()?);
        let receiver = Mutex::new((client, CFrame::empty()));
        *output = Box::into_raw(Box::new(Handle { sender, waker, receiver }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fims_close(client: *mut Handle) {
    let may_be_in_use = is_nested();
    code(|| {
        // SAFETY: it is null, or from `fims_connect`.
        let Some(handle) = (unsafe { client.as_ref() }) else { return Ok(()) };
        handle.sender.close_when_taken();
        if !may_be_in_use {
            // SAFETY: no other thread is using it, and neither is a call that a signal has interrupted.
            let Handle { sender, receiver, .. } = *unsafe { Box::from_raw(client) };
            drop(sender);
            // So the program can exit with nothing of this library still running.
            receiver.into_inner().0.close_and_join();
        }
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn fims_shutdown(client: Option<&Handle>) -> c_int {
    code(|| sender(client).map(Sender::close_when_taken))
}

#[unsafe(no_mangle)]
extern "C" fn fims_wake(client: Option<&Handle>) -> c_int {
    code(|| given(client, "client").map(|client| client.waker.wake_by_ref()))
}

#[unsafe(no_mangle)]
extern "C" fn fims_flush(client: Option<&Handle>) -> c_int {
    code(|| Ok(sender(client)?.flush()?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fims_send(
    client: Option<&Handle>,
    method: Text,
    uri: Text,
    start: *const u8,
    length: usize,
) -> c_int {
    // SAFETY: the caller passed the body's start and length.
    let body = unsafe { body(start, length) };
    code(|| Ok(sender(client)?.send(&message(&method, &uri, body?)?)?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fims_try_send(
    client: Option<&Handle>,
    method: Text,
    uri: Text,
    start: *const u8,
    length: usize,
) -> c_int {
    // SAFETY: the caller passed the body's start and length.
    let body = unsafe { body(start, length) };
    code(|| Ok(sender(client)?.try_send(&message(&method, &uri, body?)?)?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fims_send_with(
    client: Option<&Handle>,
    method: Text,
    uri: Text,
    room: usize,
    builder: Option<unsafe extern "C" fn(*mut u8, usize, *mut c_void) -> usize>,
    context: *mut c_void,
) -> c_int {
    code(|| {
        let builder = given(builder, "builder")?;
        // SAFETY: the caller passed a builder for this context, which keeps within the room.
        let build = |body: &mut [u8]| unsafe { builder(body.as_mut_ptr(), body.len(), context) };
        Ok(sender(client)?.send_with(&message(&method, &uri, &[])?, room, build)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn fims_subscribe(
    client: Option<&Handle>,
    uri: Text,
    flags: c_uint,
    group: Text,
) -> c_int {
    code(|| {
        if flags & !(PUB_ONLY | PASSIVE | LAST_VALUES) != 0 {
            return Err(Status::Invalid.because("a flag is not known to this version"));
        }
        let mut entry = Subscription::to("");
        (entry.uri, entry.group) = (given(uri.bytes(), "uri")?, group.bytes());
        [entry.pub_only, entry.is_passive, entry.wants_last_values] =
            [PUB_ONLY, PASSIVE, LAST_VALUES].map(|flag| flags & flag != 0);
        Ok(sender(client)?.add_subscription(entry)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn fims_unsubscribe(client: Option<&Handle>, uri: Text) -> c_int {
    code(|| Ok(sender(client)?.remove_subscription(given(uri.bytes(), "uri")?)?))
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn fims_receive(
    client: Option<&Handle>,
    timeout_us: i64,
    mut message: Output<'_, CFrame>,
) -> c_int {
    let (mut left, mut step) = (time_limit(timeout_us), Some(cancellation::STEP));
    loop {
        // SAFETY: C has called this, and it has nothing to drop.
        unsafe { cancellation::point() };
        if let Some(code) = receive_step(client, &mut left, &mut step, &mut message) {
            return code;
        }
    }
}

/// Gives `None` if only the step is over.
#[inline(never)]
fn receive_step(
    client: Option<&Handle>,
    left: &mut Option<Duration>,
    step: &mut Option<Duration>,
    message: &mut Output<'_, CFrame>,
) -> Option<c_int> {
    let mut goes_on = false;
    let code = code(|| {
        let output = cleared(message.as_deref_mut())?;
        let Some(mut receiver) = given(client, "client")?.receiver.try_lock() else {
            return Err(Status::Invalid.because("another thread is receiving from this client"));
        };
        let (client, lent) = &mut *receiver;
        let timeout = (*left).into_iter().chain(*step).min();
        let began = (timeout != *left && !client.has_frames_in_hand()).then(Instant::now);
        match (client.receive(timeout), began) {
            (Err(Error::TimedOut), Some(began)) => {
                *left = left.map(|left| left.saturating_sub(began.elapsed()));
                (*step, goes_on) = (cancellation::next_step(), true);
            }
            (incoming, _) => {
                let incoming = incoming.map_err(Status::of_receive)?;
                lent.point_at(*incoming, incoming.last_value_age());
                *output = lent;
            }
        }
        Ok(())
    });
    (!goes_on).then_some(code)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fims_request(
    client: Option<&Handle>,
    method: Text,
    uri: Text,
    start: *const u8,
    length: usize,
    timeout_us: i64,
    reply: Output<'_, CFrame>,
) -> c_int {
    // SAFETY: the caller passed the body's start and length.
    let body = unsafe { body(start, length) };
    code(|| {
        let (output, timeout) = (cleared(reply)?, time_limit(timeout_us).unwrap_or(Duration::MAX));
        let reply = sender(client)?.request(&message(&method, &uri, body?)?, timeout)?;
        *output = Box::into_raw(Box::new(CFrame::owning(reply)));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn fims_free_reply(reply: Option<Box<CFrame>>) {
    drop(reply);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fims_reply(
    client: Option<&Handle>,
    request: Option<&CFrame>,
    start: *const u8,
    length: usize,
) -> c_int {
    // SAFETY: the caller passed the body's start and length.
    let body = unsafe { body(start, length) };
    code(|| {
        let reply = Message::reply_to(&given(request, "request")?.as_request())?;
        Ok(sender(client)?.send(&reply.body(body?))?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn fims_descriptor(client: Option<&Handle>) -> c_int {
    let mut descriptor = -1;
    code(|| {
        given(client, "client").map(|it| descriptor = it.receiver.lock().0.as_fd().as_raw_fd())
    });
    descriptor
}

#[unsafe(no_mangle)]
extern "C" fn fims_status_name(status: c_int) -> *const c_char {
    Status::name(status).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn fims_last_error() -> *const c_char {
    status::last_error()
}
