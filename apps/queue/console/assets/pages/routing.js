// How exchanges and queues are bound, and where a routing key would go.

import { form } from "../actions.js";
import { Refusal, get, manage, path } from "../api.js";
import { h, show } from "../dom.js";
import { counted } from "../format.js";
import { ends, layOut, picture } from "../picture.js";
import { contains, searchBox } from "../tables.js";
import {
  JSON_EXAMPLE,
  empty,
  field,
  hint,
  input,
  options,
  queueLinks,
  section,
  title,
  typedObject,
} from "../widgets.js";

const EDGES_MAX = 150;
const DEFAULT = "amq.default";

/** Each alternate exchange, as if it were bound. @param {Exchange[]} exchanges @returns {Binding[]} */
const alternates = (exchanges) =>
  exchanges.flatMap(({ name, alternate_exchange: to }) =>
    to
      ? {
          source: name,
          destination: to,
          destination_type: "exchange",
          routing_key: "(the rest)",
          arguments: {},
        }
      : [],
  );

/** @param {View} view */
export function routing(view) {
  const [output, answer] = [h("div"), h("p", { class: "verdict", role: "status" })];
  const exchange = h("select", { name: "exchange" });
  const kept = view.remember("routing", { search: "" });
  /** @type {{ exchanges: Exchange[], bindings: Binding[], reached?: Reached }} */
  const state = { exchanges: [], bindings: [] };
  /** What was last asked, until the form changes. @type {{ url: string, message: object } | undefined} */
  let question;

  const draw = () => {
    const { exchanges, bindings, reached } = state;
    const matches = (/** @type {string} */ text) => contains(text, kept.search);
    const found = bindings.filter((it) => matches(it.source) || matches(it.destination));
    const taken = new Set(reached?.hops.map(ends));
    // The route that was asked for must not be what is left out.
    const { lit = [], other = [] } = Object.groupBy(found, (it) =>
      found.length > EDGES_MAX && taken.has(ends(it)) ? "lit" : "other",
    );
    const bound = new Set(
      bindings.flatMap((it) => [it.source, it.destination_type === "exchange" && it.destination]),
    );
    const lone = exchanges
      .map((it) => it.name)
      .filter(
        (it) => it && !bound.has(it) && matches(it) && (kept.search || !it.startsWith("amq.")),
      );
    const boxes = layOut([...lit, ...other].slice(0, EDGES_MAX), lone.slice(0, EDGES_MAX));
    show(
      output,
      boxes.length > 0
        ? picture(view.vhost, boxes, exchanges, reached)
        : empty(
            "There are no bindings to show. The default exchange reaches every queue by its name.",
          ),
      Math.max(found.length, lone.length) > EDGES_MAX &&
        hint(
          `There are ${counted(found.length, "binding")} and ${counted(exchanges.length, "exchange")}. Search to see those that are left out.`,
        ),
    );
    show(
      answer,
      reached &&
        (reached.queues.length > 0
          ? ["It would go to ", queueLinks(view.vhost, reached.queues), "."]
          : "It would go to no queue, and be dropped or returned."),
    );
  };
  const forget = () => {
    question = state.reached = undefined;
    draw();
  };
  const tryRoute = async () => {
    const asked = question;
    const reached = asked && (await manage("POST", asked.url, asked.message));
    if (asked === question) state.reached = reached;
  };
  view.live(async () => {
    /** @type {[Exchange[], Binding[], void]} */
    const [exchanges, bindings] = await Promise.all([
      get(path`exchanges/${view.vhost}`),
      get(path`bindings/${view.vhost}`),
      // The answer follows the bindings, and goes with its exchange.
      tryRoute().catch((error) => (error instanceof Refusal ? forget() : Promise.reject(error))),
    ]);
    state.exchanges = exchanges;
    state.bindings = [...bindings.filter((it) => it.source !== ""), ...alternates(exchanges)];
    show(exchange, options(exchanges.map((it) => it.name || DEFAULT)));
    draw();
  });
  const fields = [
    field("Exchange", exchange),
    input("Routing key", "key"),
    input("Headers", "headers", { placeholder: JSON_EXAMPLE }),
  ];
  const trial = form("Show", fields, async ({ text }) => {
    const properties = { headers: typedObject(text("headers"), "Headers") };
    const url = path`exchanges/${view.vhost}/${text("exchange")}/route`;
    question = { url, message: { routing_key: text("key"), properties } };
    await tryRoute();
    draw();
  });
  trial.addEventListener("input", forget);
  const search = searchBox("Search by name", kept.search, (text) => {
    kept.search = text;
    draw();
  });
  return [
    title("Routing"),
    section("Where would a message go?", trial, answer),
    section("Exchanges, bindings and queues", search, output),
  ];
}
