//! What stands behind a TypeScript `Bus` on the local broker. `bindings/browser/src/addon.ts`
//! describes each function.
//!
//! A call is a future of the stepwise client. JavaScript takes its steps: at the start, when it is
//! woken, and when its time is up. The lane is read only in those, and while some call is waiting.

mod values;
mod wakeups;

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use fims_client::stepwise::{Client, Step, Subscriber, advance};
use fims_client::{Error, Message, Options};
use napi::bindgen_prelude::{Null, ToNapiValue};
use napi::{CallContext, Either, Env, JsObject, Result, Task};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use self::values::{List, Outcome, Text, duration, failure};
use self::wakeups::{CallId, Wakeups};
use crate::node::{Methods, Watch, guarded};

/// How long a send may hold the event loop up, while the broker makes room.
const SEND_TIMEOUT: Duration = Duration::from_secs(1);

/// It stands for `receive` among the calls that are woken.
const RECEIVE: CallId = 0;

type Call = Pin<Box<dyn Future<Output = std::result::Result<Outcome, Error>>>>;

struct LocalBus {
    watch: Watch,
    client: Client,
    subscriber: Arc<Subscriber>,
    wakeups: Arc<Wakeups>,
    receive_waker: Waker,
    calls: HashMap<CallId, Call>,
    last_call: CallId,
    has_requested: bool,
    /// A send has waited in vain, so the next ones do not wait.
    is_full: bool,
}

/// The handshake blocks, so it is made on a thread of Node's pool.
struct Connecting(Options);

pub fn connect(call: &CallContext<'_>) -> Result<JsObject> {
    let settings: JsObject = call.get(0)?;
    let mut options = Options::new(settings.get_named_property::<String>("name")?)
        .send_timeout(SEND_TIMEOUT)
        .reconnect(settings.get("reconnect")? != Some(false));
    options =
        settings.get("timeoutMs")?.map(duration).into_iter().fold(options, Options::answer_timeout);
    options = settings.get::<_, String>("socket")?.into_iter().fold(options, Options::socket);
    options = settings.get::<_, String>("keyFile")?.into_iter().fold(options, Options::key_file);
    Ok(call.env.spawn(Connecting(options))?.promise_object())
}

impl Task for Connecting {
    type Output = std::result::Result<(Client, Subscriber), Error>;
    type JsValue = JsObject;

    fn compute(&mut self) -> Result<Self::Output> {
        let subscribed = |client: Client| client.subscriber_to_all().map(|all| (client, all));
        guarded(|| Ok(Client::connect(&self.0, |_| false).and_then(subscribed)))
    }

    fn resolve(&mut self, env: Env, connected: Self::Output) -> Result<JsObject> {
        guarded(|| match connected {
            Ok((client, subscriber)) => methods(&env, LocalBus::new(&env, client, subscriber)?),
            Err(error) => failure(&env, &error),
        })
    }
}

fn methods(env: &Env, bus: LocalBus) -> Result<JsObject> {
    let methods = Methods::new(env)?
        .with("send", while_open(LocalBus::send))?
        .with("receive", while_open(LocalBus::receive))?
        .with("request", while_open(LocalBus::request))?
        .with("subscribe", while_open(LocalBus::subscribe))?
        .with("lastValues", while_open(LocalBus::last_values))?
        .with("dropLastValues", while_open(LocalBus::drop_last_values))?
        .with("waitForResponder", while_open(LocalBus::wait_for_responder))?
        .with("step", while_open(LocalBus::step))?
        .with("watch", while_open(LocalBus::watch))?
        .with("read", while_open(LocalBus::read))?
        .with("isConnected", while_open(LocalBus::is_connected))?
        .with("close", |bus, call| bus.take().map(|bus| bus.close(call.env)).transpose())?;
    Ok(methods.holding(Some(bus)))
}

fn while_open<T: ToNapiValue>(
    method: impl Fn(&mut LocalBus, &CallContext<'_>) -> Result<T>,
) -> impl Fn(&mut Option<LocalBus>, &CallContext<'_>) -> Result<T> {
    move |bus, call| method(bus.as_mut().ok_or_else(|| napi::Error::from_reason("closed"))?, call)
}

impl LocalBus {
    fn new(env: &Env, client: Client, subscriber: Subscriber) -> Result<Self> {
        let wakeups = Wakeups::new()?;
        Ok(Self {
            watch: Watch::new(env, either_of(&client, &wakeups.event)?)?,
            client,
            subscriber: Arc::new(subscriber),
            receive_waker: wakeups.waker(RECEIVE),
            wakeups,
            calls: HashMap::new(),
            last_call: RECEIVE,
            has_requested: false,
            is_full: false,
        })
    }

    fn send(&mut self, call: &CallContext<'_>) -> Result<Option<JsObject>> {
        let part = |index| call.get::<Text<'_>>(index);
        let (method, uri, body, username) = (part(0)?, part(1)?, part(2)?, part(3)?);
        let message = Message::new(&method, &uri).body(&body).username(&username);
        let sent = match self.is_full {
            true => self.client.try_send(&message),
            false => fims_client::Sender::send(&self.client, &message),
        };
        self.is_full = matches!(sent, Err(Error::Full));
        sent.err().map(|error| failure(call.env, &error)).transpose()
    }

    fn receive(&mut self, call: &CallContext<'_>) -> Result<Either<Option<JsObject>, bool>> {
        let next = pin!(self.subscriber.receive(Duration::MAX));
        Ok(match advance(next, Duration::ZERO, &self.receive_waker) {
            Step::Done(Ok(Some(item))) => Either::A(Some(values::item(call.env, &item)?)),
            Step::Done(_) => Either::A(None),
            Step::Pending(_) => Either::B(false),
        })
    }

    fn request(&mut self, call: &CallContext<'_>) -> Result<CallId> {
        let part = |index| call.get::<Text<'_>>(index).map(|text| text.as_ref().to_vec());
        let (method, uri, body) = (part(0)?, part(1)?, part(2)?);
        let (mut timeout, count) = (duration(call.get(3)?), call.get::<Option<u32>>(4)?);
        // The first request would leave only after this, and a later send would overtake it.
        if !std::mem::replace(&mut self.has_requested, true) {
            let (began, patience) = (Instant::now(), SEND_TIMEOUT.min(timeout));
            let mut subscribing = pin!(self.client.subscribe_to_replies(patience));
            while let Step::Pending(_) = advance(subscribing.as_mut(), patience, Waker::noop()) {}
            timeout = timeout.saturating_sub(began.elapsed());
        }
        Ok(self.begin(async move |client| {
            let message = Message::new(&method, &uri).body(&body);
            let limit = count.filter(|&count| count > 0).map(|count| count as usize);
            Ok(Outcome::Items(match count {
                Some(_) => client.request_all(&message, timeout, limit).await?,
                None => vec![Ok(client.request(&message, timeout).await?)],
            }))
        }))
    }

    fn subscribe(&mut self, call: &CallContext<'_>) -> Result<CallId> {
        let (list, subscriber) = (List::of_first_argument(call)?, self.subscriber.clone());
        Ok(self.begin(async move |_| {
            subscriber.resubscribe(&list.entries()).await.map(|()| Outcome::Count(0))
        }))
    }

    fn last_values(&mut self, call: &CallContext<'_>) -> Result<CallId> {
        let list = List::of_first_argument(call)?;
        Ok(self.begin(async move |it| it.last_values(&list.entries()).await.map(Outcome::Items)))
    }

    fn drop_last_values(&mut self, call: &CallContext<'_>) -> Result<CallId> {
        let list = List::of_first_argument(call)?;
        Ok(self
            .begin(async move |it| it.drop_last_values(&list.entries()).await.map(Outcome::Count)))
    }

    fn wait_for_responder(&mut self, call: &CallContext<'_>) -> Result<CallId> {
        let (uri, timeout) = (call.get::<String>(0)?, duration(call.get(1)?));
        Ok(self.begin(async move |client| {
            client.wait_for_responder(uri.as_bytes(), timeout).await.map(|()| Outcome::Count(0))
        }))
    }

    fn begin<F>(&mut self, call: impl FnOnce(Client) -> F) -> CallId
    where
        F: Future<Output = std::result::Result<Outcome, Error>> + 'static,
    {
        self.last_call += 1;
        self.calls.insert(self.last_call, Box::pin(call(self.client.clone())));
        self.last_call
    }

    fn step(&mut self, call: &CallContext<'_>) -> Result<Either<JsObject, f64>> {
        let id = call.get(0)?;
        let mut begun = self.calls.remove(&id).ok_or_else(|| napi::Error::from_reason("ended"))?;
        match advance(begun.as_mut(), Duration::ZERO, &self.wakeups.waker(id)) {
            Step::Done(outcome) => {
                values::outcome(call.env, outcome.unwrap_or_else(Outcome::Failure)).map(Either::A)
            }
            Step::Pending(delay) => {
                self.calls.insert(id, begun);
                Ok(Either::B(delay.map_or(f64::INFINITY, |delay| delay.as_secs_f64() * 1000.0)))
            }
        }
    }

    fn watch(&mut self, call: &CallContext<'_>) -> Result<Null> {
        let listener: Option<_> = call.get(0)?;
        // Only a forked child fails here, and Node makes none that runs JavaScript.
        let _ = self.client.watch(listener.is_some());
        self.watch.set_listener(listener);
        Ok(Null)
    }

    fn read(&mut self, _: &CallContext<'_>) -> Result<Vec<CallId>> {
        Ok(self.wakeups.take_after(|| self.client.read_until(|| self.wakeups.has_any())))
    }

    fn is_connected(&mut self, _: &CallContext<'_>) -> Result<bool> {
        Ok(self.client.wait_until_connected(Duration::ZERO).is_ok())
    }

    fn close(self, env: &Env) -> Result<JsObject> {
        let notices = self.subscriber.close().into_iter().map(Err).collect();
        self.client.close();
        values::outcome(env, Outcome::Items(notices))
    }
}

/// A descriptor that is readable when one of these is.
fn either_of(first: impl AsFd, second: impl AsFd) -> io::Result<OwnedFd> {
    let both = epoll::create(CreateFlags::CLOEXEC)?;
    for one in [first.as_fd(), second.as_fd()] {
        epoll::add(&both, one, EventData::new_u64(0), EventFlags::IN)?;
    }
    Ok(both)
}
