// Buttons and forms that change something, the questions before that, and the notice afterwards.

import { Silence, get } from "./api.js";
import { h } from "./dom.js";
import { refresh } from "./live.js";
import { checkbox, warning } from "./widgets.js";

/** @import { Attributes, Children } from "./dom.js" */

/** What it returns is shown as its outcome. @typedef {() => Promise<string | void> | string | void} Action */
/** @typedef {{ text(name: string): string, all(name: string): string[], element: HTMLFormElement }} Entries */

/** An action often ends before the second half of a double press. */
const PAUSE_MS = 400;
const DONE_MS = 6000;

// The second half of a double click may also land on a button that the first has brought there.
addEventListener(
  "click",
  (event) => {
    const control = event.target instanceof Element && event.target.closest("button");
    if (event.detail < 2 || !control || control.matches(".harmless")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

// A key that is held down repeats.
addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof HTMLTextAreaElement;
  if (event.repeat && event.key === "Enter" && !isTyping) event.preventDefault();
});

/** The address at which the latest action began. */
let actedAt = "";

export const notice = h("div", { class: "notice", role: "status" });

/** Moves the notice to the other edge of the window if it covers what has the focus. */
function makeWay() {
  const focused = document.activeElement;
  if (!focused?.matches("a, button, input, select, summary, textarea") || notice.contains(focused))
    return;
  const [a, b] = [notice.getBoundingClientRect(), focused.getBoundingClientRect()];
  if (a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom)
    notice.classList.toggle("above");
}
addEventListener("focusin", makeWay);
addEventListener("scrollend", makeWay);
addEventListener("hashchange", () => notice.querySelector(".error")?.remove());

/** @param {Children} text @param {"done" | "error"} kind */
export function tell(text, kind) {
  const dismiss = h(
    "button",
    { type: "button", "aria-label": "Dismiss", click: () => notice.replaceChildren() },
    "×",
  );
  const role = kind === "error" && "alert";
  const line = h("p", { class: kind, role }, h("span", {}, text), dismiss);
  notice.classList.remove("above");
  notice.replaceChildren(line);
  makeWay();
  if (kind === "done") setTimeout(() => line.remove(), DONE_MS);
}

/** @param {Element} control @param {Action} action */
async function act(control, action) {
  if (control.hasAttribute("aria-busy")) return;
  const [place, title] = [location.hash, document.querySelector("h1")?.textContent];
  actedAt = place;
  // Not `disabled`, which would take the focus away.
  const marks = ["aria-busy", "aria-disabled"];
  marks.forEach((mark) => control.setAttribute(mark, "true"));
  notice.replaceChildren();
  let outcome;
  try {
    outcome = await action();
    if (outcome) tell(outcome, "done");
  } catch (error) {
    const origin = location.hash !== place && `${control.textContent}, on the page ${title}: `;
    const doubt = error instanceof Silence && error.mayHaveActed;
    const text = error instanceof Error ? error.message : String(error);
    tell([origin, text, doubt && " This may or may not have taken effect."], "error");
  }
  refresh();
  setTimeout(() => marks.forEach((mark) => control.removeAttribute(mark)), outcome ? PAUSE_MS : 0);
}

/** @param {string} label @param {Action} action @param {Attributes} attributes */
export function button(label, action, attributes = {}) {
  const click = (/** @type {Event} */ event) =>
    act(/** @type {Element} */ (event.currentTarget), action);
  return h("button", { type: "button", "data-key": label, click, ...attributes }, label);
}

/**
 * A button that only changes what is shown, and so may be clicked in quick succession.
 * @param {string} label @param {(() => void) | false} change
 */
export function harmless(label, change) {
  const click = () => change && (change(), refresh());
  const attributes = { "data-key": label, "aria-disabled": !change && "true", click };
  return h("button", { type: "button", class: "harmless", ...attributes }, label);
}

/** @param {HTMLFormElement} element @returns {Entries} */
function entriesOf(element) {
  const data = new FormData(element);
  const all = (/** @type {string} */ name) => data.getAll(name).map(String);
  return { text: (name) => all(name)[0] ?? "", all, element };
}

/** @param {string} label @param {Children} fields @param {(entries: Entries) => ReturnType<Action>} action */
export function form(label, fields, action) {
  const control = h("button", { class: "primary" }, label);
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    const entries = entriesOf(element);
    return act(control, () => action(entries));
  };
  const element = h("form", { class: "row", "aria-label": label, submit }, fields, control);
  return element;
}

/**
 * Gives what was entered in `fields` if the user agrees. Leaving the page is a no.
 * @param {Children} question @param {string} verb @param {Children} [fields]
 * @returns {Promise<Entries | undefined>}
 */
export async function ask(question, verb, fields) {
  // The page may have been left while the question's facts were fetched.
  if (location.hash !== actedAt) return undefined;
  /** @returns {void} */
  const cancel = () => dialog.close();
  const choices = [
    h("button", { type: "button", click: cancel }, "Cancel"),
    h("button", { value: "yes", class: "danger" }, verb),
  ];
  const answer = h(
    "form",
    { method: "dialog", class: "row" },
    fields,
    h("div", { class: "row end wide" }, choices),
  );
  const dialog = h(
    "dialog",
    { "aria-label": verb, "aria-describedby": "question" },
    h("div", { id: "question" }, question),
    answer,
  );
  document.body.append(dialog);
  dialog.showModal();
  // Enter alone must not agree.
  if (!answer.querySelector("[required]")) choices[0].focus();
  addEventListener("hashchange", cancel);
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      removeEventListener("hashchange", cancel);
      dialog.remove();
      resolve(dialog.returnValue === "yes" ? entriesOf(answer) : undefined);
    });
  });
}

/**
 * Like `ask`, for a change to what is at `url`. Storing the answer would bring back a thing that was
 * deleted while the question was open, or undo another's change, so it throws then.
 * @template T @param {string} url @param {Children} question @param {string} verb @param {(now: T) => Children} fields
 */
export async function edit(url, question, verb, fields) {
  const before = await get(url);
  const entries = await ask(question, verb, fields(before));
  if (entries && JSON.stringify(await get(url)) !== JSON.stringify(before))
    throw new Error("Somebody has changed it meanwhile, so nothing was stored. Look again.");
  return entries;
}

/** A button that asks first. @param {string} label @param {Children} question @param {Action} action */
export function danger(label, question, action) {
  const confirm = async () => ((await ask(question, label)) ? action() : undefined);
  return button(label, confirm, { class: "danger" });
}

/**
 * What would be lost: a question, and counts by name, each with its consequence if it is not 0.
 * @typedef {{ question: Children, counts: Record<string, [count: number, consequence?: Children]> }} Stakes
 */

/**
 * Like `danger`, where what would be lost can grow while the question is open. It then asks again.
 * @param {string} label @param {() => Promise<Stakes>} assess
 * @param {(isStillNone: (count: string) => boolean) => ReturnType<Action>} action
 * Is told which counts it can have the server check once more, in the same step.
 */
export function destroy(label, assess, action) {
  const confirm = async () => {
    const place = location.hash;
    let [stakes, hasGrown] = [await assess(), false];
    while (location.hash === place) {
      const { question, counts } = stakes;
      const lines = Object.values(counts).filter(([count, text]) => count > 0 && text);
      const answer = await ask(
        [
          hasGrown && warning("More has arrived since you were asked. Look again."),
          h("p", {}, question),
          lines.length > 0 &&
            h(
              "ul",
              {},
              lines.map(([, text]) => h("li", {}, text)),
            ),
        ],
        label,
        hasGrown && checkbox("Go ahead even if more arrives", { name: "anyway" }),
      );
      if (!answer) break;
      if (answer.text("anyway")) return action(() => false);
      stakes = await assess();
      hasGrown = Object.entries(stakes.counts).some(([key, [count]]) => count > counts[key][0]);
      if (!hasGrown) return action((key) => counts[key][0] === 0);
    }
    return undefined;
  };
  return button(label, confirm, { class: "danger" });
}
