// The messages that wait in a queue: looking at them, moving them, sending them back and deleting one.

import { ask, button, danger, form, harmless } from "../actions.js";
import { get, manage } from "../api.js";
import { h, show } from "../dom.js";
import { counted, number } from "../format.js";
import { card } from "../message.js";
import { may, mayPush } from "../session.js";
import { pager } from "../tables.js";
import { empty, field, hint, input, name, options, section, tag } from "../widgets.js";

const PAGE_SIZE = 10;
const SHOWN_BYTES_MAX = 16_384;
/** The server's limit on browsing, and on sending back at once. */
const REACH = 10_000;

/** @param {Browsed} message @returns {{ queue: string, reason: string } | undefined} */
function lastDeath(message) {
  const deaths = message.properties.headers?.["x-death"];
  return Array.isArray(deaths) && typeof deaths[0]?.queue === "string" ? deaths[0] : undefined;
}

/** The queue that it died in, unless it is back there. @param {View} view @param {Browsed} message */
function wayBack(view, message) {
  const queue = lastDeath(message)?.queue;
  return queue !== undefined && queue !== view.name && mayPush(view.vhost, queue) ? queue : "";
}

const target = () => input("To the queue", "to", { required: true });

/** @param {string} url @param {{ to: string, count?: number, ids?: string[] }} what */
async function move(url, what) {
  const { moved } = await manage("POST", `${url}/move`, what);
  return `Moved ${counted(moved, "message")} to ${what.to}.`;
}

/** @param {View} view @param {string} url */
export function mover(view, url) {
  const fields = [
    target(),
    input("How many", "count", { type: "number", min: 1, placeholder: "all" }),
  ];
  return form("Move", fields, async ({ text }) => {
    const [to, count] = [text("to"), Number(text("count")) || undefined];
    const which = count ? `the first ${counted(count, "message")}` : "all messages";
    const question = [`Move ${which} from `, name(view.name), " to the end of ", name(to), "?"];
    return (await ask(question, "Move")) ? move(url, { to, count }) : undefined;
  });
}

/** @param {string} url */
async function sendAllBack(url) {
  const question = `Send the dead letters in this queue, up to ${number(REACH)}, back to the queues they died in? Other messages stay.`;
  if (!(await ask(question, "Send back"))) return undefined;
  const { moved, skipped, stopped } = await manage("POST", `${url}/redrive`, { count: REACH });
  return [
    `Sent ${counted(moved, "message")} back.`,
    skipped > 0 && `Passed over ${counted(skipped, "message")} with no queue to go back to.`,
    stopped && `The next stays: ${stopped}.`,
  ]
    .filter(Boolean)
    .join(" ");
}

/** @param {View} view @param {string} url @param {Browsed} message @param {number} place */
function actionsOn(view, url, message, place) {
  const [ids, back] = [[message.id], wayBack(view, message)];
  const sendBack = () =>
    manage("POST", `${url}/redrive`, { ids }).then(() => `Sent the message back to ${back}.`);
  const moveIt = async () => {
    const answer = await ask(`Move message #${place}?`, "Move", target());
    return answer && move(url, { to: answer.text("to"), ids });
  };
  const remove = () => manage("POST", `${url}/delete`, { ids }).then(() => "Deleted the message.");
  return [
    back && button("Send back", sendBack),
    may(view.vhost, "write") && button("Move it", moveIt),
    danger("Delete it", `Delete message #${place}? This cannot be undone.`, remove),
  ];
}

/** @param {Browsed} message @param {number} place */
function facts(message, place) {
  const [death, count] = [lastDeath(message), message.delivery_count];
  return [
    h("b", {}, `#${place}`),
    message.exchange && h("span", {}, "exchange ", name(message.exchange)),
    h("span", {}, "key ", name(message.routing_key)),
    message.redelivered && tag(count > 1 ? `came back ${counted(count, "time")}` : "redelivered"),
    death && tag([`${death.reason} in `, name(death.queue)]),
  ];
}

/** @param {View} view @param {string} url */
export function messages(view, url) {
  const [output, actions, note] = [h("div"), h("div", { class: "row" }), h("div")];
  const kept = view.remember("messages", { offset: 0, form: "Auto" });
  /** When the user chose to hold the list still. */
  let pausedAt = "";
  /** Whether other queues send it their dead letters. @type {boolean | undefined} */
  let isForDeadLetters;
  /** @type {{ list: Browsed[], offset: number, queue: Queue } | undefined} */
  let seen;

  const go = (/** @type {number} */ offset) => () => ([kept.offset, pausedAt] = [offset, ""]);
  const draw = () => {
    if (!seen) return;
    const { list, offset, queue } = seen;
    const [mayTake, hasMore] = [queue.type !== "stream", list.length > PAGE_SIZE];
    const cards = list.slice(0, PAGE_SIZE).map((message, index) => {
      const { headers = {}, ...properties } = message.properties;
      const place = offset + index + 1;
      return card(
        { ...message, details: [properties, headers].flatMap(Object.entries) },
        {
          key: message.id,
          form: /** @type {import("../message.js").Form} */ (kept.form),
          facts: facts(message, place),
          actions: mayTake && actionsOn(view, url, message, place),
        },
      );
    });
    // They may be behind a page of other messages.
    const hasDeadLetters =
      list.some((it) => wayBack(view, it)) ||
      (hasMore && isForDeadLetters && !list.some(lastDeath));
    show(
      actions,
      harmless(
        pausedAt ? "Go on" : "Hold still",
        () => (pausedAt = pausedAt ? "" : new Date().toLocaleTimeString()),
      ),
      mayTake &&
        hasDeadLetters &&
        button("Send dead letters back", () => ((pausedAt = ""), sendAllBack(url))),
    );
    show(
      note,
      pausedAt && h("p", { class: "warning callout" }, `These are the messages as of ${pausedAt}.`),
    );
    const [back, onward] = [
      offset > 0 && go(offset - PAGE_SIZE),
      hasMore && go(offset + PAGE_SIZE),
    ];
    const last = offset + cards.length;
    const end =
      last === REACH && queue.messages_ready > REACH ? ". Browsing reaches no further" : "";
    const range = `${number(offset + 1)} to ${number(last)} of ${number(Math.max(queue.messages_ready, last))}${end}`;
    show(
      output,
      cards.length > 0 ? h("div", { class: "rows" }, cards) : empty("No messages are waiting."),
      (back || onward) && pager(range, back, onward),
    );
  };
  /** @type {HTMLSelectElement} */
  const shownAs = h(
    "select",
    { change: () => ((kept.form = shownAs.value), draw()) },
    options(["Auto", "Text", "JSON", "Hex"], kept.form),
  );
  const controls = h(
    "div",
    { hidden: true },
    hint("Looking takes nothing out, and marks nothing as redelivered."),
    h("div", { class: "row" }, field("Show as", shownAs), actions),
    note,
  );

  /** @param {Queue} queue @param {boolean} mayRead @returns {Promise<void>} */
  const update = async (queue, mayRead) => {
    controls.hidden = !mayRead;
    if (!mayRead) {
      const why = queue.exclusive ? "Only the connection that made it may" : "You may not";
      return show(output, empty(`${why} read this queue.`));
    }
    if (pausedAt) return draw();
    const { offset } = kept;
    const count = Math.min(PAGE_SIZE + 1, REACH - offset);
    const look = { offset, count, encoding: "base64", truncate: SHOWN_BYTES_MAX };
    const list = await get(`${url}/messages`, look);
    // The queue has shrunk, but may not be empty.
    if (list.length === 0 && offset > 0) return (go(0)(), update(queue, mayRead));
    if (list.length > PAGE_SIZE)
      isForDeadLetters ??= (await get(`${url}/dead-letter-sources`)).length > 0;
    seen = { list, offset, queue };
    draw();
  };
  return { update, element: section("Messages", controls, output) };
}
