// Who is logged in, and what they may do. The server decides that; this only keeps pages from offering
// what it would refuse.

import { get, login, request } from "./api.js";
import { encode } from "./message.js";

/** @typedef {"configure" | "write" | "read"} Right */

/** The tags that include each of these. */
const HOLDERS = {
  policymaker: ["policymaker", "administrator"],
  monitoring: ["monitoring", "administrator"],
  administrator: ["administrator"],
};

/** @type {{ name: string, tags: string[], permissions: Permission[] }} */
export const me = { name: "", tags: [], permissions: [] };

let isRenewing = false;

/** Tells whether anything has changed. */
export async function loadMe() {
  const before = JSON.stringify(me);
  return JSON.stringify(Object.assign(me, await get("login"))) !== before;
}

/** The password is traded for a token, and not kept. @param {string} user @param {string} password */
export async function logIn(user, password) {
  const bytes = new TextEncoder().encode(`${user}:${password}`);
  const basic = `Basic ${encode(bytes)}`;
  const reply = await request("POST", "api/login", undefined, basic).catch((error) => {
    if (error.isForbidden)
      throw new Error(`The user ${user} has no tag, such as management, that opens the console.`);
    const note = user === "guest" ? " guest works only on the server's own machine." : "";
    throw new Error(error.isBadLogin ? `The user or the password is wrong.${note}` : error.message);
  });
  login.set(JSON.parse(reply).token);
}

/** A new password ends the user's tokens. @param {() => Promise<void>} change @param {string} password */
export async function changeOwnPassword(change, password) {
  isRenewing = true;
  try {
    await change();
    await logIn(me.name, password);
  } finally {
    isRenewing = false;
  }
}

/** @param {() => void} leave */
export const whenLoginEnds = (leave) =>
  addEventListener("login-refused", () => isRenewing || leave());

/** @param {keyof typeof HOLDERS} tag */
export const has = (tag) => me.tags.some((own) => HOLDERS[tag].includes(own));

/** @param {string} vhost */
export const grantIn = (vhost) => me.permissions.find((it) => it.vhost === vhost);

/** A pattern that only the server can read is taken to match. @param {string} pattern @param {string} name */
function matches(pattern, name) {
  try {
    return /\[\[:|\\[ApPQzZ]/.test(pattern) || new RegExp(pattern).test(name);
  } catch {
    return true;
  }
}

/** Without a name, whether it holds for any. @param {string} vhost @param {Right} right @param {string} [name] */
export function may(vhost, right, name) {
  const pattern = grantIn(vhost)?.[right] ?? "";
  return !["", "^$"].includes(pattern) && (name === undefined || matches(pattern, name));
}

/** @param {string} vhost @param {string} queue */
export const mayPush = (vhost, queue) =>
  may(vhost, "write", queue) || may(vhost, "write", "amq.default");
