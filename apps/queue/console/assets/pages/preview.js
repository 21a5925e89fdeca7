// What a change of policy would do to the queues that exist. Where it cannot know, it warns.

import { get, path } from "../api.js";
import { h } from "../dom.js";
import { counted } from "../format.js";
import { name, queueLinks, some, warning } from "../widgets.js";

/** @typedef {"policies" | "operator-policies"} Tier */

/** The keys that can drop messages which are there already. */
const LIMIT = /^(max-length|max-length-bytes|max-age|message-ttl|expires)$/;
const COLUMNS = "name,type,messages,policy,operator_policy";

/** The server reads the pattern, as its syntax is not JavaScript's. @param {string} vhost @param {Policy} policy */
async function matching(vhost, { pattern, "apply-to": scope }) {
  /** @type {Queue[]} */
  const all = await get(path`queues/${vhost}`, {
    name: pattern,
    use_regex: true,
    columns: COLUMNS,
  });
  return all.filter((it) => ["all", "queues"].includes(scope) || scope.startsWith(it.type));
}

/** @param {Policy} one @param {Policy} other */
const outranks = (one, other) =>
  one.priority === other.priority ? one.name < other.name : one.priority > other.priority;

/** @param {string} vhost @param {Queue[]} queues */
function listed(vhost, queues) {
  const total = queues.reduce((sum, it) => sum + it.messages, 0);
  const names = queues.map((it) => it.name);
  return [
    `${counted(queues.length, "queue")} with ${counted(total, "message")}: `,
    queueLinks(vhost, names),
    ". ",
  ];
}

/** @param {Policy} policy */
function limits({ name: policy, definition }) {
  const keys = Object.keys(definition).filter((key) => LIMIT.test(key));
  const text = keys.map((key) => `${key} ${JSON.stringify(definition[key])}`).join(" or ");
  return (
    text &&
    warning("Under ", name(policy), `, what is over ${text} is dropped at once, or dead-lettered.`)
  );
}

/** @param {string} vhost @param {Tier} tier @param {string} changed @param {Policy} [wanted] None deletes it. */
export async function preview(vhost, tier, changed, wanted) {
  /** @type {[Policy[], Queue[], Queue[]]} */
  const [policies, queues, matched] = await Promise.all([
    get(path`${tier}/${vhost}`),
    get(path`queues/${vhost}`, { columns: COLUMNS }),
    wanted ? matching(vhost, wanted) : [],
  ]);
  const byName = new Map(policies.map((it) => [it.name, it]));
  const followed = (/** @type {Queue} */ it) =>
    byName.get((tier === "policies" ? it.policy : it.operator_policy) ?? "");
  const gained = matched.filter((queue) => {
    const now = followed(queue);
    return !now || !wanted || now.name === changed || outranks(wanted, now);
  });
  const losses = [...Map.groupBy(gained, followed)].map(([old, those]) => {
    const lost = Object.keys(old?.definition ?? {}).filter(
      (it) => !(it in (wanted?.definition ?? {})),
    );
    return (
      old &&
      lost.length > 0 &&
      warning(
        "It replaces ",
        name(old.name),
        " in ",
        listed(vhost, those),
        `They lose ${lost.join(", ")}.`,
      )
    );
  });

  // Its present queues may fall to another policy: as they no longer match, or as it has dropped in rank.
  const kept = new Set(matched.map((it) => it.name));
  const own = new Set(queues.filter((it) => followed(it)?.name === changed).map((it) => it.name));
  const left = queues.filter((it) => own.has(it.name) && !kept.has(it.name));
  const heirs = [];
  for (const policy of own.size > 0 ? policies : []) {
    if (policy.name === changed) continue;
    const isAbove = !wanted || outranks(policy, wanted);
    if (!isAbove && left.length === 0) continue;
    const found = await matching(vhost, policy);
    const falling = found.filter((it) => own.has(it.name) && (isAbove || !kept.has(it.name)));
    if (falling.length > 0)
      heirs.push(
        h("p", {}, name(policy.name), " may take over ", listed(vhost, falling)),
        limits(policy),
      );
  }
  const oldKeys = Object.keys(byName.get(changed)?.definition ?? {});
  return [
    wanted &&
      gained.length > 0 && [h("p", {}, "It applies to ", listed(vhost, gained)), limits(wanted)],
    losses,
    left.length > 0 &&
      h(
        "p",
        {},
        "It no longer applies to ",
        listed(vhost, left),
        "They lose ",
        some(oldKeys, name),
        ".",
      ),
    heirs,
    gained.length + left.length === 0 && h("p", {}, "It changes no queue that exists."),
  ];
}
