// The tables under the map: partitions, nodes out of service, and groups of equal nodes.

import { navigate } from "./address.js";
import { el, find, link, quiet } from "./dom.js";
import { gres, number, size, sum } from "./format.js";
import { expand, hostlist } from "./hostlist.js";
import { actionButton, reasonColumns } from "./node-actions.js";
import { IN_SERVICE, badge } from "./states.js";
import { figure, moreRows, showTable, whole } from "./table.js";
import { stateBar } from "./totals.js";

/** @import { Verb } from "./node-actions.js" */
/** @import { Column } from "./table.js" */
/** @import { Group, Groups, Partition, Query } from "./types.js" */

/** The fields in which the nodes of a group are equal. @type {(keyof Group)[]} */
export const GROUP_FIELDS = ["state", "partitions", "cpus", "memory_mb", "gres", "features"];

/** @type {Column<Partition>[]} */
const PARTITION_COLUMNS = [
  { title: "Name", cell: partitionName },
  figure("Nodes", ({ nodes }) => number(nodes)),
  { title: "States", kind: "word", cell: stateBar },
  { title: "Free CPUs", kind: "figure", cell: ({ cpus }) => freeOf([cpus], number) },
  { title: "Free memory", kind: "figure", cell: ({ memory_mb: memory }) => freeOf([memory], size) },
  { title: "Free GPUs", kind: "figure", cell: ({ gpus }) => freeOf(gpus, number) },
];

/** @type {Column<Group>[]} */
const GROUP_COLUMNS = [
  { title: "Nodes", cell: (group) => hostlist(group.nodes) },
  figure("Count", (group) => number(group.count)),
  { title: "State", kind: "word", cell: (group) => badge(group.state) },
  { title: "Partitions", cell: (group) => group.partitions.join(", ") },
  figure("CPUs", (group) => number(group.cpus)),
  figure("Memory", (group) => size(group.memory_mb)),
  { title: "Resources", cell: (group) => gres(group.gres) },
  { title: "Features", cell: (group) => group.features.join(", ") },
];

/** @param {Partition} partition */
function partitionName({ name, down }) {
  const filter = link(name, () => navigate({ partition: name }));
  return down ? el("span", {}, filter, " ", badge("down")) : filter;
}

/** @param {Partition[]} partitions */
export function showPartitions(partitions) {
  showTable(find("#partitions"), PARTITION_COLUMNS, partitions, "No partitions.");
}

/**
 * @param {Group[]} groups All of them, so that the largest is sure to come first.
 * @param {Query} filters
 * @param {boolean} mayOperate
 */
export function showOutages(groups, filters, mayOperate) {
  const columns = reasonColumns();
  if (mayOperate) columns.push(actionColumn(filters, ["state", "reason"]));

  const largestFirst = groups.toSorted((a, b) => b.count - a.count);
  showTable(find("#outages"), columns, largestFirst, "None.", { variant: [filters, mayOperate] });
}

/**
 * @param {Groups} listing
 * @param {Query} filters
 * @param {boolean} mayOperate
 * @param {() => void} loadMore
 */
export function showGroups({ groups, total }, filters, mayOperate, loadMore) {
  const columns = mayOperate
    ? [...GROUP_COLUMNS, actionColumn(filters, GROUP_FIELDS)]
    : GROUP_COLUMNS;

  showTable(find("#groups"), columns, groups, "No node matches.", {
    variant: [filters, mayOperate, total],
    footer: groups.length < total ? moreRows(groups.length, total, loadMore) : null,
  });
}

/**
 * A row's nodes are found again by its values, since its hostlist can be too long for a URL.
 * @param {Query} filters
 * @param {(keyof Group)[]} fields
 * @returns {Column<Group>}
 */
function actionColumn(filters, fields) {
  /** @param {Group} group */
  const cell = (group) => {
    /** @type {Verb} */
    const verb = IN_SERVICE.includes(group.state) ? "drain" : "resume";

    return actionButton(verb, group.nodes, {
      query: { ...filters, state: group.state },
      like: Object.fromEntries(fields.map((field) => [field, group[field]])),
      ticked: (offered) => (isWithin(offered, group) ? offered : []),
    });
  };
  return { title: "", kind: "figure", cell };
}

/**
 * A row that turns out to hold several reasons or authors, or further nodes, leaves the choice to
 * the operator.
 * @param {Group[]} offered
 * @param {Group} row
 */
function isWithin([first, ...others], row) {
  if (first === undefined || others.length > 0) return false;

  const shown = new Set(expand(row.nodes));
  return expand(first.nodes).every((name) => shown.has(name));
}

/**
 * @param {{ free: number, total: number }[]} amounts
 * @param {(value: number) => string} print
 */
function freeOf(amounts, print) {
  if (amounts.length === 0) return null;

  const free = print(sum(amounts.map((amount) => amount.free)));
  const total = print(sum(amounts.map((amount) => amount.total)));
  return el("span", {}, whole(free), " ", quiet(whole(`/ ${total}`)));
}
