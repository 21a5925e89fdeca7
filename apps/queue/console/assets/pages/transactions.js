// The list of named transactions, and defining one.

import { form } from "../actions.js";
import { call } from "../api.js";
import { h, show } from "../dom.js";
import { number } from "../format.js";
import { take } from "../round.js";
import { grantIn, may, mayPush } from "../session.js";
import { contains, listing, pageOf, searchBox, table } from "../tables.js";
import {
  address,
  empty,
  foldout,
  hint,
  input,
  link,
  name,
  queueLinks,
  some,
  tag,
  title,
} from "../widgets.js";

const CHOICES_MAX = 12;

/** @param {string} vhost @param {Transaction} transaction */
export const lags = (vhost, { lag }) =>
  some(Object.entries(lag), ([stream, count]) => [
    `${number(count)} on `,
    link("queues", vhost, stream),
  ]);

/** @param {View} view */
function definition(view) {
  const { vhost } = view;
  /** @type {Record<"pull" | "push", Set<string>>} */
  const chosen = { pull: new Set(), push: new Set() };
  const choices = h("div", { class: "wide" });
  /** @type {{ queue: string, kind: string, durable: boolean }[]} */
  let queues = [];
  let searched = "";
  const mayUse = {
    pull: (/** @type {string} */ queue) => may(vhost, "read", queue),
    push: mayPush.bind(null, vhost),
  };
  const box = (/** @type {"pull" | "push"} */ use, /** @type {string} */ queue) =>
    mayUse[use](queue) &&
    h("input", {
      type: "checkbox",
      checked: chosen[use].has(queue),
      "aria-label": `${use === "pull" ? "Pull from" : "Push to"} ${queue}`,
      change: () => chosen[use].delete(queue) || chosen[use].add(queue),
    });
  /** @type {import("../tables.js").Column<(typeof queues)[number]>[]} */
  const columns = [
    { title: "Queue", cell: (it) => name(it.queue) },
    { title: "Kind", cell: (it) => it.kind },
    { title: "Pull from", cell: (it) => box("pull", it.queue) },
    { title: "Push to", cell: (it) => box("push", it.queue) },
  ];
  const draw = () => {
    const isChosen = (/** @type {string} */ queue) =>
      chosen.pull.has(queue) || chosen.push.has(queue);
    const matching = queues.filter((it) => !isChosen(it.queue) && contains(it.queue, searched));
    const first = new Set(matching.slice(0, CHOICES_MAX));
    const rows = queues.filter((it) => isChosen(it.queue) || first.has(it));
    const more = matching.length - first.size;
    show(
      choices,
      table(columns, rows, "There is no such durable queue. Create one first."),
      more > 0 && hint(`Search to find ${number(more)} more.`),
    );
  };
  const search = searchBox("Find a queue", "", (text) => ((searched = text), draw()));
  const define = form(
    "Define transaction",
    [input("Name", "name", { required: true }), search, choices],
    async ({ text }) => {
      const named = { vhost, transaction: text("name") };
      const { token } = await call("createtransaction", {
        ...named,
        pull: [...chosen.pull],
        push: [...chosen.push],
      });
      if (token) take(named, token);
      location.hash = address("transactions", vhost, named.transaction);
      return token
        ? `Defined the transaction ${named.transaction}.`
        : `The transaction ${named.transaction} exists already.`;
    },
  );
  const element = foldout("New transaction", define);
  view.live(async () => {
    if (!element.open && choices.hasChildNodes()) return;
    queues = (await call("queryqueue", { vhost })).queues;
    queues = queues.filter((it) => it.durable && (mayUse.pull(it.queue) || mayUse.push(it.queue)));
    const names = new Set(queues.map((it) => it.queue));
    for (const set of [chosen.pull, chosen.push])
      set.forEach((it) => names.has(it) || set.delete(it));
    draw();
  });
  return element;
}

/** @param {View} view */
export function transactions(view) {
  const { vhost } = view;
  if (!grantIn(vhost))
    return [title("Transactions"), empty("Seeing them takes permissions in this virtual host.")];
  /** @type {import("../tables.js").Column<Transaction>[]} */
  const columns = [
    {
      title: "Name",
      cell: (it) => [
        link("transactions", vhost, it.transaction),
        it.temporary && [" ", tag("temporary")],
      ],
    },
    {
      title: "State",
      cell: (it) =>
        it.state === "open"
          ? `open: ${number(it.pulled)} pulled, ${number(it.staged)} staged`
          : "idle",
    },
    { title: "Round", isNumber: true, cell: (it) => number(it.round) },
    { title: "Pulls from", cell: (it) => queueLinks(vhost, it.pull) },
    { title: "Pushes to", cell: (it) => queueLinks(vhost, it.push) },
    { title: "Lag", cell: (it) => lags(vhost, it) },
  ];
  const load = async (/** @type {import("../tables.js").Query} */ query) => {
    /** @type {Transaction[]} */
    const all = (await call("querytransaction", { vhost })).transactions;
    return pageOf(
      all.filter((it) => contains(it.transaction, query.name)),
      query,
    );
  };
  return [
    title("Transactions"),
    hint(
      "A transaction pulls from some queues and pushes to others. Each round takes effect exactly once when you commit, or not at all.",
    ),
    may(vhost, "configure") && definition(view),
    listing(view, "transactions", columns, "There are no transactions yet.", { load }),
  ];
}
