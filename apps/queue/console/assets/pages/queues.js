// The list of queues, and creating one.

import { form } from "../actions.js";
import { find, get, manage, path } from "../api.js";
import { h, show } from "../dom.js";
import { duration, number, rate } from "../format.js";
import { may } from "../session.js";
import { listing } from "../tables.js";
import { field, foldout, input, link, options, title, typedArguments } from "../widgets.js";

/** @param {View} view */
function creation(view) {
  const type = h("select", { name: "type" });
  view.live(async () => {
    if (type.length > 0) return;
    /** @type {{ name: string, default_queue_type: string }[]} */
    const similar = await get("vhosts", { name: view.vhost });
    const usual = similar.find((it) => it.name === view.vhost)?.default_queue_type;
    show(type, options(["classic", "quorum", "stream"], usual));
  });
  const fields = [
    input("Name", "name", { required: true }),
    field("Type", type),
    may(view.vhost, "write", "amq.default") &&
      input("Dead letters go to the queue", "dead", { placeholder: "optional" }),
    input("Arguments", "arguments", { placeholder: '{"x-message-ttl": 60000}' }),
  ];
  return form("Create queue", fields, async ({ text, element }) => {
    const dead = text("dead") && {
      "x-dead-letter-exchange": "",
      "x-dead-letter-routing-key": text("dead"),
    };
    const given = typedArguments(text("arguments"), { "x-queue-type": text("type"), ...dead });
    // Dead letters for a queue that does not exist would be dropped.
    if (dead) await manage("GET", path`queues/${view.vhost}/${text("dead")}`);
    const url = path`queues/${view.vhost}/${text("name")}`;
    if (await find(url)) throw new Error(`The queue ${text("name")} exists already.`);
    await manage("PUT", url, { durable: true, arguments: given });
    element.reset();
    return `Created the queue ${text("name")}.`;
  });
}

/** @param {string} heading @param {"publish" | "deliver_get" | "redeliver"} count */
const rateColumn = (heading, count) => ({
  title: heading,
  sort: `message_stats.${count}_details.rate`,
  isNumber: true,
  cell: (/** @type {Queue} */ queue) => rate(queue.message_stats[`${count}_details`]),
});

/** @param {View} view */
export function queues(view) {
  /** @type {import("../tables.js").Column<Queue>[]} */
  const columns = [
    { title: "Name", sort: "name", cell: (queue) => link("queues", queue.vhost, queue.name) },
    { title: "Type", sort: "type", cell: (queue) => (queue.durable ? queue.type : "transient") },
    {
      title: "Waiting",
      sort: "messages_ready",
      isNumber: true,
      cell: (queue) => number(queue.messages_ready),
    },
    {
      title: "Unacked",
      sort: "messages_unacknowledged",
      isNumber: true,
      cell: (queue) => number(queue.messages_unacknowledged),
    },
    {
      title: "Delayed",
      sort: "messages_delayed",
      isNumber: true,
      cell: (queue) => number(queue.messages_delayed),
    },
    {
      title: "Oldest",
      sort: "oldest_message_age_ms",
      isNumber: true,
      cell: (queue) => duration(queue.oldest_message_age_ms),
    },
    {
      title: "Consumers",
      sort: "consumers",
      isNumber: true,
      cell: (queue) => number(queue.consumers),
    },
    rateColumn("In", "publish"),
    rateColumn("Out", "deliver_get"),
    rateColumn("Redelivered", "redeliver"),
  ];
  return [
    title("Queues"),
    may(view.vhost, "configure") && foldout("New queue", creation(view)),
    listing(view, path`queues/${view.vhost}`, columns, "There are no queues yet.", {
      comesBy: "name",
    }),
  ];
}
