//! The `x-consistent-hash` exchange, which gives each message to one binding.
//!
//! It uses weighted rendezvous hashing: every binding draws a lot from its id and the message's key, and
//! the best lot wins. So adding or removing a binding moves only the keys that it wins, and a restart
//! moves none.

use std::collections::BTreeMap;

use plainsail_amqp::wire::{FieldTable, TextProperty};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Destination;
use crate::model::{Error, Message, arguments};
use crate::store::Id;

const HEADER: &str = "hash-header";
const PROPERTY: &str = "hash-property";
pub(super) const ARGUMENTS: [&str; 2] = [HEADER, PROPERTY];

/// The part of a message that is hashed.
enum Subject {
    RoutingKey,
    Header(String),
    Text(TextProperty),
    Timestamp,
}

pub struct HashRouter {
    subject: Subject,
    /// Among equal weights the highest hash wins, which spares most bindings the logarithm.
    by_weight: BTreeMap<u32, BTreeMap<Id, Destination>>,
}

/// A binding's key is its share of the messages.
pub(super) fn weight_of(key: &str) -> Result<u32, Error> {
    key.parse().ok().filter(|&weight| weight > 0).ok_or_else(|| {
        Error::precondition(format!("the binding key must be an integer above 0, not '{key}'"))
    })
}

impl HashRouter {
    pub(super) fn new(table: &FieldTable) -> Result<HashRouter, Error> {
        let (header, property) =
            (arguments::text_of(table, HEADER)?, arguments::text_of(table, PROPERTY)?);
        let subject = match (header, property) {
            (None, None) => Subject::RoutingKey,
            (Some(name), None) => Subject::Header(name.into()),
            (None, Some("message_id")) => Subject::Text(TextProperty::MessageId),
            (None, Some("correlation_id")) => Subject::Text(TextProperty::CorrelationId),
            (None, Some("timestamp")) => Subject::Timestamp,
            (None, Some(_)) => {
                let why = "it has to be message_id, correlation_id or timestamp";
                return Err(arguments::invalid(PROPERTY, why));
            }
            _ => return Err(arguments::invalid(HEADER, format!("it excludes {PROPERTY}"))),
        };
        Ok(HashRouter { subject, by_weight: BTreeMap::new() })
    }

    pub(super) fn add(&mut self, id: Id, key: &str, to: Destination) -> Result<(), Error> {
        self.by_weight.entry(weight_of(key)?).or_default().insert(id, to);
        Ok(())
    }

    pub(super) fn remove(&mut self, id: Id, key: &str) {
        let weight = weight_of(key).expect("the binding was added");
        let equals = self.by_weight.get_mut(&weight).expect("the binding was added");
        equals.remove(&id);
        if equals.is_empty() {
            self.by_weight.remove(&weight);
        }
    }

    pub(super) fn binding_count(&self) -> usize {
        self.by_weight.values().map(BTreeMap::len).sum()
    }

    pub(super) fn find(&self, message: &Message<'_>) -> Option<Destination> {
        let seed = self.hash(message);
        let lots = self.by_weight.iter().filter_map(|(&weight, equals)| {
            let draw = |(id, to): (&Id, &Destination)| {
                (xxh3_64_with_seed(&id.number().to_le_bytes(), seed), *to)
            };
            let (hash, to) = equals.iter().map(draw).max()?;
            Some(((hash as f64 / u64::MAX as f64).ln() / f64::from(weight), to))
        });
        lots.max_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, to)| to)
    }

    /// Messages that lack the subject all go to one place.
    fn hash(&self, message: &Message<'_>) -> u64 {
        let of_number = |number: i64| xxh3_64(&number.to_le_bytes());
        match &self.subject {
            Subject::RoutingKey => xxh3_64(message.routing_key),
            Subject::Text(property) => message.edit().text(*property).map_or(0, xxh3_64),
            Subject::Timestamp => message.scan().timestamp.map_or(0, |time| of_number(time as i64)),
            Subject::Header(name) => message.edit().header(name).map_or(0, |value| {
                let plain = arguments::text(&value)
                    .map(xxh3_64)
                    .or(arguments::integer(&value).map(of_number));
                plain.unwrap_or_else(|| {
                    xxh3_64(crate::tables::value_to_json(&value).to_string().as_bytes())
                })
            }),
        }
    }
}
