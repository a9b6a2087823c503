import { actionButtons } from "./actions.js";
import { button, el, gres, hostlist, number, render, size, table, time } from "./dom.js";
import { navigate } from "./filters.js";
import { badge } from "./map.js";
import { stateBar } from "./totals.js";

/** @typedef {import("./api.js").Groups} Groups */

/** @param {number} shown @param {number} total @param {() => void} more */
function footer(shown, total, more) {
  const text = `${number(shown)} of ${number(total)} `;
  return shown < total ? el("p", {}, text, button("more", "Show more", more, { class: "link" })) : null;
}

/** @param {import("./api.js").Partitions["partitions"]} partitions */
export function showPartitions(partitions) {
  const share = (/** @type {string} */ free, /** @type {string} */ total) =>
    el("span", {}, free, el("span", { class: "quiet" }, ` / ${total}`));
  const row = (/** @type {(typeof partitions)[number]} */ partition) => {
    const { name, cpus, memory_mb: memory, gpus } = partition;
    const sum = (/** @type {"free" | "total"} */ key) => number(gpus.reduce((all, kind) => all + kind[key], 0));
    return [
      button(name, name, () => navigate({ partition: name }), { class: "link" }),
      number(partition.nodes),
      stateBar(partition),
      share(number(cpus.free), number(cpus.total)),
      share(size(memory.free), size(memory.total)),
      gpus.length > 0 ? share(sum("free"), sum("total")) : "",
    ];
  };
  const headers = ["Name", "#Nodes", "States", "#Free CPUs", "#Free memory", "#Free GPUs"];
  render("#partitions", partitions, () => [
    partitions.length > 0 ? table(headers, partitions.map(row)) : el("p", {}, "No partitions."),
  ]);
}

/** @param {Groups} list @param {boolean} mayOperate @param {() => void} more */
export function showProblems({ groups, total }, mayOperate, more) {
  const row = (/** @type {Groups["groups"][number]} */ { nodes, count, state, reason }) => [
    reason ?? el("span", { class: "quiet" }, "No reason given"),
    badge(state),
    number(count),
    hostlist(nodes),
    mayOperate ? el("span", { class: "actions" }, ...actionButtons(nodes, ["resume"])) : null,
  ];
  const largestFirst = groups.toSorted((a, b) => b.count - a.count);
  render("#problems", [groups, mayOperate], () => [
    total > 0 ? table(["Reason", "State", "#Count", "Nodes", ""], largestFirst.map(row)) : el("p", {}, "None."),
    footer(groups.length, total, more),
  ]);
}

/** @param {Groups} list @param {boolean} mayOperate @param {() => void} more */
export function showGroups({ groups, total }, mayOperate, more) {
  const row = (/** @type {Groups["groups"][number]} */ group) => {
    const verb = ["idle", "running", "busy"].includes(group.state) ? "drain" : "resume";
    return [
      hostlist(group.nodes),
      number(group.count),
      badge(group.state),
      group.partitions.join(", "),
      number(group.cpus),
      size(group.memory_mb),
      gres(group.gres),
      group.features.join(", "),
      mayOperate ? el("span", { class: "actions" }, ...actionButtons(group.nodes, [verb])) : null,
    ];
  };
  const headers = ["Nodes", "#Count", "State", "Partitions", "#CPUs", "#Memory", "Resources", "Features", ""];
  render("#groups", [groups, mayOperate], () => [
    total > 0 ? table(headers, groups.map(row)) : el("p", {}, "No node matches."),
    footer(groups.length, total, more),
  ]);
}

/** @param {import("./api.js").Jobs | string} list The jobs, or why there are none to show. @param {() => void} more */
export function showJobs(list, more) {
  render("#jobs", list, () => {
    if (typeof list === "string" || list.total === 0)
      return [el("p", {}, typeof list === "string" ? list : "No jobs.")];
    const rows = list.jobs.map((job) => [
      job.id,
      job.name,
      job.user,
      job.partition,
      job.state,
      number(job.cpus),
      job.nodes ? hostlist(job.nodes) : el("span", { class: "quiet" }, job.reason),
      time(job.submitted_at),
    ]);
    const headers = ["Id", "Name", "User", "Partition", "State", "#CPUs", "Nodes or reason", "Submitted"];
    return [table(headers, rows), footer(rows.length, list.total, more)];
  });
}
