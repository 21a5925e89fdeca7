//! What a queue's arguments, and its policy, ask of it.

use std::time::Duration;

use plainsail_amqp::wire::{FieldTable, Value};
use serde::{Deserialize, Serialize};

use super::arguments::{self, invalid};
use super::deaths::{DeadLettering, Reason};
use super::error::Error;
use super::message::TTL_MS_MAX;

pub const QUEUE_TYPE: &str = "x-queue-type";
const MAX_LENGTH: &str = "x-max-length";
const MAX_BYTES: &str = "x-max-length-bytes";
const OVERFLOW: &str = "x-overflow";
const MESSAGE_TTL: &str = "x-message-ttl";
pub const EXPIRES: &str = "x-expires";
pub const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";
pub const DEAD_LETTER_KEY: &str = "x-dead-letter-routing-key";
const DEAD_LETTER_STRATEGY: &str = "x-dead-letter-strategy";
const MAX_PRIORITY: &str = "x-max-priority";
const SINGLE_ACTIVE: &str = "x-single-active-consumer";
const DELIVERY_LIMIT: &str = "x-delivery-limit";
pub const CONSUMER_TIMEOUT: &str = "x-consumer-timeout";
const MAX_AGE: &str = "x-max-age";
/// Our own, as `x-max-age` counts whole seconds.
const MAX_AGE_MS: &str = "x-max-age-ms";
/// A plugin's, which we do not have.
const DEDUPLICATION: &str = "x-message-deduplication";

const DELIVERY_LIMIT_DEFAULT: u64 = 20;
/// In a quorum queue, priorities above this are high and the rest are normal.
const NORMAL_PRIORITY_MAX: u8 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    Classic,
    Quorum,
    Stream,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Kind::Classic => "classic",
            Kind::Quorum => "quorum",
            Kind::Stream => "stream",
        }
    }

    /// RabbitMQ writes "undefined" for a type that was never chosen.
    pub fn named(name: &str) -> Result<Option<Kind>, String> {
        match EVERY_KIND.iter().find(|kind| kind.name() == name) {
            None if name != "undefined" => Err(format!("unknown queue type '{name}'")),
            found => Ok(found.copied()),
        }
    }

    pub fn asked_for(arguments: &FieldTable) -> Result<Option<Kind>, Error> {
        let name = arguments::text_of(arguments, QUEUE_TYPE)?;
        name.map_or(Ok(None), Kind::named).map_err(|problem| invalid(QUEUE_TYPE, problem))
    }
}

#[derive(Clone, Copy)]
enum Shape {
    Integer(i64, i64),
    Name,
    Choice(&'static [&'static str]),
    Flag,
    Interval,
}

/// An argument that RabbitMQ knows.
pub struct Argument {
    pub name: &'static str,
    pub kinds: &'static [Kind],
    shape: Shape,
    /// The kinds for which a policy can set it, under its name without the `x-`.
    pub kinds_by_policy: &'static [Kind],
}

const EVERY_KIND: &[Kind] = &[Kind::Classic, Kind::Quorum, Kind::Stream];

pub static ARGUMENTS: [Argument; 23] = {
    const WORK: &[Kind] = &[Kind::Classic, Kind::Quorum];
    const CLASSIC: &[Kind] = &[Kind::Classic];
    const QUORUM: &[Kind] = &[Kind::Quorum];
    const STREAM: &[Kind] = &[Kind::Stream];
    const COUNT: Shape = Shape::Integer(0, i64::MAX);
    const POSITIVE: Shape = Shape::Integer(1, i64::MAX);
    const LOCATORS: Shape =
        Shape::Choice(&["balanced", "client-local", "random", "least-leaders", "min-masters"]);
    const fn own(name: &'static str, kinds: &'static [Kind], shape: Shape) -> Argument {
        Argument { name, kinds, shape, kinds_by_policy: &[] }
    }
    const fn shared(name: &'static str, kinds: &'static [Kind], shape: Shape) -> Argument {
        Argument { name, kinds, shape, kinds_by_policy: kinds }
    }
    [
        shared(EXPIRES, WORK, Shape::Integer(1, TTL_MS_MAX as i64)),
        shared(MESSAGE_TTL, WORK, Shape::Integer(0, TTL_MS_MAX as i64)),
        shared(DEAD_LETTER_EXCHANGE, WORK, Shape::Name),
        shared(DEAD_LETTER_KEY, WORK, Shape::Name),
        shared(DEAD_LETTER_STRATEGY, QUORUM, Shape::Choice(&["at-most-once", "at-least-once"])),
        // A policy written for RabbitMQ never means to cut a stream to so many messages.
        Argument { kinds_by_policy: WORK, ..own(MAX_LENGTH, EVERY_KIND, COUNT) },
        shared(MAX_BYTES, EVERY_KIND, COUNT),
        shared(
            OVERFLOW,
            WORK,
            Shape::Choice(&["drop-head", "reject-publish", "reject-publish-dlx"]),
        ),
        own(MAX_PRIORITY, CLASSIC, Shape::Integer(0, 255)),
        own(SINGLE_ACTIVE, WORK, Shape::Flag),
        shared(DELIVERY_LIMIT, QUORUM, Shape::Integer(i64::MIN, i64::MAX)),
        shared(CONSUMER_TIMEOUT, EVERY_KIND, POSITIVE),
        shared(MAX_AGE, STREAM, Shape::Interval),
        own(MAX_AGE_MS, STREAM, COUNT),
        // These say where RabbitMQ keeps a queue, and on one node no client can tell the difference.
        shared("x-queue-mode", CLASSIC, Shape::Choice(&["default", "lazy"])),
        shared("x-queue-version", CLASSIC, Shape::Integer(1, 2)),
        shared("x-queue-master-locator", CLASSIC, Shape::Name),
        shared("x-queue-leader-locator", EVERY_KIND, LOCATORS),
        shared("x-max-in-memory-length", QUORUM, COUNT),
        shared("x-max-in-memory-bytes", QUORUM, COUNT),
        own("x-quorum-initial-group-size", QUORUM, POSITIVE),
        shared("x-initial-cluster-size", STREAM, POSITIVE),
        shared("x-stream-max-segment-size-bytes", STREAM, COUNT),
    ]
};

impl Argument {
    /// Says what the value has to be, if it is not that.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        let text = arguments::text(value).and_then(|bytes| str::from_utf8(bytes).ok());
        let is_within = |range: std::ops::RangeInclusive<i64>| {
            arguments::integer(value).is_some_and(|number| range.contains(&number))
        };
        let wanted = match self.shape {
            Shape::Integer(least, most) if !is_within(least..=most) => match (least, most) {
                (i64::MIN, _) => "an integer".into(),
                (_, i64::MAX) => format!("an integer, {least} or more"),
                _ => format!("an integer from {least} to {most}"),
            },
            Shape::Name if text.is_none_or(|text| text.len() > 255) => {
                "a string of at most 255 bytes".into()
            }
            Shape::Choice(choices) if text.is_none_or(|text| !choices.contains(&text)) => {
                format!("one of {}", choices.join(", "))
            }
            Shape::Flag if value.as_bool().is_none() => "a boolean".into(),
            Shape::Interval if text.and_then(parse_interval).is_none() => {
                "like 7D, with Y, M, D, h, m or s".into()
            }
            _ => return Ok(()),
        };
        Err(format!("it has to be {wanted}"))
    }
}

/// What happens to a message that would take a queue past its length.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Overflow {
    #[default]
    DropHead,
    Refuse,
    RefuseAndDeadLetter,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    pub kind: Kind,
    pub max_messages: Option<u64>,
    /// Of bodies; in a stream, of whole messages.
    pub max_bytes: Option<u64>,
    pub max_age_ms: Option<u64>,
    pub overflow: Overflow,
    /// How long the queue may go unused.
    pub expires: Option<Duration>,
    pub dead_lettering: Option<Box<DeadLettering>>,
    /// 0 if it has no priorities.
    pub max_priority: u8,
    /// How often a message may be requeued.
    pub delivery_limit: Option<u64>,
    /// Nobody has asked for that limit, so it never deletes a message.
    pub is_delivery_limit_default: bool,
    pub has_single_active_consumer: bool,
    pub consumer_timeout: Option<Duration>,
}

impl Rules {
    /// Checks `arguments`. Those that RabbitMQ does not know are the client's own business.
    pub fn parse(arguments: &FieldTable) -> Result<Rules, Error> {
        let kind = Kind::asked_for(arguments)?.unwrap_or_default();
        for argument in &ARGUMENTS {
            let Some(value) = arguments::get(arguments, argument.name) else { continue };
            if !argument.kinds.contains(&kind) {
                return Err(invalid(
                    argument.name,
                    format!("it is not for a {} queue", kind.name()),
                ));
            }
            argument.check(value).map_err(|problem| invalid(argument.name, problem))?;
        }
        if arguments.contains_key(DEAD_LETTER_KEY) && !arguments.contains_key(DEAD_LETTER_EXCHANGE)
        {
            return Err(invalid(DEAD_LETTER_KEY, format!("it needs {DEAD_LETTER_EXCHANGE}")));
        }
        arguments::refuse(arguments, &[DEDUPLICATION])?;
        Ok(Rules::combine(kind, &[arguments]))
    }

    /// From tables that have been checked. Of two limits the lower counts, and otherwise the first.
    pub fn combine(kind: Kind, tables: &[&FieldTable]) -> Rules {
        let values = |name| tables.iter().filter_map(move |table| arguments::get(table, name));
        let texts =
            |name| values(name).filter_map(|value| str::from_utf8(arguments::text(value)?).ok());
        let lowest = |name| {
            values(name).filter_map(|value| u64::try_from(arguments::integer(value)?).ok()).min()
        };
        let overflow = match texts(OVERFLOW).next() {
            Some("reject-publish") => Overflow::Refuse,
            Some("reject-publish-dlx") => Overflow::RefuseAndDeadLetter,
            _ => Overflow::DropHead,
        };
        let dead_lettering = texts(DEAD_LETTER_EXCHANGE).next().map(|exchange| DeadLettering {
            exchange: exchange.into(),
            key: texts(DEAD_LETTER_KEY).next().map(String::from),
            keeps_unroutable: texts(DEAD_LETTER_STRATEGY).next() == Some("at-least-once"),
        });
        let ages = texts(MAX_AGE).filter_map(parse_interval);
        let is_limit_unsaid = kind == Kind::Quorum && values(DELIVERY_LIMIT).next().is_none();
        Rules {
            kind,
            max_messages: lowest(MAX_LENGTH),
            max_bytes: lowest(MAX_BYTES),
            max_age_ms: ages.chain(lowest(MAX_AGE_MS)).chain(lowest(MESSAGE_TTL)).min(),
            overflow,
            expires: lowest(EXPIRES).map(Duration::from_millis),
            dead_lettering: dead_lettering.map(Box::new),
            max_priority: match kind {
                Kind::Quorum => 1,
                _ => lowest(MAX_PRIORITY).map_or(0, |most| most.max(1) as u8),
            },
            delivery_limit: lowest(DELIVERY_LIMIT)
                .or(is_limit_unsaid.then_some(DELIVERY_LIMIT_DEFAULT)),
            is_delivery_limit_default: is_limit_unsaid,
            has_single_active_consumer: values(SINGLE_ACTIVE)
                .any(|value| value.as_bool() == Some(true)),
            consumer_timeout: lowest(CONSUMER_TIMEOUT).map(arguments::timeout),
        }
    }

    /// The arguments for the rules that the JSON API can ask for.
    pub fn to_arguments(&self) -> FieldTable {
        let mut arguments = FieldTable::default();
        let age = if self.is_stream() { MAX_AGE_MS } else { MESSAGE_TTL };
        for (name, count) in
            [(MAX_LENGTH, self.max_messages), (MAX_BYTES, self.max_bytes), (age, self.max_age_ms)]
        {
            if let Some(count) = count {
                arguments
                    .insert(name.into(), Value::LongLongInt(count.try_into().unwrap_or(i64::MAX)));
            }
        }
        for (name, text, applies) in [
            (QUEUE_TYPE, "stream", self.is_stream()),
            (OVERFLOW, "reject-publish", self.refuses_overflow()),
        ] {
            if applies {
                arguments.insert(name.into(), Value::LongString(text.into()));
            }
        }
        arguments
    }

    #[inline]
    pub fn is_stream(&self) -> bool {
        self.kind == Kind::Stream
    }

    #[inline]
    pub fn refuses_overflow(&self) -> bool {
        self.overflow != Overflow::DropHead
    }

    pub fn keeps_unroutable(&self) -> bool {
        self.dead_lettering.as_ref().is_some_and(|rule| rule.keeps_unroutable)
    }

    /// Whether a message that died for this reason stays, if there is nowhere to pass it on to.
    pub fn spares(&self, reason: Reason) -> bool {
        reason == Reason::DeliveryLimit && self.is_delivery_limit_default
    }

    pub fn is_exceeded_by(&self, messages: u64, bytes: u64) -> bool {
        self.max_messages.is_some_and(|most| messages > most)
            || self.max_bytes.is_some_and(|most| bytes > most)
    }

    /// The priority that a message has in this queue.
    pub fn rank(&self, priority: u8) -> u8 {
        match self.kind {
            Kind::Quorum => (priority > NORMAL_PRIORITY_MAX).into(),
            _ => priority.min(self.max_priority),
        }
    }
}

/// RabbitMQ's intervals, in milliseconds.
pub fn parse_interval(text: &str) -> Option<u64> {
    const DAY: u64 = 86_400;
    let units = [('Y', 365 * DAY), ('M', 30 * DAY), ('D', DAY), ('h', 3600), ('m', 60), ('s', 1)];
    let (count, seconds) =
        units.iter().find_map(|&(unit, seconds)| Some((text.strip_suffix(unit)?, seconds)))?;
    count.parse::<u64>().ok()?.checked_mul(seconds * 1000)
}
