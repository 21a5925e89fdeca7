// The bindings of a queue or an exchange: listing, adding and removing them.

import { danger, form } from "../actions.js";
import { get, manage, path } from "../api.js";
import { h, show } from "../dom.js";
import { may } from "../session.js";
import { listing } from "../tables.js";
import {
  JSON_EXAMPLE,
  field,
  foldout,
  input,
  link,
  name,
  options,
  select,
  typedObject,
} from "../widgets.js";

/** Without that of the default exchange, which every queue has. @param {string} url */
export async function bindingCount(url) {
  /** @type {Binding[]} */
  const all = await get(url, { columns: "source" });
  return all.filter((it) => it.source !== "").length;
}

/** @param {string} vhost @param {Hop} ends */
const between = (vhost, { source, destination, destination_type: [letter] }) =>
  path`bindings/${vhost}/e/${source}/${letter}/${destination}`;

/** @param {string} vhost @param {Binding} it */
function removal(vhost, it) {
  const key = it.routing_key && [" with the key ", name(it.routing_key)];
  const question = [
    "Remove the binding from ",
    name(it.source),
    " to ",
    name(it.destination),
    key,
    "? Messages that match no other are dropped.",
  ];
  return danger("Unbind", question, async () => {
    await manage("DELETE", between(vhost, it) + path`/${it.properties_key ?? ""}`);
    return "Removed the binding.";
  });
}

/** @param {View} view @param {string} url @param {"source" | "destination"} other The end that is shown. */
function list(view, url, other) {
  const { vhost } = view;
  /** @param {Binding} it */
  const otherEnd = (it) => {
    if (other === "destination")
      return [
        link(`${it.destination_type}s`, vhost, it.destination),
        it.destination_type === "exchange" && " (exchange)",
      ];
    return it.source ? link("exchanges", vhost, it.source) : "The default exchange";
  };
  /** @type {import("../tables.js").Column<Binding>[]} */
  const columns = [
    { title: other === "source" ? "From" : "To", sort: other, cell: otherEnd },
    { title: "Routing key", isKey: true, sort: "routing_key", cell: (it) => name(it.routing_key) },
    {
      title: "Arguments",
      isKey: true,
      cell: (it) =>
        Object.keys(it.arguments).length > 0 ? h("code", {}, JSON.stringify(it.arguments)) : "–",
    },
    {
      title: "",
      cell: (it) =>
        it.source &&
        may(vhost, "read", it.source) &&
        may(vhost, "write", it.destination) &&
        removal(vhost, it),
    },
  ];
  return listing(view, url, columns, "There are none.", {
    search: ["Search bindings", `${other},routing_key`],
  });
}

/** @param {View} view @param {import("../dom.js").Children} fields @param {(text: (name: string) => string) => Hop} endsOf */
function binder(view, fields, endsOf) {
  const rest = [
    input("Routing key", "key"),
    input("Arguments", "arguments", { placeholder: JSON_EXAMPLE }),
  ];
  const bind = form("Bind", [fields, rest], async ({ text }) => {
    const ends = endsOf(text);
    const body = {
      routing_key: text("key"),
      arguments: typedObject(text("arguments"), "Arguments"),
    };
    await manage("POST", between(view.vhost, ends), body);
    return `Bound ${ends.destination} to ${ends.source}.`;
  });
  return foldout("New binding", bind);
}

/** Those that lead to the page's queue. @param {View} view */
export function queueBindings(view) {
  const source = h("select", { name: "source", required: true });
  const mayBind = may(view.vhost, "write", view.name) && may(view.vhost, "read");
  const creation = binder(view, field("From the exchange", source), (text) => ({
    source: text("source"),
    destination: view.name,
    destination_type: "queue",
  }));
  view.live(async () => {
    if (!creation.open && source.length > 0) return;
    /** @type {Exchange[]} */
    const all = await get(path`exchanges/${view.vhost}`, { columns: "name" });
    const names = all.map((it) => it.name).filter((it) => it && may(view.vhost, "read", it));
    show(source, options(names));
    creation.hidden = names.length === 0;
  });
  return [
    mayBind && creation,
    list(view, path`queues/${view.vhost}/${view.name}/bindings`, "source"),
  ];
}

/** Those that lead from the page's exchange. @param {View} view @param {string} url */
export function outgoingBindings(view, url) {
  const fields = [
    select("To a", "kind", ["queue", "exchange"]),
    input("Named", "to", { required: true }),
  ];
  const creation = binder(view, fields, (text) => ({
    source: view.name,
    destination: text("to"),
    destination_type: text("kind") === "queue" ? "queue" : "exchange",
  }));
  const mayBind = may(view.vhost, "read", view.name) && may(view.vhost, "write");
  return [mayBind && creation, list(view, `${url}/bindings/source`, "destination")];
}

/** Those that lead to it from other exchanges. @param {View} view @param {string} url */
export const incomingBindings = (view, url) => list(view, `${url}/bindings/destination`, "source");
