// The parts that pages are made of.

import { parse } from "./api.js";
import { h } from "./dom.js";
import { number } from "./format.js";

/** @import { Attributes, Children } from "./dom.js" */

const LINKS_MAX = 20;
export const JSON_EXAMPLE = '{"name": "value"}';

/** @param {string} label @param {HTMLElement} control */
export function field(label, control) {
  control.setAttribute("aria-label", label);
  return h("label", { class: control instanceof HTMLTextAreaElement && "wide" }, label, control);
}

/** @param {string} label @param {string} name @param {Attributes} attributes */
export const input = (label, name, attributes = {}) =>
  field(label, h("input", { name, autocomplete: "off", ...attributes }));

/** @param {string} label @param {Attributes} attributes */
export const checkbox = (label, attributes) =>
  h("label", { class: "choice" }, h("input", { type: "checkbox", ...attributes }), label);

/** @param {string[]} values @param {string} [chosen] */
export const options = (values, chosen) =>
  values.map((value) =>
    h("option", { value, "data-key": value, selected: value === chosen }, legible(value)),
  );

/** @param {string} label @param {string} name @param {string[]} values @param {string} [chosen] */
export const select = (label, name, values, chosen) =>
  field(label, h("select", { name }, options(values, chosen)));

/** An object typed into a field, or an empty one. @param {string} text @param {string} label @returns {Record<string, unknown>} */
export function typedObject(text, label) {
  let fault = "";
  try {
    if (/^\s*(\{|$)/.test(text)) return parse(text.trim() || "{}");
  } catch (error) {
    fault = ` ${/** @type {Error} */ (error).message}.`;
  }
  throw new Error(`${label} must be JSON, such as ${JSON_EXAMPLE}.${fault}`);
}

/**
 * The arguments that were typed, with those that a form's other fields stand for. Neither overrides.
 * @param {string} text @param {Record<string, unknown>} chosen
 */
export function typedArguments(text, chosen) {
  const typed = typedObject(text, "Arguments");
  const clash = Object.keys(chosen).find((key) => key in typed && typed[key] !== chosen[key]);
  if (clash === undefined) return { ...typed, ...chosen };
  const [one, other] = [typed, chosen].map((it) => JSON.stringify(it[clash]));
  throw new Error(
    `Arguments set ${clash} to ${one}, and the form to ${other}. Change one of them.`,
  );
}

/** A page's heading, with what can be done to its subject. @param {Children} text @param {Children[]} actions */
export const title = (text, ...actions) =>
  h("div", { class: "title" }, h("h1", {}, text), h("div", { class: "row" }, actions));

/** @param {Children} heading @param {Children[]} children */
export const section = (heading, ...children) => h("section", {}, h("h2", {}, heading), children);

/** @param {string} summary @param {Children[]} children */
export const foldout = (summary, ...children) =>
  h("details", {}, h("summary", {}, summary), children);

/** @param {Children[]} children */
export const hint = (...children) => h("p", { class: "hint" }, children);

/** @param {Children[]} children */
export const empty = (...children) => h("p", { class: "empty" }, children);

/** @param {Children[]} children */
export const warning = (...children) => h("p", { class: "warning callout" }, children);

/** A client may send any value where text is expected. @param {unknown} value */
export const asText = (value) =>
  typeof value === "string" ? value : JSON.stringify(value ?? null);

/** @param {Children} text */
export const tag = (text) => h("span", { class: "tag" }, text);

/** @param {(string | false | null)[]} texts @param {Record<string, unknown>} settings */
export const tags = (texts, settings = {}) =>
  h(
    "p",
    { class: "row" },
    texts.map((text) => text && tag(text)),
    Object.entries(settings).map(([key, value]) => tag(`${key}: ${JSON.stringify(value)}`)),
  );

/** @param {"calm" | "warning" | "alarm" | "note"} tone @param {Children[]} children */
export const finding = (tone, ...children) => h("li", { class: `${tone} callout` }, children);

/** @param {Children[]} items */
export const findings = (...items) => h("ul", { class: "findings" }, items);

/** Spells out what cannot be seen, so that two names do not look the same. @param {string} text */
export const legible = (text) =>
  text
    .replace(/^ +| +$/g, (spaces) => "␣".repeat(spaces.length))
    .replace(
      /[\p{Cc}\p{Bidi_Control}\u200b\ufeff]/gu,
      (letter) => `\\u${letter.charCodeAt(0).toString(16).padStart(4, "0")}`,
    );

/** A name that a user chose, which cannot reorder the text around it. @param {string} text */
export const name = (text) => h("bdi", { class: "name" }, legible(text));

/** @param {string} page @param {string} vhost @param {string} [item] */
export function address(page, vhost, item) {
  const parts = [page, vhost, item].filter((part) => part !== undefined);
  return `#${parts.map(encodeURIComponent).join("/")}`;
}

/** @param {string} page @param {string} vhost @param {string} item */
export const link = (page, vhost, item) =>
  h("a", { href: address(page, vhost, item), "data-key": item }, name(item));

/** The first of them, with commas. @template T @param {T[]} items @param {(item: T) => Children} shown */
export const some = (items, shown) =>
  items.length === 0
    ? "–"
    : [
        items.slice(0, LINKS_MAX).map((item, index) => [index > 0 && ", ", shown(item)]),
        items.length > LINKS_MAX && ` and ${number(items.length - LINKS_MAX)} more`,
      ];

/** @param {string} vhost @param {string[]} queues */
export const queueLinks = (vhost, queues) => some(queues, (it) => link("queues", vhost, it));

/** @param {[string, Children][]} pairs */
export const figures = (pairs) =>
  h(
    "dl",
    { class: "figures" },
    pairs.map(([term, value]) => h("div", {}, h("dt", {}, term), h("dd", {}, value))),
  );
