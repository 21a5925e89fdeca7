// The nodes of a cluster, and how many more may fail.

import { danger } from "../actions.js";
import { get, manage, path } from "../api.js";
import { h, show } from "../dom.js";
import { bytes, counted, duration, number } from "../format.js";
import { has } from "../session.js";
import { table } from "../tables.js";
import { figures, finding, findings, name, title } from "../widgets.js";

/** @param {ClusterNode} node */
function state({ reachable, damaged, disk_free_alarm, copying }) {
  const fault = !reachable ? "unreachable" : damaged ? "damaged" : disk_free_alarm && "disk full";
  if (fault) return h("b", { class: "bad" }, fault);
  return copying ? `copying file ${copying.files_done + 1} of ${copying.files}` : "reachable";
}

/** @param {ClusterNode} it */
const removal = (it) =>
  danger(
    "Remove",
    [
      "Remove ",
      name(it.node),
      " from the cluster? It stops, and no longer has a vote or a copy of new data.",
    ],
    () => manage("DELETE", path`cluster/nodes/${it.node}`).then(() => `Removed ${it.node}.`),
  );

/** @type {import("../tables.js").Column<ClusterNode>[]} */
const COLUMNS = [
  { title: "Node", cell: (it) => name(it.node) },
  { title: "Role", cell: (it) => it.role },
  { title: "State", cell: state },
  {
    title: "Entries behind",
    isNumber: true,
    cell: (it) => (it.lag === null ? "–" : number(it.lag)),
  },
  {
    title: "Free disk",
    isNumber: true,
    cell: (it) => (it.disk_free === null ? "–" : bytes(it.disk_free)),
  },
  { title: "Up for", isNumber: true, cell: (it) => duration(it.uptime) },
  { title: "Version", cell: (it) => it.version ?? "–" },
  { title: "", cell: (it) => has("administrator") && it.role !== "leader" && removal(it) },
];

/** @param {View} view */
export function cluster(view) {
  const output = h("div");
  view.live(async () => {
    /** @type {Cluster} */
    const { leader, term, tolerates, alarms, nodes } = await get("cluster");
    const margin = `The cluster can lose ${counted(tolerates, "node")} and go on.`;
    const verdict = findings(
      alarms.map((text) => finding("alarm", `Alarm: ${text}.`)),
      tolerates > 0 && finding("calm", margin),
    );
    show(
      output,
      h("div", { class: "verdict" }, verdict),
      figures([
        ["Leader", leader ? name(leader) : "none"],
        ["Term", number(term)],
        ["Reachable", `${nodes.filter((it) => it.reachable).length} of ${nodes.length}`],
      ]),
      table(COLUMNS, nodes, "There are no nodes."),
    );
  });
  return [title("Cluster"), output];
}
