//! Which queues a message goes to.

mod headers;
mod topic;

use std::collections::{BTreeMap, BTreeSet};

use plainsail_amqp::wire::FieldTable;

use super::{Broker, Error, ExchangeKey, Fault, Message, NameMap, QueueKey, delays};
use crate::store::Id;
use headers::HeaderMatch;
use topic::TopicTree;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Destination {
    Queue(QueueKey),
    Exchange(ExchangeKey),
}

/// By binding.
type Destinations = BTreeMap<Id, Destination>;

/// An exchange's bindings, arranged for its kind.
pub(super) enum Router {
    Direct(NameMap<Destinations>),
    Fanout(Destinations),
    Topic(TopicTree<Id, Destination>),
    Headers(BTreeMap<Id, (HeaderMatch, Destination)>),
}

impl Router {
    pub fn new(kind: &str) -> Result<Router, Error> {
        Ok(match kind {
            "direct" => Router::Direct(NameMap::default()),
            "fanout" => Router::Fanout(Destinations::new()),
            "topic" => Router::Topic(TopicTree::new()),
            "headers" => Router::Headers(BTreeMap::new()),
            _ => return Err(Error::precondition(format!("unknown exchange type '{kind}'"))),
        })
    }

    /// Whether `add` would take a binding with these.
    pub fn check(&self, arguments: &FieldTable) -> Result<(), Error> {
        if let Router::Headers(_) = self { HeaderMatch::new(arguments).map(drop) } else { Ok(()) }
    }

    pub fn add(
        &mut self,
        id: Id,
        to: Destination,
        key: &str,
        arguments: &FieldTable,
    ) -> Result<(), Error> {
        match self {
            Router::Direct(by_key) => drop(by_key.entry(key.into()).or_default().insert(id, to)),
            Router::Fanout(all) => drop(all.insert(id, to)),
            Router::Topic(tree) => tree.add(key.as_bytes(), id, to),
            Router::Headers(all) => drop(all.insert(id, (HeaderMatch::new(arguments)?, to))),
        }
        Ok(())
    }

    pub fn remove(&mut self, id: Id, key: &str) {
        match self {
            Router::Direct(by_key) => {
                let destinations = by_key.get_mut(key.as_bytes()).expect("the binding was added");
                destinations.remove(&id);
                if destinations.is_empty() {
                    by_key.remove(key.as_bytes());
                }
            }
            Router::Fanout(all) => drop(all.remove(&id)),
            Router::Topic(tree) => tree.remove(key.as_bytes(), &id),
            Router::Headers(all) => drop(all.remove(&id)),
        }
    }

    #[inline]
    fn find(&mut self, message: &Message<'_>, mut found: impl FnMut(Destination)) {
        match self {
            Router::Direct(by_key) => {
                let matches = message.keys().filter_map(|key| by_key.get(key));
                matches.flat_map(|all| all.values()).copied().for_each(found);
            }
            Router::Fanout(all) => all.values().copied().for_each(found),
            Router::Topic(tree) => {
                message.keys().for_each(|key| tree.find(key, |&destination| found(destination)))
            }
            Router::Headers(all) => {
                let headers = headers::of(message);
                all.values()
                    .filter(|(rule, _)| rule.accepts(&headers))
                    .for_each(|&(_, to)| found(to));
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Route {
    /// Each at most once.
    pub queues: Vec<QueueKey>,
    /// Every step on the way, if that is wanted.
    pub hops: Option<BTreeSet<(ExchangeKey, Destination)>>,
    /// It is where the message would go if it were due now.
    skips_delays: bool,
    exchanges_to_visit: Vec<ExchangeKey>,
}

impl Route {
    pub fn traced() -> Route {
        Route { hops: Some(BTreeSet::new()), ..Route::default() }
    }

    pub fn without_delays() -> Route {
        Route { skips_delays: true, ..Route::default() }
    }

    #[inline]
    fn finish(&mut self) {
        self.queues.sort_unstable();
        self.queues.dedup();
    }
}

impl Broker {
    /// For a message from a publisher.
    #[inline]
    pub(super) fn route(
        &mut self,
        vhost: usize,
        message: &Message<'_>,
        route: &mut Route,
    ) -> Result<(), Error> {
        match self.route_own(vhost, message, route)? {
            Some(first) if self.exchanges[first].definition.internal => {
                let text = format!("cannot publish to internal {}", self.describe_exchange(first));
                Err(Error::new(Fault::AccessRefused, text))
            }
            _ => Ok(()),
        }
    }

    /// For one from the broker, which may use an internal exchange. Returns the message's exchange.
    #[inline]
    pub(super) fn route_own(
        &mut self,
        vhost: usize,
        message: &Message<'_>,
        route: &mut Route,
    ) -> Result<Option<ExchangeKey>, Error> {
        route.queues.clear();
        if message.exchange.is_empty() {
            let by_name = &self.vhosts[vhost].queues;
            message.keys().for_each(|key| route.queues.extend(by_name.get(key)));
            route.finish();
            return Ok(None);
        }
        let first = self.exchange(vhost, message.exchange)?;
        self.route_from(first, message, route);
        Ok(Some(first))
    }

    #[inline]
    pub(super) fn route_from(
        &mut self,
        first: ExchangeKey,
        message: &Message<'_>,
        route: &mut Route,
    ) {
        // Bindings between exchanges may form a cycle, and so may alternates.
        let mut visited = BTreeSet::new();
        route.exchanges_to_visit.push(first);
        while let Some(key) = route.exchanges_to_visit.pop() {
            let (exchange, mut has_matched) = (&mut self.exchanges[key], false);
            let mut go_to = |destination| {
                route.hops.as_mut().map(|hops| hops.insert((key, destination)));
                match destination {
                    Destination::Queue(queue) => {
                        // Each of thousands of CC keys may match every binding.
                        if route.queues.len() == route.queues.capacity() {
                            route.queues.sort_unstable();
                            route.queues.dedup();
                            route.queues.reserve(route.queues.len());
                        }
                        route.queues.push(queue);
                    }
                    Destination::Exchange(next) => {
                        if next != first && visited.insert(next) {
                            route.exchanges_to_visit.push(next);
                        }
                    }
                }
            };
            if let Some(queue) = exchange.delaying
                && !route.skips_delays
                && delays::asked_for(message).is_some()
            {
                go_to(Destination::Queue(queue));
                continue;
            }
            exchange.router.find(message, |destination| {
                has_matched = true;
                go_to(destination);
            });
            if let Some(name) = exchange.alternate.as_ref().filter(|_| !has_matched)
                && let Some(&alternate) = self.vhosts[exchange.vhost].exchanges.get(name)
            {
                go_to(Destination::Exchange(alternate));
            }
        }
        route.finish();
    }
}
