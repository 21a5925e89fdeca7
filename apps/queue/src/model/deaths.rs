//! A dead letter's history, in RabbitMQ's `x-death` header and those beside it.

use plainsail_amqp::wire::{FieldTable, PropertiesEditor, TextProperty, Value};

use super::arguments;
use super::message::{Message, flags};

const HEADER: &str = "x-death";
const FIRST_DEATH: [&str; 3] =
    ["x-first-death-exchange", "x-first-death-queue", "x-first-death-reason"];
const LAST_DEATH: [&str; 3] =
    ["x-last-death-exchange", "x-last-death-queue", "x-last-death-reason"];

#[derive(Clone, Debug, PartialEq)]
pub struct DeadLettering {
    pub exchange: String,
    pub key: Option<String>,
    /// A message that is routed to no queue is kept until it is.
    pub keeps_unroutable: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Reason::Rejected => "rejected",
            Reason::Expired => "expired",
            Reason::MaxLength => "maxlen",
            Reason::DeliveryLimit => "delivery_limit",
        }
    }
}

/// One entry for each queue and reason, the latest first.
pub struct History(Vec<FieldTable>);

fn string(bytes: &[u8]) -> Value {
    Value::LongString(bytes.into())
}

fn has(entry: &FieldTable, field: &str, text: &[u8]) -> bool {
    arguments::get(entry, field).and_then(arguments::text) == Some(text)
}

impl Message<'_> {
    /// The headers that its deaths have added, the least useful first.
    pub fn death_headers(&self) -> &'static [&'static str] {
        const ADDED: [&str; 7] = {
            let ([a, b, c], [d, e, f]) = (LAST_DEATH, FIRST_DEATH);
            [a, b, c, d, e, f, HEADER]
        };
        if self.has(flags::HAS_DIED) { &ADDED } else { &[] }
    }
}

impl History {
    /// What a publisher puts in the header is not history, and is replaced.
    pub fn of(message: &Message<'_>) -> History {
        if message.has(flags::HAS_DIED) {
            History::claimed_by(message)
        } else {
            History(Vec::new())
        }
    }

    /// Whoever wrote it, as another broker's dead letters come here through a publisher.
    pub fn claimed_by(message: &Message<'_>) -> History {
        let header = message.edit().header(HEADER);
        let entries = header.iter().filter_map(Value::as_array).flat_map(|array| array.as_slice());
        History(entries.filter_map(Value::as_field_table).cloned().collect())
    }

    /// Whether going to `queue` would close a loop with no rejection in it. Passing a default delivery
    /// limit counts as one, as that limit must never cost a message.
    pub fn would_loop_at(&self, queue: &str, has_default_limit: impl Fn(&[u8]) -> bool) -> bool {
        let last_there = self.0.iter().position(|entry| has(entry, "queue", queue.as_bytes()));
        let is_rejection = |entry| {
            let is = |reason: Reason| has(entry, "reason", reason.name().as_bytes());
            let queue = arguments::get(entry, "queue").and_then(arguments::text);
            is(Reason::Rejected)
                || (is(Reason::DeliveryLimit) && queue.is_some_and(&has_default_limit))
        };
        last_there.is_some_and(|last| !self.0[..=last].iter().any(is_rejection))
    }

    /// The queue that the message last died in.
    pub fn last_queue(&self) -> Option<&str> {
        arguments::text_of(self.0.first()?, "queue").ok()?
    }

    /// `message` as it was addressed in that queue, as far as the history tells.
    pub fn undo(&self, message: &Message<'_>) -> Vec<u8> {
        let field = |name| arguments::get(self.0.first()?, name);
        let name = |value| arguments::text(value).filter(|text| text.len() <= u8::MAX.into());
        let key = field("routing-keys").and_then(|keys| keys.as_array()?.as_slice().first());
        let exchange = field("exchange").and_then(name).unwrap_or(message.exchange);
        let routing_key = key.and_then(name).unwrap_or(message.routing_key);
        Message { exchange, routing_key, ..*message }.encode()
    }

    /// Returns `message` as it leaves `queue`, with this death added to the history.
    pub fn record(
        &mut self,
        message: &Message<'_>,
        (queue, reason): (&str, Reason),
        rule: &DeadLettering,
        now_ms: u64,
    ) -> Vec<u8> {
        let (queue, reason) = (queue.as_bytes(), reason.name().as_bytes());
        let mut properties = message.edit();
        let occasions =
            if self.0.is_empty() { &[FIRST_DEATH, LAST_DEATH][..] } else { &[LAST_DEATH] };
        let earlier = self
            .0
            .iter()
            .position(|entry| has(entry, "queue", queue) && has(entry, "reason", reason));
        let mut entry = earlier.map(|index| self.0.remove(index)).unwrap_or_else(|| {
            let mut entry = circumstances(message, &properties, now_ms);
            entry.insert("queue".into(), string(queue)).insert("reason".into(), string(reason));
            entry
        });
        let count = arguments::get(&entry, "count").and_then(arguments::integer).unwrap_or(0);
        entry.insert("count".into(), Value::LongLongInt(count + 1));
        self.0.insert(0, entry);

        let mut set =
            |name: &str, value: &Value| properties.set_header(name, value).expect("it is shallow");
        set(
            HEADER,
            &Value::FieldArray(
                self.0.iter().cloned().map(Value::FieldTable).collect::<Vec<_>>().into(),
            ),
        );
        let values = [message.exchange, queue, reason].map(string);
        for names in occasions {
            names.iter().zip(&values).for_each(|(name, value)| set(name, value));
        }
        properties.set_text(TextProperty::Expiration, None).expect("nothing is set");
        let (routing_key, more_keys) = match &rule.key {
            Some(key) => (key.as_bytes(), &[][..]),
            None => (message.routing_key, message.more_keys),
        };
        let letter = Message {
            exchange: rule.exchange.as_bytes(),
            routing_key,
            flags: flags::HAS_DIED,
            more_keys,
            properties: &properties.encode(),
            body: message.body,
        };
        letter.encode()
    }
}

fn circumstances(
    message: &Message<'_>,
    properties: &PropertiesEditor<'_>,
    now_ms: u64,
) -> FieldTable {
    let copied = properties.header("CC").filter(|_| !message.more_keys.is_empty());
    let copied = copied.iter().filter_map(Value::as_array).flat_map(|keys| keys.as_slice());
    let keys = [message.routing_key].into_iter().chain(copied.filter_map(arguments::text));
    let mut entry = FieldTable::default();
    entry
        .insert("time".into(), Value::Timestamp(now_ms / 1000))
        .insert("exchange".into(), string(message.exchange))
        .insert(
            "routing-keys".into(),
            Value::FieldArray(keys.map(string).collect::<Vec<_>>().into()),
        );
    if let Some(expiration) = properties.text(TextProperty::Expiration) {
        entry.insert("original-expiration".into(), string(expiration));
    }
    entry
}
