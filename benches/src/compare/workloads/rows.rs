//! The rows of the table. Unless a row says otherwise, messages are persistent and have 256 bytes.

use anyhow::Result;
use plainsail_amqp::wire::{FieldTable, Value};
use plainsail_benches::amqp::QueueType;

use super::flow::{Flow, RETRY_QUEUE, Taking, persistent, queue_name, table, text};
use super::{Run, calls, libraries};
use crate::table::Sample;

pub struct Row {
    pub name: &'static str,
    pub run: fn(Run) -> Result<Sample>,
    /// The number in its name can be multiplied.
    pub scales: bool,
    /// Hundreds of quorum queues take minutes to declare.
    pub has_quorum: bool,
    pub uses_tls: bool,
}

const fn row(name: &'static str, run: fn(Run) -> Result<Sample>) -> Row {
    Row { name, run, scales: false, has_quorum: true, uses_tls: false }
}

const fn scaling(name: &'static str, run: fn(Run) -> Result<Sample>) -> Row {
    Row { scales: true, ..row(name, run) }
}

pub const ROWS: [Row; 18] = [
    scaling("Topic exchange, 1,000 bindings", topic),
    scaling("Headers exchange, 1,000 bindings", headers),
    Row { has_quorum: false, ..scaling("Fanout to 100 queues, each copy", fanout) },
    scaling("10 priorities", priorities),
    scaling("100 different TTLs", ttls),
    row("Dead-letter retry loop", retries),
    scaling("Queue capped at 10,000, no consumer", capped),
    row("Prefetch 1", |run| taking(Taking::PrefetchOne).run(run)),
    row("Single acks", |run| taking(Taking::Acks(1)).run(run)),
    row("`basic.get`", |run| taking(Taking::Get).run(run)),
    row("RPC, one caller", calls::rpc),
    scaling("1 MiB messages", large),
    Row { uses_tls: true, ..row("TLS", |run| Flow::default().run(run)) },
    Row { has_quorum: false, ..scaling("1,000 queues", many_queues) },
    scaling("8 clients that connect for each message", calls::churn),
    scaling("Cold backlog of 100,000", cold),
    row("pika, one worker", libraries::pika),
    row("amqplib, one worker", libraries::amqplib),
];

fn taking(taking: Taking) -> Flow {
    Flow { taking, ..Flow::default() }
}

fn topic(run: Run) -> Result<Sample> {
    let tenants = 0..1000 * run.scale;
    let pattern = |tenant| (tenant % 4, format!("t{tenant}.*.order.#"), FieldTable::default());
    let key = |tenant| (format!("t{tenant}.eu.order.created"), persistent());
    let (bindings, messages) = (tenants.clone().map(pattern).collect(), tenants.map(key).collect());
    Flow { queues: 4, exchange: "amq.topic", bindings, messages, ..taking(Taking::Acks(1)) }
        .run(run)
}

fn headers(run: Run) -> Result<Sample> {
    let tenants = 0..1000 * run.scale;
    let of = |tenant| table([("kind", text("order")), ("tenant", text(&format!("t{tenant}")))]);
    let bindings = tenants.clone().map(|tenant| (tenant % 4, String::new(), of(tenant))).collect();
    let message = |tenant| (String::new(), persistent().with_headers(of(tenant)));
    let messages = tenants.map(message).collect();
    Flow { queues: 4, exchange: "amq.headers", bindings, messages, ..taking(Taking::Acks(1)) }
        .run(run)
}

fn fanout(run: Run) -> Result<Sample> {
    let queues = 100 * run.scale;
    let bindings =
        (0..queues).map(|number| (number, String::new(), FieldTable::default())).collect();
    let copies = queues as u64;
    Flow { queues, exchange: "amq.fanout", bindings, copies, ..taking(Taking::Acks(1)) }.run(run)
}

fn priorities(run: Run) -> Result<Sample> {
    let count = 10 * run.scale as u8;
    // A quorum queue has priorities without being asked.
    let arguments = match run.target.queue_type {
        QueueType::Classic => table([("x-max-priority", Value::LongInt(count.into()))]),
        QueueType::Quorum => FieldTable::default(),
    };
    let message = |priority| (queue_name(0), persistent().with_priority(priority));
    Flow { arguments, messages: (0..count).map(message).collect(), ..Flow::default() }.run(run)
}

/// From a minute to a day.
fn ttls(run: Run) -> Result<Sample> {
    let count = 100 * run.scale;
    let message = |step: usize| {
        let ttl_ms = 60_000.0 * 1440f64.powf((step * 37 % count) as f64 / count as f64);
        (queue_name(0), persistent().with_expiration(format!("{ttl_ms:.0}").into()))
    };
    Flow { messages: (0..count).map(message).collect(), ..Flow::default() }.run(run)
}

fn retries(run: Run) -> Result<Sample> {
    let arguments = table([
        ("x-dead-letter-exchange", text("")),
        ("x-dead-letter-routing-key", text(RETRY_QUEUE)),
    ]);
    Flow { arguments, ..taking(Taking::Retry) }.run(run)
}

fn capped(run: Run) -> Result<Sample> {
    let arguments = table([("x-max-length", Value::LongInt(10_000 * run.scale as i32))]);
    Flow { arguments, ..taking(Taking::Nobody) }.run(run)
}

fn large(run: Run) -> Result<Sample> {
    Flow { body_bytes: run.scale << 20, ..taking(Taking::Acks(1)) }.run(run)
}

fn many_queues(run: Run) -> Result<Sample> {
    let queues = 1000 * run.scale;
    let messages = (0..queues).map(|number| (queue_name(number), persistent())).collect();
    Flow { queues, messages, ..taking(Taking::Acks(1)) }.run(run)
}

fn cold(run: Run) -> Result<Sample> {
    let count = 100_000 * run.scale as u64;
    Flow { queues: 2, ..Flow::default() }.run_cold(run, count)
}
