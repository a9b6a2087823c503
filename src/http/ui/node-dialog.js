// One node: what it is, its jobs, and what has been done to it.

import { openView } from "./address.js";
import { get, orRefusal } from "./api.js";
import { followParameter } from "./detail.js";
import { el, facts, link, render } from "./dom.js";
import { count, gres, number, size, time } from "./format.js";
import { JOB_COLUMNS, withRoundedTimes } from "./job-table.js";
import { actionButton } from "./node-actions.js";
import { IN_SERVICE, badge } from "./states.js";
import { FIRST_ROWS, showTable } from "./table.js";

/** @import { ClusterNode, Group, Jobs, Loader } from "./types.js" */

const { id, name, user, state, cpus, elapsed } = JOB_COLUMNS;
const COLUMNS = [id, name, user, state, cpus, elapsed];

const openNode = followParameter("node", (node) => ({ title: node, history: { nodes: node } }));

/** @type {Loader} */
export async function loadNodeDialog(context) {
  const { signedIn, mayOperate } = context;
  const detail = openNode();
  if (detail === null) return () => {};

  const jobQuery = { nodes: detail.name, state: "running,suspended" };

  /** @type {[ClusterNode | string, Jobs | string]} */
  const [node, jobs] = await Promise.all([
    orRefusal(get(`nodes/${encodeURIComponent(detail.name)}`)),
    signedIn
      ? orRefusal(get("jobs", { ...jobQuery, limit: String(FIRST_ROWS) }))
      : "Sign in to see jobs.",
  ]);

  const stored = typeof node === "string" ? node : { ...node, load: null, free_memory_mb: null };
  await detail.history.update(context, stored);

  return () => {
    const actions = typeof node !== "string" && mayOperate ? node : null;
    render(detail.actions, actions?.state, () => (actions ? actionButtons(actions) : []));
    render(detail.facts, node, () => [
      typeof node === "string" ? el("p", { class: "error" }, node) : nodeFacts(node),
    ]);

    const total = typeof jobs === "string" ? 0 : jobs.total;
    const seeAll = link(`See all ${count(total, "job")}`, () => openView("jobs", jobQuery));
    const rows = typeof jobs === "string" ? jobs : jobs.jobs.map(withRoundedTimes);
    showTable(detail.related, COLUMNS, rows, "None.", {
      variant: total,
      footer: total > FIRST_ROWS ? el("p", {}, seeAll) : null,
    });

    detail.history.draw();
  };
}

/** @param {ClusterNode} node */
function actionButtons(node) {
  const target = {
    query: { nodes: node.name },
    ticked: (/** @type {Group[]} */ offered) => offered,
  };

  return [
    actionButton("drain", node.name, target),
    IN_SERVICE.includes(node.state) ? null : actionButton("resume", node.name, target),
  ];
}

/** @param {ClusterNode} node */
function nodeFacts(node) {
  const author = [node.reason_by, time(node.reason_at)].filter(Boolean).join(", ");

  return facts([
    ["State", badge(node.state)],
    ["Reason", node.reason && (author ? `${node.reason} (${author})` : node.reason)],
    ["Flags", node.flags.join(", ")],
    ["Partitions", node.partitions.join(", ")],
    ["CPUs", withUse(number(node.cpus), node.cpus_allocated ? number(node.cpus_allocated) : "")],
    [
      "Memory",
      withUse(size(node.memory_mb), node.memory_allocated_mb ? size(node.memory_allocated_mb) : ""),
    ],
    ["Resources", withUse(gres(node.gres), gres(node.gres_allocated ?? []))],
    ["Load", node.load === null ? null : number(node.load)],
    ["Free memory", node.free_memory_mb === null ? null : size(node.free_memory_mb)],
    ["Disk", node.disk_mb ? size(node.disk_mb) : null],
    ["Features", node.features.join(", ")],
    ["System", [node.os, node.arch].filter(Boolean).join(", ")],
    ["Changed", time(node.updated_at)],
  ]);
}

/**
 * @param {string} total
 * @param {string} used
 */
function withUse(total, used) {
  return used ? `${total} (${used} in use)` : total;
}
