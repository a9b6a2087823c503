// The cards that sum up nodes, CPUs, memory and GPUs.

import { el, quiet } from "./dom.js";
import { number, size, sum } from "./format.js";
import { IN_SERVICE, STATES } from "./states.js";
import { whole } from "./table.js";

/** @import { Amounts, Totals } from "./types.js" */

/** @param {Totals} totals */
export function totalCards(totals) {
  const gpuCards = totals.gpus.map((gpus) =>
    capacityCard(gpus.type ? `GPUs: ${gpus.type}` : "GPUs", gpus, number),
  );

  return [
    nodesCard(totals),
    capacityCard("CPUs", totals.cpus, number),
    capacityCard("Memory", totals.memory_mb, size),
    ...gpuCards,
  ];
}

/** @param {Totals} totals */
export function stateBar({ states }) {
  return bar(STATES.map((state) => [state, states[state], `${number(states[state])} ${state}`]));
}

/**
 * Every state that is not in service is named, so the card adds up, and agrees with the chips.
 * @param {Totals} totals
 */
function nodesCard(totals) {
  const { states } = totals;
  const inService = sum(IN_SERVICE.map((state) => states[state]));
  const others = STATES.filter((state) => !IN_SERVICE.includes(state) && states[state] > 0);
  const othersText = others.map((state) => `${number(states[state])}\u00a0${state}`).join(", ");

  const notes = [othersText || "None out of service", `${number(totals.nodes)} in all`];
  return card("Nodes", number(inService), "in service", stateBar(totals), notes);
}

/**
 * @param {string} title
 * @param {Amounts} amounts
 * @param {(value: number) => string} print
 */
function capacityCard(title, { total, usable, allocated, free }, print) {
  const unavailable = total - allocated - free;
  const picture = bar([
    ["running", allocated, `${print(allocated)} allocated`],
    ["idle", free, `${print(free)} free`],
    ["unknown", unavailable, `${print(unavailable)} not available`],
  ]);

  const notes = [`${print(allocated)} in use`, `${print(usable)} usable of ${print(total)}`];
  return card(title, print(free), "free", picture, notes);
}

/**
 * @param {string} title
 * @param {string} figure
 * @param {string} meaning
 * @param {Node} picture
 * @param {string[]} notes
 */
function card(title, figure, meaning, picture, notes) {
  return el(
    "div",
    { class: "card" },
    el("h3", {}, title),
    el("p", {}, el("strong", {}, whole(figure)), " ", quiet(meaning)),
    picture,
    el("div", { class: "quiet" }, ...notes.map((note) => el("p", {}, note))),
  );
}

/** @param {[colour: string, amount: number, label: string][]} parts */
function bar(parts) {
  const shown = parts.filter(([, amount]) => amount > 0);
  const segments = shown.map(([colour, amount]) => {
    const segment = el("span");
    segment.style.flex = `${amount} 0 0`;
    segment.style.background = `var(--${colour})`;
    return segment;
  });

  const text = shown.map(([, , label]) => label).join(", ");
  return el("div", { class: "bar", role: "img", "aria-label": text, title: text }, ...segments);
}
