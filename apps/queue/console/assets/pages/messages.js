// The messages that wait in a queue: looking at them, moving them, sending them back and deleting one.

import { ask, button, danger, form, harmless } from "../actions.js";
import { get, manage, path } from "../api.js";
import { h, show } from "../dom.js";
import { counted, duration, number } from "../format.js";
import { card } from "../message.js";
import { may, mayPush } from "../session.js";
import { pager } from "../tables.js";
import {
  asText,
  empty,
  field,
  hint,
  input,
  name,
  options,
  section,
  tag,
  warning,
} from "../widgets.js";

const PAGE_SIZE = 10;
const SHOWN_BYTES_MAX = 16_384;
/** The server's limit on browsing, and on sending back at once. */
const REACH = 10_000;

/** @param {Browsed} message @returns {{ queue: string, reason: unknown } | undefined} */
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

/** A warning, if messages expire in the queue. @param {View} view @param {string} to */
async function expiry(view, to) {
  /** @type {Queue} */
  const { arguments: own, effective_policy_definition: given } = await get(
    path`queues/${view.vhost}/${to}`,
  );
  const setting = (/** @type {string} */ key) =>
    [own[`x-${key}`], given[key]].filter((it) => it !== undefined);
  const lives = setting("message-ttl").map(Number);
  const fate = setting("dead-letter-exchange").length > 0 ? "dead-lettered" : "dropped";
  return (
    lives.length > 0 &&
    warning("Messages that wait in ", name(to), ` for ${duration(Math.min(...lives))} are ${fate}.`)
  );
}

/** @param {View} view @param {string} url */
export function mover(view, url) {
  const fields = [
    target(),
    input("How many", "count", { type: "number", min: 1, placeholder: "all" }),
  ];
  return form("Move", fields, async ({ text }) => {
    const to = text("to");
    const [{ messages_ready: ready }, caveat] = await Promise.all([get(url), expiry(view, to)]);
    // No more go than the question names, whatever arrives meanwhile.
    const count = Math.min(Number(text("count")) || ready, ready);
    if (count === 0)
      throw new Error("No messages are waiting. Delayed and unacked ones cannot be moved.");
    const which = `Move the first ${counted(count, "message")} from `;
    const question = [h("p", {}, which, name(view.name), " to the end of ", name(to), "?"), caveat];
    return (await ask(question, "Move")) ? move(url, { to, count }) : undefined;
  });
}

/** @param {string} url */
async function sendAllBack(url) {
  const question = `Send the dead letters in this queue, up to ${number(REACH)}, back to the queues they died in? Other messages stay.`;
  if (!(await ask(question, "Send back"))) return undefined;
  const advice = "Move or delete that message, or send others back one by one.";
  const { moved, skipped, stopped } = await manage("POST", `${url}/redrive`, {
    count: REACH,
  }).catch((error) => {
    throw error.code === "bad_request"
      ? new Error(`The first stays: ${error.message}. ${advice}`)
      : error;
  });
  return [
    `Sent ${counted(moved, "message")} back.`,
    skipped > 0 && `Passed over ${counted(skipped, "message")} with no queue to go back to.`,
    stopped && `The next stays: ${stopped}. ${advice}`,
  ]
    .filter(Boolean)
    .join(" ");
}

/** @param {View} view @param {string} url @param {Browsed} message @param {number} place @param {() => void} onGone */
function actionsOn(view, url, message, place, onGone) {
  const [ids, back] = [[message.id], wayBack(view, message)];
  const gone = (/** @type {string} */ outcome) => (onGone(), outcome);
  const sendBack = () =>
    manage("POST", `${url}/redrive`, { ids }).then(() => gone(`Sent the message back to ${back}.`));
  const moveIt = async () => {
    const to = (await ask(`Move message #${place}?`, "Move", target()))?.text("to");
    const caveat = to && (await expiry(view, to));
    if (!to || (caveat && !(await ask(caveat, "Move anyway")))) return undefined;
    return gone(await move(url, { to, ids }));
  };
  const remove = () =>
    manage("POST", `${url}/delete`, { ids }).then(() => gone("Deleted the message."));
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
    death && tag([`${asText(death.reason)} in `, name(death.queue)]),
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
  /** A list that is held still is not fetched again. @param {string} id */
  const forget = (id) => seen && (seen.list = seen.list.filter((it) => it.id !== id));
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
          actions: mayTake && actionsOn(view, url, message, place, () => forget(message.id)),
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
    show(note, pausedAt && warning(`These are the messages as of ${pausedAt}.`));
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
