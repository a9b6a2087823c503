// Tables, which turn into blocks of labelled values where their columns do not fit.

import { el, link, render } from "./dom.js";
import { number } from "./format.js";

/** @import { Child } from "./dom.js" */

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => Child} cell
 * @property {"text" | "word" | "figure"} [kind] Text, the default, wraps anywhere. A word does not.
 * @property {(header: HTMLTableCellElement) => void} [decorate] Adds to the column's header.
 */

export const FIRST_ROWS = 100;
export const MORE_ROWS = 400;

/**
 * How many rows each table shows, once "Show more" was used.
 * @type {WeakMap<HTMLElement, number>}
 */
const limits = new WeakMap();

// Changing the layout inside the observer's callback would make it report a loop.
const widths = new ResizeObserver((entries) => {
  requestAnimationFrame(() => entries.forEach(({ target }) => fit(target)));
});

/**
 * Draws the first rows of a list, with a button for more.
 * @template Row
 * @param {HTMLElement} part
 * @param {Column<Row>[]} columns
 * @param {Row[] | string} rows The rows, or why there are none to show.
 * @param {string} whenEmpty
 * @param {{ variant?: unknown, footer?: Child }} options `variant` is what else the cells depend on.
 */
export function showTable(part, columns, rows, whenEmpty, options = {}) {
  if (typeof rows === "string" || rows.length === 0) {
    const text = typeof rows === "string" ? rows : whenEmpty;
    render(part, text, () => [el("p", {}, text)]);
    return;
  }

  const shown = rows.slice(0, limits.get(part) ?? FIRST_ROWS);
  const showMore = () => {
    limits.set(part, shown.length + MORE_ROWS);
    showTable(part, columns, rows, whenEmpty, options);
  };

  render(part, [shown, rows.length, options.variant], () => {
    requestAnimationFrame(() => fit(part));
    return [
      table(columns, shown),
      shown.length < rows.length
        ? moreRows(shown.length, rows.length, showMore)
        : (options.footer ?? null),
    ];
  });
  widths.observe(part);
}

/**
 * @param {number} shown
 * @param {number} total
 * @param {() => void} showMore
 */
export function moreRows(shown, total, showMore) {
  return el("p", {}, `${number(shown)} of ${number(total)} `, link("Show more", showMore));
}

/**
 * @template Row
 * @param {string} title
 * @param {(row: Row) => string} text
 * @returns {Column<Row>}
 */
export function figure(title, text) {
  return { title, kind: "figure", cell: (row) => whole(text(row)) };
}

/**
 * A figure that is never broken across lines.
 * @param {string} text
 */
export function whole(text) {
  return text === "" ? null : el("span", { class: "whole" }, text);
}

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 */
function table(columns, rows) {
  const headers = columns.map(({ title, kind = "text", decorate }) => {
    const header = el("th", { scope: "col", class: kind }, title);
    decorate?.(header);
    return header;
  });

  const body = rows.map((row) => {
    const cells = columns.map(({ title, kind = "text", cell }) =>
      el("td", { class: kind, "data-label": title }, cell(row)),
    );
    return el("tr", {}, ...cells);
  });

  return el("table", {}, el("thead", {}, el("tr", {}, ...headers)), el("tbody", {}, ...body));
}

/** @param {Element} part */
function fit(part) {
  const scrolled = part.scrollTop;

  part.classList.remove("blocks");
  part.classList.toggle("blocks", part.scrollWidth > part.clientWidth);
  part.scrollTop = scrolled;
}
