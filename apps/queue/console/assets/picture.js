// A picture of exchanges, bindings and queues, with a route lit up.

import { h, svg } from "./dom.js";
import { address, legible } from "./widgets.js";

const [BOX_WIDTH, BOX_HEIGHT, COLUMN, ROW, MARGIN] = [170, 40, 360, 52, 20];

/** A place in the tree, with the bindings that lead to it. @typedef {{ kind: string, name: string, x: number, y: number, parent?: Box, bindings: Binding[] }} Box */

/** @param {Hop} hop */
export const ends = (hop) => JSON.stringify([hop.source, hop.destination_type, hop.destination]);

/** @param {string} text @param {number} most */
const clip = (text, most) => {
  // Letters outside Latin and its neighbours are about twice as wide.
  let width = 0;
  const kept = [...text].filter((letter) => (width += letter > "\u2e7f" ? 2 : 1) <= most).join("");
  return kept === text ? text : `${kept}…`;
};

/**
 * Draws each route as a branch of a tree, so that no lines cross. A queue appears once for each exchange
 * that it is bound to, and what follows an exchange only the first time.
 * @param {Binding[]} bindings @param {string[]} lone Exchanges without any.
 */
export function layOut(bindings, lone) {
  const unplaced = Map.groupBy(bindings, (it) => it.source);
  /** @type {Box[]} */
  const boxes = [];
  let rows = 0;
  /** @param {Box} box */
  const place = (box) => {
    const onward = (box.kind === "exchange" && unplaced.get(box.name)) || [];
    if (box.kind === "exchange") unplaced.delete(box.name);
    const children = [...Map.groupBy(onward, ends).values()].map((alike) =>
      place({
        kind: alike[0].destination_type,
        name: alike[0].destination,
        x: box.x + COLUMN,
        y: 0,
        parent: box,
        bindings: alike,
      }),
    );
    box.y =
      children.length > 0 ? (children[0].y + children[children.length - 1].y) / 2 : ROW * rows++;
    boxes.push(box);
    return box;
  };
  const isFed = (/** @type {string} */ name) =>
    bindings.some((it) => it.destination_type === "exchange" && it.destination === name);
  const sources = [...unplaced.keys()];
  for (const name of [...sources.filter((it) => !isFed(it)), ...sources]) {
    if (unplaced.has(name)) place({ kind: "exchange", name, x: 0, y: 0, bindings: [] });
  }
  lone.forEach((name) => place({ kind: "exchange", name, x: 0, y: 0, bindings: [] }));
  return boxes;
}

/** @param {Box} from @param {Box} to @param {Binding[] | undefined} matched Those that light it, if it is lit. */
function arrow(from, to, matched) {
  const [x, y, toY] = [from.x + BOX_WIDTH, from.y + BOX_HEIGHT / 2, to.y + BOX_HEIGHT / 2];
  // An alternate exchange is reached by no binding.
  const labels = (matched?.length ? matched : to.bindings).map((it) =>
    Object.keys(it.arguments).length > 0 ? JSON.stringify(it.arguments) : it.routing_key,
  );
  const text = labels.filter(Boolean).map(legible).join(", ");
  return svg(
    "g",
    { class: matched ? "edge lit" : "edge" },
    svg("title", {}, text),
    svg("path", {
      d: `M${x},${y} C${x + 35},${y} ${x + 10},${toY} ${x + 45},${toY} H${to.x} l-6,-4 m6,4 l-6,4`,
    }),
    svg("text", { x: to.x - 10, y: toY - 6, "text-anchor": "end" }, clip(text, 19)),
  );
}

/** @param {string} vhost @param {Box[]} boxes @param {Exchange[]} exchanges @param {Reached} [reached] */
export function picture(vhost, boxes, exchanges, reached) {
  const taken = new Set(reached?.hops.map(ends));
  const matched = Map.groupBy(reached?.bindings ?? [], ends);
  const isReached = (/** @type {Box} */ at) => !!at.parent && taken.has(ends(at.bindings[0]));
  const isLit = (/** @type {Box} */ at) =>
    isReached(at) || boxes.some((it) => it.parent === at && isReached(it));
  const nodes = boxes.map((at) => {
    const isQueue = at.kind === "queue";
    const type = exchanges.find((it) => it.name === at.name)?.type ?? "missing";
    return svg(
      "a",
      {
        class: isLit(at) ? "box lit" : "box",
        href: address(`${at.kind}s`, vhost, at.name),
        "data-key": at.name,
      },
      svg("title", {}, legible(at.name)),
      svg("rect", { x: at.x, y: at.y, width: BOX_WIDTH, height: BOX_HEIGHT, rx: isQueue ? 4 : 14 }),
      svg("text", { x: at.x + 12, y: at.y + 17 }, clip(legible(at.name), 19)),
      svg(
        "text",
        { x: at.x + 12, y: at.y + 32, class: "kind" },
        isQueue ? "queue" : `${type.replace("x-delayed-message", "delayed")} exchange`,
      ),
    );
  });
  const arrows = boxes.map(
    (at) =>
      at.parent &&
      arrow(at.parent, at, isReached(at) ? (matched.get(ends(at.bindings[0])) ?? []) : undefined),
  );
  const width = Math.max(...boxes.map((it) => it.x)) + BOX_WIDTH + 2 * MARGIN;
  const height = Math.max(...boxes.map((it) => it.y)) + BOX_HEIGHT + 2 * MARGIN;
  const viewBox = `${-MARGIN} ${-MARGIN} ${width} ${height}`;
  return h(
    "div",
    { class: "scroll" },
    svg("svg", { class: "picture", width, height, viewBox }, arrows, nodes),
  );
}
