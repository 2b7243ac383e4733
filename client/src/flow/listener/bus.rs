//! Many peers on one subscription, told apart by their reply URIs.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::stream;
use parking_lot::Mutex;
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::inbox::Inbox;
use super::{Arrivals, Listener, ListenerLimits};
use crate::asynchronous::{Client, Incoming, Subscriber};
use crate::flow::Error;
use crate::flow::transport::bus::{AWAY, BUFFER, Route, arrival_of, failure, is_goodbye};

struct Peers {
    client: Client,
    uri: String,
    limits: ListenerLimits,
    arrivals: Arrivals,
    known: HashMap<Vec<u8>, Peer>,
}

/// Dropping it ends its flow, and tells the peer.
struct Peer {
    route: Arc<Route>,
    /// Its transport owns it.
    inbox: Weak<Mutex<Inbox>>,
    heard_at: Instant,
}

impl Listener {
    /// Accepts peers that call with [`Transport::fims`](crate::flow::Transport::fims), each from a
    /// URI of its own. Dropping the listener ends their transports.
    ///
    /// When the listener's end of a flow closes, the peer's waiting calls fail with
    /// [`Error::Unreachable`]. Its flow stays open, and its next message makes it a new peer of this
    /// listener or of a restarted one.
    pub async fn fims(
        client: &Client,
        uri: &str,
        limits: ListenerLimits,
    ) -> Result<Self, crate::Error> {
        let (messages, client, uri) = (client.subscribe(uri).await?, client.clone(), uri.into());
        let peers = |arrivals| Peers { client, uri, limits, arrivals, known: HashMap::new() };
        Ok(Self::start(limits, |arrivals| peers(arrivals).serve(messages)))
    }
}

impl Peers {
    async fn serve(mut self, mut messages: Subscriber) {
        let period =
            (self.limits.idle / 8).clamp(Duration::from_millis(1), Duration::from_secs(10));
        let mut looks = interval(period);
        looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = looks.tick() => self.let_idle_ones_go(),
                next = messages.receive() => match next {
                    Some(Ok(message)) => self.take_message(message),
                    Some(Err(notice)) => self.take_notice(notice),
                    None => return,
                }
            }
            consume_budget().await;
        }
    }

    fn take_message(&mut self, message: Incoming) {
        let (frame, from) = (message.frame(), message.frame().replyto);
        if is_goodbye(&message) {
            return self.forget(from);
        }
        let known = self.known.get_mut(from).filter(|peer| peer.is_open());
        let inbox = match known {
            _ if from.is_empty() || frame.method != BUFFER.as_bytes() => Err("it is no flow"),
            Some(peer) => {
                peer.heard_at = Instant::now();
                Ok(peer.inbox.clone())
            }
            None => self.admit(from),
        };
        match inbox.map(|inbox| inbox.upgrade()) {
            Ok(Some(inbox)) => inbox.lock().push(Ok(arrival_of(message))),
            Ok(None) => {}
            Err(why) => {
                let (name, from) = (frame.process_name.escape_ascii(), from.escape_ascii());
                self.arrivals.tell(Error::TurnedAway(format!("\"{name}\" at \"{from}\": {why}")));
            }
        }
    }

    fn take_notice(&mut self, notice: crate::Error) {
        match notice {
            crate::Error::NoResponders { uri, .. } => self.forget(&uri),
            crate::Error::Disconnected => {
                let inboxes = self.known.values().filter_map(|peer| peer.inbox.upgrade());
                inboxes.for_each(|inbox| inbox.lock().push(Err(Error::Unreachable)));
                self.arrivals.tell(Error::Transport(Arc::new(notice)));
            }
            // The sequence numbers tell each flow of its own part of a gap.
            other => self.arrivals.tell(failure(other)),
        }
    }

    fn admit(&mut self, from: &[u8]) -> Result<Weak<Mutex<Inbox>>, &'static str> {
        self.known.remove(from);
        if self.known.len() >= self.limits.peers {
            self.known.retain(|_, peer| peer.is_open());
        }
        let route = Route::new(&self.client, self.uri.as_bytes(), from, AWAY);
        let inbox = Arc::<Mutex<Inbox>>::default();
        let peer = Peer { route, inbox: Arc::downgrade(&inbox), heard_at: Instant::now() };
        let stream = stream::poll_fn(move |context| inbox.lock().poll_next(context.waker()));
        if self.known.len() >= self.limits.peers {
            return Err("there are too many peers");
        }
        if !self.arrivals.admit(peer.route.clone().transport(stream)) {
            return Err("too many peers wait to be accepted");
        }
        Ok(self.known.entry(from.into()).or_insert(peer).inbox.clone())
    }

    /// For a peer that has gone, and so needs no goodbye.
    fn forget(&mut self, uri: &[u8]) {
        if let Some(peer) = self.known.remove(uri) {
            peer.route.is_goodbye_said.store(true, Ordering::Relaxed);
        }
    }

    fn let_idle_ones_go(&mut self) {
        let (now, idle) = (Instant::now(), self.limits.idle);
        self.known.retain(|_, peer| peer.is_open() && now - peer.heard_at < idle);
    }
}

impl Peer {
    fn is_open(&self) -> bool {
        self.inbox.strong_count() > 0 && !self.route.is_goodbye_said.load(Ordering::Relaxed)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.route.try_to_say_goodbye();
        self.inbox.upgrade().into_iter().for_each(|inbox| inbox.lock().end());
    }
}
