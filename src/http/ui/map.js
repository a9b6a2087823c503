// One cell for each node. Only the rows in view are drawn, so the number of nodes does not matter.

import { el, find } from "./dom.js";

/** @typedef {import("./api.js").State} State */

/** Each state but idle has a mark, in a box of 12 units, so that colour is never the only sign. */
const MARKS = {
  idle: "",
  running: "M4.5 3.6v4.8l4-2.4z",
  busy: "M4.3 3.5v5M7.7 3.5v5",
  draining: "M3.2 4.6 6 7.6l2.8-3",
  drained: "M3 6h6",
  down: "M3.6 3.6l4.8 4.8M8.4 3.6 3.6 8.4",
  unknown: "M6 5.8v.4",
  future: "M1.5 1.5h9v9h-9z",
};
const SMALLEST = 9;
const LARGEST = 24;
const PREFERRED_HEIGHT = 280;

const map = find("#map", HTMLElement);
const canvas = find("#map canvas", HTMLCanvasElement);
const label = find("#map-label", HTMLElement);

/** @type {{ name: string, state: State }[]} */
let nodes = [];
let [cell, columns, cursor, isScheduled] = [LARGEST, 1, -1, false];
/** @type {Map<string, HTMLCanvasElement>} */
const sprites = new Map();

/** A canvas cannot read a variable or light-dark(), so the page resolves them. @param {string} name */
function colour(name) {
  canvas.style.color = `var(--${name})`;
  return getComputedStyle(canvas).color;
}

/** @param {State} state @param {number} pixels */
function sprite(state, pixels) {
  const key = `${state} ${pixels} ${document.documentElement.dataset.theme}`;
  const image = sprites.get(key) ?? el("canvas", { width: String(pixels), height: String(pixels) });
  const pen = sprites.has(key) ? null : image.getContext("2d");
  if (pen) {
    pen.scale(pixels / 12, pixels / 12);
    pen.fillStyle = colour(state);
    pen.roundRect(0, 0, 12, 12, 2.2);
    pen.fill();
    const isPale = ["draining", "drained", "unknown"].includes(state);
    pen.strokeStyle = pen.fillStyle = state === "future" ? colour("unknown") : isPale ? "#18202b" : colour("panel");
    pen.lineWidth = state === "unknown" ? 2.6 : state === "future" ? 0.7 : 1.5;
    pen.lineCap = pen.lineJoin = "round";
    if (state === "running") pen.fill(new Path2D(MARKS[state]));
    else pen.stroke(new Path2D(MARKS[state]));
    sprites.set(key, image);
  }
  return image;
}

/** A state's cell and its name. @param {State} state */
export function badge(state) {
  const icon = el("canvas", { width: "39", height: "39", "aria-hidden": "true" });
  icon.getContext("2d")?.drawImage(sprite(state, 39), 0, 0);
  return el("span", { class: "state" }, icon, state);
}

function layOut() {
  const width = map.clientWidth;
  const fitting = Math.floor(Math.sqrt((width * PREFERRED_HEIGHT) / Math.max(nodes.length, 1)));
  cell = Math.min(LARGEST, Math.max(SMALLEST, fitting));
  columns = Math.max(1, Math.floor(width / cell));
  find("#map-extent", HTMLElement).style.height = `${Math.ceil(nodes.length / columns) * cell}px`;
  redraw();
}

function redraw() {
  if (!isScheduled) requestAnimationFrame(draw);
  isScheduled = true;
}

function draw() {
  isScheduled = false;
  const [scale, top, height] = [devicePixelRatio, map.scrollTop, map.clientHeight];
  [canvas.width, canvas.height] = [Math.round(columns * cell * scale), Math.round(height * scale)];
  [canvas.style.width, canvas.style.height] = [`${columns * cell}px`, `${height}px`];
  const pen = canvas.getContext("2d");
  if (!pen) return;
  const pixels = Math.round((cell - (cell > 12 ? 2 : 1)) * scale);
  const y = (/** @type {number} */ row) => Math.round((row * cell - top) * scale);
  const x = (/** @type {number} */ column) => Math.round(column * cell * scale);
  /** @type {Partial<Record<State, HTMLCanvasElement>>} */
  const images = {};
  const end = Math.min(nodes.length, Math.ceil((top + height) / cell) * columns);
  for (let index = Math.floor(top / cell) * columns; index < end; index++) {
    const state = nodes[index]?.state ?? "unknown";
    pen.drawImage((images[state] ??= sprite(state, pixels)), x(index % columns), y(Math.floor(index / columns)));
  }
  if (nodes[cursor]) {
    [pen.strokeStyle, pen.lineWidth] = [colour("text"), 2 * scale];
    pen.strokeRect(x(cursor % columns), y(Math.floor(cursor / columns)), pixels, pixels);
  }
}

/** @param {number} index */
function point(index) {
  cursor = index;
  const node = nodes[index];
  const hint =
    nodes.length > 0 ? "Point at a node, or use the arrow keys. A click or Enter opens it." : "No node to show.";
  const text = node ? `${node.name} is ${node.state}` : hint;
  if (label.textContent !== text) label.textContent = text;
  redraw();
}

/** @param {MouseEvent} event */
function indexAt({ offsetX, offsetY, target }) {
  const index = Math.floor((offsetY + map.scrollTop) / cell) * columns + Math.floor(offsetX / cell);
  return target === canvas && index < nodes.length ? index : -1;
}

/** @param {typeof nodes} shown */
export function showMap(shown) {
  nodes = shown;
  layOut();
  point(cursor < nodes.length ? cursor : -1);
}

/** @param {(name: string) => void} open */
export function startMap(open) {
  const openAt = (/** @type {number} */ index) => nodes[index] && open(nodes[index].name);
  new ResizeObserver(layOut).observe(map);
  map.addEventListener("scroll", redraw);
  map.addEventListener("mousemove", (event) => point(indexAt(event)));
  map.addEventListener("mouseleave", () => point(-1));
  map.addEventListener("click", (event) => openAt(indexAt(event)));
  map.addEventListener("keydown", (event) => {
    /** @type {Record<string, number>} */
    const steps = {
      ArrowLeft: -1,
      ArrowRight: 1,
      ArrowUp: -columns,
      ArrowDown: columns,
      Home: -Infinity,
      End: Infinity,
    };
    const step = { ...steps, PageUp: -10 * columns, PageDown: 10 * columns }[event.key];
    if (event.key === "Enter" || event.key === " ") openAt(cursor);
    else if (step === undefined) return;
    else point(Math.min(nodes.length - 1, Math.max(0, cursor + step)));
    event.preventDefault();
    const top = Math.floor(cursor / columns) * cell;
    map.scrollTop = Math.min(top, Math.max(map.scrollTop, top + cell - map.clientHeight));
  });
}
