use std::future::poll_fn;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_core::Stream;

use super::client::Client;
use crate::logic::{Edit, OwnedSubscription, Question, QueueId};
use crate::{Error, Message, OwnedFrame, Subscription};

/// The messages of a subscription, or of several, as a [`Stream`]. Dropping it unsubscribes.
///
/// [Notices](Error::is_notice) come as errors at their place in the stream, which goes on after
/// them. It ends after [`unsubscribe`](Self::unsubscribe) or [`close`](Client::close), or a
/// disconnection that is final. [`next_message`](Self::next_message) makes the simplest loop.
///
/// A slow subscriber delays no other, and no reply: the client reads past its messages for those.
/// One that is then 64 MiB behind loses its oldest messages and is told so by a gap. The messages
/// that are waiting when it is dropped go on the broker's record as unread.
#[derive(Debug)]
pub struct Subscriber {
    client: Client,
    queue: QueueId,
    has_reported_fork: bool,
}

/// A received message, which dereferences to an [`OwnedFrame`].
#[derive(Clone, Debug)]
pub struct Incoming {
    frame: OwnedFrame,
    client: Client,
}

impl Client {
    /// Adds a subscription, and returns when it is live. Where subscriptions overlap, each gets
    /// its own copy of a message, but of those in one group only one does.
    pub async fn subscribe<'a>(
        &self,
        subscription: impl Into<Subscription<'a>>,
    ) -> Result<Subscriber, Error> {
        self.subscribe_all([subscription.into()]).await
    }

    /// Adds several subscriptions that share one stream, which gets a message once however many
    /// of them match it.
    pub async fn subscribe_all<'a>(
        &self,
        list: impl IntoIterator<Item = impl Into<Subscription<'a>>>,
    ) -> Result<Subscriber, Error> {
        let list: Vec<_> = list.into_iter().map(OwnedSubscription::new).collect();
        let queue = self.shared().with_core(|core| core.queues.open(Some(&list)))?;
        let subscriber = Subscriber { client: self.clone(), queue, has_reported_fork: false };
        self.ask(Question::Edit(Edit::replace(queue, list))).await.map(|_| subscriber)
    }

    /// A stream of only the notices that no subscriber is there to get, so that a program which
    /// just sends still learns of a denial or a lost connection. While there is a subscriber,
    /// awaiting it reads nothing.
    pub fn notices(&self) -> Result<Subscriber, Error> {
        let queue = self.shared().with_core(|core| core.queues.open_for_notices())?;
        Ok(Subscriber { client: self.clone(), queue, has_reported_fork: false })
    }
}

impl Subscriber {
    /// Awaits the next message, and gives `None` only when the stream has ended. Each notice on the
    /// way goes to `on_notice`, at its place among the messages.
    ///
    /// ```no_run
    /// # async fn example(client: fims_client::asynchronous::Client) -> Result<(), fims_client::Error> {
    /// let mut site = client.subscribe("/site").await?;
    /// while let Some(message) = site.next_message(|notice| eprintln!("{notice}")).await {
    ///     println!("{message:?}");
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn next_message(&mut self, mut on_notice: impl FnMut(Error)) -> Option<Incoming> {
        loop {
            match self.receive().await? {
                Ok(message) => return Some(message),
                Err(notice) => on_notice(notice),
            }
        }
    }

    /// The stream's next item.
    pub async fn receive(&mut self) -> Option<Result<Incoming, Error>> {
        poll_fn(|context| Pin::new(&mut *self).poll_next(context)).await
    }

    /// Replaces this stream's subscriptions. What matches both lists is neither missed nor
    /// repeated. An empty list [unsubscribes](Self::unsubscribe), and that is final.
    pub async fn resubscribe<'a>(
        &mut self,
        list: impl IntoIterator<Item = impl Into<Subscription<'a>>>,
    ) -> Result<(), Error> {
        let edit = Edit::replace(self.queue, list.into_iter().map(OwnedSubscription::new));
        self.client.ask(Question::Edit(edit)).await.map(drop)
    }

    /// Ends the subscription. The stream ends after all that the broker had sent for it.
    pub async fn unsubscribe(&mut self) -> Result<(), Error> {
        self.client.ask(Question::Edit(Edit::replace(self.queue, []))).await.map(drop)
    }
}

impl Stream for Subscriber {
    type Item = Result<Incoming, Error>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { client, queue, has_reported_fork } = self.get_mut();
        let shared = client.shared();
        match shared.with_core(|core| shared.poll_next(core, context, *queue)) {
            Ok(next) => next.map_ok(|frame| Incoming { frame, client: client.clone() }),
            Err(_) if std::mem::replace(has_reported_fork, true) => Poll::Ready(None),
            Err(forked) => Poll::Ready(Some(Err(forked))),
        }
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        // A forked child must leave the subscription to its parent.
        let _ = self.client.shared().with_core(|core| core.close_subscriber(self.queue));
    }
}

impl Incoming {
    /// Sends a [reply](Message::reply_to) with this body.
    pub async fn reply(&self, body: impl AsRef<[u8]>) -> Result<(), Error> {
        self.client.send(&Message::reply_to(&self.frame.frame())?.body(&body)).await
    }

    /// As [`reply`](Self::reply), but fails with [`Full`](Error::Full) instead of waiting.
    pub fn try_reply(&self, body: impl AsRef<[u8]>) -> Result<(), Error> {
        self.client.try_send(&Message::reply_to(&self.frame.frame())?.body(&body))
    }

    /// The message alone, which does not keep the connection open.
    pub fn into_frame(self) -> OwnedFrame {
        self.frame
    }
}

impl Deref for Incoming {
    type Target = OwnedFrame;

    fn deref(&self) -> &OwnedFrame {
        &self.frame
    }
}
