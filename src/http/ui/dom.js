// Building the page. Text from the server only ever becomes text nodes, never markup.

/** @typedef {Node | string | null} Child */

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag @param {Record<string, string>} attributes @param {Child[]} children
 */
export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.filter((child) => child !== null));
  return element;
}

/** @template {Element} T @param {string} selector @param {new () => T} type */
export function find(selector, type) {
  const element = document.querySelector(selector);
  if (!(element instanceof type)) throw new Error(`the page has no ${selector}`);
  return element;
}

/**
 * `key` names the button, so that it keeps the focus when its part of the page is drawn again.
 * @param {string} key @param {Child} label @param {() => unknown} action @param {Record<string, string>} attributes
 */
export function button(key, label, action, attributes = {}) {
  const element = el("button", { type: "button", "data-key": key, ...attributes }, label);
  element.addEventListener("click", action);
  return element;
}

/** @type {Map<string, string>} */
const drawnFrom = new Map();

/**
 * Draws a part of the page, unless it already shows this data.
 * @param {string} selector @param {unknown} data @param {() => Child[]} draw
 */
export function render(selector, data, draw) {
  const key = JSON.stringify([data, document.documentElement.dataset.theme]);
  if (drawnFrom.get(selector) === key) return;
  drawnFrom.set(selector, key);
  const part = find(selector, HTMLElement);
  const focused = part.contains(document.activeElement) && document.activeElement?.getAttribute("data-key");
  part.replaceChildren(...draw().filter((child) => child !== null));
  const buttons = [...part.querySelectorAll("button")];
  if (focused) (buttons.find((other) => other.dataset.key === focused) ?? buttons[0])?.focus({ preventScroll: true });
}

/** A header that starts with # is over numbers. @param {string[]} headers @param {Child[][]} rows */
export function table(headers, rows) {
  const kind = (/** @type {number} */ column) => ({ class: headers[column]?.startsWith("#") ? "number" : "" });
  const head = headers.map((text, column) => el("th", { scope: "col", ...kind(column) }, text.replace(/^#/, "")));
  const body = rows.map((cells) => el("tr", {}, ...cells.map((cell, column) => el("td", kind(column), cell))));
  return el("table", {}, el("thead", {}, el("tr", {}, ...head)), el("tbody", {}, ...body));
}

/** @param {string} nodes */
export function hostlist(nodes) {
  const attributes = { class: "hostlist", title: "Copy this hostlist" };
  return button(`copy ${nodes}`, nodes.slice(0, 200), () => copy(nodes), attributes);
}

/** @param {string} text */
export async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    toast("Copied");
  } catch {
    // Browsers keep the clipboard from pages without TLS.
    prompt("Copy this hostlist:", text);
  }
}

let toastTimer = 0;

/** @param {string} text */
export function toast(text) {
  const element = find("#toast", HTMLElement);
  element.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.replaceChildren(), 2500);
}

/** @param {number | null} value */
export function number(value) {
  return value === null ? "–" : value.toLocaleString("en");
}

/** @param {number | null} megabytes */
export function size(megabytes) {
  if (megabytes === null) return "–";
  const power = Math.min(3, Math.floor(Math.log2(Math.max(megabytes, 1)) / 10));
  const value = megabytes / 1024 ** power;
  const unit = ["MiB", "GiB", "TiB", "PiB"][power];
  return `${value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 1 : 0 })} ${unit}`;
}

/** @param {string} timestamp */
export function time(timestamp) {
  return new Date(timestamp).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

/** @param {import("./api.js").Gres[]} list */
export function gres(list) {
  return list.map(({ name, type, count }) => [name, type, count].filter((part) => part !== null).join(":")).join(", ");
}
