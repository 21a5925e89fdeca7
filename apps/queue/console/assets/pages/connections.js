// AMQP connections and consumers.

import { danger } from "../actions.js";
import { get, manage, path } from "../api.js";
import { h, show } from "../dom.js";
import { duration, number } from "../format.js";
import { has, me } from "../session.js";
import { listing, table } from "../tables.js";
import { address, asText, figures, hint, link, name, section, tags, title } from "../widgets.js";

const ROWS_MAX = 100;
const SEARCHED = "name,user,client_properties.connection_name,client_properties.product";

/** @param {View} view @returns {import("../tables.js").Column<Consumer>[]} */
const consumerColumns = ({ vhost }) => [
  { title: "Queue", sort: "queue.name", cell: (it) => link("queues", vhost, it.queue.name) },
  { title: "Tag", isKey: true, cell: (it) => name(it.consumer_tag) },
  {
    title: "Connection",
    isKey: true,
    cell: ({ channel_details: { connection_name: connection, user } }) =>
      has("monitoring") || user === me.name ? link("connections", vhost, connection) : connection,
  },
  { title: "Channel", isKey: true, isNumber: true, cell: (it) => it.channel_details.number },
  { title: "State", cell: (it) => (it.active ? "active" : "on standby") },
  {
    title: "Unacked",
    sort: "messages_unacknowledged",
    isNumber: true,
    cell: (it) => (it.ack_required ? number(it.messages_unacknowledged) : "no acks"),
  },
  {
    title: "Prefetch",
    isNumber: true,
    cell: (it) => (it.prefetch_count ? number(it.prefetch_count) : "no limit"),
  },
];

/** Those of one queue or one connection. @param {View} view @param {Consumer[]} consumers @param {"Queue" | "Connection"} shared */
export const consumerTable = (view, consumers, shared = "Queue") => [
  table(
    consumerColumns(view).filter((it) => it.title !== shared),
    consumers.slice(0, ROWS_MAX),
    "It has no AMQP consumers.",
  ),
  consumers.length > ROWS_MAX &&
    hint(
      `These are ${ROWS_MAX} of ${number(consumers.length)}. `,
      h("a", { href: address("connections", view.vhost) }, "Search all consumers"),
    ),
];

/** @param {Connection} connection */
const client = ({ client_properties: it }) => name(asText(it.connection_name ?? it.product ?? "–"));

/** @param {Connection} connection */
const age = (connection) => duration(Math.max(Date.now() - connection.connected_at, 0));

/** @param {View} view @param {Connection} it */
function closing(view, it) {
  const question = [
    "Close the connection of ",
    client(it),
    `, ${it.name}? What it has not acknowledged is delivered again.`,
  ];
  const close = async () => {
    await manage("DELETE", path`connections/${it.name}`);
    if (view.name) location.hash = address("connections", view.vhost);
    return "Closed the connection.";
  };
  return (has("administrator") || it.user === me.name) && danger("Close", question, close);
}

/** @param {View} view */
export function connections(view) {
  /** @type {import("../tables.js").Column<Connection>[]} */
  const columns = [
    { title: "Name", sort: "name", cell: (it) => link("connections", view.vhost, it.name) },
    { title: "Client", cell: client },
    { title: "User", sort: "user", cell: (it) => name(it.user) },
    { title: "State", sort: "state", cell: (it) => [it.state, it.ssl && ", TLS"] },
    { title: "Channels", sort: "channels", isNumber: true, cell: (it) => number(it.channels) },
    { title: "Open for", isNumber: true, cell: age },
    { title: "", cell: (it) => closing(view, it) },
  ];
  const none = has("monitoring") ? "No AMQP client is connected." : "You have none.";
  return [
    title("Connections"),
    !has("monitoring") && hint("You see only your own user's connections."),
    listing(view, path`vhosts/${view.vhost}/connections`, columns, none, {
      search: ["Search by name, client or user", SEARCHED],
    }),
    section(
      "Consumers",
      listing(
        view,
        path`consumers/${view.vhost}`,
        consumerColumns(view),
        "There are no consumers.",
        {
          search: ["Search consumers", "queue.name,consumer_tag,channel_details.connection_name"],
        },
      ),
    ),
  ];
}

/** @param {View} view */
export function connection(view) {
  const [summary, actions, consumers] = [h("div"), h("div"), h("div")];
  view.live(async () => {
    /** @type {[Connection, Consumer[]]} */
    const [found, similar] = await Promise.all([
      get(path`connections/${view.name}`),
      get(path`consumers/${view.vhost}`, {
        name: view.name,
        name_in: "channel_details.connection_name",
      }),
    ]);
    const said = Object.entries(found.client_properties).filter(([key]) => key !== "capabilities");
    show(actions, closing(view, found));
    show(
      summary,
      tags([found.ssl && "TLS"], Object.fromEntries(said)),
      figures([
        ["Client", client(found)],
        ["User", name(found.user)],
        ["State", found.state],
        ["Channels", number(found.channels)],
        ["Open for", age(found)],
      ]),
    );
    const own = similar.filter((it) => it.channel_details.connection_name === view.name);
    show(consumers, consumerTable(view, own, "Connection"));
  });
  return [title(name(view.name), actions), summary, section("Consumers", consumers)];
}
