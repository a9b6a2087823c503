// One cell for each node. Only the lines in view are drawn, so the number of nodes does not matter.

import { navigate } from "./address.js";
import { find, findAs, setText } from "./dom.js";
import { percent, shorten, sum } from "./format.js";
import { BY_STATE, describe, lookOf } from "./map-colours.js";
import { SHARE_CHARACTERS, layOut } from "./map-layout.js";
import { resolveColour, sprite } from "./states.js";

/** @import { Colouring } from "./map-colours.js" */
/** @import { Block, Run } from "./map-layout.js" */
/** @import { ClusterNode } from "./types.js" */

/** @typedef {{ line: number, column: number }} Position `column` counts the cells of a line. */

const HINT = "Point at a node, or use the arrow keys. A click or Enter opens it.";
const LABEL_GAP = 6;

/** How far each key moves, in lines and in cells. @type {Record<string, [number, number]>} */
const MOVES = {
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
  PageUp: [-10, 0],
  PageDown: [10, 0],
  Home: [-Infinity, -Infinity],
  End: [Infinity, Infinity],
};

const map = find("#map");
const canvas = findAs("#map canvas", HTMLCanvasElement);

/** @type {Block[]} */
let blocks = [];
let colouring = BY_STATE;
let layout = layOut([], 0);
/** @type {Position | null} */
let cursor = null;
/** Where the mouse is, for as long as it has the cursor. @type {MouseEvent | null} */
let pointer = null;
let isDrawScheduled = false;

export function startMap() {
  new ResizeObserver(() => requestAnimationFrame(arrange)).observe(map);
  map.addEventListener("mousemove", point);
  map.addEventListener("mouseleave", () => pointer && point(null));
  map.addEventListener("click", (event) => {
    point(event);
    openNode(cursor);
  });

  // Scrolling the map or the page puts another node under a mouse that has not moved.
  const followScroll = () => moveCursor(pointer ? positionOf(pointer) : cursor);
  addEventListener("scroll", followScroll, { capture: true });
  map.addEventListener("keydown", handleKey);
}

/**
 * @param {Block[]} newBlocks
 * @param {Colouring} newColouring
 */
export function showMap(newBlocks, newColouring) {
  blocks = newBlocks;
  colouring = newColouring;
  arrange();
}

function arrange() {
  if (map.clientWidth === 0) return;

  const before = cellAt(cursor);
  layout = layOut(blocks, map.clientWidth);
  find("#map-extent").style.height = `${layout.lines.length * layout.cell}px`;

  // The mouse's cursor stays under the mouse, and the keyboard's stays on its node.
  moveCursor(
    pointer ? positionOf(pointer) : before && locate(before.block.label, before.node.name),
  );
}

/** @param {MouseEvent | null} event */
function point(event) {
  pointer = event;
  moveCursor(event && positionOf(event));
}

/** @param {KeyboardEvent} event */
function handleKey(event) {
  const move = MOVES[event.key];

  if (event.key === "Enter" || event.key === " ") {
    event.preventDefault();
    openNode(cursor);
  } else if (move) {
    event.preventDefault();
    const next = moved(cursor ?? { line: 0, column: -1 }, move);
    pointer = null;
    moveCursor(next);

    const top = next.line * layout.cell;
    map.scrollTop = clamp(map.scrollTop, top + layout.cell - map.clientHeight, top);
  }
}

/**
 * @param {Position} from
 * @param {[lines: number, cells: number]} move
 * @returns {Position}
 */
function moved(from, [lines, cells]) {
  const line = clamp(from.line + lines, 0, layout.lines.length - 1);
  const column = from.column + cells;

  // Left and right go on into the line before or after.
  if (lines === 0 && column < 0 && line > 0) {
    return { line: line - 1, column: cellsOn(line - 1) - 1 };
  }
  if (lines === 0 && column >= cellsOn(line) && line + 1 < layout.lines.length) {
    return { line: line + 1, column: 0 };
  }
  return { line, column: clamp(column, 0, cellsOn(line) - 1) };
}

/** @param {Position | null} position */
function moveCursor(position) {
  cursor = position;

  const cell = cellAt(position);
  const hint = blocks.length > 0 ? HINT : "No node to show.";
  setText(find("#map-label"), cell ? cellLabel(cell) : hint);
  scheduleDraw();
}

/** @param {{ block: Block, node: ClusterNode }} cell */
function cellLabel({ block: { label, share }, node }) {
  const whole = typeof share === "number" ? `; ${label} is at ${percent(share)}` : "";
  return `${label}: ${describe(node, colouring)}${whole}`;
}

/** @param {Position | null} position */
function openNode(position) {
  const cell = cellAt(position);
  if (cell) navigate({ node: cell.node.name });
}

/** @param {MouseEvent} event */
function positionOf({ clientX, clientY }) {
  const frame = map.getBoundingClientRect();
  if (clientY < frame.top || clientY >= frame.bottom) return null;

  const line = Math.floor((clientY - frame.top + map.scrollTop) / layout.cell);
  let before = 0;
  for (const run of layout.lines[line] ?? []) {
    const index = Math.floor((clientX - frame.left - run.x) / layout.cell);
    if (index >= 0 && index < run.length) return { line, column: before + index };
    before += run.length;
  }
  return null;
}

/**
 * @param {string} label Of the block, since a node can be in several.
 * @param {string} name
 */
function locate(label, name) {
  const block = blocks.find((block) => block.label === label);
  const wanted = block?.nodes.findIndex((node) => node.name === name) ?? -1;

  for (const [line, runs] of layout.lines.entries()) {
    let before = 0;
    for (const run of runs) {
      const index = wanted - run.first;
      if (run.block === block && index >= 0 && index < run.length)
        return { line, column: before + index };
      before += run.length;
    }
  }
  return null;
}

/** @param {Position | null} position */
function cellAt(position) {
  if (position === null) return null;

  let index = position.column;
  for (const { block, first, length, x } of layout.lines[position.line] ?? []) {
    const node = index < length ? block.nodes[first + index] : undefined;
    if (node)
      return {
        node,
        block,
        x: x + index * layout.cell,
        y: position.line * layout.cell,
      };
    index -= length;
  }
  return null;
}

/** @param {number} line */
function cellsOn(line) {
  return sum((layout.lines[line] ?? []).map((run) => run.length));
}

function scheduleDraw() {
  if (!isDrawScheduled) requestAnimationFrame(draw);
  isDrawScheduled = true;
}

function draw() {
  isDrawScheduled = false;

  const { clientWidth: width, scrollTop: top } = map;
  const { cell, lines } = layout;
  const height = Math.min(map.clientHeight, lines.length * cell);
  canvas.width = toPixels(width);
  canvas.height = toPixels(height);
  canvas.style.width = `${width}px`;
  canvas.style.height = `${height}px`;

  // What is above the map may have grown or shrunk since the cursor was placed.
  const underPointer = pointer && positionOf(pointer);
  if (pointer && cellAt(underPointer)?.node !== cellAt(cursor)?.node) moveCursor(underPointer);

  const pen = canvas.getContext("2d");
  if (!pen) return;
  pen.font = `${toPixels(11)}px ui-monospace, monospace`;
  pen.fillStyle = resolveColour("var(--quiet)");
  pen.textAlign = "right";
  pen.textBaseline = "middle";

  const side = toPixels(cell - 2);
  const firstLine = Math.floor(top / cell);
  const visible = lines.slice(firstLine, Math.ceil((top + height) / cell));
  visible.forEach((runs, offset) => {
    const y = toPixels((firstLine + offset) * cell - top);
    for (const run of runs) {
      // A block that has scrolled partly out of view keeps its label on the top line.
      if (run.first === 0 || offset === 0) drawLabel(pen, run, y + side / 2);
      drawCells(pen, run, y, side);
    }
  });

  const pointed = cellAt(cursor);
  if (pointed) {
    pen.strokeStyle = resolveColour("var(--text)");
    pen.lineWidth = toPixels(2);
    pen.strokeRect(toPixels(pointed.x), toPixels(pointed.y - top), side, side);
  }
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {Run} run
 * @param {number} middle
 */
function drawLabel(pen, { block, x }, middle) {
  const figure = typeof block.share === "number" ? percent(block.share) : "–";
  const share = block.share === undefined ? "" : figure.padStart(SHARE_CHARACTERS);
  const characters = toPixels(layout.labelWidth - LABEL_GAP) / pen.measureText("0").width;
  const room = Math.floor(characters) - share.length;

  const name = block.label.length > room ? shorten(block.label, room - 1) : block.label;
  pen.fillText(name + share, toPixels(x - LABEL_GAP), middle);
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {Run} run
 * @param {number} y
 * @param {number} side
 */
function drawCells(pen, { block, first, length, x }, y, side) {
  block.nodes.slice(first, first + length).forEach((node, index) => {
    pen.drawImage(sprite(lookOf(node, colouring), side), toPixels(x + index * layout.cell), y);
  });
}

/**
 * From the page's units to the screen's, rounded so that cells stay sharp.
 * @param {number} length
 */
function toPixels(length) {
  return Math.round(length * devicePixelRatio);
}

/**
 * @param {number} value
 * @param {number} least
 * @param {number} most
 */
function clamp(value, least, most) {
  return Math.max(least, Math.min(most, value));
}
