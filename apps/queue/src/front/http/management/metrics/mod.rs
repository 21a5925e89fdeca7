//! Metrics for Prometheus, under our own names and under RabbitMQ's. Everything is read from the broker
//! at each scrape.

pub(super) mod rabbitmq;

use std::time::UNIX_EPOCH;

use plainsail::http::{IntoResponse, Method, Response, Result, header};
use plainsail::metrics::{CONTENT_TYPE, Labels, Registry};

use super::server::{self, Resources};
use super::{Call, Route, stuck, topology};
use crate::access::Tag::Monitoring;
use crate::broker::reports::{self, Depths, Overview, QueueInfo, Traffic, Vitals};
use crate::front::http::caller::Api;
use crate::front::http::slices::aside;
use crate::model::InVhost;

/// On the HTTP port.
pub(super) const ROUTE: Route = (Method::GET, "/metrics", Monitoring, |call| {
    let (registry, (overview, vitals)) = (Registry::new(), server::figures(&call.caller)?);
    add_server(
        call.caller.api,
        &registry,
        &overview,
        &vitals,
        &Resources::of(call.caller.api, &vitals),
    );
    stuck::add_metrics(&call.caller, &registry)?;
    add_lags(call, &registry)?;
    let queues = topology::queues(&call.caller, None)?;
    render(call, registry, queues, add_queue).map(respond)
});

struct Group<'a> {
    registry: &'a Registry,
    prefix: &'a str,
    labels: Labels<'a>,
}

impl Group<'_> {
    /// A name that ends in `_total` is a counter's.
    fn add<const N: usize>(&self, metrics: [(&str, &str, u64); N]) {
        for (name, help, value) in metrics {
            let name = format!("{}_{name}", self.prefix);
            match name.ends_with("_total") {
                true => self.registry.counter(&name, help, self.labels).add(value),
                false => self.registry.gauge(&name, help, self.labels).set(value as i64),
            }
        }
    }

    #[rustfmt::skip]
    fn add_messages(&self, depths: &Depths, traffic: &Traffic, consumers: usize) {
        self.add([
            ("messages_ready", "Messages that wait for a consumer.", depths.ready),
            ("messages_unacked", "Messages that consumers hold.", depths.unacked),
            ("messages_delayed", "Messages that are not due yet.", depths.delayed),
            ("messages_waitlisted", "Dead letters and delayed messages that wait for room.", depths.waitlisted),
            ("messages_bytes", "The bodies that are ready or unacknowledged.", depths.total_bytes),
            ("consumers", "AMQP consumers.", consumers as u64),
            ("messages_published_total", "Messages that came in.", traffic.published),
            ("messages_delivered_total", "Deliveries, repeated ones too.", traffic.delivered),
            ("messages_redelivered_total", "Deliveries flagged as repeats.", traffic.redelivered),
            ("messages_acknowledged_total", "Messages acknowledged.", traffic.acknowledged),
            ("messages_discarded_total", "Messages dropped or dead-lettered.", traffic.discarded),
            ("messages_dead_lettered_total", "Dead letters that reached a queue.", traffic.dead_lettered),
            ("messages_unroutable_total", "Messages dropped for want of a route.", traffic.unroutable),
        ]);
    }
}

fn add_server(
    api: &Api,
    registry: &Registry,
    overview: &Overview,
    vitals: &Vitals,
    resources: &Resources,
) {
    let (group, waits) =
        (Group { registry, prefix: "plainsail_broker", labels: &[] }, vitals.sync_waits.clone());
    group.add_messages(&overview.depths, &overview.stats.traffic, overview.consumers);
    group.add([
        ("connections", "Open AMQP connections.", overview.connections as u64),
        ("blocked_connections", "Those that wait for room.", overview.blocked_connections as u64),
        ("channels", "Open AMQP channels.", overview.channels as u64),
        ("queues", "Queues and streams.", overview.queues),
        ("disk_free_bytes", "Room for new messages.", vitals.disk_free_bytes),
        ("disk_alarm", "1 while the disk is full.", vitals.is_disk_full.into()),
        ("memory_alarm", "1 while clients wait for memory.", vitals.is_memory_short.into()),
        ("resident_bytes", "Memory in use.", resources.resident_bytes),
        ("logins_failed_total", "Logins that were denied.", api.logins.counts()[1]),
        ("sync_waits_total", "Waits for the disk that were timed.", waits.count),
    ]);
    if let Some(expiry) = api.station.acceptor.as_ref().and_then(|acceptor| acceptor.expiry()) {
        let seconds = expiry.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        group.add([(
            "certificate_expiry_timestamp_seconds",
            "When the TLS certificate expires.",
            seconds,
        )]);
    }
    let name = "plainsail_broker_sync_wait_seconds_total";
    registry.counter_fn(name, "How long they took.", &[], move || waits.seconds);
}

/// Parks.
fn add_lags(call: &Call<'_, '_>, registry: &Registry) -> Result<()> {
    for InVhost { vhost, thing } in call.caller.ask(|owners, user| reports::lags(owners, user))? {
        let labels =
            &[("vhost", &*vhost), ("transaction", &thing.transaction), ("queue", &thing.stream)];
        let group = Group { registry, prefix: "plainsail_transaction", labels };
        group.add([(
            "lag_messages",
            "A stream's messages that it has yet to commit.",
            thing.messages,
        )]);
    }
    Ok(())
}

fn add_queue(registry: &Registry, labels: Labels<'_>, queue: &QueueInfo) {
    let group = Group { registry, prefix: "plainsail_queue", labels };
    group.add_messages(&queue.depths, &queue.stats.traffic, queue.consumers);
    let age_seconds = queue.oldest_message_age_ms.unwrap_or(0) / 1000;
    group.add([("oldest_message_age_seconds", "How long the oldest has waited.", age_seconds)]);
}

/// Adds each queue, and the framework's own metrics. Parks.
fn render(
    call: &Call<'_, '_>,
    registry: Registry,
    queues: Vec<InVhost<QueueInfo>>,
    add: fn(&Registry, Labels<'_>, &QueueInfo),
) -> Result<String> {
    let own = call.caller.api.registry.render();
    // Each queue is a dozen rows of text. Even freeing them takes long.
    aside(queues.len() * 12, move || {
        for InVhost { vhost, thing } in queues {
            add(&registry, &[("vhost", &vhost), ("queue", &thing.definition.name)], &thing);
        }
        own + &registry.render()
    })
}

fn respond(text: String) -> Response {
    text.into_response().with_header(header::CONTENT_TYPE, CONTENT_TYPE)
}
