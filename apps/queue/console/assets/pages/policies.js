// Policies, which give arguments to the queues and exchanges whose names match.

import { ask, button, danger, form } from "../actions.js";
import { find, get, manage, path } from "../api.js";
import { h } from "../dom.js";
import { counted } from "../format.js";
import { has, matches } from "../session.js";
import { listing } from "../tables.js";
import {
  field,
  foldout,
  hint,
  input,
  name,
  queueLinks,
  section,
  select,
  title,
  typedObject,
} from "../widgets.js";

const SCOPES = ["queues", "classic_queues", "quorum_queues", "streams", "exchanges", "all"];
/** The keys that can drop messages which are there already. */
const LIMIT = /^(max-length|max-length-bytes|max-age|message-ttl|expires)$/;

/** @param {Policy} [old] */
const fieldsOf = (old) => [
  input("Pattern", "pattern", { required: !old, placeholder: "^orders\\.", value: old?.pattern }),
  select("Applies to", "scope", SCOPES, old?.["apply-to"]),
  input("Priority", "priority", { type: "number", value: old?.priority ?? 0 }),
  field(
    "Definition",
    h(
      "textarea",
      { name: "definition", rows: 3, required: true, placeholder: '{"max-length": 10000}' },
      old && JSON.stringify(old.definition),
    ),
  ),
];

/** What the user should know before the policy is stored. @param {string} vhost @param {Omit<Policy, "name">} policy */
async function effect(vhost, { pattern, "apply-to": scope, definition }) {
  if (scope === "exchanges") return [];
  /** @type {Queue[]} */
  const all = await get(path`queues/${vhost}`, { columns: "name,type,messages" });
  const hit = all.filter(
    (it) =>
      (["all", "queues"].includes(scope) || scope.startsWith(it.type)) && matches(pattern, it.name),
  );
  const total = hit.reduce((sum, it) => sum + it.messages, 0);
  const limits = Object.keys(definition).filter((key) => LIMIT.test(key));
  if (hit.length === 0) return h("p", {}, "It matches no queue yet.");
  return [
    h(
      "p",
      {},
      `It matches ${counted(hit.length, "queue")} with ${counted(total, "message")}: `,
      queueLinks(
        vhost,
        hit.map((it) => it.name),
      ),
      ".",
    ),
    limits.length > 0 &&
      h(
        "p",
        { class: "warning callout" },
        `What is over ${limits.join(" or ")} is dropped or dead-lettered at once.`,
      ),
  ];
}

/** @param {View} view @param {"policies" | "operator-policies"} kind @param {boolean} mayChange */
function policyList(view, kind, mayChange) {
  const urlOf = (/** @type {string} */ policy) => path`${kind}/${view.vhost}/${policy}`;
  /** @param {string} policy @param {import("../actions.js").Entries} entries */
  const save = async (policy, { text, element }) => {
    const wanted = {
      pattern: text("pattern"),
      "apply-to": text("scope"),
      priority: Number(text("priority")),
      definition: typedObject(text("definition"), "The definition"),
    };
    const question = [
      h("p", {}, "Apply the policy ", name(policy), "?"),
      await effect(view.vhost, wanted),
    ];
    if (!(await ask(question, "Apply"))) return undefined;
    await manage("PUT", urlOf(policy), wanted);
    element.reset();
    return `Applied the policy ${policy}.`;
  };
  const fields = [input("Name", "name", { required: true }), fieldsOf()];
  const noun = kind === "policies" ? "policy" : "operator policy";
  const create = form(`Create ${noun}`, fields, async (entries) => {
    const policy = entries.text("name");
    if (await find(urlOf(policy))) throw new Error(`The policy ${policy} exists already.`);
    return save(policy, entries);
  });
  const actions = (/** @type {Policy} */ it) => [
    button("Change", async () => {
      const entries = await ask(["Change the policy ", name(it.name), "."], "Check", fieldsOf(it));
      return entries && save(it.name, entries);
    }),
    danger(
      "Delete",
      [
        "Delete the policy ",
        name(it.name),
        "? What it matches loses these settings, and follows the next policy that matches.",
      ],
      () => manage("DELETE", urlOf(it.name)).then(() => `Deleted the policy ${it.name}.`),
    ),
  ];
  /** @type {import("../tables.js").Column<Policy>[]} */
  const columns = [
    { title: "Name", sort: "name", cell: (it) => name(it.name) },
    { title: "Pattern", cell: (it) => h("code", {}, name(it.pattern)) },
    { title: "Applies to", cell: (it) => it["apply-to"] },
    { title: "Priority", sort: "priority", isNumber: true, cell: (it) => it.priority },
    { title: "Definition", cell: (it) => h("code", {}, JSON.stringify(it.definition, null, 1)) },
    { title: "", cell: (it) => mayChange && actions(it) },
  ];
  return [
    mayChange && foldout(`New ${noun}`, create),
    listing(view, path`${kind}/${view.vhost}`, columns, "There are none.", {
      search: kind === "policies" && undefined,
    }),
  ];
}

/** @param {View} view */
export const policies = (view) => [
  title("Policies"),
  hint(
    "A policy gives arguments to the queues or exchanges whose names match. Each follows only the one with the highest priority.",
  ),
  policyList(view, "policies", has("policymaker")),
  section(
    "Operator policies",
    hint("These set limits that neither a queue's arguments nor its policy can exceed."),
    policyList(view, "operator-policies", has("administrator")),
  ),
];
