//! Each kind of client behind one blocking face.

use std::time::Duration;

use fims_client::asynchronous::{self, Subscriber};
use fims_client::{Client, Error, Message, Options, OwnedFrame, Subscription};
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::select_all;

use crate::PATIENCE;

#[derive(Clone, Copy)]
pub enum Kind {
    Blocking,
    Tokio,
    Uring,
}

pub enum Runtime {
    Tokio(tokio::runtime::Runtime),
    Uring(tokio_uring::Runtime),
}

impl Runtime {
    pub fn new(kind: Kind) -> Self {
        match kind {
            Kind::Uring => {
                // Small, as a plain user on Linux 5.10 can lock 64 KiB.
                Self::Uring(tokio_uring::Runtime::new(tokio_uring::builder().entries(4)).unwrap())
            }
            _ => Self::Tokio(tokio::runtime::Runtime::new().unwrap()),
        }
    }

    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let bounded = async { tokio::time::timeout(5 * PATIENCE, future).await.expect("it hangs") };
        match self {
            Self::Tokio(runtime) => runtime.block_on(bounded),
            Self::Uring(runtime) => runtime.block_on(bounded),
        }
    }

    pub fn connect(&self, options: &Options) -> Result<asynchronous::Client, Error> {
        match self {
            Self::Tokio(_) => self.block_on(asynchronous::Client::connect(options)),
            Self::Uring(_) => self.block_on(asynchronous::Client::connect_uring(options)),
        }
    }
}

pub enum Subject {
    Blocking(Box<Client>),
    Async {
        client: asynchronous::Client,
        streams: Vec<(String, Subscriber)>,
        runtime: Box<Runtime>,
    },
}

/// Calls a method that both kinds have.
macro_rules! either {
    ($subject:expr, $($call:tt)*) => {
        match &$subject {
            $crate::subject::Subject::Blocking(client) => client.$($call)*,
            $crate::subject::Subject::Async { client, runtime, .. } => runtime.block_on(client.$($call)*),
        }
    };
}
pub(crate) use either;

/// Calls a method that gives `Messages`, and gives all of them or the first error.
macro_rules! gather {
    ($subject:expr, $($call:tt)*) => {
        match &$subject {
            $crate::subject::Subject::Blocking(client) => client.$($call)*.and_then(Iterator::collect),
            $crate::subject::Subject::Async { client, runtime, .. } => runtime.block_on(async {
                let (mut messages, mut all) = (client.$($call)*.await?, Vec::new());
                while let Some(next) = messages.receive().await {
                    all.push(next?);
                }
                Ok(all)
            }),
        }
    };
}
pub(crate) use gather;

impl Kind {
    pub fn try_connect(self, options: &Options) -> Result<Subject, Error> {
        if let Self::Blocking = self {
            return options.connect().map(|client| Subject::Blocking(client.into()));
        }
        let runtime = Box::new(Runtime::new(self));
        Ok(Subject::Async { client: runtime.connect(options)?, streams: Vec::new(), runtime })
    }

    pub fn connect(self, options: &Options) -> Subject {
        self.try_connect(options).unwrap()
    }

    pub fn listener(self, options: &Options, uri: &str) -> Subject {
        let mut subject = self.connect(options);
        subject.add(uri).unwrap();
        subject
    }
}

impl Subject {
    pub fn max_message_size(&self) -> usize {
        match self {
            Self::Blocking(client) => client.max_message_size(),
            Self::Async { client, .. } => client.max_message_size(),
        }
    }

    pub fn publish(&self, uri: &str, body: impl AsRef<[u8]>) -> Result<(), Error> {
        either!(self, send(&Message::new("pub", uri).body(&body)))
    }

    /// Sends to `/a/filler` until a stopped broker's socket is full, and gives how many it took.
    pub fn fill_socket(&self) -> usize {
        let filler = Message::new("pub", "/a/filler").body(&[0; 20_000]);
        let try_send = || match self {
            Self::Blocking(client) => client.try_send(&filler),
            Self::Async { client, .. } => client.try_send(&filler),
        };
        let sent = (0..10_000).take_while(|_| try_send().is_ok()).count();
        assert!(sent > 0 && matches!(try_send(), Err(Error::Full)));
        sent
    }

    /// Closes the client, from any thread.
    pub fn closer(&self) -> Box<dyn FnOnce() + Send> {
        match self {
            Self::Blocking(client) => {
                let sender = client.sender();
                Box::new(move || sender.close())
            }
            Self::Async { client, .. } => {
                let client = client.clone();
                Box::new(move || client.close())
            }
        }
    }

    /// Receives the next message of the first subscription, and replies without waiting.
    pub fn try_reply(&mut self, body: &str) -> Result<(), Error> {
        match self {
            Self::Blocking(client) => client.receive(Some(PATIENCE))?.try_reply(body),
            Self::Async { streams, runtime, .. } => {
                runtime.block_on(streams[0].1.receive()).unwrap()?.try_reply(body)
            }
        }
    }

    /// The notices ahead of the first subscription's next message, and its body.
    pub fn next_message(&mut self) -> (Vec<Error>, Option<String>) {
        let mut notices = Vec::new();
        let on_notice = |notice: Error| {
            assert!(notice.is_notice(), "{notice:?}");
            notices.push(notice);
        };
        let body = match self {
            Self::Blocking(client) => client.next_message(on_notice).map(|next| next.body.to_vec()),
            Self::Async { streams, runtime, .. } => runtime
                .block_on(streams[0].1.next_message(on_notice))
                .map(|next| next.body().to_vec()),
        };
        (notices, body.map(|body| String::from_utf8(body).unwrap()))
    }

    pub fn send_batch(&self, messages: &[Message<'_>]) -> Result<(), Error> {
        match self {
            Self::Blocking(client) => {
                let mut batch = client.batch();
                messages.iter().try_for_each(|message| batch.send(message))?;
                batch.flush()
            }
            Self::Async { client, runtime, .. } => runtime.block_on(client.send_batch(messages)),
        }
    }

    pub fn get(&self, uri: &str, timeout: Duration) -> Result<OwnedFrame, Error> {
        either!(self, request(&Message::new("get", uri), timeout))
    }

    pub fn request_at_once(&self, messages: &[Message<'_>]) -> Vec<Result<OwnedFrame, Error>> {
        match self {
            Self::Blocking(client) => {
                let pending: Vec<_> = messages
                    .iter()
                    .map(|message| client.start_request(message, PATIENCE))
                    .collect();
                pending.into_iter().map(|pending| pending?.wait()).collect()
            }
            Self::Async { client, runtime, .. } => runtime.block_on(join_all(
                messages.iter().map(|message| client.request(message, PATIENCE)),
            )),
        }
    }

    pub fn add<'a>(&mut self, entry: impl Into<Subscription<'a>>) -> Result<(), Error> {
        let entry = entry.into();
        match self {
            Self::Blocking(client) => client.add_subscription(entry),
            Self::Async { client, streams, runtime } => {
                let uri = String::from_utf8_lossy(entry.uri).into_owned();
                streams.push((uri, runtime.block_on(client.subscribe(entry))?));
                Ok(())
            }
        }
    }

    pub fn remove(&mut self, uri: &str) -> Result<(), Error> {
        match self {
            Self::Blocking(client) => client.remove_subscription(uri),
            Self::Async { streams, runtime, .. } => {
                let (_, stream) = streams.iter_mut().rfind(|(other, _)| other == uri).unwrap();
                runtime.block_on(stream.unsubscribe())
            }
        }
    }

    /// Receives the next message, and replies to it if `reply` is given.
    pub fn take(&mut self, timeout: Duration, reply: Option<&str>) -> Result<OwnedFrame, Error> {
        match self {
            Self::Blocking(client) => {
                let message = client.receive(Some(timeout))?;
                reply.map(|body| message.reply(body)).transpose()?;
                Ok(message.to_owned_frame())
            }
            Self::Async { streams, runtime, .. } => runtime.block_on(async {
                let mut all = select_all(streams.iter_mut().map(|(_, stream)| stream));
                let next = tokio::time::timeout(timeout, all.next()).await;
                let message = next.map_err(|_| Error::TimedOut)?.ok_or(Error::Disconnected)??;
                if let Some(body) = reply {
                    message.reply(body).await?;
                }
                Ok(message.into_frame())
            }),
        }
    }

    pub fn receive(&mut self) -> Result<OwnedFrame, Error> {
        self.take(PATIENCE, None)
    }

    #[track_caller]
    pub fn text(&mut self) -> String {
        String::from_utf8(self.receive().unwrap().body().to_vec()).unwrap()
    }

    /// Asserts that nothing waits of what the broker has routed so far.
    #[track_caller]
    pub fn assert_nothing_came(&mut self) {
        either!(*self, flush()).unwrap();
        let next = self.take(Duration::ZERO, None);
        assert!(matches!(next, Err(Error::TimedOut)), "{next:?}");
    }
}

/// Asserts that a result is an error of this pattern.
macro_rules! assert_fails {
    ($result:expr, $($pattern:tt)*) => {
        match $result {
            Ok(_) => panic!("it succeeded"),
            Err(error) => assert!(matches!(&error, $($pattern)*), "{error:?}"),
        }
    };
}
pub(crate) use assert_fails;

/// Returns when the broker has routed it.
pub fn publish(client: &Client, uri: &str, body: impl AsRef<[u8]>) {
    client.send(&Message::new("pub", uri).body(&body)).unwrap();
    client.flush().unwrap();
}

/// Runs `wait` on this thread, and `then` on another once this one has gone to sleep.
pub fn when_asleep<T>(then: impl FnOnce() + Send, wait: impl FnOnce() -> T) -> T {
    let stat = format!("/proc/self/task/{}/stat", rustix::thread::gettid().as_raw_nonzero());
    let is_asleep = || std::fs::read_to_string(&stat).unwrap().contains(") S ");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            fims_testkit::until("the thread sleeps", is_asleep);
            then();
        });
        wait()
    })
}
