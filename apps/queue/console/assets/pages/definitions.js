// Exporting and importing RabbitMQ's definitions file.

import { ask, button, form } from "../actions.js";
import { request } from "../api.js";
import { h, show } from "../dom.js";
import { counted } from "../format.js";
import { field, finding, findings, hint, section, title } from "../widgets.js";

/** @typedef {{ accepted: number, problems: string[], notices: string[], is_blocked: boolean }} Findings */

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

/** A browser refuses to read a file that has changed since it was chosen. @param {HTMLInputElement} picker */
async function read(picker) {
  const file = /** @type {FileList} */ (picker.files)[0];
  return file.arrayBuffer().catch(() => {
    picker.value = "";
    throw new Error(`${file.name} has changed or moved since you chose it. Choose it again.`);
  });
}

export function definitions() {
  const listed = h("div");
  const picker = h("input", {
    type: "file",
    accept: ".json,application/json",
    required: true,
    change: () => show(listed),
  });
  const upload = form("Import", field("Definitions file", picker), async () => {
    show(listed);
    // What is imported is then what was checked.
    const file = await read(picker);
    /** @param {string} query @returns {Promise<Findings>} */
    const send = async (query) =>
      JSON.parse(await request("POST", `api/definitions?report=true&${query}`, file));
    const { accepted, problems, notices, is_blocked } = await send("dry_run=true");
    const items = () => problems.map((problem) => finding("warning", problem));
    show(
      listed,
      findings(
        items(),
        notices.map((notice) => finding("note", notice)),
      ),
    );
    const isWhole = problems.length === 0;
    if (is_blocked) throw new Error("Nothing was imported. Mend what cannot be skipped.");
    if (accepted === 0) {
      const why = isWhole
        ? "the file defines nothing"
        : "all that the file defines is listed below";
      throw new Error(`Nothing was imported, as ${why}.`);
    }
    const question = [
      !isWhole && [
        h("p", {}, `${counted(problems.length, "thing")} cannot be imported:`),
        findings(items()),
      ],
      h(
        "p",
        {},
        `${counted(accepted, "thing")} can be imported. Users, permissions and policies of the same name are replaced.`,
      ),
    ];
    if (!(await ask(question, isWhole ? "Import" : "Import the rest"))) return undefined;
    const count = counted((await send(`skip_unsupported=${!isWhole}`)).accepted, "thing");
    return isWhole ? `Imported all of it: ${count}.` : `Imported all but what is listed: ${count}.`;
  });
  const about =
    "Users with their password hashes, virtual hosts, permissions, policies, exchanges, queues and bindings, but no messages. The format is RabbitMQ's.";
  return [
    title("Definitions"),
    hint(about),
    section("Export", button("Download definitions.json", download)),
    section(
      "Import",
      hint("The file is checked first, and nothing changes until you agree."),
      upload,
      listed,
    ),
  ];
}
