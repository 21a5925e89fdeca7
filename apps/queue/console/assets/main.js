// Logging in and out.

import { ask, form, notice, tell } from "./actions.js";
import { login, manage } from "./api.js";
import { h } from "./dom.js";
import { brand, showFrame } from "./frame.js";
import { openRounds, rollBack } from "./round.js";
import { logIn, whenLoginEnds } from "./session.js";
import { input, name, some } from "./widgets.js";

/** Why the login form is back. */
const FAREWELL = "farewell";

async function logOut() {
  const rounds = openRounds();
  const names = some(rounds, (it) => name(it.transaction));
  const isCommitting = rounds.some((it) => it.unanswered?.verb === "commit");
  const question = [
    ["You have a round open in ", names, ". Logging out rolls that back."],
    isCommitting && " But a commit that has no answer yet is repeated first, and may land.",
  ];
  if (rounds.length > 0 && !(await ask(question, "Roll back and log out"))) return;
  const left = [
    (await Promise.allSettled(rounds.map(rollBack))).some((it) => it.status === "rejected") &&
      "A round could not be rolled back, and may stay open until it times out.",
    await manage("DELETE", "login").then(
      () => false,
      () => "This tab has forgotten your login, but the server could not be told to end it.",
    ),
  ];
  sessionStorage.clear();
  sessionStorage.setItem(FAREWELL, left.filter(Boolean).join(" "));
  // The next user starts at the beginning.
  history.replaceState(null, "", location.pathname);
  location.reload();
}

function showLogin() {
  const fields = [
    input("User", "user", { required: true, autofocus: true, autocomplete: "username" }),
    input("Password", "password", {
      type: "password",
      required: true,
      autocomplete: "current-password",
    }),
  ];
  const enter = form("Log in", fields, async ({ text }) => {
    await logIn(text("user"), text("password"));
    showFrame(logOut);
  });
  document.body.replaceChildren(h("main", { class: "login" }, h("h1", {}, brand()), enter), notice);
  const farewell = sessionStorage.getItem(FAREWELL);
  sessionStorage.removeItem(FAREWELL);
  if (farewell) tell(farewell, "error");
}

// The address and any open rounds stay, for the same user to go on with.
whenLoginEnds(() => {
  const rounds = openRounds().length > 0 ? " Log in again to go on with your open round." : "";
  login.forget();
  sessionStorage.setItem(
    FAREWELL,
    `The server no longer accepts your login. It has expired, the server has restarted or failed over, or your account has changed.${rounds}`,
  );
  location.reload();
});

if (login.get()) showFrame(logOut);
else showLogin();
