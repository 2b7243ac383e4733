//! To and from the values of `bindings/browser/src/addon.ts`.

use std::time::Duration;

use fims_client::{Error, OwnedFrame, Subscription};
use napi::{CallContext, Either, Env, JsObject, JsTypedArray, Result, TypedArrayType};

/// What a receive or a call gives for one message.
pub type Item = std::result::Result<OwnedFrame, Error>;

/// How a call has ended.
pub enum Outcome {
    Items(Vec<Item>),
    Count(u64),
    Failure(Error),
}

pub type Text<'a> = Either<String, &'a [u8]>;

/// A list of subscriptions that a call can keep.
pub struct List(Vec<(String, [bool; 3], Option<String>)>);

impl List {
    pub fn of_first_argument(call: &CallContext<'_>) -> Result<Self> {
        let entry = |it: JsObject| {
            let flag = |name| it.get(name).map(|flag| flag == Some(true));
            let flags = [flag("pubOnly")?, flag("passive")?, flag("lastValues")?];
            Ok((it.get_named_property("uri")?, flags, it.get("group")?))
        };
        call.get::<Vec<JsObject>>(0)?.into_iter().map(entry).collect::<Result<_>>().map(Self)
    }

    pub fn entries(&self) -> Vec<Subscription<'_>> {
        let entries = self.0.iter().map(|(uri, flags, group)| {
            let (&[pub_only, is_passive, wants_last_values], uri) = (flags, uri.as_bytes());
            let group = group.as_deref().map(str::as_bytes);
            Subscription { uri, pub_only, is_passive, wants_last_values, group }
        });
        entries.collect()
    }
}

/// Infinity has no limit, and what is not above zero has passed.
pub fn duration(milliseconds: f64) -> Duration {
    Duration::try_from_secs_f64(milliseconds.max(0.0) / 1000.0).unwrap_or(Duration::MAX)
}

pub fn outcome(env: &Env, outcome: Outcome) -> Result<JsObject> {
    let mut object = env.create_object()?;
    match outcome {
        Outcome::Items(items) => object
            .set("items", items.iter().map(|it| item(env, it)).collect::<Result<Vec<_>>>()?)?,
        Outcome::Count(count) => object.set("count", count as f64)?,
        Outcome::Failure(error) => return failure(env, &error),
    }
    Ok(object)
}

pub fn failure(env: &Env, error: &Error) -> Result<JsObject> {
    let cause = match error {
        Error::NoResponders { .. } => "NoResponders",
        Error::TimedOut | Error::TooManyUnread => "TimedOut",
        Error::Denied { .. } => "Forbidden",
        Error::FieldTooLong(_) | Error::MissingField(_) | Error::ReservedMethod => "BadRequest",
        Error::MessageTooLarge { .. } | Error::Subscriptions(_) | Error::Refused(_) => "BadRequest",
        Error::Connect { .. } => "unreachable",
        Error::Full => "full",
        Error::Closed => "closed",
        _ => "Failed",
    };
    let mut object = env.create_object()?;
    object.set("failure", cause)?;
    object.set("text", error.to_string())?;
    Ok(object)
}

pub fn item(env: &Env, item: &Item) -> Result<JsObject> {
    item.as_ref().map_or_else(|error| notice(env, error), |it| message(env, it))
}

fn message(env: &Env, message: &OwnedFrame) -> Result<JsObject> {
    let (frame, mut object) = (message.frame(), env.create_object()?);
    let mut set_text = |name, bytes| object.set(name, &*String::from_utf8_lossy(bytes));
    set_text("kind", b"message")?;
    set_text("method", frame.method)?;
    set_text("uri", frame.uri)?;
    set_text("processName", frame.process_name)?;
    set_text("username", frame.username)?;
    object.set("body", bytes(env, frame.body)?)?;
    if str::from_utf8(frame.uri).is_err() {
        object.set("uriBytes", bytes(env, frame.uri)?)?;
    }
    match message.last_value_age() {
        Some(age) => object.set("ageMs", age.as_millis() as f64)?,
        None if frame.replyto.is_empty() => {}
        None => {
            object.set("asker", vec![bytes(env, frame.replyto)?, bytes(env, frame.username)?])?
        }
    }
    Ok(object)
}

fn notice(env: &Env, error: &Error) -> Result<JsObject> {
    let (reason, shed) = match *error {
        Error::Gap { shed: count } | Error::Expired { count } => ("shed", count),
        Error::BadSeal { .. } | Error::BadLegacyBody { .. } | Error::Malformed(_) => ("skipped", 0),
        Error::Denied { .. } | Error::MoreDenied { .. } | Error::Lost { .. } => ("refused", 0),
        Error::NoResponders { .. } | Error::MoreNoResponders { .. } => ("refused", 0),
        Error::Disconnected => ("broker-away", 0),
        Error::Reconnected => ("broker-back", 0),
        _ => ("other", 0),
    };
    let mut object = env.create_object()?;
    object.set("kind", "notice")?;
    object.set("reason", reason)?;
    object.set("text", error.to_string())?;
    object.set("shed", shed as f64)?;
    Ok(object)
}

/// The memory is the collector's, which frees it without a turn of the event loop.
fn bytes(env: &Env, bytes: &[u8]) -> Result<JsTypedArray> {
    let mut buffer = env.create_arraybuffer(bytes.len())?;
    buffer.copy_from_slice(bytes);
    buffer.into_raw().into_typedarray(TypedArrayType::Uint8, bytes.len(), 0)
}
