// The server's two public APIs, and the login that goes with every request.

const LOGIN = "login";
/** A server that hangs must not leave old figures standing, or a transaction's step unrepeated. */
const TIMEOUT_MS = 15_000;
/** What the two APIs call a wrong user, password or token. */
const BAD_LOGIN = ["not_authorized", "unauthorized"];
/** From a proxy, or from a server that is stopping, overloaded or without a leader. */
const UNSURE_STATUSES = [502, 503, 504];
/** Those of their codes which say that the request has not run. */
const NOT_RUN = ["overloaded", "no_leader"];

/** The server has said no, and changed nothing. */
export class Refusal extends Error {
  /** @param {string} message @param {number} status @param {Record<string, any>} fields */
  constructor(message, status, fields) {
    super(message);
    this.fields = fields;
    /** @type {string} */
    this.code = fields.code;
    this.isBadLogin = BAD_LOGIN.includes(this.code);
    this.isMissing = status === 404;
    this.isForbidden = [401, 403].includes(status) && !this.isBadLogin;
  }
}

/** There was no answer, so a change may or may not have been made. */
export class Silence extends Error {
  /** @param {boolean} mayHaveActed @param {string} [reason] */
  constructor(mayHaveActed, reason) {
    super(reason ? `The server is not available: ${reason}.` : "The server does not answer.");
    this.mayHaveActed = mayHaveActed;
  }
}

/** Keeps the digits of a number that JavaScript would round. @param {string} text @returns {any} */
export function parse(text) {
  /** @type {(key: string, value: unknown, context?: { source?: string }) => unknown} */
  const exact = (_, value, { source = "" } = {}) =>
    /^-?\d+$/.test(source) && !Number.isSafeInteger(value) ? JSON.rawJSON(source) : value;
  return JSON.parse(text, /\d{16}/.test(text) ? exact : undefined);
}

/** The value of the authorization header. It lasts as long as the tab. */
export const login = {
  get: () => sessionStorage.getItem(LOGIN),
  set: (/** @type {string} */ token) => sessionStorage.setItem(LOGIN, `Bearer ${token}`),
  forget: () => sessionStorage.removeItem(LOGIN),
};

/** Escapes each value as one part of a path. @param {TemplateStringsArray} parts @param {string[]} names */
export function path(parts, ...names) {
  // A browser would take these for steps between folders, and so reach something else.
  if (names.some((name) => name === "." || name === ".."))
    throw new Error("A browser cannot address the names . and ..");
  return String.raw({ raw: parts }, ...names.map(encodeURIComponent));
}

/** @param {string} method @param {string} url @param {BodyInit} [body] */
export async function request(method, url, body, authorization = login.get() ?? "") {
  const isChange = method !== "GET";
  const silent = () => Promise.reject(new Silence(isChange));
  // An import or a purge may rightly take longer.
  const isQuick = !isChange || url.startsWith("v1/") || url === "api/login";
  const response = await fetch(url, {
    method,
    headers: { authorization, "content-type": "application/json" },
    body,
    // Without credentials of its own, the browser shows no password prompt of its own.
    credentials: "omit",
    cache: "no-store",
    signal: isQuick ? AbortSignal.timeout(TIMEOUT_MS) : null,
  }).catch(silent);
  const [text, { status }] = [await response.text().catch(silent), response];
  if (response.ok) return text;
  const { error, reason, status: health } = JSON.parse(text.startsWith("{") ? text : "{}");
  // A health check that fails has answered.
  if (health === "failed") return text;
  const message = reason ?? error?.message ?? `status ${status}`;
  const refusal = new Refusal(message, status, error?.code ? error : { code: error });
  if (UNSURE_STATUSES.includes(status))
    throw new Silence(isChange && !NOT_RUN.includes(refusal.code), message);
  if (refusal.isBadLogin && authorization === login.get())
    dispatchEvent(new Event("login-refused"));
  throw refusal;
}

/**
 * The management API.
 * @param {string} method @param {string} url @param {unknown} [body] @returns {Promise<any>}
 */
export async function manage(method, url, body) {
  const text = body === undefined ? undefined : JSON.stringify(body);
  return parse((await request(method, `api/${url}`, text)) || "null");
}

/** @param {string} url @param {Record<string, string | number | boolean>} query @returns {Promise<any>} */
export function get(url, query = {}) {
  const pairs = Object.entries(query).map(([name, value]) => [name, String(value)]);
  return manage("GET", `${url}?${new URLSearchParams(pairs)}`);
}

/** `null` if there is no such thing. @param {string} url @returns {Promise<any>} */
export const find = (url) =>
  get(url).catch((error) => (error.isMissing ? null : Promise.reject(error)));

/** The JSON API. @param {string} name @param {Record<string, unknown>} body @returns {Promise<any>} */
export async function call(name, body) {
  return parse(await request("POST", `v1/${name}`, JSON.stringify(body)));
}
