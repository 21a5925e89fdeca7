// Policies, which give arguments to the queues and exchanges whose names match.

import { ask, button, edit, form } from "../actions.js";
import { find, manage, path } from "../api.js";
import { h } from "../dom.js";
import { has } from "../session.js";
import { listing } from "../tables.js";
import {
  field,
  foldout,
  hint,
  input,
  name,
  section,
  select,
  title,
  typedObject,
} from "../widgets.js";
import { preview } from "./preview.js";

const SCOPES = ["queues", "classic_queues", "quorum_queues", "streams", "exchanges", "all"];

/** A dialog stays open while this is wrong. @param {Event} event */
function checkDefinition({ target }) {
  const box = /** @type {HTMLTextAreaElement} */ (target);
  try {
    typedObject(box.value, "The definition");
    box.setCustomValidity("");
  } catch (error) {
    box.setCustomValidity(/** @type {Error} */ (error).message);
  }
}

/** @param {Policy} [old] */
const fieldsOf = (old) => [
  input("Pattern", "pattern", { required: !old, placeholder: "^orders\\.", value: old?.pattern }),
  select("Applies to", "scope", SCOPES, old?.["apply-to"]),
  input("Priority", "priority", { type: "number", value: old?.priority ?? 0 }),
  field(
    "Definition",
    h(
      "textarea",
      {
        name: "definition",
        rows: 3,
        required: true,
        placeholder: '{"max-length": 10000}',
        input: checkDefinition,
      },
      old && JSON.stringify(old.definition),
    ),
  ),
];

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
      await preview(view.vhost, kind, policy, { ...wanted, name: policy }),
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
  const remove = async (/** @type {string} */ policy) => {
    const question = [
      h("p", {}, "Delete the policy ", name(policy), "?"),
      await preview(view.vhost, kind, policy),
    ];
    if (!(await ask(question, "Delete"))) return undefined;
    await manage("DELETE", urlOf(policy));
    return `Deleted the policy ${policy}.`;
  };
  const actions = (/** @type {Policy} */ it) => [
    button("Change", async () => {
      const entries = await edit(
        urlOf(it.name),
        ["Change the policy ", name(it.name), "."],
        "Check",
        fieldsOf,
      );
      return entries && save(it.name, entries);
    }),
    button("Delete", () => remove(it.name), { class: "danger" }),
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
