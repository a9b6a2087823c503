// What the colour of a cell on the map can stand for.

import { number, percent, size, sum } from "./format.js";
import { IN_SERVICE, badge } from "./states.js";

/** @import { ClusterNode, Gres } from "./types.js" */

/**
 * @typedef {object} Measure
 * @property {(node: ClusterNode) => [used: number | null, capacity: number | null]} read
 * @property {(value: number | null) => string} print
 * @property {string} unit
 *
 * @typedef {object} Colouring
 * @property {string} title
 * @property {string} fields The fields of a node that it needs.
 * @property {Measure} [measure] Without one, cells show states.
 */

/** @type {Colouring} */
export const BY_STATE = { title: "State", fields: "state" };

/** @type {Map<string, Colouring>} */
export const COLOURINGS = new Map([
  ["state", BY_STATE],
  [
    "cpu",
    {
      title: "CPU use",
      fields: "state,cpus,cpus_allocated",
      measure: {
        read: (node) => [allocated(node, node.cpus_allocated), node.cpus],
        print: number,
        unit: "CPUs allocated",
      },
    },
  ],
  [
    "memory",
    {
      title: "Memory use",
      fields: "state,memory_mb,memory_allocated_mb",
      measure: {
        read: (node) => [allocated(node, node.memory_allocated_mb), node.memory_mb],
        print: size,
        unit: "allocated",
      },
    },
  ],
  [
    "gpu",
    {
      title: "GPU use",
      fields: "state,gres,gres_allocated",
      measure: {
        read: (node) => [allocated(node, gpus(node.gres_allocated)), gpus(node.gres)],
        print: number,
        unit: "GPUs allocated",
      },
    },
  ],
  [
    "load",
    {
      title: "Load",
      fields: "state,cpus,load",
      measure: { read: (node) => [node.load, node.cpus], print: number, unit: "CPUs loaded" },
    },
  ],
]);

/** The steps of the scale. They end where a figure in whole per cent rounds up. */
const SCALE = [
  { upTo: 0.005, look: "use-0", label: "0" },
  { upTo: 0.255, look: "use-1", label: "to 25%" },
  { upTo: 0.505, look: "use-2", label: "to 50%" },
  { upTo: 0.755, look: "use-3", label: "to 75%" },
  { upTo: 1.005, look: "use-4", label: "to 100%" },
  { upTo: 1.255, look: "use-5", label: "to 125%" },
  { upTo: Infinity, look: "use-6", label: "more" },
];
const NO_FIGURE = "line";

/**
 * A node that is not in service shows its state under every colouring, or it would look free.
 * @param {ClusterNode} node
 * @param {Colouring} colouring
 */
export function lookOf(node, { measure }) {
  if (!measure || !IN_SERVICE.includes(node.state)) return node.state;

  const [used, capacity] = measure.read(node);
  if (used === null || !capacity) return NO_FIGURE;
  return SCALE.find((step) => used / capacity < step.upTo)?.look ?? NO_FIGURE;
}

/**
 * @param {ClusterNode} node
 * @param {Colouring} colouring
 */
export function describe(node, { measure }) {
  const state = `${node.name} is ${node.state}`;
  if (!measure) return state;

  const [used, capacity] = measure.read(node);
  if (used === null || !capacity) return `${state}, with no figure for this`;
  return `${state}, with ${measure.print(used)} of ${measure.print(capacity)} ${measure.unit} (${percent(used / capacity)})`;
}

/**
 * The share that is used of all these nodes together. Those that can have no jobs do not count.
 * @param {ClusterNode[]} nodes
 * @param {Measure} measure
 */
export function shareOf(nodes, measure) {
  const working = nodes.filter(({ state }) => IN_SERVICE.includes(state) || state === "draining");
  const known = working.map(measure.read).filter(([used, capacity]) => used !== null && capacity);
  if (known.length === 0) return null;
  return sum(known.map(([used]) => used ?? 0)) / sum(known.map(([, capacity]) => capacity ?? 0));
}

/** @param {Colouring} colouring */
export function legend({ measure }) {
  if (!measure) return [];
  return [...SCALE.map((step) => badge(step.look, step.label)), badge(NO_FIGURE, "no figure")];
}

/**
 * An idle node holds nothing, even when its source gives no figure.
 * @param {ClusterNode} node
 * @param {number | null} amount
 */
function allocated(node, amount) {
  return amount ?? (node.state === "idle" ? 0 : null);
}

/** @param {Gres[] | null} list */
function gpus(list) {
  return list && sum(list.filter(({ name }) => name === "gpu").map(({ count }) => count));
}
