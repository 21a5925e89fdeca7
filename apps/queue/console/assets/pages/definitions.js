// Exporting and importing RabbitMQ's definitions file.

import { request } from "../api.js";
import { h, show } from "../dom.js";
import { counted } from "../format.js";
import { ask, button, field, form, section } from "../widgets.js";

/** @typedef {{ problems: string[], notices: string[], is_blocked: boolean }} Findings */

async function download() {
  // As text, since parsing it would round large numbers.
  const text = await request("GET", "api/definitions");
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  h("a", { href, download: "definitions.json" }).click();
  URL.revokeObjectURL(href);
  const users = JSON.parse(text).users_needing_new_password_on_rabbitmq.join(", ");
  const caveat = users && ` RabbitMQ cannot check the passwords of ${users}; set them again there.`;
  return `Keep the file private, as it holds password hashes.${caveat}`;
}

export function definitions() {
  const [picker, listed] = [
    h("input", { type: "file", accept: ".json,application/json", required: true }),
    h("ul", { class: "findings" }),
  ];
  const upload = form("Import", field("Definitions file", picker), async () => {
    /** @param {string} query @returns {Promise<Findings>} */
    const send = async (query) =>
      JSON.parse((await request("POST", `api/definitions?${query}`, picker.files?.[0])) || "{}");
    const { problems, notices, is_blocked } = await send("dry_run=true");
    const items = () => problems.map((problem) => h("li", { class: "warning" }, problem));
    show(listed, [...items(), ...notices.map((notice) => h("li", {}, notice))]);
    if (is_blocked) throw new Error("Nothing was imported. Mend what cannot be skipped.");
    const effect = "Users, permissions and policies of the same name are replaced.";
    const question =
      problems.length === 0
        ? `All of it can be imported. ${effect}`
        : [
            h("p", {}, `${counted(problems.length, "thing")} cannot be imported:`),
            h("ul", { class: "findings" }, items()),
            h("p", {}, effect),
          ];
    if (!(await ask(question, problems.length === 0 ? "Import" : "Import the rest")))
      return undefined;
    await send(`skip_unsupported=${problems.length > 0}`);
    return problems.length === 0 ? "Imported all of it." : "Imported all but what is listed.";
  });
  const about =
    "Users with their password hashes, virtual hosts, permissions, policies, exchanges, queues and bindings, but no messages. The format is RabbitMQ's.";
  return [
    h("h1", {}, "Definitions"),
    h("p", { class: "hint" }, about),
    section("Export", button("Download definitions.json", download)),
    section(
      "Import",
      h("p", { class: "hint" }, "The file is checked first, and nothing changes until you agree."),
      upload,
      listed,
    ),
  ];
}
