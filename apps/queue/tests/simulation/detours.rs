//! Ways to a queue on which the broker itself moves a message. The model knows only where the message
//! has to end up, and that it gets there once, whatever interrupts the move.

use anyhow::Result;
use plainsail::time;
use plainsail_amqp::wire::{BasicProperties, FieldTable, Value};
use plainsail_amqp::{
    AckMode, Binding, Channel, ExchangeOptions, Message, Properties, QueueOptions,
};

use crate::clients::{Client, IDLE, WORK};
use crate::cluster::{millis, random};
use crate::model::{Publication, QueueName};

/// Every detour ends here, and goes on by its routing key to the queue of that name.
const ONWARD: &str = "onward";
const TARGETS: [QueueName; 3] = [WORK[0], WORK[1], IDLE];
/// Each is a fanout exchange and a queue, but for the last two.
const DETOURS: [&str; 6] = ["expiring", "own-ttl", "overflowing", REFUSED, DELAYED, UNBOUND];
const REFUSED: &str = "refused";
const DELAYED: &str = "delayed";
const UNBOUND: &str = "unbound";

pub fn table(entries: &[(&str, Value)]) -> FieldTable {
    let mut table = FieldTable::default();
    entries.iter().for_each(|(name, value)| _ = table.insert((*name).into(), value.clone()));
    table
}

fn text(text: &str) -> Value {
    Value::LongString(text.into())
}

pub fn declare(channel: &Channel) -> Result<()> {
    let exchange = |name, kind, arguments: &[_]| {
        let options = ExchangeOptions { arguments: table(arguments), ..Default::default() };
        channel.declare_exchange_with(name, kind, options)
    };
    exchange(ONWARD, "direct", &[])?;
    exchange(DELAYED, "x-delayed-message", &[("x-delayed-type", text("direct"))])?;
    exchange(UNBOUND, "direct", &[("alternate-exchange", text(ONWARD))])?;
    for (source, queue) in [ONWARD, DELAYED].into_iter().flat_map(|it| TARGETS.map(|to| (it, to))) {
        channel.bind(Binding::new(source, queue, queue))?;
    }
    let rules = [
        vec![("x-message-ttl", Value::LongInt(150))],
        vec![("x-max-priority", Value::LongInt(3))],
        vec![("x-max-length", Value::LongInt(3)), ("x-message-ttl", Value::LongInt(3000))],
        vec![
            ("x-queue-type", text("quorum")),
            ("x-delivery-limit", Value::LongInt(2)),
            ("x-message-ttl", Value::LongInt(3000)),
        ],
    ];
    for (name, mut arguments) in DETOURS.into_iter().zip(rules) {
        arguments.push(("x-dead-letter-exchange", text(ONWARD)));
        exchange(name, "fanout", &[])?;
        channel.declare_queue_with(
            name,
            QueueOptions { arguments: table(&arguments), ..Default::default() },
        )?;
        channel.bind(Binding::new(name, "", name))?;
    }
    Ok(())
}

/// Sends on what would otherwise wait for seconds.
pub fn hurry(channel: &Channel) -> Result<()> {
    for queue in &DETOURS[..4] {
        while let Some(delivery) = channel.get(queue, AckMode::Manual)? {
            channel.reject(delivery.tag(), false)?;
        }
    }
    Ok(())
}

impl Client<'_> {
    pub fn publish_by_detours(&self) -> Result<()> {
        let (mut random, (connection, life)) = (random(), self.cluster.connect()?);
        let channel = connection.channel()?;
        channel.enable_confirms(10)?;
        loop {
            let mut sent = Vec::new();
            for _ in 0..random.usize(1..10) {
                let (detour, target) = (DETOURS[random.usize(..6)], TARGETS[random.usize(..3)]);
                // These two store whatever they get.
                let is_persistent = [REFUSED, DELAYED].contains(&detour)
                    || random.f64() >= self.habits.transient_share;
                // Each is a channel of its own to the model, as detours keep no order.
                let (size, alone) =
                    (random.usize(..self.habits.size_max), self.model.borrow_mut().tick());
                let publication =
                    Publication { queues: vec![target], size, is_persistent, channel: alone, life };
                let (id, body) = self.model.borrow_mut().publish(publication);
                let mut properties = BasicProperties::default()
                    .with_delivery_mode(1 + u8::from(is_persistent))
                    .with_priority(random.u8(..6))
                    .with_headers(table(&[("x-delay", Value::LongInt(random.i32(0..700)))]));
                if detour == "own-ttl" {
                    properties = properties.with_expiration(random.u32(..700).to_string().into());
                }
                let properties = Properties::new(&properties)?;
                channel.publish(Message::new(detour, target, &body).properties(&properties))?;
                sent.push(id);
            }
            channel.wait_for_confirms()?;
            sent.into_iter().for_each(|id| self.model.borrow_mut().confirmed(id));
            time::sleep(millis(random.u64(..self.habits.pause_max_ms)))?;
        }
    }

    /// Never acknowledges, so whatever it gets is dead-lettered in the end.
    pub fn refuse_everything(&self) -> Result<()> {
        let (mut random, (connection, _)) = (random(), self.cluster.connect()?);
        let (channel, is_transactional) = (connection.channel()?, random.bool());
        if is_transactional {
            channel.tx_select()?;
        }
        channel.set_prefetch(random.u16(1..10))?;
        let consumer = channel.consume(REFUSED)?;
        for _ in 0..random.usize(1..50) {
            let Some(delivery) = consumer.recv()? else { break };
            channel.reject(delivery.tag(), random.bool())?;
            if is_transactional {
                channel.tx_commit()?;
            }
        }
        connection.close()?;
        Ok(time::sleep(millis(random.u64(..5 * self.habits.pause_max_ms)))?)
    }
}
