// Sorting nodes into labelled blocks, and placing the blocks on lines.

import { expand } from "./hostlist.js";

/** @import { ClusterNode, Switch } from "./types.js" */

/**
 * @typedef {object} Block A rack, a switch or a partition.
 * @property {string} label
 * @property {ClusterNode[]} nodes
 * @property {number | null} [share] How much of it is used, where the colours stand for that.
 *
 * @typedef {object} Run Cells of one block that stand side by side.
 * @property {Block} block
 * @property {number} first The index in the block of its first node.
 * @property {number} length
 * @property {number} x Where its first cell is.
 *
 * @typedef {{ cell: number, labelWidth: number, lines: Run[][] }} Layout
 */

const CELL_SIZES = [24, 22, 20, 18, 16, 15, 14, 13];
const SMALLEST_CELL = 12;
const PREFERRED_HEIGHT = 340;
const LABEL_CHARACTER_WIDTH = 7;

/** The room for a block's share, as in " 101%". */
export const SHARE_CHARACTERS = 5;

/** @param {ClusterNode[]} nodes */
export function blocksByRack(nodes) {
  return blocksBy(nodes, (node) => [rackOf(node.name)]);
}

/** @param {ClusterNode[]} nodes */
export function blocksByPartition(nodes) {
  return sorted(
    blocksBy(nodes, ({ partitions }) => (partitions.length > 0 ? partitions : ["(none)"])),
  );
}

/**
 * @param {ClusterNode[]} nodes
 * @param {Switch[]} switches
 */
export function blocksBySwitch(nodes, switches) {
  /** @type {Map<string, string>} */
  const switchOf = new Map();
  for (const leaf of switches) {
    for (const name of expand(leaf.nodes)) switchOf.set(name, leaf.name);
  }

  return sorted(blocksBy(nodes, (node) => [switchOf.get(node.name) ?? "(none)"]));
}

/**
 * A name with two numbers, such as `r6n01`, has its rack up to the end of the first.
 * Any other name, such as `tux042`, goes with those that start with the same letters.
 * @param {string} name
 */
function rackOf(name) {
  const [, rack, letters] = /^(?:([^\d.]*\d+)[^\d.]+\d|([^\d.]*))/.exec(name) ?? [];
  return rack ?? (letters?.replace(/[-_]$/, "") || "(none)");
}

/**
 * @param {ClusterNode[]} nodes
 * @param {(node: ClusterNode) => string[]} labelsOf
 */
function blocksBy(nodes, labelsOf) {
  /** @type {Map<string, Block>} */
  const blocks = new Map();

  for (const node of nodes) {
    for (const label of labelsOf(node)) {
      const block = blocks.get(label);
      if (block) {
        block.nodes.push(node);
      } else {
        blocks.set(label, { label, nodes: [node] });
      }
    }
  }
  return [...blocks.values()];
}

/** @param {Block[]} blocks */
function sorted(blocks) {
  const { compare } = new Intl.Collator("en", { numeric: true });
  return blocks.sort((a, b) => compare(a.label, b.label));
}

/**
 * Uses the largest cells with which the map keeps to its preferred height, or else the smallest.
 * @param {Block[]} blocks
 * @param {number} width
 * @returns {Layout}
 */
export function layOut(blocks, width) {
  const longest = blocks.reduce((most, block) => Math.max(most, block.label.length), 0);
  const hasShares = blocks.some(({ share }) => share !== undefined);
  const nameWidth = Math.floor(Math.min(width / 4, 16 + LABEL_CHARACTER_WIDTH * longest));
  const labelWidth = nameWidth + (hasShares ? LABEL_CHARACTER_WIDTH * SHARE_CHARACTERS : 0);

  for (const cell of CELL_SIZES) {
    const lines = placeBlocks(blocks, width, labelWidth, cell);
    if (lines.length * cell <= PREFERRED_HEIGHT) return { cell, labelWidth, lines };
  }
  return {
    cell: SMALLEST_CELL,
    labelWidth,
    lines: placeBlocks(blocks, width, labelWidth, SMALLEST_CELL),
  };
}

/**
 * Small blocks stand side by side in columns of one width. A large one takes whole lines.
 * @param {Block[]} blocks
 * @param {number} width
 * @param {number} labelWidth
 * @param {number} cell
 */
function placeBlocks(blocks, width, labelWidth, cell) {
  const widthOf = (/** @type {Block} */ block) => labelWidth + block.nodes.length * cell;
  const isSmall = (/** @type {Block} */ block) => widthOf(block) <= width / 2;
  const columnWidth = blocks
    .filter(isSmall)
    .reduce((most, block) => Math.max(most, widthOf(block)), 1);
  const columns = Math.floor(width / columnWidth);
  const cellsPerLine = Math.max(1, Math.floor((width - labelWidth) / cell));

  /** @type {Run[][]} */
  const lines = [];
  /** The line that small blocks are filling. @type {Run[] | null} */
  let shared = null;

  for (const block of blocks) {
    const total = block.nodes.length;

    if (isSmall(block)) {
      if (shared === null || shared.length === columns) {
        shared = [];
        lines.push(shared);
      }
      shared.push({ block, first: 0, length: total, x: shared.length * columnWidth + labelWidth });
      continue;
    }

    shared = null;
    for (let first = 0; first < total; first += cellsPerLine) {
      lines.push([{ block, first, length: Math.min(cellsPerLine, total - first), x: labelWidth }]);
    }
  }
  return lines;
}
