//! `/metrics`, for Prometheus. Everything is read from the broker at each scrape.

use plainsail::http::{IntoResponse, Method, Response, Result, header};
use plainsail::metrics::{CONTENT_TYPE, Labels, Registry};

use super::{Call, Route};
use crate::access::Tag::Monitoring;
use crate::broker::reports::{self, Depths, Traffic};

pub(super) const ROUTE: Route = (Method::GET, "/metrics", Monitoring, scrape);
/// The broker may share this thread, and should not wait for a long list.
const QUEUES_PER_TURN: usize = 100;

struct Group<'a> {
    registry: &'a Registry,
    prefix: &'a str,
    labels: Labels<'a>,
}

impl Group<'_> {
    fn gauge(&self, name: &str, help: &str, value: u64) {
        self.registry
            .gauge(&format!("{}_{name}", self.prefix), help, self.labels)
            .set(value as i64);
    }

    fn counter(&self, name: &str, help: &str, value: u64) {
        self.registry
            .counter(&format!("{}_{name}_total", self.prefix), help, self.labels)
            .add(value);
    }

    fn messages(&self, depths: &Depths, traffic: &Traffic, consumers: usize) {
        self.gauge("messages_ready", "Messages that wait for a consumer.", depths.messages_ready);
        self.gauge(
            "messages_unacked",
            "Messages that consumers hold.",
            depths.messages_unacknowledged,
        );
        self.gauge("messages_delayed", "Messages that are not due yet.", depths.messages_delayed);
        self.gauge(
            "messages_waitlisted",
            "Dead letters and delayed messages that wait for room.",
            depths.messages_waitlisted,
        );
        self.gauge("consumers", "AMQP consumers.", consumers as u64);
        self.counter("messages_published", "Messages that came in.", traffic.published);
        self.counter("messages_delivered", "Deliveries, repeated ones too.", traffic.delivered);
        self.counter("messages_redelivered", "Deliveries flagged as repeats.", traffic.redelivered);
        self.counter("messages_acknowledged", "Messages acknowledged.", traffic.acknowledged);
        self.counter("messages_discarded", "Messages dropped or dead-lettered.", traffic.discarded);
        self.counter(
            "messages_dead_lettered",
            "Dead letters that reached a queue.",
            traffic.dead_lettered,
        );
        self.counter(
            "messages_unroutable",
            "Messages dropped for want of a route.",
            traffic.unroutable,
        );
    }
}

fn scrape(call: &mut Call<'_, '_>) -> Result<Response> {
    let (overview, disk, queues) = call.caller.ask(|owners, user| {
        Ok((
            reports::overview(owners, user)?,
            reports::disk(owners),
            reports::queue_infos(owners, user, None)?,
        ))
    })?;
    let (registry, totals) = (&Registry::new(), &overview.object_totals);
    let server = Group { registry, prefix: "plainsail_broker", labels: &[] };
    server.messages(&overview.queue_totals, &overview.message_stats.traffic, totals.consumers);
    server.gauge("connections", "Open AMQP connections.", totals.connections as u64);
    server.gauge(
        "blocked_connections",
        "Those that wait for the disk.",
        overview.blocked_connections as u64,
    );
    server.gauge("channels", "Open AMQP channels.", totals.channels as u64);
    server.gauge("queues", "Queues and streams.", totals.queues as u64);
    server.gauge("disk_free_bytes", "Room for new messages.", disk.free_bytes);
    server.gauge("disk_alarm", "1 while the disk is full.", disk.is_full.into());
    server.gauge(
        "resident_bytes",
        "Memory in use.",
        plainsail::process::resident_bytes().unwrap_or(0),
    );
    let waits = overview.sync_waits;
    server.counter("sync_waits", "Waits for the disk that were timed.", waits.count);
    registry.counter_fn(
        "plainsail_broker_sync_wait_seconds_total",
        "How long they took.",
        &[],
        move || waits.seconds,
    );

    for some in queues.chunks(QUEUES_PER_TURN) {
        plainsail::yield_now()?;
        for found in some {
            let (queue, labels) =
                (&found.thing, &[("vhost", &*found.vhost), ("queue", &found.thing.name)]);
            let group = Group { registry, prefix: "plainsail_queue", labels };
            group.messages(&queue.depths, &queue.message_stats.traffic, queue.consumers);
            let age_seconds = queue.oldest_message_age_ms.unwrap_or(0) / 1000;
            group.gauge(
                "oldest_message_age_seconds",
                "How long the oldest has waited.",
                age_seconds,
            );
        }
    }
    super::stuck::add_metrics(&call.caller, registry)?;
    let text = call.caller.api.registry.render() + &registry.render();
    Ok(text.into_response().with_header(header::CONTENT_TYPE, CONTENT_TYPE))
}
