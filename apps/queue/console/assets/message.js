// A message, with its body as text, JSON or hex.

import { h } from "./dom.js";
import { bytes } from "./format.js";
import { foldout, hint, name } from "./widgets.js";

/** @import { Children } from "./dom.js" */
/** @typedef {"Auto" | "Text" | "JSON" | "Hex"} Form */

/** @param {string} base64 */
export const decode = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));

/** @param {Uint8Array} content */
export const encode = (content) => btoa(String.fromCharCode(...content));

/** @param {Uint8Array} content */
function hex(content) {
  const lines = [];
  for (let offset = 0; offset < content.length; offset += 16) {
    const row = [...content.subarray(offset, offset + 16)];
    const digits = row.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
    const letters = row
      .map((byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : "."))
      .join("");
    lines.push(`${offset.toString(16).padStart(6, "0")}  ${digits.padEnd(47)}  ${letters}`);
  }
  return lines.join("\n");
}

/** Goes token by token, as parsing and printing the whole would round large numbers, and it may be cut. @param {string} json */
function indent(json) {
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.min(depth, 20))}`;
  return json.replace(/("(?:[^"\\]|\\.)*")|".*|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token, string) => {
    if (token === "{" || token === "[") return (depth++, token + line());
    if (token === "}" || token === "]") return (depth--, line() + token);
    if (string) return JSON.stringify(JSON.parse(token));
    return token === "," ? token + line() : token === ":" ? ": " : token.trim();
  });
}

/** @param {Uint8Array} content @param {Form} form @param {boolean} isCut */
function body(content, form, isCut) {
  // As a stream, so that a letter that is cut in two is left out.
  const text = new TextDecoder().decode(content, { stream: isCut });
  const isText = !text.includes("\ufffd");
  if (form === "Hex" || (form === "Auto" && !isText))
    return h("pre", { class: "hex" }, hex(content));
  const plain = h("pre", {}, text);
  if (form !== "JSON")
    return [plain, !isText && hint("Some of this is not text. Hex shows every byte.")];
  try {
    if (!(isCut && /^\s*[{["]/.test(text))) JSON.parse(text);
    return h("pre", {}, indent(text));
  } catch {
    return [plain, hint("This is not JSON, so it is shown as text.")];
  }
}

/**
 * @param {object} message
 * @param {string} message.payload The start of its body, or all, in base64.
 * @param {number} message.payload_bytes
 * @param {[string, unknown][]} message.details Its properties and headers.
 * @param {{ key: string | number, form: Form, facts: Children, actions?: Children }} shown
 */
export function card({ payload, payload_bytes, details }, { key, form, facts, actions }) {
  const content = decode(payload);
  const isCut = content.length < payload_bytes;
  const list = details.map(([key, value]) => [
    h("dt", {}, name(key)),
    h("dd", {}, JSON.stringify(value)),
  ]);
  return h(
    "article",
    { "data-key": key },
    h(
      "p",
      { class: "row" },
      facts,
      h("span", {}, bytes(payload_bytes)),
      h("span", { class: "actions" }, actions),
    ),
    body(content, form, isCut),
    isCut && hint(`Only the first ${bytes(content.length)} of ${bytes(payload_bytes)} are shown.`),
    list.length > 0 && foldout("Properties and headers", h("dl", { class: "pairs" }, list)),
  );
}
