//! The class `fims`.

use std::ffi::{c_char, c_int};
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use fims_client::cipher::Scheme;
use fims_client::{Message, Subscription};
use fims_os::guest::cancellation;
use fims_wire::MESSAGE_BYTES_MAX;
use rustix::io::Errno;

use super::message::FimsMessage;
use super::strings::{NewString, OldString, StdString, StrView, Vector, array, c_string};
use super::{call, set_errno};
use crate::connection::{ObjectClient, wants_reconnection};
use crate::receiving::{Deadline, FORKED, STEP_OVER, TIMED_OUT, Wait};
use crate::report;

unsafe extern "C" {
    static program_invocation_short_name: *const c_char;
}

/// Each call holds on to the connection, so another thread may close or destroy the object meanwhile.
#[repr(C)]
#[derive(Default)]
struct Fims {
    connection: ArcSwapOption<ObjectClient>,
    _unused: [usize; 2],
}

const _: () = assert!(size_of::<Fims>() == 24 && align_of::<Fims>() == 8);

impl Fims {
    /// Runs the body of a function that needs a connection.
    #[inline(always)]
    fn call<T>(
        &self,
        name: &str,
        failed: T,
        body: impl FnMut(&Arc<ObjectClient>) -> Result<T, Errno>,
    ) -> T {
        call(failed, || self.with_connection(name, body))
    }

    #[inline(always)]
    fn with_connection<T>(
        &self,
        name: &str,
        mut body: impl FnMut(&Arc<ObjectClient>) -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        loop {
            let Some(connection) = &*self.connection.load() else {
                return Err(report::refusal(name, "there is no connection", Errno::NOTCONN));
            };
            match body(connection) {
                Err(FORKED) => self.succeed(connection)?,
                outcome => return outcome,
            }
        }
    }

    /// Replaces a connection that has gone on in another process.
    #[cold]
    fn succeed(&self, old: &Arc<ObjectClient>) -> Result<(), Errno> {
        cancellation::deferred(|| {
            let successor = old.successor();
            self.connection.compare_and_swap(old, successor.clone().ok());
            successor.map(drop)
        })
    }

    /// Answers a question about the connection, or gives `unconnected`.
    fn ask<T: Copy>(&self, unconnected: T, answer: impl FnOnce(&ObjectClient) -> T) -> T {
        call(unconnected, || Ok(self.connection.load().as_deref().map_or(unconnected, answer)))
    }

    /// The method and the URI are `None` if they were null.
    #[inline(always)]
    fn send(&self, names: Option<[&[u8]; 2]>, [replyto, username, body]: [&[u8]; 3]) -> bool {
        let Some([method, uri]) = names else {
            let why = "the method or the uri is null";
            return call(false, || Err(report::refusal("Send", why, Errno::INVAL)));
        };
        let message = Message::new(method, uri).replyto(replyto).username(username).body(body);
        self.call("Send", false, |connection| connection.send(&message).map(|()| true))
    }

    /// # Safety
    /// It is a [cancellation point](cancellation::point).
    #[inline(always)]
    unsafe fn receive(&self, deadline: Deadline) -> *mut FimsMessage {
        let mut wait = Wait::in_steps(deadline);
        loop {
            // SAFETY: the caller's, and this frame has nothing to drop.
            unsafe { cancellation::point() };
            match self.receive_step(&mut wait) {
                Ok(message) => return message,
                Err(STEP_OVER) => {}
                Err(errno) => {
                    set_errno(errno);
                    return null_mut();
                }
            }
        }
    }

    #[inline(never)]
    fn receive_step(&self, wait: &mut Wait) -> Result<*mut FimsMessage, Errno> {
        let step = |it: &Arc<ObjectClient>| it.receive_step(wait, FimsMessage::new)?;
        call(Err(Errno::IO), || Ok(self.with_connection("Receive", step)))
    }

    /// # Safety
    /// C++ must have constructed the vector.
    unsafe fn subscribe_all(&self, uris: &Vector<impl StdString>, pub_only: bool) -> bool {
        self.call("Subscribe", false, |connection| {
            // SAFETY: the caller's, and a vector constructs its items.
            let uris = unsafe { uris.items().iter().map(|uri| uri.bytes()) };
            let list: Vec<_> =
                uris.map(|uri| Subscription { pub_only, ..Subscription::to(uri) }).collect();
            connection.subscribe(&list).map(|()| true)
        })
    }
}

#[unsafe(export_name = "_ZN4fimsC1Ev")]
unsafe extern "C" fn construct(fims: *mut Fims) {
    // SAFETY: C++ passes the place for one.
    unsafe { fims.write(Fims::default()) }
}

#[unsafe(export_name = "_ZN4fimsC2Ev")]
unsafe extern "C" fn construct_as_base(fims: *mut Fims) {
    // SAFETY: the same.
    unsafe { construct(fims) }
}

/// A closed object owns nothing.
#[unsafe(export_name = "_ZN4fimsD1Ev")]
extern "C" fn destroy(fims: &Fims) {
    close(fims);
}

#[unsafe(export_name = "_ZN4fimsD2Ev")]
extern "C" fn destroy_as_base(fims: &Fims) {
    close(fims);
}

#[unsafe(export_name = "_ZN4fims7ConnectEPKc")]
unsafe extern "C" fn connect(fims: &Fims, name: *const c_char) -> bool {
    let is_connected = || Err(report::refusal("Connect", "it is connected already", Errno::ISCONN));
    call(false, || {
        let ended = fims.connection.load();
        if ended.as_deref().is_some_and(ObjectClient::is_connected) {
            return is_connected();
        }
        // SAFETY: the program lends a string, and the C library sets its own before `main`.
        let name =
            unsafe { c_string(if name.is_null() { program_invocation_short_name } else { name }) };
        let connection = cancellation::deferred(|| ObjectClient::open(name, wants_reconnection()))?;
        let found = fims.connection.compare_and_swap(&*ended, Some(Arc::new(connection)));
        match found.as_ref().map(Arc::as_ptr) == ended.as_ref().map(Arc::as_ptr) {
            true => Ok(true),
            false => is_connected(),
        }
    })
}

#[unsafe(export_name = "_ZN4fims5CloseEv")]
extern "C" fn close(fims: &Fims) {
    call((), || {
        cancellation::deferred(|| fims.connection.swap(None).into_iter().for_each(|it| it.close()));
        Ok(())
    })
}

#[unsafe(export_name = "_ZN4fims9SubscribeEPPKciPb")]
unsafe extern "C" fn subscribe(
    fims: &Fims,
    uris: *const *const c_char,
    count: c_int,
    pub_only: *const u8,
) -> bool {
    fims.call("Subscribe", false, |connection| {
        let Ok(count) = u8::try_from(count).map(usize::from) else {
            let why = format_args!("a list has 1 to 255 URIs, not {count}");
            return Err(report::refusal("Subscribe", why, Errno::INVAL));
        };
        // SAFETY: the program lends `count` of each.
        let (uris, pub_only) = unsafe { (array(uris, count), array(pub_only, count)) };
        if uris.iter().any(|uri| uri.is_null()) {
            return Err(report::refusal("Subscribe", "a URI is null", Errno::INVAL));
        }
        let entry = |(index, &uri)| Subscription {
            pub_only: pub_only.get(index).is_some_and(|&flag: &u8| flag != 0),
            // SAFETY: the program lends the strings too.
            ..Subscription::to(unsafe { c_string(uri) })
        };
        connection.subscribe(&uris.iter().enumerate().map(entry).collect::<Vec<_>>()).map(|()| true)
    })
}

#[unsafe(export_name = "_ZN4fims9SubscribeERKSt6vectorINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEESaIS6_EEb")]
unsafe extern "C" fn subscribe_new(fims: &Fims, uris: &Vector<NewString>, pub_only: bool) -> bool {
    // SAFETY: C++ passes a reference to one.
    unsafe { fims.subscribe_all(uris, pub_only) }
}

#[unsafe(export_name = "_ZN4fims9SubscribeERKSt6vectorISsSaISsEEb")]
unsafe extern "C" fn subscribe_old(fims: &Fims, uris: &Vector<OldString>, pub_only: bool) -> bool {
    // SAFETY: the same.
    unsafe { fims.subscribe_all(uris, pub_only) }
}

#[unsafe(export_name = "_ZN4fims4SendEPKcS1_S1_S1_S1_")]
unsafe extern "C" fn send(
    fims: &Fims,
    method: *const c_char,
    uri: *const c_char,
    replyto: *const c_char,
    body: *const c_char,
    username: *const c_char,
) -> bool {
    let is_named = !method.is_null() && !uri.is_null();
    // SAFETY: the program lends the strings.
    let [method, uri, rest @ ..] =
        [method, uri, replyto, username, body].map(|text| unsafe { c_string(text) });
    fims.send(is_named.then_some([method, uri]), rest)
}

#[unsafe(export_name = "_ZN4fims4SendENS_8str_viewES0_S0_S0_S0_")]
unsafe extern "C" fn send_views(
    fims: &Fims,
    method: StrView,
    uri: StrView,
    replyto: StrView,
    username: StrView,
    body: StrView,
) -> bool {
    let views = [method, uri, replyto, username, body];
    if views.iter().any(|view| view.is_over(MESSAGE_BYTES_MAX)) {
        let why = "a part is longer than the largest message";
        return call(false, || Err(report::refusal("Send", why, Errno::MSGSIZE)));
    }
    let is_named = !method.is_null() && !uri.is_null();
    // SAFETY: the program lends the strings.
    let [method, uri, rest @ ..] = views.map(|view| unsafe { view.bytes() });
    fims.send(is_named.then_some([method, uri]), rest)
}

#[unsafe(export_name = "_ZN4fims7ReceiveEv")]
unsafe extern "C-unwind" fn receive(fims: &Fims) -> *mut FimsMessage {
    // SAFETY: C++ has called this, and it has nothing to drop.
    unsafe { fims.receive(Deadline::OfDescriptor) }
}

#[unsafe(export_name = "_ZN4fims15Receive_TimeoutEi")]
unsafe extern "C-unwind" fn receive_within(fims: &Fims, microseconds: c_int) -> *mut FimsMessage {
    let deadline = match u64::try_from(microseconds) {
        Ok(0) => Deadline::Never,
        Ok(microseconds) => Deadline::After(Duration::from_micros(microseconds)),
        Err(_) => {
            set_errno(TIMED_OUT);
            return null_mut();
        }
    };
    // SAFETY: the same.
    unsafe { fims.receive(deadline) }
}

#[unsafe(export_name = "_ZNK4fims9ConnectedEv")]
extern "C" fn is_connected(fims: &Fims) -> bool {
    fims.ask(false, ObjectClient::is_connected)
}

#[unsafe(export_name = "_ZNK4fims18has_aes_encryptionEv")]
extern "C" fn is_keyed(fims: &Fims) -> bool {
    fims.ask(false, |connection| !matches!(connection.scheme(), Scheme::Plain))
}

#[unsafe(export_name = "_ZNK4fims20get_max_message_sizeEv")]
extern "C" fn frame_bytes_max(fims: &Fims) -> u32 {
    fims.ask(MESSAGE_BYTES_MAX, ObjectClient::frame_bytes_max) as u32
}

#[unsafe(export_name = "_ZNK4fims10get_socketEv")]
extern "C" fn descriptor(fims: &Fims) -> c_int {
    fims.call("get_socket", -1, ObjectClient::descriptor)
}
