// One named transaction, run by hand: pull, push, and commit or roll back.

import { ask, button, destroy, form } from "../actions.js";
import { call } from "../api.js";
import { h, show } from "../dom.js";
import { counted, duration, number } from "../format.js";
import { card } from "../message.js";
import { explain, held, isOpen, keep, release, step, take } from "../round.js";
import { may } from "../session.js";
import {
  address,
  checkbox,
  empty,
  field,
  figures,
  finding,
  findings,
  hint,
  input,
  name,
  options,
  queueLinks,
  section,
  tag,
  title,
} from "../widgets.js";
import { lags } from "./transactions.js";

/** @import { Hold, Kept, Named, Some } from "../round.js" */

/** @param {Named} named @param {string} [token] @returns {Promise<Transaction>} */
const look = async (named, token) =>
  (await call("querytransaction", { ...named, token })).transactions[0];

/** A timeout leaves a token that nobody has. @param {Transaction} found */
const isUnheld = ({ last_lockout: last, round }) =>
  last?.cause === "timeout" && last.round + 1 === round;

/** @param {Transaction} found */
const openRound = ({ state, pulled, staged }) =>
  state === "open" &&
  `Its open round, with ${number(pulled)} pulled and ${number(staged)} staged, is rolled back. `;

/** @param {Named} named */
async function takeOver(named) {
  const found = await look(named);
  const question = [
    "Take over ",
    name(named.transaction),
    "? ",
    openRound(found),
    "A worker that is running it is locked out.",
  ];
  if (!isUnheld(found) && !(await ask(question, "Take over"))) return false;
  take(named, (await call("rollback", named)).token);
  return true;
}

/** @param {Transaction} found @param {Hold | null} hold @param {string} loss Why this tab holds it no longer. */
function holder(found, hold, loss) {
  if (hold?.unanswered)
    return finding("warning", `Your ${hold.unanswered.verb} has no answer yet.`);
  if (hold) {
    const limit =
      isOpen(hold) && ` Your round is rolled back if it is idle for ${duration(found.timeout_ms)}.`;
    return finding("calm", "You hold this transaction.", limit);
  }
  const idle = isUnheld(found)
    ? "Nobody does, as its last round timed out."
    : "A worker may be holding it.";
  const other = found.state === "open" ? "Somebody else has a round open." : idle;
  return finding("warning", loss, `You do not hold this transaction. ${other}`);
}

/** @param {Some} some @param {string} preposition @param {(position: number, message: Kept) => import("../dom.js").Children} [actions] */
function cards({ count, last }, preposition, actions) {
  const first = count - last.length;
  const shown = last.map((message, index) => {
    const { queue, attempt = 1 } = message;
    const facts = [
      h("b", {}, `#${first + index + 1}`),
      h("span", {}, `${preposition} `, name(queue)),
      attempt > 1 && tag(`attempt ${number(attempt)}`),
    ];
    return card(message, {
      key: first + index,
      form: "Auto",
      facts,
      actions: actions?.(first + index, message),
    });
  });
  return [
    first > 0 &&
      hint(`The round has ${number(count)}. Only the last ${number(last.length)} are shown.`),
    shown,
  ];
}

/** @param {Named} named @param {Hold} hold @param {number} position */
const rejection = (named, hold, position) =>
  checkbox("Reject", {
    checked: hold.rejected.includes(position),
    change: () => {
      const now = held(named);
      const others = now?.rejected.filter((it) => it !== position) ?? [];
      if (now)
        keep({
          ...now,
          rejected: now.rejected.includes(position) ? others : [...others, position],
        });
    },
  });

/** @param {Named} named */
function deletion(named) {
  /** @returns {Promise<import("../actions.js").Stakes>} */
  const assess = async () => {
    const found = await look(named);
    return {
      question: [
        "Delete ",
        name(named.transaction),
        "? Its places in streams are forgotten, and its worker stops.",
      ],
      counts: { round: [Number(found.state === "open"), openRound(found)] },
    };
  };
  return destroy("Delete", assess, async () => {
    await call("droptransaction", named);
    release(named);
    location.hash = address("transactions", named.vhost);
    return `Deleted the transaction ${named.transaction}.`;
  });
}

/** @param {View} view */
export function transaction(view) {
  const named = { vhost: view.vhost, transaction: view.name };
  let loss = "";
  /** @param {import("../round.js").Step["verb"]} verb @param {Record<string, unknown>} [fields] */
  const run = async (verb, fields) => {
    const hold = held(named) ?? ((await takeOver(named)) && held(named));
    return hold ? step(hold, verb, fields) : undefined;
  };
  /** Never by a takeover, which would commit an empty round in place of the one on show. @param {"commit" | "rollback"} verb */
  const end = async (verb) => {
    const hold = held(named);
    if (!hold) throw new Error("You no longer hold this transaction.");
    return step(
      hold,
      verb,
      verb === "commit" && hold.rejected.length > 0 ? { reject: hold.rejected } : {},
    );
  };

  const [source, target] = [h("select", { name: "queue" }), h("select", { name: "queue" })];
  const amount = input("How many", "count", {
    type: "number",
    value: 1,
    min: 1,
    max: 100,
    required: true,
  });
  const pull = form("Pull", [field("From", source), amount], ({ text }) => {
    const fields = { queue: text("queue"), count: Number(text("count")) };
    return run("pull", fields).catch(async (error) => {
      if (error.code !== "overtaken") throw error;
      const question =
        "The stream has dropped messages that this transaction has not read. Go on without them?";
      return (await ask(question, "Skip them"))
        ? run("pull", { ...fields, skip_lost: true })
        : undefined;
    });
  });
  const push = form(
    "Stage",
    [field("Body", h("textarea", { name: "body", rows: 2 })), field("To", target)],
    ({ text }) => run("push", { queue: text("queue"), messages: [text("body")] }),
  );

  const [summary, pulled, staged] = [h("div"), h("div"), h("div")];
  const ending = h("div", { class: "row" });
  view.live(async () => {
    const asked = held(named);
    const found = await look(named, asked?.token).catch((error) => {
      if (error.isMissing && !asked?.unanswered) release(named);
      throw error;
    });
    // A step that is under way changes the token, and will tell what became of it.
    const isSettled =
      asked && !asked.unanswered && JSON.stringify(held(named)) === JSON.stringify(asked);
    if (isSettled && found.token_state !== "current") {
      const cause = found.token_state ?? "";
      const what =
        isOpen(asked) && cause !== "outdated" ? "Your round was rolled back" : "You lost your hold";
      loss = `${what}, as ${explain(cause)}. `;
      release(named);
    }
    const hold = held(named);
    if (hold) loss = "";
    show(
      summary,
      h("div", { class: "verdict" }, findings(holder(found, hold, loss))),
      figures([
        ["Round", `${number(found.round)}, ${found.state}`],
        ["Last committed", found.last_committed_round ? number(found.last_committed_round) : "–"],
        ["Pulls from", queueLinks(view.vhost, found.pull)],
        ["Pushes to", queueLinks(view.vhost, found.push)],
        ["Lag", lags(view.vhost, found)],
      ]),
    );
    show(source, options(found.pull));
    show(target, options(found.push));
    [pull.hidden, push.hidden] = [found.pull.length === 0, found.push.length === 0];
    const unseen = (/** @type {"pulled" | "staged"} */ state) =>
      empty(
        found[state] > 0 && !hold
          ? `${counted(found[state], "message")} ${state} by its holder.`
          : `Nothing is ${state}.`,
      );
    show(
      pulled,
      hold?.pulled.count
        ? cards(hold.pulled, "From", (at, it) => !it.isOfStream && rejection(named, hold, at))
        : unseen("pulled"),
    );
    show(staged, hold?.staged.count ? cards(hold.staged, "To") : unseen("staged"));
    show(
      ending,
      hold
        ? [
            button("Commit", () => end("commit"), { class: "primary" }),
            button("Roll back", () => end("rollback")),
          ]
        : button("Take over", async () =>
            (await takeOver(named)) ? "You have taken over." : undefined,
          ),
    );
  });
  return [
    title(name(view.name), may(view.vhost, "configure", view.name) && deletion(named)),
    summary,
    h(
      "div",
      { class: "halves" },
      section("1. Pull", pull, pulled),
      section("2. Push", push, staged),
    ),
    section(
      "3. End the round",
      hint(
        "A commit consumes what was pulled and stores what was staged. What you reject is dead-lettered, or dropped if its queue has no dead-letter exchange. A rollback undoes it all.",
      ),
      ending,
    ),
  ];
}
