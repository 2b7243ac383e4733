//! The functions of `include/fims.h`, which describes them. They are thin layers over the blocking
//! client. Each needs its pointers to be null or as the header says.
#![allow(unsafe_code, reason = "a foreign interface")]

mod frame;
mod status;

use std::ffi::{CStr, OsStr, c_char, c_int, c_uint};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null;
use std::time::Duration;

use fims_client::{Client, Message, Options, Sender, Subscription};
use parking_lot::Mutex;

use self::frame::CFrame;
use self::status::Status;

const PUB_ONLY: c_uint = 1;
const PASSIVE: c_uint = 2;
const LAST_VALUES: c_uint = 4;

/// `fims_client`.
struct Handle {
    sender: Sender,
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

fn code(call: impl FnOnce() -> Result<(), Status>) -> c_int {
    call().err().unwrap_or(Status::Ok) as c_int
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
        let (sender, receiver) = (client.sender(), Mutex::new((client, CFrame::empty())));
        *output = Box::into_raw(Box::new(Handle { sender, receiver }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn fims_close(client: Option<Box<Handle>>) {
    let Some(Handle { sender, receiver }) = client.map(|it| *it) else { return };
    drop(sender);
    // So the program can exit, or unload this library, with nothing of it still running.
    receiver.into_inner().0.close_and_join();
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
extern "C" fn fims_receive(
    client: Option<&Handle>,
    timeout_us: i64,
    message: Output<'_, CFrame>,
) -> c_int {
    code(|| {
        let output = cleared(message)?;
        let Some(mut receiver) = given(client, "client")?.receiver.try_lock() else {
            return Err(Status::Invalid.because("another thread is receiving from this client"));
        };
        let (client, lent) = &mut *receiver;
        let incoming = client.receive(time_limit(timeout_us)).map_err(Status::of_receive)?;
        lent.point_at(*incoming, incoming.last_value_age());
        *output = lent;
        Ok(())
    })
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
    client.map_or(-1, |client| client.receiver.lock().0.as_fd().as_raw_fd())
}

#[unsafe(no_mangle)]
extern "C" fn fims_status_name(status: c_int) -> *const c_char {
    Status::name(status).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn fims_last_error() -> *const c_char {
    status::last_error()
}
