//! The names that RabbitMQ's dashboards and alerts read, at the paths of its Prometheus plugin.

use plainsail::http::{Method, Response, Result};
use plainsail::metrics::{Labels, Registry};

use super::{Group, render, respond};
use crate::access::Tag::Monitoring;
use crate::broker::reports::{Depths, Overview, QueueInfo, Totals, Vitals};
use crate::front::http::management::server::{self, Resources};
use crate::front::http::management::{Call, Route, place, stuck, topology};
use crate::model::RABBITMQ_VERSION;

pub(in crate::front::http::management) const ROUTES: &[Route] = &[
    (Method::GET, "/metrics", Monitoring, |call| {
        let (registry, overview, totals) = whole_server(call, "aggregated")?;
        let group = Group { registry: &registry, prefix: "rabbitmq_queue", labels: &[] };
        add_depths(&group, &overview.depths, overview.consumers);
        Ok(respond(render(call, registry, Vec::new(), add_queue)? + &sizes(&totals)))
    }),
    (Method::GET, "/metrics/per-object", Monitoring, |call| {
        let (registry, _, totals) = whole_server(call, "per-object")?;
        stuck::add_metrics(&call.caller, &registry)?;
        let queues = topology::queues(&call.caller, None)?;
        Ok(respond(render(call, registry, queues, add_queue)? + &sizes(&totals)))
    }),
    (Method::GET, "/metrics/detailed", Monitoring, detailed),
];

/// It has every family of queue metrics, whichever are asked for.
fn detailed(call: &mut Call<'_, '_>) -> Result<Response> {
    let (registry, query) = (Registry::new(), call.request.query::<Vec<(String, String)>>()?);
    identify(call, &registry, "detailed")?;
    let vhosts: Vec<_> = query.into_iter().filter(|it| it.0 == "vhost").map(|it| it.1).collect();
    let mut queues = topology::queues(&call.caller, None)?;
    queues.retain(|queue| vhosts.is_empty() || vhosts.contains(&queue.vhost));
    render(call, registry, queues, |registry, labels, queue| {
        let group = Group { registry, prefix: "rabbitmq_detailed_queue", labels };
        add_depths(&group, &queue.depths, queue.consumers);
    })
    .map(respond)
}

fn add_queue(registry: &Registry, labels: Labels<'_>, queue: &QueueInfo) {
    add_depths(
        &Group { registry, prefix: "rabbitmq_queue", labels },
        &queue.depths,
        queue.consumers,
    );
    super::add_queue(registry, labels, queue);
}

fn add_depths(group: &Group<'_>, depths: &Depths, consumers: usize) {
    group.add([
        ("messages", "Messages that are ready or unacknowledged.", depths.total),
        ("messages_ready", "Messages that wait for a consumer.", depths.ready),
        ("messages_unacked", "Messages that consumers hold.", depths.unacked),
        ("messages_bytes", "The bodies that are ready or unacknowledged.", depths.total_bytes),
        ("messages_ready_bytes", "Those that are ready.", depths.ready_bytes),
        ("messages_unacked_bytes", "Those that are unacknowledged.", depths.unacked_bytes),
        ("consumers", "AMQP consumers.", consumers as u64),
    ]);
}

/// Dashboards join every other metric with these two.
fn identify(call: &Call<'_, '_>, registry: &Registry, endpoint: &str) -> Result<()> {
    let place = place::current();
    let cluster = server::cluster_name(&call.caller)?;
    let identity = [
        ("rabbitmq_node", place.node.as_str()),
        ("rabbitmq_cluster", &cluster),
        ("rabbitmq_cluster_permanent_id", &cluster),
        ("rabbitmq_endpoint", endpoint),
    ];
    registry.gauge("rabbitmq_identity_info", "Which server this is.", &identity).set(1);
    let build = [
        ("rabbitmq_version", RABBITMQ_VERSION),
        ("prometheus_plugin_version", RABBITMQ_VERSION),
        ("product_name", "Plainsail"),
        ("product_version", env!("CARGO_PKG_VERSION")),
    ];
    registry.gauge("rabbitmq_build_info", "Its version.", &build).set(1);
    Ok(())
}

fn whole_server(call: &Call<'_, '_>, endpoint: &str) -> Result<(Registry, Overview, Totals)> {
    let (registry, api, (overview, vitals)) =
        (Registry::new(), call.caller.api, server::figures(&call.caller)?);
    let resources = Resources::of(api, &vitals);
    identify(call, &registry, endpoint)?;
    super::add_server(api, &registry, &overview, &vitals, &resources);
    let group = Group { registry: &registry, prefix: "rabbitmq", labels: &[] };
    add_objects(&group, &overview, &vitals);
    add_resources(&group, &vitals, &resources);
    let [succeeded, failed] = api.logins.counts();
    group.add([
        ("auth_attempts_total", "Logins tried, over any protocol.", succeeded + failed),
        ("auth_attempts_succeeded_total", "Those that succeeded.", succeeded),
        ("auth_attempts_failed_total", "Those that failed.", failed),
        (
            "erlang_uptime_seconds",
            "Time since the start.",
            (plainsail::time::now() - api.started).as_secs(),
        ),
    ]);
    add_traffic(&registry, &overview, &vitals.totals);
    super::add_lags(call, &registry)?;
    Ok((registry, overview, vitals.totals))
}

#[rustfmt::skip]
fn add_traffic(registry: &Registry, overview: &Overview, totals: &Totals) {
    let traffic = &overview.stats.traffic;
    // What a deleted vhost has delivered leaves `traffic`, and stays in `totals`.
    let consumed_manual_ack = traffic.delivered.saturating_sub(totals.consumed_auto_ack + totals.got_auto_ack + totals.got_manual_ack);
    Group { registry, prefix: "rabbitmq_global", labels: &[("protocol", "amqp091")] }.add([
        ("publishers", "Open channels that have published.", totals.publishers),
        ("messages_received_total", "Messages that came in.", traffic.published),
        ("messages_received_confirm_total", "Those that asked for a confirm.", totals.received_with_confirms),
        ("messages_confirmed_total", "Confirms.", totals.confirmed),
        ("messages_routed_total", "Copies that publishes put in queues.", totals.routed),
        ("messages_unroutable_dropped_total", "Messages dropped for want of a route.", traffic.unroutable),
        ("messages_unroutable_returned_total", "Mandatory messages that were returned.", totals.returned),
        ("messages_delivered_total", "Deliveries, repeated ones too.", traffic.delivered),
        ("messages_delivered_consume_auto_ack_total", "To consumers that do not acknowledge.", totals.consumed_auto_ack),
        ("messages_delivered_consume_manual_ack_total", "To other consumers, and to pulls.", consumed_manual_ack),
        ("messages_delivered_get_auto_ack_total", "To gets that do not acknowledge.", totals.got_auto_ack),
        ("messages_delivered_get_manual_ack_total", "To other gets.", totals.got_manual_ack),
        ("messages_get_empty_total", "Gets that found nothing.", totals.got_nothing),
        ("messages_redelivered_total", "Deliveries flagged as repeats.", traffic.redelivered),
        ("messages_acknowledged_total", "Messages acknowledged.", traffic.acknowledged),
    ]);
    // Dashboards and alerts from before RabbitMQ 3.9 read these.
    Group { registry, prefix: "rabbitmq_channel", labels: &[] }.add([
        ("consumers", "AMQP consumers.", overview.consumers as u64),
        ("messages_published_total", "Messages that came in.", traffic.published),
        ("messages_confirmed_total", "Confirms.", totals.confirmed),
        ("messages_unroutable_dropped_total", "Messages dropped for want of a route.", traffic.unroutable),
        ("messages_unroutable_returned_total", "Mandatory messages that were returned.", totals.returned),
        ("messages_delivered_total", "To consumers that do not acknowledge.", totals.consumed_auto_ack),
        ("messages_delivered_ack_total", "To other consumers, and to pulls.", consumed_manual_ack),
        ("messages_redelivered_total", "Deliveries flagged as repeats.", traffic.redelivered),
        ("messages_acked_total", "Messages acknowledged.", traffic.acknowledged),
    ]);
}

/// The broker counts these itself, and a `Registry` has histograms only of what it is shown one by one.
fn sizes(totals: &Totals) -> String {
    const NAME: &str = "rabbitmq_message_size_bytes";
    const LABEL: &str = r#"protocol="amqp091""#;
    let mut text =
        format!("# HELP {NAME} The bodies that were published.\n# TYPE {NAME} histogram\n");
    let bounds = Totals::SIZE_BOUNDS.iter().map(usize::to_string).chain(["+Inf".into()]);
    let mut count = 0;
    for (bound, more) in bounds.zip(totals.by_size) {
        count += more;
        text += &format!("{NAME}_bucket{{{LABEL},le=\"{bound}\"}} {count}\n");
    }
    text + &format!(
        "{NAME}_count{{{LABEL}}} {count}\n{NAME}_sum{{{LABEL}}} {}\n",
        totals.body_bytes
    )
}

#[rustfmt::skip]
fn add_objects(group: &Group<'_>, overview: &Overview, vitals: &Vitals) {
    group.add([
        ("connections", "Open AMQP connections.", overview.connections as u64),
        ("connections_opened_total", "Connections opened.", vitals.connections.opened),
        ("connections_closed_total", "Connections closed.", vitals.connections.closed),
        ("channels", "Open channels.", overview.channels as u64),
        ("channels_opened_total", "Channels opened.", vitals.channels.opened),
        ("channels_closed_total", "Channels closed.", vitals.channels.closed),
        ("consumers", "AMQP consumers.", overview.consumers as u64),
        ("global_consumers", "AMQP consumers.", overview.consumers as u64),
        ("queues", "Queues and streams.", overview.queues),
        ("queues_declared_total", "Declarations of queues.", vitals.queue_declarations),
        ("queues_created_total", "Queues created, or found at the start.", vitals.queues.opened),
        ("queues_deleted_total", "Queues deleted.", vitals.queues.closed),
    ]);
}

#[rustfmt::skip]
fn add_resources(group: &Group<'_>, vitals: &Vitals, resources: &Resources) {
    let lacks_descriptors = resources.sockets >= resources.sockets_max;
    group.add([
        ("alarms_free_disk_space_watermark", "1 while the disk is full.", vitals.is_disk_full.into()),
        ("alarms_memory_used_watermark", "1 while clients wait for memory.", vitals.is_memory_short.into()),
        ("alarms_file_descriptor_limit", "1 at the limit on connections.", lacks_descriptors.into()),
        ("disk_space_available_bytes", "Room for new messages.", vitals.disk_free_bytes),
        ("disk_space_available_limit_bytes", "The room at which publishers are blocked.", 0),
        ("process_resident_memory_bytes", "Memory in use.", resources.resident_bytes),
        ("resident_memory_limit_bytes", "About where publishers are blocked.", resources.resident_bytes_max),
        ("process_open_fds", "Open descriptors.", resources.descriptors),
        ("process_max_fds", "Their limit.", resources.descriptors_max),
        ("process_open_tcp_sockets", "Connections of every protocol.", resources.sockets),
        ("process_max_tcp_sockets", "The limit on connections.", resources.sockets_max),
    ]);
}
