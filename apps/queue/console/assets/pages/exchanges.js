// The list of exchanges, creating one, and one exchange with its bindings.

import { destroy, form } from "../actions.js";
import { find, get, manage, path } from "../api.js";
import { h, show } from "../dom.js";
import { counted } from "../format.js";
import { may } from "../session.js";
import { listing } from "../tables.js";
import {
  JSON_EXAMPLE,
  address,
  field,
  foldout,
  input,
  link,
  name,
  options,
  queueLinks,
  section,
  some,
  tags,
  title,
  typedArguments,
} from "../widgets.js";
import { bindingCount, incomingBindings, outgoingBindings } from "./bindings.js";

/** @param {Exchange} it */
const traits = (it) => [
  it.durable ? "durable" : "transient",
  it.auto_delete && "auto-delete",
  it.internal && "internal",
  it.policy && `policy: ${it.policy}`,
];

/** @param {View} view */
function creation(view) {
  const type = h("select", { name: "type" });
  view.live(async () => {
    if (type.length > 0) return;
    /** @type {{ name: string }[]} */
    const types = (await get("overview")).exchange_types;
    show(
      type,
      options(
        types.map((it) => it.name),
        "direct",
      ),
    );
  });
  const fields = [
    input("Name", "name", { required: true }),
    field("Type", type),
    input("The rest goes to the exchange", "alternate", { placeholder: "optional" }),
    input("Arguments", "arguments", { placeholder: JSON_EXAMPLE }),
  ];
  return form("Create exchange", fields, async ({ text, element }) => {
    const alternate = text("alternate");
    const given = typedArguments(
      text("arguments"),
      alternate ? { "alternate-exchange": alternate } : {},
    );
    // Messages for an exchange that does not exist would be dropped.
    if (alternate) await manage("GET", path`exchanges/${view.vhost}/${alternate}`);
    const url = path`exchanges/${view.vhost}/${text("name")}`;
    if (await find(url)) throw new Error(`The exchange ${text("name")} exists already.`);
    await manage("PUT", url, { type: text("type"), durable: true, arguments: given });
    element.reset();
    return `Created the exchange ${text("name")}.`;
  });
}

/** @param {View} view */
export function exchanges(view) {
  const to = (/** @type {string} */ exchange) => link("exchanges", view.vhost, exchange);
  /** @type {import("../tables.js").Column<Exchange>[]} */
  const columns = [
    { title: "Name", sort: "name", cell: (it) => (it.name ? to(it.name) : "The default exchange") },
    { title: "Type", sort: "type", cell: (it) => it.type },
    { title: "Traits", cell: (it) => traits(it).filter(Boolean).join(", ") },
    {
      title: "The rest goes to",
      cell: (it) => (it.alternate_exchange ? to(it.alternate_exchange) : "–"),
    },
  ];
  return [
    title("Exchanges"),
    may(view.vhost, "configure") && foldout("New exchange", creation(view)),
    listing(view, path`exchanges/${view.vhost}`, columns, "There are none.", { comesBy: "name" }),
  ];
}

/** @param {View} view @param {string} url */
function deletion(view, url) {
  /** @returns {Promise<import("../actions.js").Stakes>} */
  const assess = async () => {
    /** @type {[Exchange, Exchange[], number, number, string[]]} */
    const [{ messages_delayed: delayed = 0 }, all, outgoing, incoming, sources] = await Promise.all(
      [
        get(url),
        get(path`exchanges/${view.vhost}`, { columns: "name,alternate_exchange" }),
        bindingCount(`${url}/bindings/source`),
        bindingCount(`${url}/bindings/destination`),
        get(`${url}/dead-letter-sources`),
      ],
    );
    const feeders = all.filter((it) => it.alternate_exchange === view.name);
    const bound = outgoing + incoming;
    return {
      question: [
        "Delete the exchange ",
        name(view.name),
        "? Clients that publish to it get an error.",
      ],
      counts: {
        bindings: [bound, `That removes ${counted(bound, "binding")}.`],
        delayed: [delayed, `That drops ${counted(delayed, "delayed message")}.`],
        sources: [
          sources.length,
          [
            "The dead letters of ",
            queueLinks(view.vhost, sources),
            " come here, and would be lost.",
          ],
        ],
        feeders: [
          feeders.length,
          [
            "What ",
            some(feeders, (it) => name(it.name)),
            " cannot route comes here, and would be lost.",
          ],
        ],
      },
    };
  };
  return destroy("Delete", assess, async (isStillNone) => {
    await manage("DELETE", `${url}?if-unused=${isStillNone("bindings")}`);
    location.hash = address("exchanges", view.vhost);
    return `Deleted the exchange ${view.name}.`;
  });
}

/** @param {View} view */
export function exchange(view) {
  const [url, summary] = [path`exchanges/${view.vhost}/${view.name}`, h("div")];
  view.live(async () => {
    /** @type {Exchange} */
    const found = await get(url);
    const delayed =
      found.messages_delayed !== undefined && counted(found.messages_delayed, "delayed message");
    show(summary, tags([found.type, ...traits(found), delayed], found.arguments));
  });
  const mayDelete = !view.name.startsWith("amq.") && may(view.vhost, "configure", view.name);
  return [
    title(name(view.name), mayDelete && deletion(view, url)),
    summary,
    section("Bindings from it", outgoingBindings(view, url)),
    section("Bindings to it", incomingBindings(view, url)),
  ];
}
