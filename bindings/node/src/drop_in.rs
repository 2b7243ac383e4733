//! What stands behind one `napi_fims` of `js/classes.js`, which has checked the arguments' types.
//! Failures are described on standard error, as `libfims.so` describes them.

use std::time::Duration;

use fims_client::{Frame, Message, Subscription};
use fims_drop_in::connection::{ObjectClient, wants_reconnection};
use fims_drop_in::receiving::{Deadline, TIMED_OUT};
use fims_drop_in::{report, username_of};
use fims_wire::MESSAGE_BYTES_MAX;
use napi::bindgen_prelude::{Either3, Null};
use napi::{CallContext, Env, JsObject, JsString};
use rustix::io::Errno;

use crate::node::{Methods, TEXT_SLACK_BYTES, copy_text};

#[derive(Default)]
struct DropIn {
    client: Option<ObjectClient>,
    /// Room for the strings of one send.
    outgoing: Vec<u8>,
    /// The method, URI, replyto and username of the last message received, each ended by a NUL.
    head: Vec<u8>,
}

pub fn open(env: &Env) -> napi::Result<JsObject> {
    let methods = Methods::<DropIn>::new(env)?
        .with("connect", |own, call| Ok(own.connect(&call.get::<String>(0)?).is_ok()))?
        .with("isConnected", |own, _| Ok(own.is_connected()))?
        .with("close", |own, _| Ok(own.client.take().is_some()))?
        .with("subscribe", |own, call| Ok(own.subscribe(&call.get::<Vec<String>>(0)?).is_ok()))?
        .with("send", |own, call| Ok(own.send(call).is_ok()))?
        .with("receive", |own, call| own.receive(call.env, call.get(0)?))?
        .with("head", |own, call| text(call.env, &own.head))?;
    Ok(methods.holding(DropIn::default()))
}

impl DropIn {
    fn connect(&mut self, name: &str) -> Result<(), Errno> {
        if self.is_connected() {
            return Err(report::refusal("Connect", "it is connected already", Errno::ISCONN));
        }
        self.client = Some(ObjectClient::open(name.as_bytes(), wants_reconnection())?);
        self.outgoing = vec![0; MESSAGE_BYTES_MAX + TEXT_SLACK_BYTES];
        Ok(())
    }

    fn is_connected(&self) -> bool {
        self.client.as_ref().is_some_and(ObjectClient::is_connected)
    }

    fn subscribe(&self, uris: &[String]) -> Result<(), Errno> {
        let list: Vec<_> = uris.iter().map(Subscription::to).collect();
        connected(&self.client, "Subscribe")?.subscribe(&list)
    }

    fn send(&mut self, call: &CallContext<'_>) -> Result<(), Errno> {
        let (client, mut room) = (connected(&self.client, "Send")?, &mut self.outgoing[..]);
        let mut part = |index| {
            let text = call.get(index).ok().and_then(|it| copy_text(call.env, &it, &mut room));
            let why = "the message is longer than the largest that a bus takes";
            text.ok_or_else(|| report::refusal("Send", why, Errno::MSGSIZE))
        };
        let message = Message::new(part(0)?, part(1)?).replyto(part(2)?).username(part(3)?);
        client.send(&message.body(part(4)?))
    }

    /// Gives the body, or false if the time is up, or null if nothing more will come.
    fn receive(
        &mut self,
        env: &Env,
        microseconds: u32,
    ) -> napi::Result<Either3<JsString, bool, Null>> {
        let take = |frame: &Frame<'_>| {
            self.head.clear();
            for field in [frame.method, frame.uri, frame.replyto, username_of(frame)] {
                // A program on the original sees these, too, only as far as a NUL.
                self.head.extend_from_slice(field.split(|&byte| byte == 0).next().unwrap_or(field));
                self.head.push(0);
            }
            // A C++ sender may count the NUL that ends its string, which `JSON.parse` would refuse.
            let end = frame.body.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
            text(env, &frame.body[..end])
        };
        let deadline = Deadline::After(Duration::from_micros(microseconds.into()));
        match connected(&self.client, "Receive").and_then(|it| it.receive(deadline, take)) {
            Ok(body) => body.map(Either3::A),
            Err(TIMED_OUT) => Ok(Either3::B(false)),
            Err(_) => Ok(Either3::C(Null)),
        }
    }
}

fn connected<'a>(client: &'a Option<ObjectClient>, call: &str) -> Result<&'a ObjectClient, Errno> {
    client.as_ref().ok_or_else(|| report::refusal(call, "there is no connection", Errno::NOTCONN))
}

/// What is not UTF-8 becomes U+FFFD, as on the original.
fn text(env: &Env, bytes: &[u8]) -> napi::Result<JsString> {
    match bytes.is_ascii() {
        // Node copies this without decoding it.
        true => env.create_string_latin1(bytes),
        false => env.create_string(&String::from_utf8_lossy(bytes)),
    }
}
