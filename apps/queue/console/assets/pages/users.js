// Users, virtual hosts, and who may do what in them.

import { ask, button, danger, destroy, edit, form } from "../actions.js";
import { find, get, manage, path } from "../api.js";
import { h, show } from "../dom.js";
import { counted, number } from "../format.js";
import { changeOwnPassword, me } from "../session.js";
import { listing } from "../tables.js";
import {
  checkbox,
  field,
  foldout,
  hint,
  input,
  name,
  options,
  section,
  title,
} from "../widgets.js";

const TAGS = ["management", "policymaker", "monitoring", "administrator", "impersonator"];
const RIGHTS = /** @type {const} */ (["configure", "write", "read"]);

/** @typedef {{ name: string, tags: string[] }} User */

/** @param {string} url @param {string} outcome */
const remove = (url, outcome) => manage("DELETE", url).then(() => outcome);

/** @param {string} text */
const capital = (text) => text[0].toUpperCase() + text.slice(1);

const passwordField = () =>
  input("Password", "password", { type: "password", required: true, autocomplete: "new-password" });

/** A tag that only other tools know is offered too, so that it is kept. @param {string[]} own */
const tagChoices = (own) =>
  h(
    "fieldset",
    { class: "row wide" },
    h("legend", {}, "Tags. The console needs one of the first four."),
    [...new Set([...TAGS, ...own])].map((tag) =>
      checkbox(tag, { name: "tag", value: tag, checked: own.includes(tag) }),
    ),
  );

/** Each changes one thing, and the server keeps the rest. @param {User} user */
function userActions(user) {
  const [url, isMe] = [() => path`users/${user.name}`, user.name === me.name];
  const setPassword = async () => {
    const question = ["Give ", name(user.name), " a new password? Its tags and permissions stay."];
    const password = (await edit(url(), question, "Set password", passwordField))?.text("password");
    if (!password) return undefined;
    const change = () => manage("PUT", url(), { password });
    await (isMe ? changeOwnPassword(change, password) : change());
    return `Set the password of ${user.name}.`;
  };
  const setTags = async () => {
    const question = ["Choose the tags of ", name(user.name), "."];
    const choices = (/** @type {User} */ now) => tagChoices(now.tags);
    const tags = (await edit(url(), question, "Set tags", choices))?.all("tag");
    const warning = "You would no longer be an administrator, and could not undo this yourself.";
    if (!tags || (isMe && !tags.includes("administrator") && !(await ask(warning, "Step down"))))
      return undefined;
    await manage("PUT", url(), { tags });
    return `Set the tags of ${user.name}: ${tags.join(", ") || "none"}.`;
  };
  const question = [
    "Delete the user ",
    name(user.name),
    " and close its connections?",
    isMe && " That is you, so you are logged out.",
  ];
  return [
    button("Password", setPassword),
    button("Tags", setTags),
    danger("Delete", question, () => remove(url(), `Deleted the user ${user.name}.`)),
  ];
}

/** @param {View} view */
function userSection(view) {
  const fields = [input("Name", "name", { required: true }), passwordField(), tagChoices([])];
  const create = form("Create user", fields, async ({ text, all, element }) => {
    const url = path`users/${text("name")}`;
    if (await find(url))
      throw new Error(
        `The user ${text("name")} exists already. Change its password or its tags in its row.`,
      );
    await manage("PUT", url, { password: text("password"), tags: all("tag") });
    element.reset();
    return `Created the user ${text("name")}. It has no permissions yet.`;
  });
  /** @type {import("../tables.js").Column<User>[]} */
  const columns = [
    { title: "Name", sort: "name", cell: (it) => name(it.name) },
    { title: "Tags", cell: (it) => it.tags.join(", ") || "–" },
    { title: "", cell: userActions },
  ];
  const list = listing(view, "users", columns, "There are no users.", {
    search: ["Search users", "name"],
  });
  return section("Users", foldout("New user", create), list);
}

/** @param {View} view @param {string} vhost */
function vhostDeletion(view, vhost) {
  const url = () => path`vhosts/${vhost}`;
  /** @returns {Promise<import("../actions.js").Stakes>} */
  const assess = async () => {
    const count = (/** @type {string} */ list) =>
      get(list, { page: 1, page_size: 1 }).then((it) => it.total_count);
    /** @type {[Depths & { protected_from_deletion: boolean }, number, number]} */
    const [depths, queues, connections] = await Promise.all([
      get(url()),
      count(path`queues/${vhost}`),
      count(`${url()}/connections`),
    ]);
    if (depths.protected_from_deletion)
      throw new Error(`The virtual host ${vhost} is protected from deletion.`);
    const all = depths.messages + depths.messages_delayed + depths.messages_waitlisted;
    return {
      question: [
        "Delete ",
        name(vhost),
        ` with ${counted(queues, "queue")} and ${counted(all, "message")}? This cannot be undone.`,
      ],
      counts: {
        queues: [queues],
        messages: [all],
        connections: [connections, `That closes ${counted(connections, "connection")}.`],
      },
    };
  };
  return destroy("Delete", assess, async () => {
    await manage("DELETE", url());
    view.server.vhosts = view.server.vhosts.filter((it) => it !== vhost);
    if (vhost === view.vhost) location.hash = "#users";
    dispatchEvent(new Event("vhosts-changed"));
    return `Deleted the virtual host ${vhost}.`;
  });
}

/** @param {View} view @param {(vhost: string) => void} onCreated */
function vhostSection(view, onCreated) {
  const create = form(
    "Create virtual host",
    input("Name", "name", { required: true }),
    async ({ text, element }) => {
      const url = path`vhosts/${text("name")}`;
      if (await find(url)) throw new Error(`The virtual host ${text("name")} exists already.`);
      await manage("PUT", url, {});
      element.reset();
      onCreated(text("name"));
      dispatchEvent(new Event("vhosts-changed"));
      return `Created the virtual host ${text("name")}.`;
    },
  );
  /** @type {import("../tables.js").Column<Depths & { name: string }>[]} */
  const columns = [
    { title: "Name", sort: "name", cell: (it) => name(it.name) },
    { title: "Messages", sort: "messages", isNumber: true, cell: (it) => number(it.messages) },
    { title: "", cell: (it) => vhostDeletion(view, it.name) },
  ];
  const list = listing(view, "vhosts", columns, "There are no virtual hosts.", {
    search: ["Search virtual hosts", "name"],
  });
  return section("Virtual hosts", foldout("New virtual host", create), list);
}

/** @param {Permission} [old] */
const patternFields = (old) =>
  RIGHTS.map((right) => input(capital(right), right, { value: old?.[right] ?? ".*", size: 10 }));

/** @param {string} user @param {string} vhost @param {import("../actions.js").Entries} entries */
async function grant(user, vhost, { text }) {
  const patterns = Object.fromEntries(RIGHTS.map((right) => [right, text(right)]));
  await manage("PUT", path`permissions/${vhost}/${user}`, patterns);
  return `Set the permissions of ${user} in the virtual host ${vhost}.`;
}

/** @param {View} view @param {HTMLSelectElement} vhost */
function permissionSection(view, vhost) {
  const fields = [
    input("User", "user", { required: true }),
    field("In the virtual host", vhost),
    patternFields(),
  ];
  const set = form("Set permissions", fields, async (entries) => {
    const [user, vhost] = [entries.text("user"), entries.text("vhost")];
    const question = ["Replace what ", name(user), " may do in ", name(vhost), "?"];
    const isNew = !(await find(path`permissions/${vhost}/${user}`));
    return isNew || (await ask(question, "Replace")) ? grant(user, vhost, entries) : undefined;
  });
  const actions = (/** @type {Permission} */ it) => [
    button("Change", async () => {
      const entries = await edit(
        path`permissions/${it.vhost}/${it.user}`,
        ["What may ", name(it.user), " do in ", name(it.vhost), "?"],
        "Replace",
        patternFields,
      );
      return entries && grant(it.user, it.vhost, entries);
    }),
    danger(
      "Revoke",
      ["Shut ", name(it.user), " out of ", name(it.vhost), ", and close its connections there?"],
      () => remove(path`permissions/${it.vhost}/${it.user}`, `Shut ${it.user} out of ${it.vhost}.`),
    ),
  ];
  /** @type {import("../tables.js").Column<Permission>[]} */
  const columns = [
    { title: "User", sort: "user", cell: (it) => name(it.user) },
    { title: "Virtual host", isKey: true, sort: "vhost", cell: (it) => name(it.vhost) },
    ...RIGHTS.map((right) => ({
      title: capital(right),
      cell: (/** @type {Permission} */ it) => (it[right] ? h("code", {}, it[right]) : "nothing"),
    })),
    { title: "", cell: actions },
  ];
  const about = hint(
    "Each is a regular expression for the names of queues and exchanges. .* allows all, and an empty one none.",
  );
  return section(
    "Permissions",
    foldout("Let a user into a virtual host", about, set),
    listing(view, "permissions", columns, "Nobody has any.", {
      search: ["Search permissions", "user,vhost"],
    }),
  );
}

/** @param {View} view */
export function users(view) {
  /** @type {HTMLSelectElement} */
  const vhost = h("select", {
    name: "vhost",
    required: true,
    change: () => (chosen = vhost.value),
  });
  // Whoever has just made a vhost wants to let users into that one.
  let chosen = view.vhost;
  view.live(async () => {
    /** @type {{ name: string }[]} */
    const all = await get("vhosts", { columns: "name" });
    show(vhost, options(all.map((it) => it.name)));
    vhost.value = chosen;
  });
  return [
    title("Users and virtual hosts"),
    userSection(view),
    vhostSection(view, (created) => (chosen = created)),
    permissionSection(view, vhost),
  ];
}
