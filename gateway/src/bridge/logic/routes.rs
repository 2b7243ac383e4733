//! Where the replies to requests in flight must go. A request can have several, so a route stays
//! until it expires or its place is needed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

pub const ROUTES_MAX: usize = 1 << 15;

pub struct Route {
    /// Where its replies arrive.
    pub from: Vec<u8>,
    /// Where they go.
    pub to: Vec<u8>,
    /// The request's, for the log.
    pub uri: Vec<u8>,
    /// Its replies may be sealed, since their URI is the caller's own.
    pub is_verbatim: bool,
}

pub struct Routes {
    lifetime: Duration,
    last: u64,
    /// With the end of each. The first is the oldest.
    by_age: BTreeMap<u64, (Route, Instant)>,
    by_arrival: HashMap<Vec<u8>, u64>,
    replied: BTreeSet<u64>,
}

impl Routes {
    pub fn new(lifetime: Duration) -> Self {
        Self {
            lifetime,
            last: 0,
            by_age: BTreeMap::new(),
            by_arrival: HashMap::new(),
            replied: BTreeSet::new(),
        }
    }

    /// No route has had it.
    pub fn fresh_number(&self) -> u64 {
        self.last + 1
    }

    /// Gives the route that had to make room, if that never had a reply.
    pub fn open(&mut self, route: Route, now: Instant) -> Option<Route> {
        let in_the_way = self.by_arrival.get(&route.from).or_else(|| {
            let oldest = self.replied.first().or(self.by_age.keys().next());
            oldest.filter(|_| self.by_age.len() >= ROUTES_MAX)
        });
        let unreplied = in_the_way.copied().and_then(|number| self.remove(number));
        self.last += 1;
        self.by_arrival.insert(route.from.clone(), self.last);
        self.by_age.insert(self.last, (route, now + self.lifetime));
        unreplied
    }

    pub fn for_reply(&mut self, from: &[u8], now: Instant) -> Option<&Route> {
        let number = *self.by_arrival.get(from)?;
        let (route, _) = self.by_age.get(&number).filter(|(_, end)| now < *end)?;
        self.replied.insert(number);
        Some(route)
    }

    pub fn awaiting_reply(&self, from: &[u8]) -> Option<&Route> {
        let number = self.by_arrival.get(from).filter(|number| !self.replied.contains(number))?;
        self.by_age.get(number).map(|(route, _)| route)
    }

    /// Gives the route if it never had a reply.
    pub fn close(&mut self, from: &[u8]) -> Option<Route> {
        self.remove(*self.by_arrival.get(from)?)
    }

    /// Gives those that never had a reply.
    pub fn expire(&mut self, now: Instant) -> Vec<Route> {
        let mut unreplied = Vec::new();
        while let Some((&oldest, _)) =
            self.by_age.first_key_value().filter(|(_, (_, end))| now >= *end)
        {
            unreplied.extend(self.remove(oldest));
        }
        unreplied
    }

    fn remove(&mut self, number: u64) -> Option<Route> {
        let (route, _) = self.by_age.remove(&number)?;
        self.by_arrival.remove(&route.from);
        (!self.replied.remove(&number)).then_some(route)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn route(from: usize) -> Route {
        Route { from: from.to_string().into(), to: Vec::new(), uri: Vec::new(), is_verbatim: false }
    }

    #[test]
    fn a_slow_request_outlasts_any_number_of_completed_ones() {
        let (mut routes, now) = (Routes::new(MINUTE), Instant::now());
        routes.open(route(0), now);
        for from in 1..2 * ROUTES_MAX {
            assert!(routes.open(route(from), now).is_none());
            assert!(routes.for_reply(&route(from).from, now).is_some());
        }
        assert_eq!((routes.by_age.len(), routes.by_arrival.len()), (ROUTES_MAX, ROUTES_MAX));
        assert!(routes.for_reply(b"0", now).is_some());
    }

    #[test]
    fn the_oldest_without_a_reply_gives_way_last_and_is_named() {
        let (mut routes, now) = (Routes::new(MINUTE), Instant::now());
        (0..ROUTES_MAX).for_each(|from| _ = routes.open(route(from), now));
        assert_eq!(routes.open(route(ROUTES_MAX), now).unwrap().from, b"0");
        assert!(routes.for_reply(b"0", now).is_none());
    }

    #[test]
    fn routes_expire_and_leave_nothing() {
        let (mut routes, now) = (Routes::new(MINUTE), Instant::now());
        (0..2).for_each(|from| _ = routes.open(route(from), now));
        assert!(routes.for_reply(b"0", now).is_some() && routes.for_reply(b"0", now).is_some());
        assert!(routes.for_reply(b"1", now + MINUTE).is_none());
        assert_eq!(routes.expire(now + MINUTE).len(), 1);
        assert!(
            routes.by_age.is_empty() && routes.by_arrival.is_empty() && routes.replied.is_empty()
        );
    }
}
