//! The clients. Each function is one connection's work, and fails whenever the connection does.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{Read, Write};

use anyhow::Result;
use plainsail::net::TcpStream;
use plainsail::time;
use plainsail_amqp::wire::{BasicProperties, PROTOCOL_HEADER};
use plainsail_amqp::{AckMode, Channel, Message, Properties};

use crate::cluster::{Service, amqp_address, millis, random};
use crate::model::{Fate, MessageId, Model, Order, Publication, QueueName, Transaction, Vantage};

/// The second has priorities.
pub const WORK: [QueueName; 2] = ["work-a", "work-b"];
/// It has no consumer until the end, so its messages pin segments and have to be rewritten.
pub const IDLE: QueueName = "idle";
pub const RESULTS: [QueueName; 2] = ["invoices", "emails"];
pub const QUEUES: [QueueName; 5] = [WORK[0], WORK[1], IDLE, RESULTS[0], RESULTS[1]];
/// A fanout exchange, bound to both work queues.
pub const BOTH: &str = "both";

/// What varies from seed to seed about the load.
#[derive(Clone, Copy)]
pub struct Habits {
    pub size_max: usize,
    pub transient_share: f64,
    pub pause_max_ms: u64,
    /// Messages get TTLs that no run reaches, unless its clock jumps.
    pub gives_ttls: bool,
}

pub struct Client<'a> {
    pub cluster: &'a dyn Service,
    pub model: &'a RefCell<Model>,
    pub habits: Habits,
}

impl Client<'_> {
    fn send(&self, channel: &Channel, publication: Publication) -> (MessageId, Result<u64>) {
        let (exchange, key) = match publication.queues[..] {
            [queue] => ("", queue),
            _ => (BOTH, ""),
        };
        let mut random = random();
        // A channel keeps to one priority, so its messages keep their order.
        let mut properties = BasicProperties::default()
            .with_delivery_mode(1 + u8::from(publication.is_persistent))
            .with_priority((publication.channel % 3) as u8);
        if self.habits.gives_ttls && random.bool() {
            properties = properties.with_expiration(format!("{}0000000", random.u8(1..6)).into());
        }
        let (id, body) = self.model.borrow_mut().publish(publication);
        let publish = |properties| {
            channel.publish(Message::new(exchange, key, &body).properties(&properties))
        };
        (id, Properties::new(&properties).and_then(publish).map_err(Into::into))
    }

    fn vantage(&self, life: u32) -> Vantage {
        Vantage { life, since: self.model.borrow_mut().tick() }
    }

    pub fn publish(&self) -> Result<()> {
        let (mut random, (connection, life)) = (random(), self.cluster.connect()?);
        let (channel, name) = (connection.channel()?, self.model.borrow_mut().tick());
        channel.enable_confirms(random.usize(1..40))?;
        let mut unconfirmed = VecDeque::new();
        loop {
            let queues = match random.u8(..20) {
                0 => vec![IDLE],
                1..5 => WORK.to_vec(),
                _ => vec![WORK[random.usize(..2)]],
            };
            // Now and then a message that is larger than a segment and takes several frames.
            let size_max = if random.u16(..400) == 0 { 150_000 } else { self.habits.size_max };
            let (size, is_persistent) =
                (random.usize(..size_max), random.f64() >= self.habits.transient_share);
            let (id, number) = self
                .send(&channel, Publication { queues, size, is_persistent, channel: name, life });
            // Also after a failure: the last confirms before a crash are the ones most at risk.
            let confirmed_through = channel.confirmed_through();
            while let Some((_, id)) =
                unconfirmed.pop_front_if(|(number, _)| *number <= confirmed_through)
            {
                self.model.borrow_mut().confirmed(id);
            }
            unconfirmed.push_back((number?, id));
            if random.u8(..6) == 0 {
                time::sleep(millis(random.u64(..self.habits.pause_max_ms)))?;
            }
        }
    }

    /// Consumes for a while and closes, which makes its acks durable.
    pub fn consume(&self, queues: &[QueueName]) -> Result<()> {
        let (mut random, (connection, life)) = (random(), self.cluster.connect()?);
        let (channel, queue) = (connection.channel()?, queues[random.usize(..queues.len())]);
        channel.set_prefetch(random.u16(1..60))?;
        let (vantage, consumer) = (self.vantage(life), channel.consume(queue)?);
        let (mut order, mut acked) = (Order::default(), Vec::new());
        for _ in 0..random.usize(1..300) {
            let Ok(Some(delivery)) = time::timeout(millis(100), || consumer.recv()) else { break };
            let order = (!delivery.redelivered()).then_some(&mut order);
            let id = self.model.borrow_mut().delivered(queue, &delivery, vantage, order);
            match random.u8(..30) {
                0 => {}
                1 | 2 => channel.reject(delivery.tag(), true)?,
                _ => {
                    self.model.borrow_mut().ack_sent(queue, id);
                    channel.ack(delivery.tag())?;
                    acked.push(id);
                }
            }
        }
        channel.close()?;
        acked.into_iter().for_each(|id| self.model.borrow_mut().removal_is_durable(queue, id));
        connection.close()?;
        Ok(time::sleep(millis(random.u64(..10 * self.habits.pause_max_ms)))?)
    }

    /// Takes work and publishes results to two queues, in transactions.
    pub fn transact(&self) -> Result<()> {
        let (mut random, (connection, life)) = (random(), self.cluster.connect()?);
        let (channel, name) = (connection.channel()?, self.model.borrow_mut().tick());
        channel.tx_select()?;
        loop {
            let number = self.model.borrow().transactions.len();
            let transaction =
                Transaction { inputs: vec![], outputs: vec![], fate: Fate::NeverCommitted };
            self.model.borrow_mut().transactions.push(transaction);
            let change = |change: &dyn Fn(&mut Transaction)| {
                change(&mut self.model.borrow_mut().transactions[number])
            };

            for _ in 0..random.usize(..4) {
                let (queue, vantage) = (WORK[random.usize(..2)], self.vantage(life));
                if let Some(delivery) = channel.get(queue, AckMode::Manual)? {
                    let id = self.model.borrow_mut().delivered(queue, &delivery, vantage, None);
                    change(&|transaction| transaction.inputs.push((queue, id)));
                    channel.ack(delivery.tag())?;
                }
            }
            for queue in RESULTS {
                let size = random.usize(..self.habits.size_max);
                let result = Publication {
                    queues: vec![queue],
                    size,
                    is_persistent: true,
                    channel: name,
                    life,
                };
                let (id, sent) = self.send(&channel, result);
                change(&|transaction| transaction.outputs.push(id));
                sent?;
            }

            if random.u8(..8) == 0 {
                channel.tx_rollback()?;
                channel.recover()?;
                continue;
            }
            change(&|transaction| transaction.fate = Fate::Unknown);
            channel.tx_commit()?;
            change(&|transaction| transaction.fate = Fate::Committed);
            let inputs = self.model.borrow().transactions[number].inputs.clone();
            inputs
                .into_iter()
                .for_each(|(queue, id)| self.model.borrow_mut().removal_is_durable(queue, id));
            time::sleep(millis(random.u64(..2 * self.habits.pause_max_ms)))?;
        }
    }

    /// What it is sent has to go back to the queue, whether it leaves or is thrown out.
    pub fn consume_without_reading(&self) -> Result<()> {
        let mut random = random();
        time::sleep(millis(random.u64(1..1500)))?;
        crate::deaf::consume(WORK[random.usize(..2)], random.u32(1..50))
    }

    /// Says nothing, or nonsense, and expects to be thrown out.
    pub fn misbehave(&self) -> Result<()> {
        let mut random = random();
        time::sleep(millis(random.u64(1..500)))?;
        let mut stream = TcpStream::connect(amqp_address())?;
        if random.bool() {
            stream.write_all(&PROTOCOL_HEADER)?;
        }
        let nonsense: Vec<_> = (0..random.usize(..40)).map(|_| random.u8(..4)).collect();
        stream.write_all(&nonsense)?;
        Ok(stream.read_to_end(&mut Vec::new()).map(drop)?)
    }
}
