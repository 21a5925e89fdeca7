// Builds the page. A string always becomes a text node, so no name or body is ever read as markup.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Child | { length: number; [index: number]: Children }} Children */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} Attributes */

/** @type {WeakMap<Node, Record<string, (event: Event) => unknown>>} */
const handlers = new WeakMap();

/** @param {Children[]} children @returns {(Node | string)[]} */
function flatten(children) {
  return children.flatMap((child) => {
    if (Array.isArray(child)) return flatten(child);
    if (child === false || child === null || child === undefined) return [];
    return [child instanceof Node ? child : String(child)];
  });
}

/**
 * An attribute whose value is a function listens for the event of that name.
 * @template {Element} E
 * @param {E} element @param {Attributes} attributes @param {Children[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      handlers.set(element, { ...handlers.get(element), [name]: value });
      element.addEventListener(name, (event) => handlers.get(element)?.[name](event));
    } else if (value !== false && value !== undefined) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  for (const child of flatten(children)) element.append(child);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} attributes @param {Children[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {Children[]} children */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** The rows in which the pointer has come to rest on a link or a button. @type {Element | null | undefined} */
let aimedAt;
addEventListener("pointermove", ({ target, pointerType }) => {
  if (pointerType === "touch") return;
  aimedAt = target instanceof Element ? target.closest("a, button")?.closest(".rows") : null;
});
for (const type of ["click", "keydown", "input"]) addEventListener(type, () => (aimedAt = null));

/**
 * Replaces what `parent` shows, and keeps the nodes that it can, so that the keyboard's focus and
 * selected text outlast a refresh. A node with a `data-key` only ever stands for that one thing.
 * @param {Element} parent @param {Children[]} children
 */
export function show(parent, ...children) {
  const focused = document.activeElement;
  adopt(parent, [...h("div", {}, children).childNodes]);
  if (!(focused instanceof HTMLElement || focused instanceof SVGElement)) return;
  if (focused === document.activeElement) return;
  if (!focused.isConnected) parent.setAttribute("tabindex", "-1");
  /** @type {HTMLElement} */ (focused.isConnected ? focused : parent).focus({
    preventScroll: true,
  });
}

/** What two nodes have in common if one can stand in for the other. @param {Node} node */
const likeness = (node) =>
  JSON.stringify([
    node.nodeName,
    Object.keys(handlers.get(node) ?? {}),
    node instanceof Element && node.getAttribute("data-key"),
  ]);

/** @param {Element} parent @param {ChildNode[]} wanted */
function adopt(parent, wanted) {
  const spare = Map.groupBy([...parent.childNodes].reverse(), likeness);
  const nodes = wanted.map((node) => {
    const old = spare.get(likeness(node))?.pop();
    if (old) update(old, node);
    return old ?? node;
  });
  const gone = [...spare.values()].flat();
  // Rows keep their places, or a click would land on another.
  if (parent === aimedAt)
    return gone.forEach((row) => /** @type {Element} */ (row).classList.add("gone"));
  gone.forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {ChildNode} old @param {ChildNode} node */
function update(old, node) {
  if (!(old instanceof Element && node instanceof Element)) {
    if (old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
    return;
  }
  // These come from what the user did, and a refresh leaves them alone.
  const own = old.hasAttribute("aria-busy") ? ["aria-busy", "aria-disabled"] : ["open"];
  for (const { name } of [...old.attributes])
    if (!node.hasAttribute(name) && !own.includes(name)) old.removeAttribute(name);
  for (const { name, value } of node.attributes)
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  handlers.set(old, handlers.get(node) ?? {});
  adopt(old, [...node.childNodes]);
}
