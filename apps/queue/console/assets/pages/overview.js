// Is anything stuck, and why?

import { get } from "../api.js";
import { SPAN_MS, chart } from "../chart.js";
import { h, show } from "../dom.js";
import { bytes, counted, duration, number } from "../format.js";
import { has } from "../session.js";
import { listing } from "../tables.js";
import {
  address,
  figures,
  finding,
  findings,
  hint,
  link,
  name,
  section,
  title,
} from "../widgets.js";

const FINDINGS_MAX = 8;
const STUCK = { stuck: true, columns: "vhost,name,findings" };

/** They outlast a visit to another page. @type {import("../chart.js").Sample[]} */
let samples = [];
let lastWaits = { count: 0, seconds: 0 };

/** @param {Overview} now @param {{ mem_used: number, disk_free: number } | undefined} node */
function record({ message_stats: stats, queue_totals: totals, sync_waits: waits }, node) {
  const time = Date.now();
  const waited =
    waits.count > lastWaits.count
      ? (waits.seconds - lastWaits.seconds) / (waits.count - lastWaits.count)
      : null;
  lastWaits = waits;
  samples = samples.filter((sample) => time - sample.time < SPAN_MS);
  samples.push({
    time,
    in: stats.publish_details.rate,
    out: stats.deliver_get_details.rate,
    acked: stats.ack_details.rate,
    redelivered: stats.redeliver_details.rate,
    waiting: totals.messages_ready - totals.messages_in_streams,
    unacked: totals.messages_unacknowledged,
    delayed: totals.messages_delayed,
    latency: waited && waited * 1000,
    memory: node?.mem_used ?? null,
    disk: node?.disk_free ?? null,
  });
}

/** @param {Suspect} queue */
const linkTo = ({ vhost, name: queue }) => [
  link("queues", vhost, queue),
  vhost !== "/" && [" in ", name(vhost)],
];

/** @param {View} view @param {Overview} now @param {Paged<Suspect>} stuck @param {string[]} ofCluster */
function verdict(view, now, stuck, ofCluster) {
  const blocked = counted(now.blocked_connections, "connection");
  const alarms = [
    view.server.vhosts.length === 0 &&
      "You have no permissions in any virtual host. Ask an administrator for some.",
    now.disk_free_alarm &&
      "The disk is full. Publishers are blocked until consumers drain the queues or you free some space. Nothing is lost.",
    now.mem_alarm &&
      "Unfinished messages and open AMQP transactions have filled their memory, so some publishers are blocked. Nothing is lost.",
    !now.disk_free_alarm &&
      !now.mem_alarm &&
      now.blocked_connections > 0 &&
      `The disk is slower than the publishers, which holds up ${blocked}.`,
    ...ofCluster.map((text) => `Alarm: ${text}.`),
  ].flatMap((text) => (text ? finding("alarm", text) : []));
  const worst = stuck.items.map((queue) =>
    h(
      "li",
      { class: "warning callout", "data-key": JSON.stringify([queue.vhost, queue.name]) },
      linkTo(queue),
      queue.findings.map(({ text }, index) => [index > 0 ? " It also " : " ", text]),
    ),
  );
  const count = stuck.filtered_count;
  const all = h(
    "a",
    { href: address("stuck", view.vhost) },
    `See all ${number(count)} stuck queues`,
  );
  const isCalm = alarms.length + count === 0;
  return [
    findings(
      alarms,
      worst,
      isCalm && finding("calm", "Nothing is stuck, and there are no alarms."),
    ),
    count > worst.length && h("p", {}, "These are the worst. ", all),
  ];
}

/** @param {View} view */
export function overview(view) {
  const [health, totals] = [h("div", { class: "verdict" }), h("div")];
  const charts = h("div", { class: "charts" });
  view.live(async () => {
    const [now, nodes, stuck, cluster] = await Promise.all([
      get("overview"),
      has("monitoring") ? get("nodes") : [],
      get("suspects", { ...STUCK, page: 1, page_size: FINDINGS_MAX }),
      view.server.isCluster ? get("cluster") : { alarms: [] },
    ]);
    record(
      now,
      nodes.find((/** @type {{ name: string }} */ it) => it.name === now.node) ?? nodes[0],
    );
    const { queues, connections, consumers } = /** @type {Overview} */ (now).object_totals;
    show(health, verdict(view, now, stuck, cluster.alarms));
    show(
      totals,
      figures([
        ["Queues", number(queues)],
        ["Connections", number(connections)],
        ["Consumers", number(consumers)],
      ]),
    );
    show(
      charts,
      chart("Messages a second", samples, ["in", "out", "acked", "redelivered"], number),
      chart("Backlog", samples, ["waiting", "unacked", "delayed"], number),
      chart("Confirm latency", samples, ["latency"], duration),
      has("monitoring") && [
        chart("Memory", samples, ["memory"], bytes),
        chart("Free disk", samples, ["disk"], bytes),
      ],
    );
  });
  const scope = has("monitoring") ? "All virtual hosts" : "Your virtual hosts";
  return [title("Overview"), health, section(scope, totals, charts)];
}

/** @param {View} view */
export function stuck(view) {
  /** @type {import("../tables.js").Column<Suspect>[]} */
  const columns = [
    { title: "Queue", cell: linkTo },
    { title: "Why", cell: (queue) => queue.findings.map(({ text }) => h("p", {}, `It ${text}`)) },
  ];
  return [
    title("Stuck queues"),
    hint("In all virtual hosts that you see. Those with the most messages at stake come first."),
    listing(view, "suspects", columns, "Nothing is stuck.", { comesBy: "", filter: STUCK }),
  ];
}
