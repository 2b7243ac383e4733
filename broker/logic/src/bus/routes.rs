//! The current table of subscriptions: read without a lock, and replaced by one editor at a time.

use std::sync::Arc;

use fims_wire::Dialect;

use super::entries::Keyed;
use super::table::Table;
use crate::peer::{Peer, Session};
use crate::types::sync::{Loaded, Mutex, MutexGuard, Swappable};
use crate::types::{Subscription, Subscriptions};

/// A subscription, and where the frames that it hears go.
pub struct Route<T> {
    pub subscription: Subscription,
    pub peer: Arc<Peer<T>>,
    pub dialect: Dialect,
}

impl<T> Clone for Route<T> {
    fn clone(&self) -> Self {
        Self { subscription: self.subscription.clone(), peer: self.peer.clone(), ..*self }
    }
}

impl<T> Keyed for Route<T> {
    fn key(&self) -> u64 {
        self.peer.id
    }
}

/// The table as one edit has left it.
pub struct Edition<T> {
    /// No two have the same.
    pub number: u64,
    pub table: Table<Route<T>>,
}

pub struct Routes<T> {
    current: Swappable<Edition<T>>,
    /// Locked from reading the table to publishing the next one.
    editor: Mutex<()>,
}

/// The next table, which no worker sees yet. No other edit can begin until it is published.
pub struct Edit<'a, T> {
    routes: &'a Routes<T>,
    old: Loaded<Edition<T>>,
    new: Table<Route<T>>,
    _editing: MutexGuard<'a, ()>,
}

impl<T> Routes<T> {
    pub(super) fn new() -> Self {
        let current = Swappable::new(Arc::new(Edition { number: 0, table: Table::default() }));
        Self { current, editor: Mutex::new(()) }
    }

    #[inline]
    pub fn load(&self) -> Loaded<Edition<T>> {
        self.current.load()
    }

    /// Replaces the session's subscriptions at once.
    pub fn replace(&self, session: &mut Session<T>, subscriptions: Subscriptions) {
        if session.subscriptions != subscriptions {
            self.edit(session, subscriptions).publish();
        }
    }

    /// Begins to replace the session's subscriptions. Those that stay are not touched.
    pub fn edit(&self, session: &mut Session<T>, subscriptions: Subscriptions) -> Edit<'_, T> {
        let editing = self.editor.lock();
        let old = self.current.load();
        let mut new = old.table.clone();
        let (peer, dialect) = (&session.peer, session.dialect.unwrap_or(Dialect::Long));
        for gone in session.subscriptions.without(&subscriptions) {
            new.remove(&gone.uri, peer.id, |route| route.subscription == *gone);
        }
        for added in subscriptions.without(&session.subscriptions) {
            let route = Route { subscription: added.clone(), peer: peer.clone(), dialect };
            new.insert(&added.uri, route);
        }
        peer.profile.lock().subscriptions = subscriptions.clone();
        session.subscriptions = subscriptions;
        Edit { routes: self, old, new, _editing: editing }
    }
}

impl<T> Edit<'_, T> {
    /// Gives the old table, so that the caller can free it outside its own locks.
    pub fn publish(self) -> Loaded<Edition<T>> {
        let edition = Edition { number: self.old.number + 1, table: self.new };
        self.routes.current.store(Arc::new(edition));
        self.old
    }
}
