import { STATES } from "./api.js";
import { el, number, render, size } from "./dom.js";

/** @typedef {import("./api.js").Totals} Totals */

/** @param {[colour: string, amount: number, label: string][]} parts */
function bar(parts) {
  const shown = parts.filter(([, amount]) => amount > 0);
  const segments = shown.map(([colour, amount]) => {
    const segment = el("span");
    [segment.style.flex, segment.style.background] = [`${amount} 0 0`, `var(--${colour})`];
    return segment;
  });
  const text = shown.map(([, , label]) => label).join(", ");
  return el("div", { class: "bar", role: "img", "aria-label": text, title: text }, ...segments);
}

/** @param {Totals} totals */
export function stateBar({ states }) {
  return bar(STATES.map((state) => [state, states[state], `${number(states[state])} ${state}`]));
}

/** @param {string} title @param {string} figure @param {string} after @param {Node} picture @param {string[]} notes */
function card(title, figure, after, picture, ...notes) {
  const line = el("p", {}, el("strong", {}, figure), el("span", { class: "quiet" }, ` ${after}`));
  const small = el("div", { class: "quiet" }, ...notes.map((note) => el("p", {}, note)));
  return el("div", { class: "card" }, el("h2", {}, title), line, picture, small);
}

/** @param {string} title @param {import("./api.js").Amounts} amounts @param {(value: number) => string} print */
function capacity(title, { total, usable, allocated, free }, print) {
  const rest = total - allocated - free;
  const picture = bar([
    ["running", allocated, `${print(allocated)} allocated`],
    ["idle", free, `${print(free)} free`],
    ["unknown", rest, `${print(rest)} not available`],
  ]);
  return card(
    title,
    print(free),
    "free",
    picture,
    `${print(allocated)} in use`,
    `${print(usable)} usable of ${print(total)}`,
  );
}

/** @param {Totals} totals */
export function showTotals(totals) {
  const { idle, running, busy, draining, drained, down } = totals.states;
  const notes = [`${number(draining + drained)} drained · ${number(down)} down`, `${number(totals.nodes)} in all`];
  render("#totals", totals, () => [
    card("Nodes", number(idle + running + busy), "in service", stateBar(totals), ...notes),
    capacity("CPUs", totals.cpus, number),
    capacity("Memory", totals.memory_mb, size),
    ...totals.gpus.map((gpus) => capacity(gpus.type ? `GPUs: ${gpus.type}` : "GPUs", gpus, number)),
  ]);
}
