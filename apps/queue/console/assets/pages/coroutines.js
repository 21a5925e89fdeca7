// What the server's coroutines are doing, with those that do the same thing counted together.

import { harmless } from "../actions.js";
import { get } from "../api.js";
import { h, show } from "../dom.js";
import { counted, number } from "../format.js";
import { table } from "../tables.js";
import { finding, findings, hint, title } from "../widgets.js";

/** @param {View} view */
export function coroutines(view) {
  const output = h("div");
  // A dump stops each thread for a moment, so it is taken only when asked for.
  let isWanted = true;
  view.live(async () => {
    if (!isWanted) return;
    /** @type {{ coroutines: Coroutine[], stuck_threads: number[] }} */
    const dump = await get("coroutines");
    isWanted = false;
    const groups = Map.groupBy(dump.coroutines, (it) =>
      JSON.stringify([it.name ?? it.spawned_at, it.thread, it.state, it.waits_at]),
    );
    const place = (/** @type {string} */ source) =>
      h("code", { title: source }, source.split("/").slice(-4).join("/"));
    /** @type {import("../tables.js").Column<Coroutine[]>[]} */
    const columns = [
      { title: "Count", isNumber: true, cell: (group) => number(group.length) },
      { title: "Name", cell: ([it]) => it.name ?? place(it.spawned_at) },
      { title: "Thread", isNumber: true, cell: ([it]) => it.thread },
      { title: "State", cell: ([it]) => (it.waits_for ? `waits for ${it.waits_for}` : it.state) },
      { title: "Where", cell: ([it]) => it.waits_at && place(it.waits_at) },
    ];
    const stuck = dump.stuck_threads.map((thread) =>
      finding(
        "alarm",
        `Thread ${thread} is stuck: the coroutine that is running there does not let go.`,
      ),
    );
    const rows = [...groups.values()].sort((one, other) => other.length - one.length);
    const taken = `${counted(dump.coroutines.length, "coroutine")} at ${new Date().toLocaleTimeString()}.`;
    show(output, hint(taken), findings(stuck), table(columns, rows, "There are none."));
  });
  return [
    title(
      "Coroutines",
      harmless("Reload", () => (isWanted = true)),
    ),
    output,
  ];
}
