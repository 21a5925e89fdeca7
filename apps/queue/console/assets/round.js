// What this tab holds of named transactions, and the steps of a round. A step that gets no answer is
// repeated, whichever page is shown.

import { tell } from "./actions.js";
import { Refusal, call, parse } from "./api.js";
import { counted } from "./format.js";
import { decode, encode } from "./message.js";
import { me } from "./session.js";

/** What the tab keeps of a round, as its storage is small. */
const [KEPT_BYTES_MAX, KEPT_MESSAGES_MAX] = [4000, 200];

/** @typedef {{ vhost: string, transaction: string }} Named */
/** @typedef {{ queue: string, attempt?: number, isOfStream: boolean, payload: string, payload_bytes: number, details: [string, unknown][] }} Kept */
/** How many there are, and the last of them. @typedef {{ count: number, last: Kept[] }} Some */
/** @typedef {{ verb: "pull" | "push" | "commit" | "rollback", fields: Record<string, any> }} Step */
/** @typedef {Named & { user: string, token: string, pulled: Some, staged: Some, rejected: number[], unanswered?: Step }} Hold */

/** Why a token is no longer good. @type {Record<string, string>} */
const CAUSES = {
  takeover: "somebody has taken the transaction over",
  timeout: "the round was idle for too long",
  altered: "somebody has changed the transaction's definition",
  recreated: "the transaction was deleted and defined again",
  deleted: "the transaction was deleted",
  outdated: "another tab has gone on with the round",
};

/** @param {string} cause */
export const explain = (cause) => CAUSES[cause] ?? "the transaction has another holder";

const emptyRound = () => ({
  pulled: { count: 0, last: [] },
  staged: { count: 0, last: [] },
  rejected: [],
});

/** @param {Named} named */
const storageKey = ({ vhost, transaction }) =>
  JSON.stringify(["transaction", me.name, vhost, transaction]);

/** @param {Named} named @returns {Hold | null} */
export const held = (named) => parse(sessionStorage.getItem(storageKey(named)) ?? "null");

/** @param {Named} named */
export const release = (named) => sessionStorage.removeItem(storageKey(named));

/** @param {Hold} hold */
export function keep(hold) {
  try {
    sessionStorage.setItem(storageKey(hold), JSON.stringify(hold));
  } catch {
    // The token matters more than the messages on show.
    [hold.pulled.last, hold.staged.last] = [[], []];
    sessionStorage.setItem(storageKey(hold), JSON.stringify(hold));
  }
}

/** @param {Named} named @param {string} token */
export const take = (named, token) => keep({ ...named, user: me.name, token, ...emptyRound() });

/** @returns {Hold[]} */
const holds = () =>
  Object.keys(sessionStorage)
    .filter((key) => key.startsWith('["transaction"'))
    .map((key) => parse(sessionStorage[key]))
    .filter((hold) => hold.user === me.name);

/** @param {Hold} hold */
export const isOpen = (hold) => hold.pulled.count + hold.staged.count > 0 || !!hold.unanswered;

export const openRounds = () => holds().filter(isOpen);

/** @param {Pulled} message @returns {Kept} */
function shorten({ queue, body, body_base64 = "", attempt, headers, amqp, ...rest }) {
  const content = body === undefined ? decode(body_base64) : new TextEncoder().encode(body);
  const details = [rest, amqp ?? {}, headers ?? {}].flatMap(Object.entries);
  return {
    queue,
    attempt,
    isOfStream: "offset" in rest,
    payload: encode(content.subarray(0, KEPT_BYTES_MAX)),
    payload_bytes: content.length,
    details: details.filter(([key, value]) => key !== "redelivered" || value),
  };
}

/** @param {Some} some @param {Pulled[]} messages @returns {Some} */
const add = ({ count, last }, messages) => ({
  count: count + messages.length,
  last: [...last, ...messages.map(shorten)].slice(-KEPT_MESSAGES_MAX),
});

/** Notes what a step did, and says it. @param {Hold} hold @param {Step} step @param {Pulled[]} messages */
function note(hold, { verb, fields }, messages) {
  if (verb === "pull") {
    hold.pulled = add(hold.pulled, messages);
    const count = messages.length;
    return count > 0 ? `Pulled ${counted(count, "message")}.` : "There is nothing to pull.";
  }
  if (verb === "push") {
    hold.staged = add(hold.staged, [{ queue: fields.queue, body: fields.messages[0] }]);
    return "Staged 1 message. Nobody sees it until you commit.";
  }
  Object.assign(hold, emptyRound());
  if (verb === "rollback") return "Rolled the round back.";
  const rejected = fields.reject ? ` It rejected ${counted(fields.reject.length, "message")}.` : "";
  return `Committed the round.${rejected}`;
}

/**
 * What became of a step whose token was refused. It throws unless that is what the user wanted.
 * @param {Step} step @param {Refusal} refusal @param {boolean} isRepeat
 */
function lockedOut({ verb }, { fields }, isRepeat) {
  const cause = fields.cause ?? "deleted";
  const why = explain(cause);
  if (cause === "outdated") throw new Error(`This tab no longer holds the round, as ${why}.`);
  if (verb === "rollback") return `The round is rolled back, and ${why}.`;
  if (verb === "commit" && fields.committed)
    return `Committed the round. The reply was lost, and since then ${why}.`;
  if (verb === "commit" && isRepeat && fields.committed === undefined)
    throw new Error(`The commit got no answer, and ${why}. Its queues show whether it landed.`);
  throw new Error(`The round was not committed. It is rolled back, as ${why}.`);
}

/** The storage keys of those that have a step on its way. @type {Set<string>} */
const sending = new Set();

/** The same call with the same token has no second effect, so it is kept until it is answered. @param {Hold} hold @param {Step} step */
async function send(hold, step) {
  const { vhost, transaction, token, unanswered } = hold;
  keep({ ...hold, unanswered: step });
  hold.unanswered = undefined;
  sending.add(storageKey(hold));
  try {
    const reply = await call(step.verb, { vhost, transaction, token, ...step.fields });
    const outcome = note(Object.assign(hold, { token: reply.token }), step, reply.messages);
    keep(hold);
    return outcome;
  } catch (error) {
    if (!(error instanceof Refusal) || error.isBadLogin) {
      const { message } = /** @type {Error} */ (error);
      throw new Error(
        `${message} The ${step.verb} in ${transaction} is repeated while this tab is open, and takes effect once.`,
        { cause: "unanswered" },
      );
    }
    if (!["stale_token", "no_such_transaction"].includes(error.code)) throw (keep(hold), error);
    release(hold);
    return lockedOut(step, error, !!unanswered);
  } finally {
    sending.delete(storageKey(hold));
  }
}

/** @param {Hold} hold @param {Step["verb"]} verb @param {Step["fields"]} fields */
export async function step(hold, verb, fields = {}) {
  if (hold.unanswered) throw new Error(`The ${hold.unanswered.verb} has no answer yet.`);
  return send(hold, { verb, fields });
}

export async function repeatUnanswered() {
  for (const named of holds()) {
    const hold = held(named);
    if (!hold?.unanswered || sending.has(storageKey(hold))) continue;
    const where = `In ${hold.transaction}: `;
    await send(hold, hold.unanswered).then(
      (outcome) => tell(where + outcome, "done"),
      (error) =>
        error.cause === "unanswered" ? Promise.reject(error) : tell(where + error.message, "error"),
    );
  }
}

/** Ends the round, once any step that is owed has its answer. @param {Hold} hold */
export async function rollBack(hold) {
  if (hold.unanswered) await send(hold, hold.unanswered);
  const now = held(hold);
  if (now) await step(now, "rollback");
}
