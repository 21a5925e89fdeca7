// One queue: its state, and what can be done to it.

import { destroy, form } from "../actions.js";
import { call, get, manage, path } from "../api.js";
import { h, show } from "../dom.js";
import { counted, duration, number, rate } from "../format.js";
import { may, mayPush } from "../session.js";
import {
  JSON_EXAMPLE,
  address,
  field,
  figures,
  finding,
  findings,
  foldout,
  input,
  name,
  queueLinks,
  section,
  tags,
  title,
  typedObject,
} from "../widgets.js";
import { bindingCount, queueBindings } from "./bindings.js";
import { consumerTable } from "./connections.js";
import { messages, mover } from "./messages.js";

/** @param {Queue} queue */
const waiting = (queue) => queue.messages_ready + queue.messages_delayed + queue.messages_dlx;

/** @param {View} view @param {string} url */
function purging(view, url) {
  const assess = async () => {
    /** @type {Queue} */
    const queue = await get(url);
    const count = waiting(queue);
    const question = [
      `Remove the ${counted(count, "message")} ${queue.messages_delayed > 0 ? "waiting or delayed" : "waiting"} in `,
      name(view.name),
      "? This cannot be undone.",
    ];
    return /** @type {import("../actions.js").Stakes} */ ({
      question,
      counts: { messages: [count] },
    });
  };
  return destroy("Purge", assess, async (isStillNone) => {
    if (isStillNone("messages")) return "There was nothing to purge.";
    await manage("DELETE", `${url}/contents`);
    return "Purged the queue.";
  });
}

/** @param {View} view @param {string} url */
function deletion(view, url) {
  /** @returns {Promise<import("../actions.js").Stakes>} */
  const assess = async () => {
    /** @type {[Queue, number, string[], { transactions: Transaction[] }]} */
    const [queue, bound, sources, { transactions }] = await Promise.all([
      get(url),
      bindingCount(`${url}/bindings`),
      get(`${url}/dead-letter-sources`),
      call("querytransaction", { vhost: view.vhost }),
    ]);
    const user = transactions.find(
      (it) => !it.temporary && [...it.pull, ...it.push].includes(view.name),
    );
    if (user)
      throw new Error(`The transaction ${user.transaction} uses this queue. Delete that first.`);
    const spared = queue.durable ? queue.messages_waitlisted : 0;
    const all = queue.messages + queue.messages_delayed + queue.messages_waitlisted - spared;
    return {
      question: [
        "Delete ",
        name(view.name),
        ` and its ${counted(all, "message")}? This cannot be undone.`,
      ],
      counts: {
        messages: [all],
        spared: [
          spared,
          [
            "Its waitlist, of ",
            counted(spared, "message"),
            ", becomes the queue ",
            name(`${view.name}.waitlist`),
            ".",
          ],
        ],
        consumers: [queue.consumers, `That cancels ${counted(queue.consumers, "consumer")}.`],
        bindings: [bound, `That removes ${counted(bound, "binding")}.`],
        sources: [
          sources.length,
          [
            "The dead letters of ",
            queueLinks(view.vhost, sources),
            " come here, and would be lost.",
          ],
        ],
      },
    };
  };
  return destroy("Delete", assess, async (isStillNone) => {
    const isEmpty = isStillNone("messages") && isStillNone("spared");
    await manage("DELETE", `${url}?if-empty=${isEmpty}&if-unused=${isStillNone("consumers")}`);
    location.hash = address("queues", view.vhost);
    return `Deleted the queue ${view.name}.`;
  });
}

/** @param {View} view */
function pusher({ vhost, name: queue }) {
  const fields = [
    field("Body", h("textarea", { name: "body", rows: 3 })),
    input("Headers", "headers", { placeholder: JSON_EXAMPLE }),
  ];
  return form("Push", fields, async ({ text }) => {
    const [body, headers] = [text("body"), typedObject(text("headers"), "Headers")];
    // A publish also reaches a transient queue, but a push needs a right to this queue alone.
    if (may(vhost, "write", "amq.default")) {
      const message = {
        routing_key: queue,
        payload: body,
        properties: { delivery_mode: 2, headers },
      };
      const { routed } = await manage(
        "POST",
        path`exchanges/${vhost}/amq.default/publish`,
        message,
      );
      if (!routed) throw new Error("The queue is gone, so nothing was pushed.");
    } else {
      await call("push", { vhost, queue, messages: [{ body, headers }] });
    }
    return "Pushed 1 message.";
  });
}

/** @param {Queue} queue @param {Finding[]} found */
function summary(queue, found) {
  const {
    type,
    durable,
    exclusive,
    auto_delete,
    policy,
    operator_policy,
    message_stats: stats,
  } = queue;
  const own = Object.entries(queue.arguments).filter(([key]) => key !== "x-queue-type");
  return [
    tags(
      [
        type,
        durable ? "durable" : "transient",
        exclusive && "exclusive",
        auto_delete && "auto-delete",
      ],
      Object.fromEntries(own),
    ),
    (policy || operator_policy) &&
      tags(
        [policy && `policy: ${policy}`, operator_policy && `operator policy: ${operator_policy}`],
        queue.effective_policy_definition,
      ),
    h(
      "div",
      { class: "verdict" },
      findings(found.map(({ text }) => finding("warning", `This queue ${text}`))),
    ),
    figures([
      ["Waiting", number(queue.messages_ready)],
      ["Unacked", number(queue.messages_unacknowledged)],
      ["Delayed", number(queue.messages_delayed)],
      ["Oldest", duration(queue.oldest_message_age_ms)],
    ]),
    figures([
      ["In", rate(stats.publish_details)],
      ["Out", rate(stats.deliver_get_details)],
      ["Acked", rate(stats.ack_details)],
      [
        "Redelivered",
        [rate(stats.redeliver_details), h("small", {}, `, ${number(stats.redeliver)} in all`)],
      ],
    ]),
  ];
}

/** @param {View} view */
export function queue(view) {
  const url = path`queues/${view.vhost}/${view.name}`;
  const [state, actions, consumers] = [h("div"), h("div", { class: "row" }), h("div")];
  const [push, move] = [
    foldout("Push a message", pusher(view)),
    foldout("Move messages", mover(view, url)),
  ];
  push.hidden = move.hidden = true;
  const browser = messages(view, url);
  view.live(async () => {
    /** @type {[Queue & { consumer_details: Consumer[] }, Suspect[]]} */
    const [found, [suspect]] = await Promise.all([
      get(url),
      get(path`suspects/${view.vhost}/${view.name}`, { columns: "findings" }),
    ]);
    // Only its own connection can touch an exclusive queue.
    const mayDo = (/** @type {"configure" | "read"} */ right) =>
      !found.exclusive && may(view.vhost, right, view.name);
    const mayTake = mayDo("read") && found.type !== "stream";
    show(state, summary(found, suspect?.findings ?? []));
    show(actions, mayTake && purging(view, url), mayDo("configure") && deletion(view, url));
    show(consumers, consumerTable(view, found.consumer_details));
    push.hidden = !mayPush(view.vhost, view.name);
    move.hidden = !mayTake || !may(view.vhost, "write");
    await browser.update(found, mayDo("read"));
  });
  return [
    title(name(view.name), actions),
    state,
    push,
    move,
    browser.element,
    section("Consumers", consumers),
    section("Bindings", queueBindings(view)),
  ];
}
