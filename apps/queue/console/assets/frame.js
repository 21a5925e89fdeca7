// The frame around the pages: the menu, which page an address leads to, and the banner for trouble.

import { button, notice, tell } from "./actions.js";
import { Refusal, Silence, find, get } from "./api.js";
import { h, show } from "./dom.js";
import { Refreshers } from "./live.js";
import { cluster } from "./pages/cluster.js";
import { connection, connections } from "./pages/connections.js";
import { coroutines } from "./pages/coroutines.js";
import { definitions } from "./pages/definitions.js";
import { exchange, exchanges } from "./pages/exchanges.js";
import { overview, stuck } from "./pages/overview.js";
import { policies } from "./pages/policies.js";
import { queue } from "./pages/queue.js";
import { queues } from "./pages/queues.js";
import { routing } from "./pages/routing.js";
import { transaction } from "./pages/transaction.js";
import { transactions } from "./pages/transactions.js";
import { users } from "./pages/users.js";
import { repeatUnanswered } from "./round.js";
import { grantIn, has, loadMe, me } from "./session.js";
import { address, field, name, options } from "./widgets.js";

/** @typedef {(view: View) => import("./dom.js").Children} Page */

/** What the frame knows of the server. */
const server = { vhosts: /** @type {string[]} */ ([]), isCluster: false, alarm: "" };
const hasVhost = () => server.vhosts.length > 0;
const isAdministrator = () => has("administrator");

/** @type {Record<string, { title: string, list: Page, item?: Page, isOpen?: () => boolean, under?: string }>} */
const PAGES = {
  overview: { title: "Overview", list: overview },
  stuck: { title: "Stuck queues", list: stuck, under: "overview" },
  queues: { title: "Queues", list: queues, item: queue, isOpen: hasVhost },
  transactions: { title: "Transactions", list: transactions, item: transaction, isOpen: hasVhost },
  exchanges: { title: "Exchanges", list: exchanges, item: exchange, isOpen: hasVhost },
  routing: { title: "Routing", list: routing, isOpen: hasVhost },
  policies: { title: "Policies", list: policies, isOpen: hasVhost },
  connections: { title: "Connections", list: connections, item: connection, isOpen: hasVhost },
  cluster: { title: "Cluster", list: cluster, isOpen: () => server.isCluster },
  users: { title: "Users and vhosts", list: users, isOpen: isAdministrator },
  definitions: { title: "Definitions", list: definitions, isOpen: isAdministrator },
  coroutines: { title: "Coroutines", list: coroutines, isOpen: isAdministrator },
};

export const brand = () =>
  h("span", { class: "brand" }, h("img", { src: "console/icon.svg", alt: "" }), "Plainsail");

/** A part of the address that is not well escaped is taken as it stands. @param {string} part */
function unescaped(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

/** The place in the address, or the nearest that the user can open, with what stood in the way. */
function place() {
  const [page, vhost, item = ""] = location.hash.slice(1).split("/").map(unescaped);
  const home = me.permissions[0]?.vhost ?? server.vhosts[0] ?? "/";
  const isPageOpen = Object.hasOwn(PAGES, page) && (PAGES[page].isOpen?.() ?? true);
  const isVhostOpen = server.vhosts.includes(vhost);
  return {
    page: isPageOpen ? page : "overview",
    vhost: isVhostOpen ? vhost : home,
    item: isPageOpen && isVhostOpen ? item : "",
    closedVhost: !isVhostOpen && server.vhosts.length > 0 && vhost,
  };
}

/** @template {object} T @param {string} key @param {T} initial @returns {T} */
function remember(key, initial) {
  const hash = location.hash;
  return new Proxy(Object.assign(initial, history.state?.[key]), {
    set(state, field, value) {
      const hasChanged = state[field] !== value;
      state[field] = value;
      if (hasChanged && location.hash === hash)
        history.replaceState({ ...history.state, [key]: state }, "");
      return true;
    },
  });
}

async function loadVhosts() {
  /** @type {{ name: string }[]} */
  const vhosts = await get("vhosts", { columns: "name" });
  server.vhosts = vhosts.map((it) => it.name);
}

/** @param {() => Promise<void>} logOut */
export function showFrame(logOut) {
  const [menu, exit] = [h("nav", { "aria-label": "Pages" }), h("div")];
  const [trouble, content] = [h("p", { class: "trouble callout", role: "alert" }), h("div")];
  const [way, main] = [h("p", { hidden: true }), h("main", { tabindex: -1 })];
  /** @type {HTMLSelectElement} */
  const chooser = h("select", {
    change: () => (location.hash = address(place().page, chooser.value)),
  });

  /** @type {Refreshers | undefined} */
  let ofPage;
  const report = () => {
    const problem = ofFrame.problem ?? ofPage?.problem;
    // What is gone or closed leaves no figures and no buttons behind.
    const isFinal = (/** @type {Error | undefined} */ it) =>
      it instanceof Refusal ? it.isMissing || it.isForbidden : !!it && !(it instanceof Silence);
    if (!(problem instanceof Silence)) content.hidden = isFinal(ofPage?.problem);
    way.hidden = !content.hidden;
    content.className = problem ? "stale" : "";
    // The overview says more about it.
    const alarm = place().page === "overview" ? "" : server.alarm;
    const text = problem?.message ?? alarm;
    // An alert is read aloud each time that it is set.
    if (trouble.textContent !== text) trouble.textContent = text;
  };
  const ofFrame = new Refreshers(report);

  const showVhosts = () => {
    show(chooser, options(server.vhosts));
    chooser.value = place().vhost;
  };
  /** What decides a page's offers. A page is built anew only if this changes, as that empties its forms. */
  const rights = () => {
    const { page, vhost } = place();
    return JSON.stringify([me.tags, hasVhost(), vhost, page !== "users" && grantIn(vhost)]);
  };
  let builtFor = "";
  const route = () => {
    builtFor = rights();
    const { page, vhost, item, closedVhost } = place();
    const { title, list, item: one = list, under = page } = PAGES[page];
    history.replaceState(history.state, "", address(page, vhost, item || undefined));
    if (closedVhost)
      tell(["The virtual host ", name(closedVhost), " is gone, or closed to you."], "error");
    const offered = Object.entries(PAGES).filter(([, it]) => !it.under && (it.isOpen?.() ?? true));
    show(
      menu,
      offered.map(([key, { title }]) =>
        h("a", { href: address(key, vhost), "aria-current": key === under && "page" }, title),
      ),
    );
    showVhosts();
    show(
      way,
      h(
        "a",
        { href: address(item ? page : "overview", vhost) },
        `Go to ${item ? title : "Overview"}`,
      ),
    );
    document.title = `${item || title} – Plainsail`;
    ofPage?.stop();
    const own = (ofPage = new Refreshers(report));
    const view = { vhost, name: item, remember, live: own.add.bind(own), server };
    content.replaceChildren();
    content.hidden = false;
    try {
      content.append(h("div", {}, (item ? one : list)(view)));
    } catch (error) {
      own.add(() => Promise.reject(error));
    }
    report();
  };

  let isStarted = false;
  ofFrame.add(async () => {
    const [hasChanged, health] = await Promise.all([loadMe(), get("health/checks/alarms")]);
    server.alarm = health.reason ? `Alarm: ${health.reason}.` : "";
    if (hasChanged || !isStarted) {
      server.isCluster = has("monitoring") && (await find("cluster")) !== null;
      await loadVhosts();
      show(exit, button(`Log out ${me.name}`, logOut));
      if (rights() === builtFor) showVhosts();
      else route();
      isStarted = true;
    }
    await repeatUnanswered();
  });
  addEventListener("hashchange", async () => {
    if (place().closedVhost) await loadVhosts().catch(() => {});
    if (!isStarted) return;
    route();
    if (document.activeElement !== chooser) main.focus();
    loadVhosts().then(showVhosts, () => {});
  });
  addEventListener("vhosts-changed", () => loadVhosts().then(showVhosts, () => {}));

  main.append(trouble, way, content);
  const account = h("div", { class: "account" }, field("Virtual host", chooser), exit);
  document.body.replaceChildren(h("header", {}, brand(), menu, account), main, notice);
}
