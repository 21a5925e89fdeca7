//! The exchange types: how each arranges its bindings, and which of them a message matches.

use std::collections::BTreeMap;

use plainsail_amqp::wire::FieldTable;

use super::hashing::{self, HashRouter};
use super::headers::{HeaderIndex, HeaderMatch};
use super::topic::TopicTree;
use crate::model::{Error, ExchangeKey, Message, NameMap, QueueKey};
use crate::store::Id;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Destination {
    Queue(QueueKey),
    Exchange(ExchangeKey),
}

/// By binding.
type Destinations = BTreeMap<Id, Destination>;

/// An exchange's bindings, arranged for its kind.
pub enum Router {
    Direct(NameMap<Destinations>),
    Fanout(Destinations),
    Topic(TopicTree<Id, Destination>),
    Headers(HeaderIndex<Destination>),
    Hash(HashRouter),
}

impl Router {
    pub fn new(kind: &str, arguments: &FieldTable) -> Result<Router, Error> {
        Ok(match kind {
            "direct" => Router::Direct(NameMap::default()),
            "fanout" => Router::Fanout(Destinations::new()),
            "topic" => Router::Topic(TopicTree::new()),
            "headers" => Router::Headers(HeaderIndex::new()),
            "x-consistent-hash" => Router::Hash(HashRouter::new(arguments)?),
            _ => return Err(Error::precondition(format!("unknown exchange type '{kind}'"))),
        })
    }

    /// Whether `add` would take a binding with these.
    pub fn check(&self, key: &str, arguments: &FieldTable) -> Result<(), Error> {
        match self {
            Router::Headers(_) => HeaderMatch::new(arguments).map(drop),
            Router::Hash(_) => hashing::weight_of(key).map(drop),
            Router::Direct(_) | Router::Fanout(_) | Router::Topic(_) => Ok(()),
        }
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
            Router::Headers(index) => index.add(id, HeaderMatch::new(arguments)?, to),
            Router::Hash(hashed) => hashed.add(id, key, to)?,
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
            Router::Headers(index) => index.remove(id),
            Router::Hash(hashed) => hashed.remove(id, key),
        }
    }

    /// Returns about how many steps it took, besides those that found something.
    #[inline]
    pub fn find(&mut self, message: &Message<'_>, mut found: impl FnMut(Destination)) -> usize {
        match self {
            Router::Direct(by_key) => {
                let matches = message.keys().filter_map(|key| by_key.get(key));
                matches.flat_map(|all| all.values()).copied().for_each(found);
            }
            Router::Hash(hashed) => {
                hashed.find(message).into_iter().for_each(found);
                return 1 + hashed.binding_count() / 8;
            }
            Router::Fanout(all) => all.values().copied().for_each(found),
            Router::Topic(tree) => {
                return message.keys().map(|key| tree.find(key, |&to| found(to))).sum();
            }
            Router::Headers(index) => return index.find(message, |&to| found(to)),
        }
        1
    }
}
