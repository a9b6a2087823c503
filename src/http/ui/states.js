// The states of a node, and the cell that stands for each on the map and beside its name.

import { el } from "./dom.js";

/** @import { State } from "./types.js" */

/** @type {State[]} */
export const IN_SERVICE = ["idle", "running", "busy"];

/** @type {State[]} */
export const OUT_OF_SERVICE = ["draining", "drained", "down"];

/** @type {State[]} */
export const STATES = [...IN_SERVICE, ...OUT_OF_SERVICE, "unknown", "future"];

/** The side of the box in which marks are drawn. */
const BOX = 12;
const DARK_INK = "#18202b";

/**
 * Each state but idle has a mark, so that colour is never the only sign.
 * @type {Record<string, { path: string, width: number, ink: string } | undefined>}
 */
const MARKS = {
  running: { path: "M4.9 4.3v3.4L7.7 6zM5.5 6h1", width: 1.2, ink: "var(--panel)" },
  busy: { path: "M4.3 3.5v5M7.7 3.5v5", width: 1.5, ink: "var(--panel)" },
  draining: { path: "M3.2 4.6 6 7.6l2.8-3", width: 1.5, ink: DARK_INK },
  drained: { path: "M3 6h6", width: 1.5, ink: DARK_INK },
  down: { path: "M3.6 3.6l4.8 4.8M8.4 3.6 3.6 8.4", width: 1.5, ink: "var(--panel)" },
  unknown: { path: "M6 5.8v.4", width: 2.6, ink: DARK_INK },
  future: { path: "M1.5 1.5h9v9h-9z", width: 0.7, ink: "var(--unknown)" },
  "use-5": { path: "M3.5 6h5M6 3.5v5", width: 1.2, ink: "var(--text)" },
  "use-6": { path: "M3 6h6M6 3v6", width: 1.8, ink: "var(--panel)" },
  cancelled: { path: "M3.5 8.5l5-5", width: 1.5, ink: DARK_INK },
  line: { path: "M3.5 8.5l5-5", width: 0.8, ink: "var(--unknown)" },
};

/** @type {Map<string, HTMLCanvasElement>} */
const sprites = new Map();

/**
 * A cell and its meaning.
 * @param {string} look The name of a colour in base.css, such as a state.
 */
export function badge(look, label = look) {
  const pixels = 39;
  const icon = el("canvas", {
    width: String(pixels),
    height: String(pixels),
    "aria-hidden": "true",
  });
  icon.getContext("2d")?.drawImage(sprite(look, pixels), 0, 0);
  return el("span", { class: "state" }, icon, label);
}

/**
 * The picture of a cell.
 * @param {string} look The name of a colour in base.css, such as a state.
 * @param {number} pixels
 */
export function sprite(look, pixels) {
  const key = `${look} ${pixels} ${document.documentElement.dataset.theme}`;
  const image = sprites.get(key) ?? drawSprite(look, pixels);
  sprites.set(key, image);
  return image;
}

/**
 * @param {string} look
 * @param {number} pixels
 */
function drawSprite(look, pixels) {
  const image = el("canvas", { width: String(pixels), height: String(pixels) });
  const pen = image.getContext("2d");
  if (!pen) return image;

  pen.scale(pixels / BOX, pixels / BOX);
  pen.fillStyle = resolveColour(`var(--${look})`);
  pen.roundRect(0, 0, BOX, BOX, 2.2);
  pen.fill();

  const mark = MARKS[look];
  if (mark) {
    pen.strokeStyle = resolveColour(mark.ink);
    pen.lineWidth = mark.width;
    pen.lineCap = "round";
    pen.lineJoin = "round";
    pen.stroke(new Path2D(mark.path));
  }
  return image;
}

/**
 * A canvas cannot read a variable or light-dark(), so the page works the colour out.
 * @param {string} colour
 */
export function resolveColour(colour) {
  const probe = el("span", { hidden: "" });
  probe.style.color = colour;

  document.body.append(probe);
  const resolved = getComputedStyle(probe).color;
  probe.remove();
  return resolved;
}
